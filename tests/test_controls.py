"""The controls of a sheaf model, and `dnsd compare --controls`."""

import copy

import pytest
import torch
from scipy import stats

import dnsd
from dnsd._nn.calling import Inputs, call
from dnsd._nn.controls import FROZEN, IDENTITY, NO_EDGES, controls_of, make_control
from dnsd._nn.factory import MODELS, class_of
from dnsd._sweep.job import Job
from dnsd._sweep.paired import paired_difference
from dnsd._sweep.summary import Cell, Run

from .layers import simple_graph
from .support import assert_same, randomise
from .sweeps import table, unpadded, write_sweep
from .test_compare import compare, engine  # noqa: F401 (a fixture)
from .test_zoo import given, make

pytestmark = pytest.mark.filterwarnings("ignore:.* ignores ")


def having(control):
    return [name for name in MODELS if control in controls_of(class_of(name))]


def control_of(model, control):
    twin = copy.deepcopy(model)
    make_control(twin, control)
    return twin


def of_maps(model):
    return [
        parameter
        for name, parameter in model.named_parameters()
        if set(name.split(".")) & set(model._map_parts)
    ]


def test_which_models_have_which():
    assert set(MODELS) - set(having(NO_EDGES)) == {"mlp", "gat", "mpnn", "gcn", "sage"}
    assert set(having(NO_EDGES)) - set(having(IDENTITY)) == {"IdentitySheafModel"}
    assert all("Connection" in name for name in set(having(IDENTITY)) - set(having(FROZEN)))


@pytest.mark.parametrize("name", having(IDENTITY))
def test_identity_maps_depend_on_no_weight(name):
    model, arguments = make(name), given()
    control = control_of(model, IDENTITY)
    out = control(*arguments)
    # That one has orthogonal A = B, and so the identity's products already.
    assert torch.allclose(out, model(*arguments), atol=1e-3) == (name == "nsd_ortho")
    out.sin().sum().backward()
    assert all(part.grad is None or not part.grad.any() for part in of_maps(control))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sheaf_general", {"add_lp": True}),
        ("sheaf_orthogonal", {"use_edge_weights": True, "edge_dim": 2}),
        ("NLSDModel", {"nonlinearity": "identity"}),
        *((name, {}) for name in ("BSNNModel", "JointDiffusionModel", "RotationInvariantModel")),
    ],
)
def test_with_identity_maps_nsd_is_the_identity_model(name, options):
    control, (x, edge_index) = control_of(make(name, **options), IDENTITY), given()
    identity = make("IdentitySheafModel", add_lp="add_lp" in options)
    assert not identity.load_state_dict(control.state_dict(), strict=False).missing_keys
    attr = {"edge_attr": torch.randn(edge_index.shape[1], 2)} if "edge_dim" in options else {}
    assert_same([control(x, edge_index, **attr)], [identity(x, edge_index)])


@pytest.mark.parametrize("name", ["dnsd_full", "dnsd_ortho", "nsd_diag"])
def test_the_papers_models_get_exactly_the_identity(name):
    control, (x, edge_index) = control_of(make(name, edge_dim=2), IDENTITY), given()
    attr = torch.randn(edge_index.shape[1], 2)
    for maps in control.restriction_maps(x, edge_index, layer=1, edge_attr=attr):
        assert torch.equal(maps, torch.eye(3).expand_as(maps))


def test_a_warm_start_still_averages_its_neighbours_with_identity_maps():
    model = dnsd.create_model("dnsd_diag", 12, 12, 3, 1, 3, adj=True, odd=True, warm_start=True)
    x, edge_index = given()
    outputs = [each(x, edge_index).flatten() for each in (model, control_of(model, IDENTITY))]
    assert torch.stack(outputs).corrcoef()[0, 1] > 0.9


@pytest.mark.parametrize("name", having(FROZEN))
def test_the_frozen_weights_are_all_that_only_the_maps_need(name):
    model, arguments = make(name), given()
    frozen = {k for k, p in control_of(model, FROZEN).named_parameters() if not p.requires_grad}

    def used(model):
        model(*arguments).sin().sum().backward()
        return {k for k, p in model.named_parameters() if p.grad is not None and p.grad.any()}

    with_identity = used(control_of(model, IDENTITY))
    of_maps_alone = used(model) - with_identity
    assert of_maps_alone and of_maps_alone <= frozen and not frozen & with_identity


