"""`BSNNModel`: the law of its draws, and its place in training and in predictions."""

import copy
import csv

import pandas as pd
import pytest
import torch
from scipy import stats

import dnsd
from dnsd import ops, zoo
from dnsd._cli.main import main
from dnsd._nn.draws import in_each_draw
from dnsd._training.trainer import Trainer
from dnsd.zoo._families import rotations

from .layers import simple_graph
from .support import assert_same, randomise
from .test_cli import train, write_graph
from .test_tasks import EDGES, FEATURES, SMALL, TASKS, rings
from .test_training import small_task

DRAWS = 4000


def cayley(matrices):
    eye = torch.eye(matrices.shape[-1], dtype=matrices.dtype)
    return torch.linalg.solve(eye + matrices, eye - matrices)


def uniform(d):
    return rotations.uniform_rotations(ops.Draw.new(), torch.arange(DRAWS), d, torch.float64)


@pytest.mark.parametrize("d", [2, 3, 4])
def test_the_rotations_are_uniform_on_so_d(d):
    ours = uniform(d)
    assert_same([ours.mT @ ours, ours.det()], [torch.eye(d).expand_as(ours), torch.ones(DRAWS)])
    theirs = torch.from_numpy(stats.special_ortho_group.rvs(d, DRAWS, random_state=0))
    for weights in (torch.eye(d), torch.ones(d, d), *torch.randn(3, d, d)):
        found, expected = ((weights * each).sum((1, 2)) for each in (ours, theirs))
        assert stats.ks_2samp(found, expected).pvalue > 1e-3


def test_the_rotations_and_their_kl_are_the_papers():
    d, q, draw = 4, torch.tensor([0.3], dtype=torch.float64), ops.Draw.new()
    s = 0.025 + 0.95 * q.sigmoid()
    kappa, loops = (1 - s) / (1 + s), dnsd.Graph(torch.zeros(2, 50, dtype=torch.int64), 1)
    turns = rotations.uniform_rotations(draw, torch.arange(50), d, torch.float64)
    p = cayley(s * cayley(turns))
    assert_same([rotations.rotations(kappa.expand(50), turns)], [p], 1e-8)
    kl = d * (d - 1) / 2 * (1 - kappa**2).log() - (d - 1) * (p - kappa * torch.eye(d)).logdet()
    assert_same([rotations.kl(loops, (q, 0 * q), d, draw)], [kl], 1e-8)


@pytest.mark.parametrize("variant", ["general", "orthogonal"])
def test_a_layer_takes_the_step_of_the_maps_that_it_draws(variant):
    """On a graph with one-way edges, loops and repeats."""
    d, draw, graph = 3, ops.Draw.new(), dnsd.Graph(torch.randint(7, (2, 30)), 7)
    layer = randomise(zoo.BSNNConv(d, 2, variant=variant, add_lp=True)).double()
    x, h = torch.randn(7, d + 1, 2).double(), torch.randn(7, 8).double()
    weight = torch.randn(layer.mean_dim + layer.scale_dim, 16).double() / 4
    (j, i), edges = graph.edge_index, torch.arange(30)
    m, q = (torch.cat([h[j], h[i]], dim=1) @ weight.T).split([layer.mean_dim, layer.scale_dim], 1)
    if variant == "general":
        v = -torch.nn.functional.elu(-q)
        b = (m.tanh() + (v / 2).exp() * draw.normal(edges, d * d, x.dtype)).view(30, d, d)
    else:
        turns = rotations.uniform_rotations(draw, edges, d, x.dtype)
        s = 0.025 + 0.95 * q.sigmoid().unsqueeze(2)
        b = cayley(s * cayley(turns)) @ ops.Maps("cayley").build(m, d)
    reverse = graph.reverse_edges()
    assert (reverse < 0).any()
    maps = torch.stack([b[torch.where(reverse < 0, edges, reverse)], b], dim=1)
    mixers = layer.W1, layer.W2, layer.alpha
    expected = ops.held_nsd_layer(x, graph, maps, *mixers, eps=layer.eps, add_lp=True, clamp=True)
    assert_same([layer(h, x, graph, weight, draw)], [expected], 1e-8)


