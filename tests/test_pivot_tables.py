"""Two-sided graphs that come as a matrix, and the rows of sums that spreadsheets add."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import dnsd

RNG = np.random.default_rng(0)
STARS = RNG.integers(1, 6, (30, 8)) * (RNG.random((30, 8)) < 0.3)
USERS = {"words": [f"u{k}" for k in range(30)], "numbers": range(101, 131), "none": range(30)}
FILMS = {"words": [f"f{k}" for k in range(8)], "numbers": range(1, 9), "none": range(8)}


def pivot(ids):
    frame = pd.DataFrame(STARS, list(USERS[ids]), list(FILMS[ids]))
    return frame if ids == "none" else frame.rename_axis("user")


def saved(frame, title="", **options):
    def save(folder):
        (folder / "stars.csv").write_text(title + frame.to_csv(**options))
        return folder / "stars.csv"

    return save


FORMS = {
    "an array": ("none", lambda _: STARS),
    "a tensor": ("none", lambda _: torch.tensor(STARS)),
    "a bare frame": ("none", lambda _: pivot("none")),
    "a bare file": ("none", saved(pivot("none"), header=False, index=False)),
    "a file with numbered columns": ("none", saved(pivot("none"), index=False)),
    "a file with pandas' numbers": ("none", saved(pivot("none"))),
}
for ids in ("words", "numbers"):
    FORMS |= {
        f"a frame of {ids}": (ids, lambda _, ids=ids: pivot(ids)),
        f"a frame of {ids}, reset": (ids, lambda _, ids=ids: pivot(ids).reset_index()),
        f"a frame of {ids} with NaN": (ids, lambda _, ids=ids: pivot(ids).replace(0, np.nan)),
        f"a file of {ids}": (ids, saved(pivot(ids), sep=";")),
        f"a file of {ids} with titles": (ids, saved(pivot(ids), "Stars\nYear,2024,,,,,,,\n\n")),
        f"a file of {ids} with NA": (ids, saved(pivot(ids).replace(0, np.nan), na_rep="NA")),
        f"a file of {ids} with a last comma": (ids, saved(pivot(ids), lineterminator=",\n")),
        f"a file of {ids} with gaps": (ids, saved(pivot(ids).replace(0, np.nan))),
        f"a file of {ids} with an empty corner": (ids, saved(pivot(ids).rename_axis(None))),
    }


def load(source, **options):
    return dnsd.load_graph(source, task="link", bipartite=True, **options)


@pytest.mark.parametrize("form", FORMS)
def test_a_pivot_table_names_its_flag_and_is_then_read(form, tmp_path):
    ids, make = FORMS[form]
    with pytest.raises(ValueError, match="--layout matrix"):
        load(make(tmp_path))

    data = load(make(tmp_path), layout="matrix", weight="weight")
    users, films = data["source"].node_ids, data["target"].node_ids
    edges = data["source", "edges", "target"]
    pairs = [(users[a], films[b]) for a, b in edges.edge_index.T.tolist()]
    expected = {
        (str(USERS[ids][a]), str(FILMS[ids][b])): STARS[a, b] for a, b in np.argwhere(STARS)
    }
    assert dict(zip(pairs, edges.edge_weight.tolist(), strict=True)) == expected


def test_a_matrix_mostly_of_ones_names_the_flag_too():
    with pytest.raises(ValueError, match="--layout matrix"):
        load((STARS == 0).astype(int))


def test_a_list_with_columns_of_zeros_is_no_matrix():
    ends = {"source": np.arange(30), "target": np.arange(30) % 7}
    edges = pd.DataFrame(ends | {f"aspect {k}": STARS[:, k] for k in range(8)})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load(edges)["source", "edges", "target"].edge_index.shape == (2, 30)


def test_an_index_of_ids_comes_before_a_column_that_could_be_ids():
    counts = pd.DataFrame({"x": [1, 2, 3], "y": [0, 0, 4]}, index=["a", "b", "c"])
    data = load(counts, layout="matrix")
    assert (data["source"].node_ids, data["target"].node_ids) == (["a", "b", "c"], ["x", "y"])


@pytest.mark.parametrize(("header", "targets"), [(True, "1234"), (False, "0123")])
def test_the_user_says_whether_a_first_row_is_a_header(header, targets, tmp_path):
    (tmp_path / "stars.csv").write_text("1,2,3,4\n1,1,1,1\n1,0,0,1\n")
    data = load(tmp_path / "stars.csv", layout="matrix", header=header)
    assert data["target"].node_ids == list(targets)


def test_a_word_in_a_matrix_is_named():
    frame = pivot("words").astype(object)
    frame.loc["u3", "f2"] = "good"
    with pytest.raises(ValueError, match="row 4, column f2: 'good' is not a number"):
        load(frame, layout="matrix")


@pytest.mark.parametrize(
    ("ids", "last", "problem"),
    [
        ("words", "f0", "has 2 columns named 'f0'"),
        ("words", "", "without an id in the header"),
        ("numbers", "", "without an id in the header"),
    ],
)
def test_each_column_needs_its_own_id(ids, last, problem, tmp_path):
    frame = pivot(ids).rename(columns={FILMS[ids][-1]: last})
    with pytest.raises(ValueError, match=problem):
        load(saved(frame)(tmp_path), layout="matrix")


def test_a_row_of_sums_gets_a_warning():
    with_sums = pd.concat([pivot("words"), pivot("words").sum().to_frame("Total").T])
    with pytest.warns(UserWarning, match="its last row, 'Total', is read as a node"):
        load(with_sums, layout="matrix")
    with pytest.warns(UserWarning, match="its last column, 'All', is read as a node"):
        load(pivot("words").assign(All=STARS.sum(1)), layout="matrix")

    pairs = pd.DataFrame({"user": ["a", "b", "c"], "film": ["x", "y", "y"]})
    users = pd.DataFrame({"user": ["a", "b", "c", "Total:"], "age": [20, 30, 40, 90]})
    with pytest.warns(UserWarning, match="its last row, 'Total:', is read as a node"):
        load(pairs, nodes=users)

    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    nodes = users.rename(columns={"user": "id"})
    with pytest.warns(UserWarning, match="its last row, 'Total:', is read as a node"):
        dnsd.load_graph(edges, nodes=nodes)


def test_a_row_of_sums_is_no_graph_without_a_warning():
    edges = pd.DataFrame({"source": [0, 2, 4], "target": [1, 3, 5]})
    nodes = pd.DataFrame({"id": range(7), "graph": [*"aabbcc", "Total"], "label": [*"xxyyxxy"]})
    with pytest.warns(UserWarning, match="its last row, 'Total', is read as a graph"):
        dnsd.fit(edges, nodes=nodes, graph="graph", model="gcn", epochs=1)
