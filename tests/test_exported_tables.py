"""Tables as programs write them and graphs as people publish them: the clean files' graph, or a
message with the flag that settles the doubt."""

import gzip
import random
import re
import sys
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from scipy import sparse

import dnsd
from dnsd._data.arrays import Request
from dnsd._data.load import read_dataset
from dnsd._training.source import read_options

RNG, N = np.random.default_rng(3), 24
PAIRS = np.array([(a, b) for a, b in RNG.integers(3, N, size=(30, 2)) if a != b])
EDGES = pd.DataFrame(PAIRS, columns=["source", "target"])
NODES = pd.DataFrame(
    {
        "id": RNG.permutation(N),
        "size": RNG.normal(size=N).round(2),
        "label": RNG.choice(["a", "b"], N),
    }
)
MATRIX = np.zeros((N, N), dtype=int)
MATRIX[tuple(PAIRS.T)] = 1


def csv(frame, **options):
    return pd.DataFrame(frame).to_csv(**{"index": False} | options)


def r_table(frame):
    rows = (
        " ".join([f'"{k}"', *map(str, row)]) for k, row in enumerate(frame.itertuples(False), 1)
    )
    return "\n".join([" ".join(f'"{name}"' for name in frame), *rows])


@pytest.fixture
def files(tmp_path):
    def write(edges=None, nodes=None):
        for name, text in (("edges", edges or csv(EDGES)), ("nodes", nodes or csv(NODES))):
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        return tmp_path / "edges.csv", None if nodes == "" else tmp_path / "nodes.csv"

    return write


@pytest.fixture
def load(files):
    def load(edges=None, nodes=None, **options):
        path, table = files(edges, nodes)
        return dnsd.load_graph(path, nodes=table, **options)

    return load


def named_edges(data):
    return {(data.node_ids[a], data.node_ids[b]) for a, b in data.edge_index.T.tolist()}


def assert_is_clean(data):
    both = {(str(a), str(b)) for pair in PAIRS for a, b in (pair, pair[::-1])}
    assert named_edges(data) == both and data.node_ids == list(map(str, NODES["id"]))
    assert [data.classes[k] for k in data.y] == list(NODES["label"])
    standard = (NODES["size"] - NODES["size"].mean()) / NODES["size"].std(ddof=0)
    torch.testing.assert_close(data.x, torch.tensor(standard.to_numpy()).float()[:, None])


def money(shape):
    return csv(NODES.assign(size=[shape(value) for value in 1000 * NODES["size"]]), sep=";")


