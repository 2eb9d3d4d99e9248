"""--merge and --group."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import dnsd
from dnsd._training.source import open_source, read_options

from .tables import TINY, random_graph
from .typed import as_dict, library

PAYMENTS = pd.DataFrame({"from": list("aabc"), "to": list("bbab"), "amount": [10, 20, 30, 5]})


def weights(source, **options):
    """By the ids of each edge's ends, side by side."""
    data = dnsd.load_graph(source, task="link", **options)
    edges = [f"{data.node_ids[a]}{data.node_ids[b]}" for a, b in data.edge_index.T]
    assert len(set(edges)) == len(edges)
    return dict(zip(edges, data.edge_weight.tolist(), strict=True))


@pytest.mark.parametrize(
    ("options", "both_ways", "one_way", "words"),
    [
        ({"weight": "amount"}, (20, 5), None, "2 repeated edges merged into the mean"),
        ({"weight": "amount", "merge": "mean"}, (20, 5), (15, 30, 5), "into the mean"),
        ({"weight": "amount", "merge": "sum"}, (60, 5), (30, 30, 5), "merged into the sum"),
        ({"merge": "count"}, (3, 1), (2, 1, 1), "each edge's count is its weight"),
        ({"merge": "sum"}, (3, 1), (2, 1, 1), "each edge's count is its weight"),
    ],
)  # fmt: skip
def test_three_payments(options, both_ways, one_way, words):
    first, second = both_ways
    assert weights(PAYMENTS, **options) == {"ab": first, "ba": first, "bc": second, "cb": second}
    assert words in open_source(PAYMENTS, read_options("link", **options)).inferred
    if one_way:
        assert weights(PAYMENTS, directed=True, **options) == dict(
            zip(["ab", "ba", "cb"], one_way, strict=True)
        )


def test_the_summary_counts_what_is_dropped_or_unused():
    assert "2 repeated edges dropped" in open_source(PAYMENTS, read_options("link")).inferred
    assert "repeated" not in open_source(PAYMENTS[1:3], read_options("link")).inferred
    with pytest.warns(UserWarning, match="its own is not used"):
        assert weights(PAYMENTS, weight="amount", merge="count")["ab"] == 3
    with pytest.raises(ValueError, match="merge must be one of"):
        weights(PAYMENTS, merge="max")


def test_a_graph_that_is_stored_both_ways_counts_once():
    graph = nx.MultiGraph([(0, 1), (1, 0), (1, 2), (2, 2)])
    expected = {"01": 2, "10": 2, "12": 1, "21": 1, "22": 1}
    assert weights(graph, merge="count") == expected
    edge_index = torch.tensor([[0, 1, 0, 1, 1, 2, 2], [1, 0, 1, 0, 2, 1, 2]])
    assert weights(Data(edge_index=edge_index, num_nodes=3), merge="count") == expected


def test_a_sum_of_features_is_that_of_the_written_numbers():
    table = PAYMENTS.assign(
        day=pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-05", "2024-01-03"]),
        how=list("xxyy"),
    )
    options = {"edge_features": ["amount", "day", "how"], "merge": "sum"}
    source = open_source(table, read_options("link", **options))
    amount, *_ = source.encoding.edge_columns
    merged = source.edges.attr[0]
    assert merged[0] * amount.scale + amount.mean == pytest.approx(60)
    assert merged[1:] == pytest.approx([0, 2, 1], abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_sums_agree_with_pandas_and_the_run_keeps_its_way(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"u": rng.choice(list("abcdefghijklmnop"), 60), "v": rng.choice(list("abcdefgh"), 60)}
    )
    table["w"] = rng.integers(1, 9, 60)
    sums = table.groupby([table[["u", "v"]].min(axis=1), table[["u", "v"]].max(axis=1)]).w.sum()
    expected = {ends: total for (a, b), total in sums.items() for ends in (a + b, b + a)}
    assert weights(table, weight="w", merge="sum") == expected
    trained = dnsd.fit(table, task="link", weight="w", merge="sum", **TINY | {"epochs": 0})
    assert trained.encode(table).edge_weight.sum() == sum(expected.values())


def assert_whole_groups(source, groups):
    for split in range(source.split_count):
        masks = source.masks_of(split)
        assert masks.any(1).all() and (masks.sum(0) == 1).all()
        assert pd.Series(masks.argmax(0)).groupby(np.asarray(groups)).nunique().max() == 1


def test_groups_of_nodes():
    edges, nodes = random_graph(300)
    nodes = nodes.assign(label=nodes.u > 0, site=np.arange(300) // 10)
    source = open_source(edges, read_options(nodes=nodes, group="site"))
    assert_whole_groups(source, nodes.site)
    assert source.num_features == 2 and list(source.masks_of(0).sum(1)) == [180, 60, 60]
    assert (source.masks_of(0) != source.masks_of(1)).any()
    uneven = nodes.assign(site=np.arange(300).clip(max=2))
    assert_whole_groups(open_source(edges, read_options(nodes=uneven, group="site")), uneven.site)
    trained = dnsd.fit(edges, nodes=nodes, group="site", **TINY)
    assert len(trained.predict(edges, nodes=nodes.drop(columns="site")).ids) == 300

    for more, words in [
        ({"nodes": nodes.assign(site=nodes.label)}, "3 groups or more"),
        ({"nodes": nodes.assign(split="train")}, "the table has its own"),
        ({"splits": {"train": [0]}}, "takes no --splits"),
        ({"task": "link"}, "links are split at random or by --time"),
        ({"group": "place"}, "has no column 'place'"),
    ]:
        with pytest.raises(ValueError, match=words):
            dnsd.fit(edges, **{"nodes": nodes, "group": "site"} | more | TINY)


def test_groups_in_a_typed_graph():
    tables = library()
    tables["paper"]["lab"] = np.arange(60) // 6
    relations, nodes = as_dict(tables)
    assert_whole_groups(
        open_source(relations, read_options(**nodes, group="paper.lab")), tables["paper"].lab
    )


def test_groups_of_graphs():
    graphs = pd.DataFrame(
        {"g": np.arange(40), "label": np.arange(40) % 2, "site": np.arange(40) // 4}
    )
    nodes = pd.DataFrame({"id": np.arange(80), "g": np.arange(80) // 2}).merge(graphs)
    edges = pd.DataFrame({"source": np.arange(0, 80, 2), "target": np.arange(1, 80, 2)})
    for tables in [
        {"nodes": nodes},
        {"nodes": nodes[["id", "g"]], "graph_labels": graphs[::-1]},
        {"nodes": nodes[["id", "g", "site"]], "graph_labels": graphs[["g", "label"]]},
    ]:
        source = open_source(edges, read_options(graph="g", group="site", **tables))
        assert_whole_groups(source, graphs.site)
        assert source.num_features == 1
    nodes.loc[1, "site"] = 7
    with pytest.raises(ValueError, match="row 2, column site: '7' is not the --group"):
        open_source(edges, read_options(graph="g", group="site", nodes=nodes))


def test_groups_of_molecules_keep_their_repeats_too():
    pytest.importorskip("rdkit")
    table = pd.DataFrame({"smiles": ["C" * k for k in range(1, 41)], "y": np.arange(40) / 3})
    table["series"] = np.arange(40) // 2
    table.loc[39, "smiles"] = table.smiles[0]
    source = open_source(table, read_options(smiles="smiles", group="series"))
    assert_whole_groups(source, table.series % 19)
