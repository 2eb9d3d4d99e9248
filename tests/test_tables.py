"""Edge lists and tables of nodes, in the forms in which people save them."""

import gzip
import json
import pickle
import re

import numpy as np
import pytest
import torch
from scipy import sparse

import dnsd

NODES = [
    ["id", "height", "town", "label"],
    ["007", "1.5", "Köln", "no"],
    ["7", "2.5", "Oslo", "yes"],
    ["ab", "", "Köln", "no"],
    ["40", "5", "", ""],
]
EDGES = [["from", "to"], ["007", "7"], ["7", "007"], ["ab", "40"], ["40", "7"]]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.fixture
def load(tmp_path):
    def load(nodes=None, edges=None, **options):
        for name, content in (("nodes", nodes or text(NODES)), ("edges", edges or text(EDGES))):
            (tmp_path / f"{name}.csv").write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return dnsd.load_graph(tmp_path / "edges.csv", nodes=tmp_path / "nodes.csv", **options)

    return load


def assert_is_the_clean_graph(data):
    assert data.node_ids == ["007", "7", "ab", "40"] and data.classes == ["no", "yes"]
    assert data.y.tolist() == [0, 1, 0, -1]
    assert data.edge_index.tolist() == [[0, 1, 1, 2, 3, 3], [1, 0, 3, 3, 1, 2]]
    heights = torch.tensor([-1.5, -0.5, 0, 2]) / (6.5 / 3) ** 0.5
    towns = torch.tensor([[1.0, 0], [0, 1], [1, 0], [0, 0]])
    torch.testing.assert_close(data.x, torch.cat([heights[:, None], towns], dim=1))
    assert (data.train_mask.int() + data.val_mask + data.test_mask).tolist() == [1, 1, 1, 0]


def quoted(rows):
    return [[f'"{cell}"' for cell in row] for row in rows]


FORMS = {
    "clean": text,
    "semicolons": lambda rows: text(rows, ";"),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text([[cell or "NA" for cell in row] for row in rows], "   "),
    "decimal commas": lambda rows: text(rows, ";").replace(".", ","),
    "quoted decimal commas": lambda rows: text(quoted(rows)).replace(".", ","),
    "BOM": lambda rows: text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: text(rows, "\t", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": lambda rows: text(rows).encode("utf-16-be"),
    "decomposed accents": lambda rows: text(rows).replace("ö", "o\u0308", 1),
    "Windows-1252": lambda rows: text(rows).encode("cp1252"),
    "CRLF": lambda rows: text(rows, end="\r\n"),
    "CR": lambda rows: text(rows, end="\r"),
    "no last newline": lambda rows: text(rows)[:-1],
    "comments": lambda rows: '# a, b, "c\n' + text(rows, end="\n#note\n"),
    "spaces under a commented header": lambda rows: "# " + FORMS["spaces"](rows),
    "spaces and decimal commas": lambda rows: FORMS["spaces"](rows + rows[1:] * 60).replace(
        ".", ","
    ),
    "title over comma and space": lambda rows: "My graph\n" + text(rows, ", "),
    "commented header": lambda rows: "# " + text(rows),
    "title": lambda rows: "My graph\nExported by me, in May\n\n" + text(rows),
    "padded title": lambda rows: "My graph" + "," * (len(rows[0]) - 1) + "\n" + text(rows),
    "empty rows": lambda rows: "\n" + text(rows, end="\n,\n \n"),
    "stray spaces": lambda rows: text(rows, " , ", " \n"),
    "empty last column": lambda rows: text(rows, end=",\n"),
    "letter case": lambda rows: text([[name.upper() for name in rows[0]], *rows[1:]]),
    "repeated rows": lambda rows: text(rows + rows),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"id": "id", "label": "label"}], ids=["found", "named"])
def test_forms(load, form, options):
    assert_is_the_clean_graph(load(FORMS[form](NODES), FORMS[form](EDGES), **options))


def test_without_headers(load):
    assert_is_the_clean_graph(load(text(NODES[1:]), text(EDGES[1:]), label=4))


