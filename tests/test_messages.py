"""What a newcomer is told of the data, of settings without effect, and of refused graphs."""

import warnings

import pandas as pd
import pytest

import dnsd
from dnsd._cli.main import main

from .sweeps import InProcess, sweep, table, write_sweep

IDS = [f"n{k}" for k in range(12)]
NODES = pd.DataFrame({"id": IDS, "size": [k % 5 for k in range(12)], "label": ["a", "b"] * 6})
PATH = pd.DataFrame({"source": IDS[:-1], "target": IDS[1:]})
QUICK = {"epochs": 1, "hidden": 8, "verbose": False}


def test_the_summary_names_each_columns_role(capsys):
    edges = PATH.assign(cost=[1.5, 2.5] * 5 + [1], km=[3, 4, 5] * 3 + [6, 7])
    dnsd.fit(edges, nodes=NODES, weight="cost", edge_features="km", epochs=1, layers=1)
    assert capsys.readouterr().err.splitlines()[1].split("; ")[1:-1] == [
        "node ids: id",
        "label: label",
        "standardised features: size",
        "edge ends: source, target",
        "edge weights: cost",
        "standardised edge features: km",
        "edges go both ways",
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "gcn", "adj": False, "stalks": 4}, ["gcn ignores adj, stalks"]),
        ({"model": "mlp", "option": "stalk_dropout=0.2"}, ["mlp ignores stalk_dropout"]),
        ({"preset": "gcn", "flags": "adj"}, ["gcn ignores flags"]),
        ({"preset": "deep", "model": "mlp", "layers": 1}, []),
        ({"stalks": 2, "adj": False, "layers": 1}, []),
    ],
)
def test_ignored_settings_are_named(settings, expected):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dnsd.fit(PATH, nodes=NODES, **QUICK, **settings)
    texts = [str(each.message) for each in caught if "ignores" in str(each.message)]
    assert texts == [f"{text}, which only other models have" for text in expected]


@pytest.mark.parametrize(("models", "count"), [("[gcn, mlp]", 1), ("[gcn, dnsd_diag]", 0)])
def test_a_sweep_warns_once_of_what_none_of_its_models_heeds(models, count, tmp_path, capsys):
    config = write_sweep(tmp_path, f"graphs: [G1, G2]\nmodels: {models}\nstalks: [2, 3]")
    assert sweep(config, tmp_path / "out", "--dry-run") == 0
    error = capsys.readouterr().err
    assert error.count("warning") == error.count("gcn and mlp ignore stalks") == count


def test_a_baseline_suggests_an_option_that_acts():
    with pytest.raises(ValueError, match=r"no option 'dropout'\. Did you mean 'input_dropout'"):
        dnsd.fit(PATH, nodes=NODES, model="gat", option="dropout=0.2")


def test_one_split_is_repeated_over_seeds(capsys):
    assert main(["train", "G5", "--split", "3"]) == 1
    assert "has one split, so repeat a run with --seeds" in capsys.readouterr().err


def test_a_graph_that_is_not_simple_is_refused_in_its_own_ids():
    quick = QUICK | {"model": "DiscreteDiagSheafDiffusion"}
    with pytest.raises(ValueError, match=r"'n0' to 'n1' lacks its reverse; leave out --directed"):
        dnsd.fit(PATH, nodes=NODES, directed=True, **quick)

    wrote = pd.DataFrame({"source": ["ann", "bo"], "target": ["n3", "n4"]})
    graph = {("author", "wrote", "paper"): wrote, ("author", "read", "paper"): wrote[1:]}
    with pytest.raises(ValueError, match=r"author 'bo' to paper 'n4' is there more than once; ev"):
        dnsd.fit(graph, nodes={"paper": NODES}, **quick)


def test_a_sweep_records_why_a_graph_is_not_simple(tmp_path, monkeypatch, threads):
    InProcess(monkeypatch)
    config = "graphs: [{path: noisy.npz, directed: true}]\nmodels: DiscreteDiagSheafDiffusion"
    assert sweep(write_sweep(tmp_path, config), tmp_path / "out") == 1
    (run,) = table(tmp_path / "out" / "runs.csv")
    assert "from '0' to '1' lacks its reverse; leave out --directed" in run["error"]


@pytest.mark.filterwarnings("ignore:.*could be a header")
def test_a_header_that_is_taken_for_a_member(tmp_path):
    rows = [f"{node},paper{k // 3}" for k, node in enumerate(IDS)]
    (path := tmp_path / "members.csv").write_text("\n".join(["author,paper", *rows]))
    with pytest.raises(ValueError, match=r"'author'.*; pass --header \(header=True\) if this row"):
        dnsd.load_graph(path, nodes=NODES, hyperedges=True)
    data = dnsd.load_graph(path, nodes=NODES, hyperedges=True, header=True)
    assert data.hyperedge_index[1].bincount().tolist() == [3] * 4
