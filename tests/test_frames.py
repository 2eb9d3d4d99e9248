"""Typed columns stay typed, on the way in and on the way out."""

import csv

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import dnsd
from dnsd._cli.main import main

from .tables import TINY, chain, random_graph, write_lines

SIZE = 24
LABEL = ["p", "q"] * (SIZE // 2)


def read(**columns):
    nodes = pd.DataFrame({"id": range(SIZE), "label": LABEL} | columns)
    return dnsd.load_graph(chain(SIZE), nodes=nodes)


def thrice(*values):
    return list(values) * (SIZE // 3)


DAYS = thrice("2021-03-01", "2021-03-02", "2022-11-30")


def assert_is_standardised(column, values):
    assert np.corrcoef(column, values)[0, 1] == pytest.approx(1, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*decimal")
@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64", "double[pyarrow]", object])
def test_a_float_is_never_read_again_as_text(dtype):
    """Beside a column of decimal commas, the text 1.125 would be a thousand and more."""
    values = thrice(1.125, 3.0, 2.875)
    data = read(size=pd.Series(values, dtype=dtype), cost=thrice("1,5", "2,25", "7,0"))
    assert_is_standardised(data.x[:, 0], values)


@pytest.mark.parametrize("seed", range(5))
def test_random_numbers_survive_each_typed_source(seed, tmp_path):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=SIZE) * 10.0 ** rng.integers(-3, 6)).round(int(rng.integers(3, 9)))
    nodes = pd.DataFrame({"id": range(SIZE), "size": values, "label": LABEL})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    graph = nx.path_graph(SIZE)
    nx.set_node_attributes(graph, nodes.set_index("id").to_dict("index"))
    tables = [dnsd.load_graph(chain(SIZE), nodes=n) for n in (nodes, tmp_path / "nodes.parquet")]
    for data in (*tables, dnsd.load_graph(graph)):
        assert_is_standardised(data.x[:, 0], values)


def test_a_categorical_is_one_hot_whatever_it_holds():
    for values in ([2139, 11201, 98052], [0.5, 1.5, 2.5], pd.date_range("2020", periods=3)):
        x = read(zone=pd.Categorical(thrice(*values))).x
        assert x.shape == (SIZE, 3) and len(x.unique(dim=0)) == 3


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_words_for_missing_are_values_in_a_frame(dtype):
    data = read(label=pd.Series(thrice("NA", "null", "None"), dtype=dtype))
    assert sorted(data.classes) == ["NA", "None", "null"] and (data.y >= 0).all()


def test_a_sparse_column_is_its_numbers():
    values = thrice(0.0, 2.5, 0.0)
    assert torch.equal(read(size=pd.arrays.SparseArray(values)).x, read(size=values).x)


def test_a_word_that_starts_like_a_month_is_a_category():
    assert read(team=thrice("Marines 2018", "Decoders 2019", "Mayors 2020")).x.shape[1] == 3


def test_columns_are_numbered_without_a_hidden_index():
    edges = pd.DataFrame({"one": [3, 1, 0], "other": [2, 2, 1]}, index=[7, 8, 9])
    nodes = pd.DataFrame({"id": range(4), "hue": list("rgrg"), "kind": list("aabb")})
    data = dnsd.load_graph(edges, nodes=nodes, ends=(2, 1), label=3, directed=True)
    assert data.edge_index.tolist() == [[2, 2, 1], [3, 1, 0]] and data.classes == ["a", "b"]


def test_tensors_on_the_nodes_of_a_networkx_graph():
    graph, x = nx.path_graph(SIZE), torch.randn(SIZE, 3)
    for node in graph:
        graph.nodes[node].update(x=x[node], label=torch.tensor(node % 3))
    data = dnsd.load_graph(graph)
    assert data.y.tolist() == thrice(0, 1, 2)
    for found, given in zip(data.x.T, x.T, strict=True):
        assert_is_standardised(found, given)


def test_the_flag_makes_a_files_numbers_categories(tmp_path):
    rows = [f"{k},{zone},{LABEL[k]}" for k, zone in enumerate(thrice(2139, 11201, 98052))]
    nodes = write_lines(tmp_path / "nodes.csv", "id,zone,label", *rows)
    chain(SIZE).to_csv(edges := tmp_path / "edges.csv", index=False)
    assert dnsd.load_graph(edges, nodes=nodes).x.shape[1] == 1
    data = [str(edges), "--nodes", str(nodes)]
    run = tmp_path / "run"
    assert main(["train", *data, "--categorical", "Zone", "--epochs=1", f"--out={run}"]) == 0
    x = dnsd.load_model(run).encode(edges, nodes=nodes).x
    assert torch.equal(x, read(zone=pd.Categorical(thrice(2139, 11201, 98052))).x)
    with pytest.raises(ValueError, match="zine"):
        dnsd.load_graph(edges, nodes=nodes, categorical="zine")


@pytest.mark.parametrize(
    ("trained_on", "later"),
    [
        (pd.Categorical(thrice(10.0, 20.0, None)), thrice(10, 20, None)),
        (thrice("1.50", "2.10", "3"), thrice(1.5, 2.1, 3)),
        (thrice("01234", "90210", "00501"), thrice(1234, 90210, 501)),
        (thrice(True, False, True), thrice(1, 0, 1)),
        (pd.to_datetime(DAYS), DAYS),
    ],
)
def test_a_category_is_found_again_in_another_spelling(trained_on, later):
    nodes = pd.DataFrame({"id": range(SIZE), "label": LABEL, "c": trained_on})
    trained = dnsd.fit(chain(SIZE), nodes=nodes, categorical="c", **TINY)
    first, second = (trained.encode(chain(SIZE), nodes=n).x for n in (nodes, nodes.assign(c=later)))
    assert torch.equal(first, second) and first.sum() == nodes.c.count()
    with pytest.warns(UserWarning, match="most of the column c has categories that training never"):
        trained.predict(chain(SIZE), nodes=nodes.assign(c="other"))


def test_a_frames_own_csv_is_predicted_like_the_frame(tmp_path):
    edges, nodes = random_graph(SIZE)
    nodes = nodes.drop(columns="id").assign(label=LABEL)
    trained = dnsd.fit(edges, nodes=nodes, **TINY)
    nodes.to_csv(tmp_path / "nodes.csv")
    first, second = (trained.predict(edges, nodes=n) for n in (nodes, tmp_path / "nodes.csv"))
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


def test_arrows_floats_as_labels():
    values = np.arange(SIZE) / 8
    assert read(label=pd.Series(values, dtype="double[pyarrow]")).y[:, 0].tolist() == list(values)


@pytest.mark.parametrize(
    "label",
    [
        pd.qcut(np.arange(SIZE) / 7, 3),
        pd.to_timedelta(thrice(1, 2, 2), unit="h"),
        thrice("true", "false", "unsure"),
        thrice(["1", "2"], ["2"], ["1"]),
        thrice([1, 2], [2], [1]),
    ],
)
def test_labels_come_back_as_the_users_own(label):
    nodes = pd.DataFrame({"id": range(SIZE), "kind": thrice("a", "b", "c"), "label": label})
    task = "multilabel" if isinstance(label[0], list) else "classification"
    trained = dnsd.fit(chain(SIZE), nodes=nodes, task=task, **TINY)
    found = trained.predict(chain(SIZE), nodes=nodes).to_frame()["label"].explode().dropna()
    assert len(found) and set(found) <= set(nodes["label"].astype(object).explode())


IDS = {
    "integers": lambda k: 5 + 3 * k,
    "padded": lambda k: f"{k:03}",
    "digits as text": lambda k: str(k + 1),
    "floats": lambda k: k + 0.5,
    "dates": lambda k: pd.Timestamp("2020-01-01") + pd.Timedelta(days=k),
}


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("classes", [(0, 1), (False, True), ("0", "1"), ("no", "yes"), (1.0, 2.0)])
def test_predictions_merge_with_the_users_frame(ids, classes, tmp_path):
    edges, nodes = random_graph(SIZE)
    nodes = nodes.assign(id=nodes.id.map(IDS[ids]), label=[classes[int(u > 0)] for u in nodes.u])
    edges = edges.map(IDS[ids])
    dnsd.fit(edges, nodes=nodes, **TINY).save(tmp_path)
    predicted = dnsd.load_model(tmp_path).predict(edges, nodes=nodes.drop(columns="label"))
    frame = predicted.to_frame()
    pd.testing.assert_series_equal(frame["id"], nodes["id"])
    assert frame["label"].dtype == nodes["label"].dtype and set(frame["label"]) <= set(classes)
    assert all(isinstance(text, str) for text in (*predicted.ids, *predicted.labels))


@pytest.mark.parametrize(
    ("task", "label"),
    [
        ("classification", LABEL),
        ("regression", np.arange(SIZE) / 7),
        ("multilabel", LABEL),
        ("link", None),
    ],
)
def test_the_frame_is_the_commands_csv(task, label, tmp_path):
    edges, nodes = random_graph(SIZE)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes = nodes if label is None else nodes.assign(label=label)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    data = {"path": tmp_path / "edges.csv", "nodes": tmp_path / "nodes.csv"}
    frame = dnsd.fit(**data, task=task, out=tmp_path / "run", **TINY).predict(**data).to_frame()
    command = ["predict", tmp_path / "run", data["path"], "--nodes", data["nodes"]]
    assert main([*map(str, command), f"--out={tmp_path / 'out.csv'}"]) == 0
    if task == "multilabel":
        frame["label"] = frame["label"].map("|".join)
    written = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(frame, written, check_dtype=False, atol=1e-5)


def test_line_breaks_stay_in_their_cells(tmp_path):
    names = ["one\r=2+2", "two\nthree", *map("n{}".format, range(SIZE - 2))]
    edges, nodes, out = (tmp_path / f"{name}.csv" for name in ("edges", "nodes", "out"))
    quoted = {"index": False, "quoting": csv.QUOTE_ALL}
    chain(SIZE).map(names.__getitem__).to_csv(edges, **quoted)
    pd.DataFrame({"id": names, "net\nweight": np.arange(SIZE) / 7}).to_csv(nodes, **quoted)
    dnsd.fit(edges, nodes=nodes, label="net\nweight", out=tmp_path / "run", **TINY)
    command = list(map(str, ["predict", tmp_path / "run", edges, "--nodes", nodes, "--out", out]))
    assert main(command) == main(command) == 0
    with out.open(newline="") as written:
        assert [row[0] for row in csv.reader(written)] == ["id", *names]