CLEAR = {
    "R's row names": (r_table(EDGES), r_table(NODES)),
    "R's without quotes": (r_table(EDGES).replace('"', ""), r_table(NODES).replace('"', "")),
    "an index": (csv(EDGES, index=True), csv(NODES, index=True)),
    "an index, saved twice": (None, csv(NODES.reset_index(names="Unnamed: 0"), index=True)),
    "an index and numbered columns": (csv(PAIRS, index=True), None),
    "an index before other names": (None, csv(NODES.rename(columns={"id": "user"}), index=True)),
    "the ids as the index": (None, csv(NODES.set_index("id").rename_axis(None), index=True)),
    "floats": (csv(EDGES.astype(float)), None),
    "floats in one column": (csv(EDGES.astype({"target": float})), None),
    "NumPy's savetxt": ("".join(f"{a:.18e} {b:.18e}\n" for a, b in PAIRS), None),
    "dollars": (None, money(lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}")),
    "accounts": (None, money(lambda v: f"(${-v:.2f})" if v < 0 else f"${v:.2f}")),
    "euros": (None, money(lambda v: f"{v:.2f} €".replace(".", ","))),
    "a labelled matrix": (csv(MATRIX, index=True), None),
    "KONECT's comments": ("% sym unweighted\n% 30 24\n" + csv(PAIRS, header=False, sep=" "), None),
    "NetworkX's dicts": ("".join(f"{a} {b} {{'k': {a}}}\n{a} {b} {{}}\n" for a, b in PAIRS), None),
    "a # in a quoted cell": (csv(EDGES.assign(text="good\n#day")), None),
}


@pytest.mark.parametrize("name", CLEAR)
def test_clear_forms(load, name):
    assert_is_clean(load(*CLEAR[name]))


@pytest.mark.parametrize(
    ("edges", "flag", "options"),
    [
        (csv(PAIRS), "--header or --no-header", {"header": True}),
        (csv(EDGES, index=True, header=False), "--ends 2 3", {"ends": (2, 3)}),
        (csv(PAIRS.T, header=False), "--layout columns", {"layout": "columns"}),
        (csv(MATRIX, header=False), "--layout matrix", {"layout": "matrix"}),
        (csv(MATRIX), "--layout matrix", {"layout": "matrix"}),
    ],
    ids=["0,1", "row numbers", "edge_index", "matrix", "numbered matrix"],
)
def test_a_doubt_names_its_flag(load, edges, flag, options):
    with pytest.raises(ValueError, match=flag):
        load(edges)
    assert_is_clean(load(edges, **options))


@pytest.mark.parametrize("form", ["({})", "{}-"])
@pytest.mark.parametrize("negatives", [N // 4, N - 3])
def test_an_accountants_negatives_are_named(load, form, negatives):
    cells = [form.format(k + 0.5) if k < negatives else str(k + 0.5) for k in range(N)]
    named = re.escape(f"since '{form.format(0.5)}' is no number")
    with pytest.warns(UserWarning, match=f"the column 'size' is read as .* {named}"):
        load(nodes=csv(NODES.assign(size=cells)))
    if 2 * negatives > N:
        with pytest.warns(UserWarning, match=f"the column 'label' is read as classes, {named}"):
            load(nodes=csv(NODES.assign(label=cells)), label="label")
    else:
        with pytest.raises(ValueError, match=r"line 2, column label: .* is not a number"):
            load(nodes=csv(NODES.assign(label=cells)))


@pytest.mark.parametrize("cells", [["(0.5,2)", "(3,4)"], ["1", "2-", "none"]])
def test_lists_and_words_are_no_negatives(load, cells):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load(nodes=csv(NODES.assign(size=np.resize(cells, N)))).x.shape[1] > 1


def test_a_sorted_list_may_start_with_0_1(load):
    with pytest.warns(UserWarning, match="is read as an edge"):
        assert load("0,1\n0,5\n2,3\n").num_edges == 6
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load("0,1\n0,5\n2,3\n", header=False).num_edges == 6


@pytest.mark.parametrize(
    "header", [":START_ID(Tree),:END_ID(Tree)", "node1,node2", "Gene A,Gene B", "a,b", "#from,to"]
)
def test_a_header_is_no_node(load, header):
    assert load(f"{header}\nash,elm\nelm,fir\n", "").node_ids == ["ash", "elm", "fir"]
    assert load("ash,elm\nelm,fir\n", "Tree\nash\nelm\nfir\n").node_ids == ["ash", "elm", "fir"]
    assert load("n2,n3\n", "n1\nn2\nn3\n").node_ids == ["n1", "n2", "n3"]


def test_a_spreadsheets_error_is_an_empty_cell(load):
    data = load("a,b\n", "size,id,label\n#N/A,a,x\n1,b,y\n#DIV/0!,c,x\n3,d,y\n")
    assert data.x.flatten().tolist() == [0, -1, 0, 1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,1,0", "1,1,0"], [[0, 1, 0], [1, 1, 0]]),
        (["[0.5, -1]", "[2, 3e0]"], [[0.5, -1], [2, 3]]),
        (["[0.5 1. ]", ""], [[0.5, 1], [0, 0]]),
        (["0,2,3", "1"], [[1, 0, 1, 1], [0, 1, 0, 0]]),
    ],
)
def test_a_list_in_a_cell(load, cells, expected):
    nodes = f"node_id\tfeature\tlabel\n0\t{cells[0]}\tp\n1\t{cells[1]}\tq\n"
    assert load("node_id\tnode_id\n0\t1\n", nodes).x.tolist() == expected


def test_names_are_no_classes(load):
    gephi = NODES.rename(columns={"label": "shelf"}).assign(Label=[f"Book {k}" for k in range(N)])
    assert load(nodes=csv(gephi)).classes == []
    assert_is_clean(load(nodes=csv(gephi), label="shelf"))


def test_the_last_column_and_a_label_that_means_none(load):
    bare = csv(NODES, header=False, sep="\t")
    assert_is_clean(load(nodes=bare))
    assert_is_clean(load(nodes=bare, id=-3, label=-1))
    data = load(
        "a,b\n", "id,label\na,-1\nb,-1.0\nc,0\nd,Unknown\ne,1\n", unlabelled=[-1, "unknown"]
    )
    assert data.y.tolist() == [-1, -1, 0, -1, 1]


@pytest.mark.parametrize("skip", [False, True])
def test_ids_that_do_not_match(load, skip):
    other = csv(NODES.assign(id=NODES["id"] + 900, new_id=NODES["id"]))
    with pytest.raises(ValueError, match="its column new_id matches the edges: --id new_id"):
        load(nodes=other, skip_unknown=skip)
    with pytest.raises(ValueError, match=r"the id '\d+'.*starts with 'u\d+'; every edge has"):
        load(nodes=csv(NODES.assign(id=[f"u{k}" for k in range(N)])), skip_unknown=skip)


DAYS = pd.Series(pd.to_datetime(["2023-12-30", "2024-01-02", "2024-03-01", "2024-01-15"]))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y"),
        *("%B %d, %Y", "%d %b %Y", "%Y-%m-%dT12:00:00+02:00", "%Y-%m-%d 00:00:00", "%a, %d %b %Y"),
    ],
)
def test_dates(load, spelling):
    nodes = csv({"id": list("abcde"), "joined": [*DAYS.dt.strftime(spelling), ""]})
    days = np.array([0, 3, 62, 16])
    expected = [*(days - days.mean()) / days.std(), 0]
    assert load("a,b\n", nodes).x.flatten().tolist() == pytest.approx(expected, abs=1e-6)


