"""Whole-graph files, named data sets and splits."""

import urllib.request

import numpy as np
import pytest
import scipy.io
import torch
import torch_geometric
from scipy import sparse

import dnsd
from dnsd._data.dataset import stratified

from .support import data_file
from .test_cli import train, write_graph


def test_mat(tmp_path):
    info = np.array([[1, 2, 2008], [1, 0, 0], [2, 1, 2008]], dtype=np.uint16)
    adjacency = sparse.csc_matrix(np.array([[0, 1.0, 0], [1, 0, 1], [0, 1, 0]]))
    path = tmp_path / "school.mat"
    scipy.io.savemat(path, {"A": adjacency, "local_info": info})
    data = dnsd.load_graph(path)
    assert data.y.tolist() == [1, -1, 0] and data.train_mask.tolist() == [True, False, True]
    assert data.x.layout == torch.sparse_csr
    assert data.x.to_dense().tolist() == [[1, 0, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    whole = path.read_bytes()
    for length in (0, 100, 200, len(whole) - 9):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"school\.mat: "):
            dnsd.load_graph(path)


@pytest.mark.parametrize("seed", range(10))
def test_stratified_splits(seed):
    y = np.random.default_rng(seed).permutation(
        np.repeat([-1, 0, 1, 2, 3], [9, 50 + seed, 1, 23, 2])
    )
    masks = stratified(y, seed)
    assert (masks.sum(0) == (y >= 0)).all() and (masks == stratified(y, seed)).all()
    for label in range(4):
        counts = masks[:, y == label].sum(1)
        assert (
            counts[0] >= 1 and np.abs(counts - counts.sum() * np.array([0.6, 0.2, 0.2])).max() < 1
        )


@pytest.mark.parametrize(
    ("name", "cached"),
    [
        ("Roman_empire", "roman_empire/raw/roman_empire.npz"),
        ("squirrel-filtered", "squirrel_filtered.npz"),
    ],
)
def test_names_use_pygs_cache(tmp_path, monkeypatch, name, cached):
    def offline(*arguments, **keywords):
        raise OSError("no network")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setattr(torch_geometric, "get_home_dir", lambda: str(tmp_path))
    with pytest.raises(
        OSError, match=r"could not be downloaded \(no network\); if you are offline"
    ):
        dnsd.load_graph(name)
    path = write_graph(tmp_path / "datasets" / "HeterophilousGraphDataset" / cached)
    named, direct = dnsd.load_graph(name, split=1), dnsd.load_graph(path, split=1)
    for field in ("x", "y", "edge_index", "train_mask", "val_mask", "test_mask"):
        assert torch.equal(named[field], direct[field])


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("tolokers.npz", 11_758),
        ("actor.npz", 7600),
        ("chameleon_filtered.npz", 890),
        ("squirrel_filtered.npz", 2223),
        ("texas.npz", 183),
        ("wisconsin.npz", 251),
        ("cornell.npz", 183),
        ("Cornell5.mat", 18_660),
        ("Reed98.mat", 962),
    ],
)
def test_public_graphs_train(capsys, name, nodes):
    assert train(capsys, data_file(name), "--epochs", 1, "--layers", 1)["nodes"] == nodes


def test_twitch(capsys):
    files = [
        data_file(f"twitch_ptbr/musae_PTBR_{name}")
        for name in ("edges.csv", "target.csv", "features.json")
    ]
    flags = ["--nodes", files[1], "--features", files[2], "--id", "new_id", "--label", "mature"]
    result = train(capsys, files[0], *flags, "--ignore", "id", "--epochs", 1)
    assert (result["nodes"], result["edges"]) == (1912, 62_598)
