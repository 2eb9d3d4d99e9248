"""`inspect`: the figures of a trained model, and their numbers."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import dnsd
from dnsd._cli.main import main
from dnsd._inspection import spectrum, tables
from dnsd._nn.controls import controls_of
from dnsd._nn.factory import MODELS
from dnsd._training.ensemble import Ensemble

from .kinds_of_data import KINDS
from .support import ROOT, with_others_in_full
from .tables import TINY

ALL_FOUR = ["depth", "maps", "spectrum", "embeddings"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model of two layers. Two nodes have no edges, and one has no label."""
    kind, folder = KINDS["classes"](), tmp_path_factory.mktemp("inspected")
    edges, nodes = kind.source[(kind.source != 0).all(axis=1)], kind.reading["nodes"]
    nodes["kind"] = nodes.kind.replace({"up": r"=$\up$", "down": "_<b>"}).mask(nodes.id == 1)
    edges.to_csv(folder / "edges.csv", index=False)
    nodes.to_csv(folder / "nodes.csv", index=False)
    settings = TINY | {"layers": 2, "epochs": 5, "out": folder / "run"}
    return dnsd.fit(edges, nodes=nodes, label="kind", **settings), edges, nodes, folder


@torch.no_grad()
def test_the_tables_hold_the_models_own_numbers(run):
    model, edges, nodes, _ = run
    found = model.inspect(edges, nodes=nodes, eigenvalues=5)
    assert list(found.tables) == list(found.figures) == ALL_FOUR
    depth, maps, lowest, points = found.tables.values()
    data, network = model.encode(edges, nodes=nodes), model.model
    graph = data.x, data.edge_index
    np.testing.assert_allclose(depth.dirichlet_energy, network.dirichlet_energies(*graph))
    np.testing.assert_allclose(depth.sheaf_energy[:-1], network.sheaf_energies(*graph))

    embedding = pd.DataFrame(model.embed(edges, nodes=nodes).double())[nodes.kind.notna()]
    between = embedding.groupby(nodes.kind).transform("mean").var().sum()
    assert depth.class_separation[2] == pytest.approx(between / embedding.var().sum())

    i, j = data.edge_index[:, data.edge_index[0] != data.edge_index[1]].numpy()
    is_labelled, is_alike = (i != 1) & (j != 1), nodes.kind.values[i] == nodes.kind.values[j]
    a, b = network.restriction_maps(*graph, data.edge_index[0] != data.edge_index[1], layer=1)
    cosines = torch.cosine_similarity(a.flatten(1), b.flatten(1)).numpy()
    drawn = maps.query("layer == 1 and quantity == 'alignment'").groupby("edges")["count"]
    groups = {tables.WITHIN: is_labelled & is_alike, tables.BETWEEN: is_labelled & ~is_alike}
    for name, is_member in (groups | {tables.UNLABELLED: ~is_labelled}).items():
        assert list(drawn.get_group(name)) == list(np.histogram(cosines[is_member], 40, (-1, 1))[0])

    laplacian = network.laplacian_operator(*graph, layer=1) @ np.eye(80)
    has_edges = laplacian.any(0)
    expected = np.linalg.eigvalsh(laplacian[has_edges][:, has_edges])[:5]
    np.testing.assert_allclose(lowest.query("layer == 1").eigenvalue, expected, atol=1e-12)
    assert found.notes == [
        "the spectrum is that of the largest component of the graph, with 38 nodes"
    ]

    last = points[points.state == "after the last layer"]
    assert list(last.id) == list(nodes.id)
    assert list(last["class"].fillna("")) == list(nodes.kind.fillna(""))
    centred = model.embed(edges, nodes=nodes).double()
    leading = torch.linalg.svdvals(centred - centred.mean(0))[:2]
    np.testing.assert_allclose(np.linalg.norm(last[["pc_1", "pc_2"]], axis=0), leading)


def test_the_solver_for_large_graphs_finds_the_same_eigenvalues(run, monkeypatch):
    model, edges, nodes, _ = run

    def lowest():
        return model.inspect(edges, nodes=nodes, layers=0, eigenvalues=4).tables["spectrum"]

    exact = lowest()
    monkeypatch.setattr(spectrum, "MOST_DENSE", 0)
    iterated = lowest()
    np.testing.assert_allclose(iterated.eigenvalue, exact.eigenvalue, atol=1e-6)
    assert 1e-13 < iterated.residual.max() < 1e-4
    monkeypatch.setattr(spectrum, "ITERATIONS", 1)
    monkeypatch.setattr(spectrum, "STEPS", [1.0])
    notes = model.inspect(edges, nodes=nodes, layers=0, eigenvalues=4).notes
    assert "have not converged" in notes[-1]


