"""Files and objects that look like one thing and are another: each is read right, or named."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import dnsd

from .tables import TINY, chain, cycle, smiles, write_lines

RING = [(k, (k + 1) % 20) for k in range(20)]


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("facts.tsv", [f"e{a}\t{('in', 'near')[a % 2]}\te{b}" for a, b in RING], "--ends 1 3"),
        ("pairs.csv", ["source,target,label", *(f"{a},{b},{a % 2}" for a, b in RING)], "0 or 1"),
        ("net.txt", ["*Vertices 3", "*Arcs", "1 2", "2 3"], "is a Pajek file"),
        ("net.dot", ["digraph G {", "a -> b;", "b -> c;", "}"], "is a Graphviz file"),
    ],
)
def test_what_is_no_plain_list_of_links_is_refused(name, lines, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        dnsd.load_graph(write_lines(tmp_path / name, *lines), task="link")


def test_a_refusal_can_pass_between_processes(tmp_path):
    with pytest.raises(ValueError, match="is empty") as caught:
        dnsd.load_graph(write_lines(tmp_path / "edges.csv"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_ends_of_triples_can_be_named(tmp_path):
    path = write_lines(tmp_path / "facts.tsv", *(f"e{a}\tnear\te{b}" for a, b in RING))
    assert dnsd.load_graph(path, task="link", ends=(1, 3)).edge_index.shape == (2, 40)


@pytest.mark.filterwarnings("ignore:.*taking")
def test_two_kinds_of_node_that_share_ids_are_warned_of(tmp_path, recwarn):
    rows = [f"{user},{(3 * user + k) % 25}" for user in range(10) for k in range(4)]
    with pytest.warns(UserWarning, match="in both columns buyerId and itemId"):
        dnsd.load_graph(write_lines(tmp_path / "a.csv", "buyerId,itemId", *rows), task="link")
    dnsd.load_graph(write_lines(tmp_path / "b.csv", "source,target", *rows), task="link")
    assert not recwarn.list


def test_a_first_line_of_ids_that_occur_nowhere_else_is_warned_of(tmp_path):
    path = write_lines(tmp_path / "e.csv", "payer_ref,payee_ref", *(f"u{a},u{b}" for a, b in RING))
    with pytest.warns(UserWarning, match="'payer_ref' and 'payee_ref' occur nowhere else"):
        assert dnsd.load_graph(path, task="link").num_nodes == 22
    assert dnsd.load_graph(path, task="link", header=True, ends=(1, 2)).num_nodes == 20


def test_edge_features_that_cancel_are_warned_of():
    edges = pd.DataFrame([(a, b, 1.5 + a) for a, b in RING] + [(b, a, -1.5 - a) for a, b in RING])
    edges.columns = ["source", "target", "offset"]
    with pytest.warns(UserWarning, match="cancel out.*--directed"):
        dnsd.load_graph(edges, task="link", edge_features="offset")
    kept = dnsd.load_graph(edges, task="link", edge_features="offset", directed=True)
    assert len(kept.edge_attr.unique()) == 40


@pytest.mark.parametrize("space", ["http://www.gexf.net/1.3", "http://gexf.net/1.3"])
def test_gexf_under_either_name_space(space, tmp_path):
    nodes = "".join(f'<node id="{name}"/>' for name in "abc")
    edges = '<edge id="0" source="a" target="b"/><edge id="1" source="b" target="c"/>'
    graph = f"<graph><nodes>{nodes}</nodes><edges>{edges}</edges></graph>"
    path = write_lines(tmp_path / "g.gexf", f'<gexf xmlns="{space}" version="1.3">{graph}</gexf>')
    assert dnsd.load_graph(path).edge_index.shape == (2, 4)


def test_a_cell_does_not_choose_the_files_encoding(tmp_path):
    filler = (f"n{k},other words" for k in range(4000))
    path = write_lines(tmp_path / "n.csv", "id,label", "a,charset=iso-8859-1", *filler, "b,Åsa")
    assert "Åsa" in dnsd.load_graph([("a", "b"), ("a", "n1"), ("b", "n2")], nodes=path).classes


def test_several_numbered_labels_in_a_file(tmp_path):
    in_a_cell = write_lines(tmp_path / "a.tsv", *(f"{k}\t{k % 2} {2 + k % 3}" for k in range(12)))
    data = dnsd.load_graph(chain(12), nodes=in_a_cell, label=2, task="multilabel")
    assert data.y.sum(0).tolist() == [6, 6, 4, 4, 4]
    ragged = write_lines(tmp_path / "b.txt", *(f"{k} 1" + " 2" * (k % 3 == 0) for k in range(12)))
    with pytest.raises(ValueError, match=r"in one cell, as a\|b"):
        dnsd.load_graph(chain(12), nodes=ragged, task="multilabel")


def test_splits_as_masks(tmp_path):
    part, nodes = np.arange(12) // 4, pd.DataFrame({"id": range(12), "label": ["p", "q"] * 6})
    np.savez(tmp_path / "s.npz", train_mask=part == 1, val_mask=part == 2, test_mask=part == 0)
    data = dnsd.load_graph(chain(12), nodes=nodes, splits=tmp_path / "s.npz")
    assert (data.train_mask + 2 * data.val_mask).tolist() == part.tolist()


@pytest.mark.parametrize("name", ["train", "train_mask"])
def test_a_mask_of_ones_and_zeros_is_no_list_of_rows(name):
    nodes = pd.DataFrame({"id": range(12), "label": ["p", "q"] * 6})
    mask = [0] * 5 + [1] * 7
    assert dnsd.load_graph(chain(12), nodes=nodes, splits={name: mask}).train_mask.tolist() == mask
    with pytest.raises(ValueError, match="for each of the 12 rows"):
        dnsd.load_graph(chain(12), nodes=nodes, splits={"train_mask": [0, 1]})


def test_an_edge_index_is_no_list_of_two_edges():
    with pytest.warns(UserWarning, match="read as an edge_index"):
        assert dnsd.load_graph(cycle(9), layout="list").edge_index.shape == (2, 18)


def test_a_list_of_networkx_graphs_is_refused():
    with pytest.raises(ValueError, match="from_networkx"):
        dnsd.fit([nx.path_graph(3), nx.path_graph(3), nx.path_graph(3)])


def test_a_square_tensor_of_pairs_is_an_edge_index():
    data = Data(torch.randn(20, 2), cycle(20))
    trained = dnsd.fit(data, task="link", **TINY)
    with pytest.warns(UserWarning, match="taken as columns"):
        found = trained.predict(data, pairs=torch.tensor([[1, 2], [8, 9]])).to_frame()
    assert found[["source", "target"]].to_numpy().tolist() == [[1, 8], [2, 9]]


def test_a_graph_without_edges_is_predicted_alone_as_among_others():
    graphs = [
        Data(torch.randn(3, 2), cycle(3), torch.rand(3, 2), torch.tensor([k % 2]))
        for k in range(20)
    ]
    trained = dnsd.fit(graphs, **TINY)
    lone = Data(torch.randn(1, 2), cycle(0), torch.tensor([]))
    alone, among = (trained.predict(some).probabilities for some in ([lone], [graphs[0], lone]))
    torch.testing.assert_close(alone[0], among[1])


@pytest.fixture(scope="module")
def of_molecules():
    rows = pd.DataFrame({"smiles": smiles(20), "y": np.arange(20) / 3})
    return dnsd.fit(rows, smiles="smiles", **TINY)


def test_a_smi_file_has_no_header_and_names_may_have_spaces(of_molecules, tmp_path):
    path = write_lines(tmp_path / "m.smi", "CO methanol", "CC=O acetic aldehyde", "CN 17", "CS")
    assert of_molecules.predict(path, smiles=1).ids == ["CO", "CC=O", "CN", "CS"]


def test_a_smiles_is_not_cut_at_a_space(of_molecules):
    with pytest.raises(ValueError, match="'CCC CO' would be cut at its space"):
        of_molecules.predict(pd.DataFrame({"smiles": ["CC", "CCC CO"]}))


def test_a_table_of_molecules_needs_its_flag():
    with pytest.raises(ValueError, match="needs --smiles COLUMN"):
        dnsd.fit(pd.DataFrame({"name": range(9), "smiles": smiles(9), "y": 1}), label="y")