def test_other_names_and_orders(load):
    nodes = [["key", "h", "t", "kind"], *NODES[1:]]
    assert_is_the_clean_graph(load(text(nodes), text([["a", "b"], *EDGES[1:]]), label="kind"))
    edges = [["weight", "target", "source"], ["1", "7", "007"], ["2", "7", "007"]]
    assert load(edges=text(edges), directed=True).edge_index.tolist() == [[0, 0], [1, 1]]
    assert load(ignore=["Height"]).x.shape == (4, 2)


def test_ids_that_start_like_comments(load):
    data = load("id,label\n#a,0\n#b,1\n# a note\n", "#a,#b\n#c,#a are not edges,\n")
    assert data.node_ids == ["#a", "#b"] and data.edge_index.tolist() == [[0, 1], [1, 0]]


def test_an_edge_list_alone(tmp_path):
    (tmp_path / "edges.txt").write_text("# Nodes: 3\n10\t5\n5\t7\n")
    data = dnsd.load_graph(tmp_path / "edges.txt", directed=True)
    assert data.node_ids == ["10", "5", "7"] and data.edge_index.tolist() == [[0, 1], [1, 2]]


def test_the_tables_own_split(load):
    parts = ["Split", "test", "train", "valid", "train"]
    data = load(text([[*row, part] for row, part in zip(NODES, parts, strict=True)]))
    assert [mask.nonzero().item() for mask in (data.train_mask, data.val_mask, data.test_mask)] == [
        1,
        2,
        0,
    ]


def with_heights(*heights):
    return text(
        [NODES[0], *([row[0], h, *row[2:]] for row, h in zip(NODES[1:], heights, strict=True))], ";"
    )


@pytest.mark.parametrize(
    ("heights", "options"),
    [
        (("1,500", "2,500", "", "5000"), {"decimal": "."}),
        (("1,500", "2,500", "", "5"), {"decimal": ","}),
        (("1,500.0", "2,500", "N/A", "5e3"), {}),
        (("1.500", "2.500,0", "", "5 000"), {}),
    ],
)
def test_grouped_thousands(load, heights, options):
    assert_is_the_clean_graph(load(with_heights(*heights), **options))