def test_the_command_writes_figures_and_replaces_only_its_own(run, tmp_path, capsys):
    _, edges, nodes, folder = run
    files = [str(folder / "edges.csv"), "--nodes", str(folder / "nodes.csv")]
    out = tmp_path / "new" / "figures"
    command = ["inspect", str(folder / "run"), *files, "--out", str(out)]
    assert main([*command, "--layers", "1"]) == 0
    written = [out / f"{name}.{ending}" for name in ALL_FOUR for ending in ("png", "csv")]
    printed = capsys.readouterr()
    assert printed.out.split() == list(map(str, written)) and "on the cpp back end" in printed.err
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in written[::2])
    assert set(pd.read_csv(out / "embeddings.csv")["class"].dropna()) == {r"'=$\up$", "_<b>"}
    assert set(pd.read_csv(out / "maps.csv").layer) == {1}

    (out / "spectrum.svg").write_text("mine")
    baseline = dnsd.fit(edges, nodes=nodes, label="kind", model="mlp", epochs=1, verbose=False)
    found = baseline.inspect(edges, nodes=nodes)
    assert "this MLP has no sheaf layers" in repr(found)
    with pytest.warns(UserWarning, match=r"inspection: depth.png, .*spectrum.csv, embeddings.png$"):
        found.save(out, "svg")
    assert all(path.exists() for path in written) and (out / "spectrum.svg").read_text() == "mine"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # the same numbers may be in several formats
        for format in ("svg", "pdf", "svg"):
            found.save(tmp_path / "formats", format)
    legend = found.figures["embeddings"].legends[0]
    assert [text.get_text() for text in legend.get_texts()][:2] == [r"=$\up$", "_<b>"]

    (out / "depth.csv").write_text("metres\n4\n")
    (tmp_path / "spectrum.svg").write_text("mine")
    mistakes = {
        "depth.csv holds something else": [],
        "spectrum.svg holds something else": ["--format", "svg", "--out", str(tmp_path)],
        "is a file": ["--out", str(out / "depth.csv")],
        "the layers count from 0 to 1, so there is no 2": ["--overwrite", "--layers", "2"],
        "at most 256": ["--overwrite", "--eigenvalues", "257"],
        "this is one model": ["--overwrite", "--member", "0"],
        "sort": ["--overwrite", "--label", "sort"],
    }
    for words, more in mistakes.items():
        assert main([*command, *more]) == 1
        assert words in capsys.readouterr().err
    assert (out / "depth.csv").read_text() == "metres\n4\n"


def test_another_column_or_the_predictions_group_the_nodes(run):
    model, edges, nodes, _ = run

    def classes(table, **options):
        found = model.inspect(edges, nodes=table, eigenvalues=0, layers=[0], **options)
        return list(found.tables["embeddings"]["class"][:40]), found

    with pytest.raises(TypeError, match="inspect has no out=; call save"):
        classes(nodes, out="figures")
    assert classes(nodes, label="colour")[0] == list(nodes.colour)
    quarters = pd.Series(classes(nodes.assign(w=20_000 + nodes.id / 39), label="w")[0])
    assert list(quarters.value_counts()) == [10] * 4 and quarters[0] == "20,000 to 20,000.2"
    misspelt = nodes.replace({"_<b>": "b"})
    assert classes(misspelt)[1].notes == ["the run never saw the classes: b"]
    shown, found = classes(nodes.drop(columns="kind"))
    assert shown == model.predict(edges, nodes=nodes).labels
    assert "what the model predicts" in found.notes[0] and "spectrum" not in found.tables
    assert found.figures["embeddings"].legends[0].get_title().get_text() == "predicted class"


def test_a_notebook_shows_the_figures_and_the_notes_as_text():
    kind = KINDS["classes"]()
    found = kind.trained(model="gcn").inspect(kind.source, **kind.reading)
    assert found.figures["embeddings"]._repr_png_().startswith(b"\x89PNG")
    found.notes.append("<script>")
    page = found._repr_html_()
    assert page.count("data:image/png;base64,") == 1 and "&lt;script&gt;" in page