def test_dates_of_either_order(load):
    nodes = "id,day\na,01/02/2024\nb,02/01/2024\n"
    with pytest.raises(ValueError, match=r"line 2, column day: '01/02/2024' could .* --dates"):
        load("a,b\n", nodes)
    assert load("a,b\n", nodes, dates="dmy").x.flatten().tolist() == [1, -1]
    assert load("a,b\n", nodes, dates="mdy").x.flatten().tolist() == [-1, 1]
    assert load("a,b\n", "id,v\na,1.2.10\nb,1.3.11\n").x.shape == (2, 2)


def test_weights_and_edge_features(files):
    edges = "from;to;w;kind;note\na;b;1,5;x;\nb;a;2,5;x;\nb;c;4;y;new\n"
    path, _ = files(edges)
    data = dnsd.load_graph(path, weight="W", edge_features="kind")
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert data.edge_weight.tolist() == [2, 2, 4, 4] and data.edge_attr[:, 1].tolist() == [
        0,
        0,
        1,
        1,
    ]
    assert dnsd.load_graph(path, weight=3, directed=True).edge_weight.tolist() == [1.5, 2.5, 4]
    assert (
        "edge columns not used: kind, note"
        in read_dataset(path, Request(read_options(weight=3))).inferred
    )


@pytest.mark.parametrize(
    ("edges", "nodes", "options", "message"),
    [
        ("a,b,w\nx,y,1\ny,z,\n", "", {"weight": "w"}, "line 3, column w: '' is no weight"),
        ('a,b,t\nx,y,"1\n2"\ny\n', "", {}, "line 4 does not have both ends"),
        ("red ash elm {'k': 1}\nelm fir {'k': 1}\n", "", {}, "as an id with spaces"),
        ("0 1 2 3\n1 2\n2 3 0\n3 0\n4 0\n", "", {}, "a list of neighbours"),
        ("a,b\n", "id,cost\na,$1\nb,€2\n", {}, "'€2' is in a second currency"),
        ("a,b\n", "", {"label": "x"}, "--label is about the table of --nodes"),
        ("1," * 2**17 + "1", "", {}, "the limit is 131,072"),
    ],
    ids=range(7),
)
def test_refusals(load, edges, nodes, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load(edges, nodes, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
def test_short_files_in_any_encoding(tmp_path, encoding):
    pick, words = random.Random(encoding), ["Köln", "José", "€x", "ça", "Ørn", "½", "«a»", "Zoë"]
    for _ in range(25):
        ids = [f"{word}{k}" for k, word in enumerate(pick.choices(words, k=2))]
        (tmp_path / "e.csv").write_bytes("from,to\n{},{}\n".format(*ids).encode(encoding))
        assert dnsd.load_graph(tmp_path / "e.csv").node_ids == ids


def as_networkx():
    graph = nx.Graph()
    graph.add_nodes_from(
        (row.id, {"size": row.size, "kind": row.label}) for row in NODES.itertuples()
    )
    graph.add_edges_from(PAIRS.tolist())
    return graph


@pytest.mark.parametrize("kind", ["parquet", "xlsx", "mtx", "mtx.gz", "graphml", "gexf", "memory"])
def test_other_formats(tmp_path, kind):
    path, options = tmp_path / f"graph.{kind}", {"nodes": NODES}
    if kind == "parquet":
        EDGES.to_parquet(path)
        NODES.to_parquet(options.setdefault("file", tmp_path / "nodes.parquet"))
        options = {"nodes": options["file"]}
    elif kind == "xlsx":
        with pd.ExcelWriter(path) as book:
            NODES.to_excel(book, sheet_name="Nodes", startrow=2)
            EDGES.to_excel(book, sheet_name="Edges", index=False)
        options = {"nodes": path}
    elif kind.startswith("mtx"):
        with (gzip.open if kind.endswith("gz") else open)(path, "wb") as stream:
            scipy.io.mmwrite(stream, sparse.coo_matrix(MATRIX))
    elif kind == "memory":
        for source in (EDGES, sparse.csr_matrix(MATRIX), PAIRS, torch.tensor(PAIRS.T)):
            assert_is_clean(dnsd.load_graph(source, nodes=NODES))
        return assert_is_clean(dnsd.load_graph(as_networkx(), label="kind"))
    else:
        getattr(nx, f"write_{kind}")(as_networkx(), path)
        options = {"label": "kind"}
    assert_is_clean(dnsd.load_graph(path, **options))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=f"graph.{kind}: is damaged"):
        dnsd.load_graph(path, **options)


def test_gml_with_names_and_a_repeated_edge(tmp_path):
    nodes = "".join(f'node [ id {k} label "Köln {k}" value {k % 2} ]\n' for k in (5, 6, 8))
    edges = "edge [ source 5 target 6 ]\n" * 2
    (tmp_path / "g.gml").write_text(f"graph [\n{nodes}{edges}]", encoding="utf-8")
    data = dnsd.load_graph(tmp_path / "g.gml", label="value", directed=True)
    assert named_edges(data) == {("5", "6"), ("6", "5")} and data.y.tolist() == [1, 0, 0]
    assert data.x.tolist() == [[1]] * 3


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    (tmp_path / "g.xlsx").touch()
    with pytest.raises(ValueError, match=r'needs python-calamine: pip install "\.\[excel\]"'):
        dnsd.load_graph(tmp_path / "g.xlsx")