MANY = text([["id", "size", "label"], *([str(k), str(k % 17), "a"] for k in range(30))])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"edges": text(EDGES) + "\n7,8\n"}, {}, "edges.csv: line 7 has the id '8'"),
        ({"edges": "8,9\n7,40\n"}, {}, "edges.csv: line 1 has the id '8'"),
        ({"edges": "x,ab\nab,7\n"}, {}, "edges.csv: line 1 has the id 'x'"),
        ({"edges": text(EDGES) + "7"}, {}, "line 6 does not have both ends"),
        (
            {"nodes": text(NODES) + "7,1,a,b\n"},
            {},
            "nodes.csv: line 6 has the id '7', as does line 3",
        ),
        ({"nodes": text(NODES) + "8,1"}, {}, "line 6 has 2 cells, but the table has 4"),
        ({"nodes": text(NODES) + ",1,a,b"}, {}, "line 6 has no id"),
        ({"nodes": text(NODES) + '8,1,a,"b\n9,1,a,b\n'}, {}, "a quote that never closes"),
        (
            {"nodes": with_heights("1,500", "2", "", "5")},
            {},
            "line 2, column height: '1,500' could",
        ),
        ({"nodes": with_heights("inf", "2", "", "5")}, {}, "'inf' is infinite"),
        ({"nodes": MANY + "x,l2,a\n"}, {}, "line 32, column size: 'l2' is not a number"),
        ({}, {"label": "lable"}, "no column 'lable'; its columns are id, height, town, label"),
        (
            {"nodes": text(NODES[1:])},
            {"label": "label"},
            "no header, so name a column by its number",
        ),
        ({"nodes": "\n\n"}, {}, "nodes.csv: is empty"),
        ({"nodes": pickle.dumps([1])}, {}, "is a pickle, which is never loaded"),
        ({"edges": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"}, {}, "is not a text file"),
        ({"edges": gzip.compress(text(EDGES).encode())[:-9]}, {}, "edges.csv: is damaged"),
    ],
)
def test_refusals(load, files, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load(**files, **options)


def test_flags_that_let_the_user_go_on(load):
    nodes, edges = text(NODES) + "7,1,a,b\n", text(EDGES) + "7,8\n"
    assert_is_the_clean_graph(load(nodes, edges, keep_first=True, skip_unknown=True))


def test_a_row_commented_out_gets_a_warning(load):
    with pytest.warns(UserWarning, match="skipped: 1, from line 6 on"):
        assert_is_the_clean_graph(load(text(NODES) + "#8,1,Oslo,no\n"))


def test_columns_keep_their_numbers(load):
    rows = [[row[0], "", *row[1:]] for row in NODES[1:]]
    assert_is_the_clean_graph(load(text(rows), label=5))


def test_a_value_is_not_taken_for_a_header(load):
    data = load("n0,CA,a\nn1,OR,b\nn2,WA,a\nn3,ID,b\n", "n0,n3\n", label=3)
    assert data.node_ids == ["n0", "n1", "n2", "n3"]


def test_pandas_exports(load):
    data = load(",0,1,label\n0,1.5,2,a\n1,2.5,4,b\n2,0,0,a\n", ",0,1\n0,1,2\n", directed=True)
    assert data.x.shape == (3, 2) and data.edge_index.tolist() == [[1], [2]]


def test_edge_columns_beside_an_id(load):
    assert load(edges="id,source_id,target_id\n7,ab,40\n", directed=True).edge_index.tolist() == [
        [2],
        [3],
    ]
    with pytest.warns(UserWarning, match=r"taking \['a', 'b'\] as each edge's source and target"):
        load(edges="a,b,c\n7,ab,40\n")


def test_whole_numbers_as_values(load, tmp_path):
    path = tmp_path / "features.json"
    path.write_text('{"7": [20, 300], "40": [30, 500]}')
    with pytest.warns(UserWarning, match="write one with a point"):
        assert load(features=path).x.shape == (4, 3 + 501)
    path.write_text('{"7": [20.0, 300], "40": [30, 500]}')
    assert load(features=path).x[1, 3:].tolist() == [20, 300]


def test_a_row_of_totals_gets_a_warning(load):
    with pytest.warns(UserWarning, match="'Total', is read as a node"):
        load(text(NODES) + "Total,9,,\n")


def test_a_column_like_an_id_gets_a_warning(load):
    rows = [["key", "serial", "label"], *([f"n{k}", str(9000 + 3 * k), "a"] for k in range(30))]
    with pytest.warns(UserWarning, match="'serial' looks like an id"):
        load(text(rows), "n1,n2\n")


@pytest.mark.parametrize("kind", ["indices", "values", "npy", "csr", "csc", "coo"])
def test_features_kept_apart(load, tmp_path, kind):
    matrix = np.array([[0, 1, 1], [1, 0, 0], [0, 0, 0], [0, 0, 1]])
    path = tmp_path / "features"
    with path.open("wb") as stream:
        if kind in ("indices", "values"):
            rows = [(row.nonzero()[0] if kind == "indices" else row).tolist() for row in matrix]
            stream.write(
                json.dumps({"40": list(map(float, rows[3])), "007": rows[0], "7": rows[1]}).encode()
            )
        elif kind == "npy":
            np.save(stream, matrix)
        else:
            sparse.save_npz(stream, sparse.csr_matrix(matrix).asformat(kind))
    assert load(features=path).x[:, 3:].tolist() == matrix.tolist()


def test_bad_feature_files(load, tmp_path):
    path = tmp_path / "features.npy"
    for array, message in (
        (np.ones((3, 2)), "each of the 4 nodes"),
        (np.array([{}] * 4), "pickled"),
    ):
        np.save(path, array)
        with pytest.raises(ValueError, match=message):
            load(features=path)
    for content, message in (('{"7": [99999999999]}', "the limit is"), ('{"7": [1', "is damaged")):
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            load(features=path)