CLASS_COUNTS = {"values": 4, "molecules": 4, "links": 0, "two-sided": 0}


@pytest.mark.parametrize("name", with_others_in_full(KINDS, "graphs", "hypergraph"))
def test_each_kind_of_data(name, request):
    kind = KINDS[name]()
    model = kind.trained()
    found = model.inspect(kind.source, eigenvalues=2, **kind.reading)
    assert list(found.tables) == ALL_FOUR and not any("predicts" in note for note in found.notes)
    points = found.tables["embeddings"].query("state == 'after the last layer'")
    assert len(points) == len(model.embed(kind.source, **kind.reading))
    assert points["class"].nunique() == CLASS_COUNTS.get(name, 2)
    assert found.tables["depth"].class_separation.isna().all() == (model.task == "link")
    if name == "graphs":
        assert list(points["class"]) == ["odd" if graph % 2 else "even" for graph in points.id]
    if name == "hypergraph":  # each club has one kind of member
        counts = (
            found.tables["maps"].query("quantity == 'strength'").groupby("edges")["count"].sum()
        )
        assert counts.to_dict() == {tables.WITHIN: len(kind.source)}
    if request.config.getoption("--full"):
        for figure in found.figures.values():
            figure.savefig(io.BytesIO())


@pytest.mark.parametrize("name", with_others_in_full(MODELS, "BSNNModel"))
def test_each_model(name):
    kind, model_class = KINDS["classes"](), MODELS[name].model_class
    settings = (
        {"layers": None, "option": ["int_method=euler"]}
        if "layers" in model_class._ignored_options
        else {}
    )
    model = kind.trained(model=name, **settings)
    found, again = (model.inspect(kind.source, eigenvalues=2, **kind.reading) for _ in range(2))
    assert list(found.tables) == (ALL_FOUR if controls_of(model_class) else ["embeddings"])
    for table, same in zip(found.tables.values(), again.tables.values(), strict=True):
        pd.testing.assert_frame_equal(table, same)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 6), nn.Linear(6, 2)
        self.convs = nn.ModuleList(dnsd.DNSDConv(6, num_stalks=3) for _ in range(2))

    def forward(self, x, edge_index):
        h, self.taken = self.first(x), []
        for conv in self.convs:
            self.taken.append(h.detach().clone())
            step = conv(h, edge_index)
            h = h + step if torch.is_grad_enabled() else h.add_(step)
        return self.last(h)


def test_the_layers_of_a_users_own_model():
    data = KINDS["arrays"]().source
    model = dnsd.fit(data, model=Own(), epochs=1, verbose=False)
    depth = model.inspect(data, eigenvalues=0).tables["depth"]
    edges = model.encode(data).edge_index
    own = model.model.body
    for row, conv, h in zip(depth.itertuples(), own.convs, own.taken, strict=True):
        (a, b), (sent, received) = conv.restriction_maps(h, edges), h.view(30, 3, 2)[edges]
        assert row.sheaf_energy == pytest.approx(
            (a @ received - b @ sent).square().sum().item() / 30, 1e-4
        )


def test_an_ensemble_shows_its_largest_sheaf_model():
    kind = KINDS["classes"]()
    members = [kind.trained(model=name) for name in ("gcn", "dnsd_diag", "dnsd_diag")]
    model = Ensemble(members, members[0]._run, [{"share": share} for share in (0.5, 0.2, 0.3)])
    options = kind.reading | {"eigenvalues": 0}
    assert "member 2 of an ensemble of 3" in model.inspect(kind.source, **options).notes[0]
    assert list(model.inspect(kind.source, member=0, **options).tables) == ["embeddings"]


@pytest.mark.full
def test_the_synthetic_task_and_a_run_of_the_first_release():
    found = dnsd.fit("G5", epochs=1, layers=1, verbose=False).inspect("G5", eigenvalues=0)
    assert found.tables["embeddings"]["class"].value_counts().tolist() == [3000] * 3
    folder = ROOT / "tests/stored/format1"
    model, files = dnsd.load_model(folder), {"nodes": folder / "nodes.csv"}
    assert list(model.inspect(folder / "edges.csv", **files).tables) == ALL_FOUR
    first_id = model.predict(folder / "edges.csv", **files).ids[0]
    assert len(model.explain(first_id, folder / "edges.csv", **files))