def test_each_layer_and_each_pass_draws_anew(monkeypatch):
    seeds, real = [], ops.nsd_layer
    monkeypatch.setattr(
        ops, "nsd_layer", lambda *a, **k: seeds.append(int(k["draw"].seed)) or real(*a, **k)
    )
    model, x, edge_index = zoo.BSNNModel(4, 3).eval(), torch.randn(11, 4), simple_graph()
    samples = model.predict_proba(x, edge_index)
    assert samples.shape == (3, 11, 3) and not samples.requires_grad
    assert_same([samples.sum(2)], [torch.ones(3, 11)])
    fixed = [in_each_draw(model, lambda: model(x, edge_index)) for _ in range(2)]
    assert len(set(seeds)) == 12 and seeds[6:12] == seeds[12:]
    assert_same(*fixed)


def test_the_kl_term_before_a_pass_without_edges_and_in_a_copy():
    model, x = zoo.BSNNModel(4, 3), torch.randn(11, 4)
    assert model.kl_loss() == 0
    model(x, simple_graph())
    assert model.kl_loss() > 0 and copy.deepcopy(model).kl_loss() == 0
    model(x, simple_graph()[:, :0])
    assert model.kl_loss() == 0


def test_the_trainer_adds_the_kl_term_with_a_rising_weight(monkeypatch):
    from dnsd._training.options import TrainingOptions

    def losses(kl):
        monkeypatch.setattr(zoo.BSNNModel, "kl_loss", lambda model: torch.tensor(kl))
        torch.manual_seed(0)
        task, model = small_task(), zoo.BSNNModel(4, 3, 2, 2, kl_weight=0.5)
        trainer = Trainer(model, task, TrainingOptions(epochs=8), one_pass=False, fused=False)
        trainer.run(progress=False)
        return torch.tensor(trainer.curves["train_loss"])

    assert_same([losses(8.0) - losses(0.0)], [torch.tensor([0.0, 1, 2, 3, 4, 4, 4, 4])])


def test_predictions_are_the_mean_of_the_draws_with_their_spread(tmp_path, capsys):
    path, run, out = write_graph(tmp_path / "graph.npz"), tmp_path / "run", tmp_path / "out.csv"
    flags = "--model", "BSNNModel", "--hidden", 16, "--option", "ensemble_size=4"
    train(capsys, path, *flags, "--epochs", 2, "--out", run)
    trained = dnsd.load_model(run)
    data, predictions = trained.encode(path), trained.predict(path)
    draws = torch.stack(in_each_draw(trained, lambda: trained(data.x, data.edge_index))).softmax(2)
    assert len(draws) == 4 and predictions.spread.min() > 0
    assert_same([predictions.probabilities, predictions.spread], [draws.mean(0), draws.std(0)])
    assert torch.equal(trained.embed(path), trained.embed(path))

    for _ in ("writes", "replaces its own"):
        assert main(["predict", str(run), str(path), "--out", str(out)]) == 0
    header, frame = next(csv.reader(out.open())), predictions.to_frame()
    assert header == list(frame.columns) and header[-1] == f"sd_p_{trained.classes[-1]}"
    pd.testing.assert_frame_equal(pd.read_csv(out), frame, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("task", ["regression", "multilabel", "link", "graphs"])
def test_every_task_gives_a_spread(task):
    sizes = SMALL | {"model": "BSNNModel", "epochs": 2}
    if task == "graphs":
        predictions = dnsd.fit(rings(12), **sizes).predict(rings(3))
    else:
        predictions = dnsd.fit(EDGES, **TASKS[task], **sizes).predict(EDGES, nodes=FEATURES)
    assert predictions.spread.shape == predictions[-1].shape and predictions.spread.mean() > 0
    assert predictions.to_frame().columns[-1].startswith("sd_")


def test_other_models_have_no_spread():
    assert dnsd.fit(rings(12), **SMALL | {"epochs": 1}).predict(rings(3)).spread is None