@pytest.mark.parametrize("name", ["dnsd_diag", "DiscreteDiagSheafDiffusion", "BSNNModel"])
def test_without_edges(name):
    model, x, edge_index = randomise(make(name)), torch.randn(11, 12), simple_graph()
    inputs = Inputs(x, dnsd.Graph(edge_index, 11), edge_index)
    assert_same([call(control_of(model, NO_EDGES), inputs)], [model(x, edge_index[:, :0])])


def cell(scores):
    """From {(split, seed): accuracy}."""
    runs = [
        Run(Job("g", "", {"metric": "accuracy"}, seed, split), {"test_accuracy": score})
        for (split, seed), score in scores.items()
    ]
    return Cell("", runs, set())


def test_the_paired_difference():
    ours, theirs = torch.rand(2, 4, 2).double()
    runs = [(split, seed) for split in range(4) for seed in range(2)]
    cells = [cell({run: float(scores[run]) for run in runs}) for scores in (ours, theirs)]
    found = paired_difference(*cells)
    expected = stats.ttest_rel(100 * ours.mean(1), 100 * theirs.mean(1)).confidence_interval()
    assert found.interval == pytest.approx(tuple(expected)) and found[2:] == (4, "split")
    assert found.mean == pytest.approx(100 * float((ours - theirs).mean()))

    of_seeds = paired_difference(cells[0], cell({(0, 0): 0.5, (0, 1): 0.5, (9, 0): 0.5}))
    assert of_seeds[2:] == (2, "seed")
    assert paired_difference(cells[0], cell({(0, 0): 0.5, (0, 1): None})).interval is None
    assert paired_difference(cells[0], cell({(0, 0): None})) is None


CONFIG = """
graphs: [noisy.npz]
models: [dnsd_diag, gcn, IdentitySheafModel]
hidden: 6
stalks: 2
layers: 1
epochs: 3
lr: [0.1, 0.2]
splits: all
"""


def test_the_command(engine, tmp_path, capsys):  # noqa: F811
    config, out = write_sweep(tmp_path, CONFIG), tmp_path / "out"
    assert compare(config, out, 1) == 0
    without, winners = capsys.readouterr().out, [job for job in engine.made if job.tested]
    engine.made.clear()
    assert compare(config, out, 1, "--controls") == compare(config, out, 1, "--controls") == 0
    expected = [
        (job.settings, job.split, c) for c in (IDENTITY, FROZEN, NO_EDGES) for job in winners[:2]
    ]
    expected += [(job.settings, job.split, NO_EDGES) for job in winners[4:]]
    assert [(job.settings, job.split, job.control) for job in engine.made] == expected

    text = (out / "comparison.md").read_text()
    assert text.startswith(without) and capsys.readouterr().out == 2 * text
    rows = [
        line for line in unpadded(text.removeprefix(without)).splitlines() if "| noisy |" in line
    ]
    assert len(rows) == 4 and all(row.endswith(", over 2 splits |") for row in rows)
    assert len(table(out / "runs.csv")) == len(winners)


def test_a_worker_runs_the_control(engine, tmp_path, monkeypatch):  # noqa: F811
    made = []
    monkeypatch.setattr("dnsd._nn.plan.make_control", lambda model, control: made.append(control))
    fixed = CONFIG.replace(", gcn, IdentitySheafModel", "").replace("[0.1, 0.2]", "0.1")
    config = write_sweep(tmp_path, fixed)
    assert compare(config, tmp_path / "out", 1, "--controls") == 0
    assert set(made) == {IDENTITY, FROZEN, NO_EDGES}
    assert all(job.tested for job in engine.made)  # there was nothing to search


def test_controls_need_a_sheaf_model(engine, tmp_path, capsys):  # noqa: F811
    config = write_sweep(tmp_path, CONFIG.replace("dnsd_diag, gcn, IdentitySheafModel", "gcn"))
    assert compare(config, tmp_path / "out", 1, "--controls") != 0
    assert "--controls is for dnsd's sheaf models" in capsys.readouterr().err and not engine.made
