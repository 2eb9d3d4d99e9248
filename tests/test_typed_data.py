"""Reading typed graphs, two-sided tables and hypergraphs."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

import dnsd
from dnsd._data.arrays import Request
from dnsd._data.load import read_dataset
from dnsd._training.source import read_options

from .support import data_file
from .tables import write_lines
from .typed import as_dict, clubs, library, ratings, write_folder

TABLES = library()


def read(source, task=None, **options):
    return read_dataset(source, Request(read_options(task, **options)))


def read_quietly(source, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return read(source, **options)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "library", TABLES)


def named_edges(dataset):
    """Each edge as its type, and the type and id of both ends."""
    types = dataset.encoding.node_types
    nodes = [(t.name, str(k)) for t, ids in zip(types, dataset.types.ids, strict=True) for k in ids]
    return {
        (int(kind), nodes[source], nodes[target])
        for kind, source, target in zip(dataset.edges.type, *dataset.edges.ends, strict=True)
    }


def test_a_folder_has_separate_ids_and_both_directions(folder):
    dataset, expected = read_quietly(folder), set()
    for number, name in enumerate(["author", "venue"]):
        for paper, other in TABLES[f"paper_{name}"].astype(str).values:
            ends = ("paper", paper), (name, other)
            expected |= {(2 * number, *ends), (2 * number + 1, *ends[::-1])}
    assert named_edges(dataset) == expected and dataset.edges.num_edges == len(expected)
    assert (dataset.num_nodes, len(dataset.ids), dataset.type_counts) == (84, 60, (3, 4))
    assert [dataset.classes[k] for k in dataset.y] == list(TABLES["paper"].label)

    # Pages; the field, one-hot; the venue's id; and each type's constant.
    own_columns = torch.block_diag(torch.ones(60, 2), torch.ones(20, 3), torch.ones(4, 5)).bool()
    assert not dataset.x[~own_columns].any() and dataset.x[:60, 1].all()
    assert torch.equal(dataset.x[80:, 5:], torch.cat([torch.eye(4), torch.ones(4, 1)], 1))


def test_files_as_people_save_them(folder):
    expected = read(folder).digest()
    for name in TABLES:
        (folder / f"{name}.csv").unlink()
    TABLES["paper"].to_parquet(folder / "Paper.parquet")
    TABLES["author"].to_csv(folder / "author.tsv.gz", sep="\t", index=False)
    write_lines(folder / "venue.txt", "venue", "", 0, 1, 2, 3)
    TABLES["paper_author"].rename(columns=str.upper).to_csv(folder / "paper_author.csv", sep=";")
    rows = TABLES["paper_venue"].to_csv(index=False).splitlines()
    write_lines(folder / "paper_venue.csv", "Where each paper appeared", "", *rows, "")
    write_lines(folder / "README.md", "# Our library")
    write_lines(folder / ".~lock.paper.csv", "someone")
    dataset = read_quietly(folder)
    assert dataset.digest() == expected and "files not read: README.md" in dataset.inferred


def test_ids_with_spaces_in_a_table_of_one_column(tmp_path):
    tables = {
        "a": pd.DataFrame({"id": [1, 2], "label": ["x", "y"]}),
        "b": pd.DataFrame({"id": ["New York", "San Jose", "Los Altos"]}),
        "in": pd.DataFrame({"a": [1, 2], "b": ["San Jose", "New York"]}),
    }
    assert read(write_folder(tmp_path, tables)).types.ids[1] == list(tables["b"].id)


@pytest.mark.parametrize("top", [["sep=,"], ["Venues of 2024", ""], ["Venues, all"], ["venue"]])
def test_a_title_above_a_table_of_one_column(folder, top):
    expected = read(folder)
    write_lines(folder / "venue.csv", *top, "id", "0", "1", "2", "3")
    assert read_quietly(folder).digest() == expected.digest()


@pytest.mark.parametrize("row", [",6", "6,"])
@pytest.mark.parametrize("options", [{"bipartite": True}, {}])
def test_a_first_edge_without_an_end_is_no_header(tmp_path, row, options):
    write_lines(tmp_path / "edges.csv", "person,club", row, "1,5", "2,4", "3,3")
    with pytest.raises(ValueError, match="line 2 does not have both ends"):
        read(tmp_path / "edges.csv", "link", **options)


def test_members_whose_columns_seem_swapped():
    members, people = clubs()
    given = {"hyperedges": True, "nodes": people, "label": "kind"}
    read_quietly(members, **given)
    with pytest.warns(UserWarning, match="if person has the nodes, say so with --ends"):
        read(members[["club", "person"]], **given)
    read_quietly(members[["club", "person"]], **given, ends=("person", "club"))


def test_every_form_gives_one_graph(folder):
    relations, nodes = as_dict(TABLES)
    expected = read(folder)
    turned = {key: table.iloc[:, ::-1] for key, table in relations.items()}
    arrays = {key: torch.tensor(table.values.T) for key, table in relations.items()}
    indexed = {"nodes": {name: table.set_index("id") for name, table in nodes["nodes"].items()}}
    for source, options in (relations, nodes), (turned, indexed), (arrays, nodes):
        assert read_quietly(source, **options).digest() == expected.digest()

    data = dnsd.load_graph(folder)
    assert data.validate() and ("venue", "rev_paper_venue", "paper") in data.edge_types
    assert data["paper"].x.shape == (60, 1) and "x" not in data["venue"]
    again = read_quietly(data)
    assert torch.equal(again.x, expected.x) and named_edges(again) == named_edges(expected)
    assert again.classes == expected.classes and (again.masks_of(0) == expected.masks_of(0)).all()


@pytest.mark.parametrize("ending", ["npy", "npz"])
def test_a_types_file_of_features(folder, ending):
    values = np.random.default_rng(0).random((4, 3), dtype=np.float32)
    if ending == "npy":
        np.save(folder / "venue_features.npy", values)
    else:
        sparse.save_npz(folder / "Venue_features.npz", sparse.csr_matrix(values))
    assert np.array_equal(dnsd.load_graph(folder)["venue"].x, values)


def test_options_name_one_table_or_each(folder):
    tables = {
        "author": TABLES["author"].assign(label=["u", "v"] * 10, pages=1),
        "paper_venue": TABLES["paper_venue"].assign(fee=np.arange(60.0), track=np.arange(60) % 3),
    }
    write_folder(folder, tables)
    with pytest.raises(ValueError, match=r"say --label paper.label or --label author.label"):
        read(folder)
    options = {"weight": "fee", "edge_features": "paper_venue.track", "categorical": "track"}
    dataset = read(folder, label="Author.field", ignore="pages,paper.label", **options)
    assert dataset.classes == ["a", "b"] and len(dataset.ids) == 20
    widths = [(each.name, each.width) for each in dataset.encoding.node_types]
    assert widths == [("author", 2), ("paper", 60), ("venue", 4)]
    of_venues = dataset.is_of_relation(1, or_reverse=True)
    assert sorted(dataset.edges.weight[of_venues]) == sorted([*range(60)] * 2)
    assert (dataset.edges.weight[~of_venues] == 1).all()
    assert dataset.edge_dim == 3 and (dataset.edges.attr.sum(1) == of_venues).all()


def test_a_relation_within_one_type(folder):
    write_lines(folder / "cites.csv", "paper,paper.1", "0,1", "0,2")
    edges = named_edges(read_quietly(folder))
    assert {(0, ("paper", "0"), ("paper", "1")), (1, ("paper", "1"), ("paper", "0"))} <= edges
    assert read(folder, directed=True).type_counts == (3, 3)


@pytest.mark.parametrize(
    ("name", "lines", "options", "words"),
    [
        ("wrote.csv", ["# notes", "paper,autor", "1,2"], {}, "wrote.csv: line 2 .*'autor'"),
        ("at.csv", ["paper,venue", "1,2", "", "2,3", "3,9"], {},
         "at.csv: line 5, column venue: '9' is no venue.*venue.csv.*--skip-unknown"),
        ("at.csv", ["paper,venue", "1,9"], {"skip_unknown": True}, "1 of 1 edges have such an id"),
        ("at.csv", ["paper,venue", "1,2", "2,"], {}, "at.csv: line 3 does not have both ends"),
        ("paper.tsv", ["id", "1"], {}, "has both paper.csv and paper.tsv"),
        ("film_features.npy", [], {}, "film_features.npy: is of 'film'"),
        ("venue.csv", ["id,n", "0,1", "0,2"], {}, "venue.csv: line 3 has the id '0'"),
        ("x.md", [], {"label": "paper.kind"}, "--label names 'paper.kind'.*paper.pages"),
        ("x.md", [], {"weight": "fee"}, "--weight names 'fee'"),
        ("x.md", [], {"categorical": "fee"}, "--categorical names 'fee'"),
        ("x.md", [], {"group": "field"}, "a column of author, but paper is predicted"),
        ("x.md", [], {"nodes": "n.csv"}, "--nodes does not apply"),
        ("x.md", [], {"task": "link"}, "paper_author, paper_venue; say which to learn"),
        ("x.md", [], {"task": "link", "relation": "cites"}, "no relation called 'cites'"),
        ("x.md", [], {"relation": "paper_venue"}, "needs --task link"),
        ("x.md", [], {"time": "pages"}, "needs --task link"),
    ],
)  # fmt: skip
def test_mistakes_in_a_folder(folder, name, lines, options, words):
    write_lines(folder / name, *lines)
    with pytest.raises(ValueError, match=words):
        read(folder, **options)


def test_a_table_that_nothing_names_is_not_read(folder, tmp_path):
    expected = read(folder).digest()
    write_lines(folder / "predictions.csv", "id,label", "0,odd")
    with pytest.warns(UserWarning, match="predictions.csv: is no relation"):
        assert read(folder).digest() == expected
    with pytest.raises(ValueError, match=r"nor a typed graph with TYPE.csv"):
        read(write_folder(tmp_path / "other", {"nodes": TABLES["paper"]}))


def test_a_folder_comes_before_a_data_set_of_its_name(tmp_path, monkeypatch):
    write_folder(tmp_path / "actor", TABLES)
    monkeypatch.chdir(tmp_path)
    assert read("actor").num_nodes == 84


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ({"by": TABLES["paper_author"]}, {}, "has the key 'by'"),
        ({}, {}, "has no relation"),
        (as_dict(TABLES)[0], {"nodes": TABLES["paper"]}, "nodes must be a dict by type"),
        (as_dict(TABLES)[0], {"nodes": {"papers": TABLES["paper"]}}, "Did you mean 'paper'"),
        (as_dict(TABLES)[0], {"features": {"venue": np.eye(4)}}, "of venue need its table"),
        (as_dict(TABLES)[0], {"nodes": {"venue": TABLES["venue"][:3]}}, "row .* is no venue"),
        ([HeteroData(), HeteroData()], {}, "one at a time"),
        (HeteroData(), {}, "has no relation"),
        (ratings(), {"bipartite": True, "hyperedges": True}, "exclude each other"),
        (ratings(), {"bipartite": True, "ends": [1, 2], "nodes": clubs()[1]}, "either side"),
        (ratings(), {"task": "link", "ends": [3, 4], "relation": "r"}, "is no typed graph"),
        (clubs()[0], {"hyperedges": True}, "needs --nodes"),
        (clubs()[0], {"hyperedges": True, "task": "link"}, "--bipartite reads"),
        (clubs()[0], {"hyperedges": True, "directed": True}, "has no direction"),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*two kinds of node")
def test_mistakes_in_memory(source, options, words):
    with pytest.raises(ValueError, match=words):
        read(source, **options)


def hetero():
    data = HeteroData()
    data["paper"].x, data["paper"].y = torch.randn(5, 2), torch.tensor([0, 1, 0, 1, 1])
    data["paper", "by", "author"].edge_index = torch.tensor([[0, 1, 4], [2, 0, 2]])
    return data


def test_hetero_data():
    data = hetero()
    dataset = read_quietly(data)
    assert (dataset.num_nodes, dataset.type_counts) == (8, (2, 2))
    assert data.node_types == ["paper"]  # the user's own is left as it was
    assert read_quietly(ToUndirected()(data)).digest() == dataset.digest()
    data["author"].y = torch.tensor([0, 1, 0])
    with pytest.raises(ValueError, match=r'say label="paper.y" or label="author.y"'):
        read(data)
    assert len(read(data, label="author.y").ids) == len(read(data, label="author").ids) == 3
    data["author"].x = torch.randn(2, 2)
    with pytest.raises(ValueError, match=r"paper.by.author: its column 0 is \[0, 2\]"):
        read(data, label="paper")


def there_and_back(of_rates=("stars",), of_reverse=()):
    table = ratings()
    reverse = table[["film", "user", *of_reverse]][::-1]
    rates = table[["user", "film", *of_rates]]
    return {("user", "rates", "film"): rates, ("film", "is rated by", "user"): reverse}


def names_of(dataset):
    return [each.name for each in dataset.encoding.relations]


def test_of_a_relation_and_its_reverse_no_values_are_lost():
    users = {"nodes": {"user": pd.DataFrame({"id": range(40), "label": np.arange(40) % 2})}}
    dataset = read(there_and_back(), weight="stars", **users)
    assert names_of(dataset) == ["rates"] and dataset.edges.weight.max() == 5
    assert len(names_of(read(there_and_back(of_reverse=["stars"]), **users))) == 1
    differing = there_and_back(of_reverse=["stars"])
    differing["film", "is rated by", "user"] = differing["film", "is rated by", "user"].assign(
        stars=1
    )
    assert names_of(read(differing, **users)) == ["is rated by", "rates"]

    data = hetero()
    data["author", "author of", "paper"].edge_index = data["by"].edge_index.flip(0)
    data["by"].edge_weight = torch.tensor([1.0, 2.0, 3.0])
    assert names_of(read_quietly(data)) == ["by"]
    data["author of"].edge_weight = torch.tensor([3.0, 2.0, 1.0])
    assert names_of(read_quietly(data)) == ["author of", "by"]


def test_which_way_links_go_is_not_guessed():
    with pytest.raises(ValueError, match="is rated by, rates; say which to learn"):
        read(there_and_back(), "link")
    with pytest.warns(UserWarning, match="rates joins just the pairs of is rated by"):
        assert names_of(read(there_and_back(), "link", relation="is rated by")) == ["is rated by"]
    assert names_of(read_quietly(ToUndirected()(hetero()), task="link")) == ["by"]


@pytest.mark.parametrize("time", ["when", "rates.when", "user.rates.film.when"])
def test_every_relation_with_the_column_has_times(time):
    tables = [ratings(seed=seed)[["user", "film", "when"]] for seed in range(3)]
    relations = {
        ("user", name, "film"): t for name, t in zip(("rates", "saw"), tables, strict=False)
    }
    relations["user", "wants", "film"] = tables[2][["user", "film"]]
    dataset = read_quietly(relations, task="link", relation=["user", "rates", "film"], time=time)
    is_timed = np.isfinite(dataset.edges.since)
    assert (is_timed != dataset.is_of_relation(2, or_reverse=True)).all()
    assert [note[:5] for note in dataset.notes if "always known" in note] == ["wants"]


@pytest.mark.parametrize("columns", [["film", "user"], ["movieId", "userId"], ["movie", "who"]])
def test_a_column_that_is_named_after_its_type_is_that_end(columns):
    table = ratings()[["film", "user"]].set_axis(columns, axis=1)
    assert read_quietly({("user", "rates", "movie"): table}, task="link").sides == (40, 30)


def test_what_may_not_be_meant_is_warned_of(folder):
    with pytest.warns(UserWarning, match="no relation goes to paper"):
        read(folder, directed=True)
    TABLES["author"].assign(label="x").to_csv(folder / "author.csv", index=False)
    with pytest.warns(UserWarning, match="pass --ignore author.label"):
        read(folder, label="paper.label")
    read_quietly(folder, label="paper.label", ignore="author.label")
    with pytest.raises(ValueError, match="--group names its labels"):
        read(write_folder(folder, TABLES), group="paper.label")


def test_a_run_takes_a_relation_the_other_way_round(folder):
    trained = read(folder)
    TABLES["paper_venue"][["venue", "paper"]].to_csv(folder / "paper_venue.csv", index=False)
    again = read_dataset(folder, Request(read_options(), trained.encoding))
    assert again.digest() == trained.digest()


def test_the_values_of_a_hypergraphs_members():
    members, people = clubs()
    given = {"hyperedges": True, "nodes": people, "label": "kind", "weight": "w"}
    data = dnsd.load_graph(members.assign(w=np.arange(len(members))), **given)
    assert read_quietly(data).edges.weight.max() == len(members) - 1
    data.hyperedge_weight = torch.ones(8)
    with pytest.warns(UserWarning, match="its hyperedge_weight is not used"):
        read(data)


def test_a_copy_of_the_learned_relation_is_dropped_or_warned_of():
    pairs = ratings()[["user", "film"]]
    both = {("user", "rates", "film"): pairs, ("film", "rated", "user"): pairs}
    for directed in (False, True):
        dataset = read_quietly(both, task="link", relation="rates", directed=directed)
        assert [each.name for each in dataset.encoding.relations] == ["rates"]
    with pytest.warns(UserWarning, match="saw joins nearly the same pairs as rates"):
        read({**both, ("user", "saw", "film"): pairs[1:]}, task="link", relation="rates")


def test_bipartite_ids_are_separate(tmp_path):
    pairs = ratings()[["user", "film"]]
    with pytest.warns(UserWarning, match="pass --bipartite"):
        assert read(pairs, task="link").num_nodes == 40
    expected = read_quietly(pairs, task="link", bipartite=True)
    assert expected.sides == (40, 30)
    pairs.to_csv(tmp_path / "bare.csv", header=False, index=False)
    matrix = sparse.coo_matrix((np.ones(len(pairs)), pairs.values.T))
    for source in (tmp_path / "bare.csv", matrix):
        found = read(
            source, task="link", bipartite=True, **({} if source is matrix else {"header": False})
        )
        assert np.array_equal(found.edges.ends, expected.edges.ends)

    films = pd.DataFrame(
        {"year": np.arange(31) % 7, "film": np.arange(31), "label": ["a"] + ["b"] * 30}
    )
    labelled = read_quietly(pairs, bipartite=True, nodes=films)
    assert [each.name for each in labelled.encoding.node_types] == ["film", "user"]
    assert len(labelled.ids) == 31 and labelled.sides is None


def test_every_form_of_a_hypergraph(tmp_path):
    members, people = clubs()
    options = {"hyperedges": True, "nodes": people, "label": "kind"}
    expected = read_quietly(members, **options)
    assert expected.num_nodes == 68 and "10 have no other" in expected.inferred
    assert np.bincount(expected.edges.type).tolist() == [50, 50, 60]
    turned = members.iloc[:, ::-1]
    for source, more in [
        (turned, {"ends": ["person", "club"]}),
        (turned, {"nodes": people.rename(columns={"id": "person"})}),
        (turned.set_axis(["hyperedge", "node"], axis=1), {}),
        (pd.concat([members, members]), {}),
    ]:
        assert read_quietly(source, **options | more).digest() == expected.digest()

    data = dnsd.load_graph(members, **options)
    arrays = {"node_features": data.x, "node_labels": data.y, "incidence": data.hyperedge_index.T}
    np.savez(tmp_path / "clubs.npz", **arrays)
    as_edges = Data(data.x, data.hyperedge_index, y=data.y)
    for source, more in (data, {}), (tmp_path / "clubs.npz", {}), (as_edges, {"hyperedges": True}):
        found = read_quietly(source, **more)
        assert torch.equal(found.x, expected.x)
        assert np.array_equal(found.edges.ends, expected.edges.ends)

    np.savez(tmp_path / "both.npz", **arrays, edges=np.array([[0, 1]]))
    with pytest.warns(UserWarning, match="its incidence is not used"):
        assert read(tmp_path / "both.npz").types is None
    np.savez(tmp_path / "wrong.npz", **arrays | {"incidence": np.array([[0, 10**15], [60, 0]])})
    with pytest.raises(ValueError, match=r"incidence\[1\] is \[60, 0\], but there are 60 nodes"):
        read(tmp_path / "wrong.npz")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("acm", (4019, 11_246, 34_852)), ("hypergraphs/cocitation_cora.npz", (2708, 4287, 12_280))],
)
def test_public_data(name, sizes):
    dataset = read_quietly(data_file(name))
    assert (len(dataset.ids), dataset.num_nodes, dataset.edges.num_edges) == sizes
    assert dataset.has_word_counts
