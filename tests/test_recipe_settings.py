"""The settings that published recipes need, sparse features, and the scores for rare classes."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.data import Data

import dnsd
from dnsd import ops
from dnsd._data.preparation import Preparation
from dnsd._data.yaml_file import shipped
from dnsd._nn.factory import MODELS
from dnsd._tasks.metrics import average_precision
from dnsd._training.presets import PRESETS, read_preset
from dnsd._training.recipe import Recipe

from .tables import TINY, cycle, random_graph

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")
RING = torch.cat([cycle(60), cycle(60).flip(0)], dim=1)
SHEAF_MODELS = [name for name, model in MODELS.items() if model.model_class._sheaf_parts]
# One of each class: the others differ in their maps alone.
ONE_OF_EACH = [name for name in MODELS if not any(w in name.lower() for w in ("general", "full"))]


def words():
    """Counts that are mostly zeros, with a row of none."""
    counts = (torch.rand(60, 70) < 0.08) * torch.randint(1, 4, (60, 70)).float()
    counts[3] = 0
    return Data(counts, RING, y=torch.arange(60) % 3)


def build(name, **options):
    if name in ("DiagSheafDiffusion", "BundleSheafDiffusion", "GeneralSheafDiffusion"):
        pytest.importorskip("torchdiffeq")
    torch.manual_seed(0)
    return dnsd.create_model(name, 70, 8, 3, num_stalks=2, **options)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_input_dropout_acts_in_training_alone(name):
    x = words().x
    quiet = {"dropout": 0.0} if name in ("mlp", "BUNNModel") else {}
    plain, dropping = build(name, **quiet), build(name, input_dropout=0.5, **quiet)
    assert dropping._differs_in_training()
    assert plain._differs_in_training() == (name == "BSNNModel")
    plain._fixed_draw = dropping._fixed_draw = 0  # for that one
    expected = plain.eval()(x, RING)
    for features in (x, x.to_sparse_csr()):
        torch.testing.assert_close(dropping.eval()(features, RING), expected, atol=1e-4, rtol=1e-4)
        assert not torch.allclose(dropping.train()(features, RING), expected, atol=1e-3)
    with pytest.raises(ValueError, match="input_dropout"):
        build(name, input_dropout=1.5)


@pytest.mark.parametrize("name", ["dnsd_diag", "mlp", "gcn", "sage"])
def test_sparse_features_give_the_dense_gradients_without_a_dense_copy(name, monkeypatch):
    x = words().x.double()
    model = build(name, **({"residual": True} if name in ("gcn", "sage") else {})).double().eval()

    def gradients(features):
        return torch.autograd.grad(model(features, RING).square().sum(), list(model.parameters()))

    expected, sparse = gradients(x), x.to_sparse_csr()
    monkeypatch.setattr(torch.Tensor, "to_dense", lambda *given: pytest.fail("a dense copy"))
    torch.testing.assert_close(gradients(sparse), expected)


@pytest.mark.parametrize("chance", [0.5, 0.9, 1.0])
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_leaving_out_the_dropped_entries_changes_no_bit(chance, index_type):
    given, linear = (torch.randn(40, 70).relu() * torch.rand(40, 1).round()), torch.nn.Linear(70, 5)
    rows = given.to_sparse_csr()
    indices = rows.crow_indices().to(index_type), rows.col_indices().to(index_type)
    x = torch.sparse_csr_tensor(*indices, rows.values(), rows.shape, check_invariants=True)

    def passes(first_layer):
        torch.manual_seed(0)
        out = first_layer()
        return out, *torch.autograd.grad(out.sin().sum(), linear.weight)

    found = passes(lambda: ops.encode(linear, x, chance))
    whole = passes(lambda: ops.sparse_linear(ops.dropout(x, chance), linear.weight) + linear.bias)
    assert all(map(torch.equal, found, whole))


def test_the_sparse_first_layer_has_a_second_derivative():
    x, linear = words().x.double()[:9, :12].to_sparse_csr(), torch.nn.Linear(12, 2).double()
    assert torch.autograd.gradgradcheck(lambda _: dnsd.ops.encode(linear, x).tanh(), linear.weight)


@pytest.mark.parametrize("sparse", [False, True])
def test_normalize_is_a_division_by_each_rows_sum(sparse, tmp_path):
    data = words()
    by_hand = data.clone()
    by_hand.x = data.x / data.x.sum(1, keepdim=True).clamp(min=1)
    expected = dnsd.fit(by_hand, **TINY).predict(by_hand).probabilities
    dnsd.fit(data, **TINY, normalize="rows", sparse=sparse, out=tmp_path, device="cpu")
    loaded = dnsd.load_model(tmp_path)
    layouts = []
    loaded.model.register_forward_pre_hook(lambda _, given: layouts.append(given[0].layout))
    torch.testing.assert_close(loaded.predict(data).probabilities, expected)
    assert layouts == [torch.sparse_csr if sparse else torch.strided]
    encoded = loaded.encode(data)
    torch.testing.assert_close(loaded(encoded.x, encoded.edge_index).softmax(1), expected)


def test_rows_with_negative_values_are_divided_by_their_size():
    x = torch.tensor([[1.0, -1.0], [0.0, 0.0], [3e38, 3e38]])
    expected = torch.tensor([[0.5, -0.5], [0.0, 0.0], [0.5, 0.5]])
    for features in (x, x.to_sparse_csr()):
        torch.testing.assert_close(Preparation("rows").normalized(features).to_dense(), expected)


def test_clip_limits_the_gradient_and_zero_turns_it_off(monkeypatch):
    limits = []
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda _, most: limits.append(most))
    for clip in (None, 0, 2.5):
        dnsd.fit(words(), **TINY | {"epochs": 1}, clip=clip)
    assert limits == [1.0, 2.5]


@pytest.mark.parametrize("name", SHEAF_MODELS)
def test_every_sheaf_model_has_the_parts_that_it_names(name):
    model = build(name)
    parts = {part for name, _ in model.named_parameters() for part in name.split(".")}
    assert parts & set(model._sheaf_parts)


def test_sheaf_decay_is_for_the_sheaf_alone():
    data = words()

    def after_a_step(**decays):
        flags = TINY | {"epochs": 1, "model": "DiscreteDiagSheafDiffusion"}
        return dnsd.fit(data, **flags, **decays).model.state_dict()

    without, with_all = after_a_step(weight_decay=0), after_a_step(weight_decay=100)
    for name, value in after_a_step(weight_decay=0, sheaf_decay=100).items():
        assert torch.equal(
            value, (with_all if name.startswith("sheaf_learners") else without)[name]
        )
    assert not torch.equal(*(w["sheaf_learners.0.linear1.weight"] for w in (without, with_all)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clip": -1}, "clip must be finite and at least 0"),
        ({"clip": "1"}, "clip must be a number"),
        ({"sheaf_decay": math.nan}, "sheaf_decay must be finite"),
        ({"sheaf_decay": 0, "model": "gcn"}, "not for gcn"),
        ({"normalize": "columns"}, "normalize"),
        ({"sparse": "yes"}, "sparse"),
        ({"model": "dnsd_ortho", "options": {"warm_start": True}}, "diagonal or full"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        dnsd.fit(words(), **TINY | settings)


def test_settings_at_their_defaults_leave_a_sweeps_keys_alone():
    spelled_out = {"clip": 1, "normalize": "none", "sparse": False, "sheaf_decay": None}
    assert Recipe.of(spelled_out, False).settings() == Recipe.of({}, False).settings()
    assert Recipe.of({"clip": 0}, False).settings()["clip"] == 0


@pytest.mark.parametrize("maps", ["diagonal", "full"])
def test_a_warm_layer_starts_by_averaging_its_neighbours(maps):
    conv = dnsd.DNSDConv(8, num_stalks=2, map_type=maps, warm_start=True, layer_norm_mode=None)
    x = 0.01 * torch.randn(60, 8)
    neighbours = (x.roll(1, 0) + x.roll(-1, 0)) / 2
    for _ in range(2):
        torch.testing.assert_close(conv(x, RING), x / 2 + 0.72 * neighbours, atol=1.5e-3, rtol=0)
        conv.reset_parameters()


@pytest.mark.parametrize("name", shipped(PRESETS))
def test_every_preset_is_valid(name):
    assert Recipe.of(read_preset(name), synthetic=False).training.epochs > 0


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_scikit_learns(seed):
    torch.manual_seed(seed)
    scores, truth = torch.randn(50, 3).round(decimals=seed % 2), (torch.rand(50, 3) < 0.3).double()
    truth[:9, 1], truth[:, 2] = torch.nan, 0
    found = average_precision(scores, truth)
    assert found[0] == pytest.approx(average_precision_score(truth[:, 0], scores[:, 0]))
    assert found[1] == pytest.approx(average_precision_score(truth[9:, 1], scores[9:, 1]))
    assert found[2].isnan()


@pytest.mark.parametrize("rare", ["fraud", "theft"])  # before and after "ok"
def test_average_precision_is_that_of_the_rarer_class(rare):
    edges, nodes = random_graph(200)
    nodes["label"] = np.where(nodes.u > 1, rare, "ok")
    trained = dnsd.fit(edges, nodes=nodes, **TINY, metric="average_precision")
    is_tested = dnsd.load_graph(edges, nodes=nodes).test_mask.numpy()
    chances = trained.predict(edges, nodes=nodes).to_frame()[f"p_{rare}"]
    expected = average_precision_score((nodes.label == rare)[is_tested], chances[is_tested])
    assert trained.metrics["test_average_precision"] == pytest.approx(expected)


def test_rankings_of_more_classes_are_each_ones_against_the_rest():
    data = words()
    trained = dnsd.fit(data, **TINY, metric="roc_auc")
    is_tested = dnsd.load_graph(data).test_mask
    y, chances = data.y[is_tested], trained.predict(data).probabilities[is_tested]
    assert trained.metrics["test_roc_auc"] == pytest.approx(
        roc_auc_score(y, chances, multi_class="ovr")
    )
    expected = average_precision_score(torch.nn.functional.one_hot(y), chances)
    assert trained.metrics["test_average_precision"] == pytest.approx(expected)


def test_the_validation_loss_has_a_curve():
    data = dnsd.load_graph(words())
    model, _, history = dnsd.train_model(dnsd.MLP(70, 8, 3), data, epochs=1)
    out = model.cpu()(data.x)[data.val_mask]
    expected = torch.nn.functional.cross_entropy(out, data.y[data.val_mask])
    assert history["val_loss"] == [pytest.approx(expected.item())]


def test_free_text_is_not_called_an_id():
    edges, nodes = random_graph()
    nodes["review"] = [f"item {k // 3 * 2 + k % 2} was quite good" for k in range(len(nodes))]
    nodes["label"] = nodes.u > 0
    with pytest.warns(UserWarning, match="'review' holds free text.*--features") as caught:
        dnsd.load_graph(edges, nodes=nodes)
    assert not any("an id" in str(warning.message) for warning in caught)


def test_a_list_in_a_labels_text_is_pointed_out():
    edges, nodes = random_graph()
    nodes["label"] = [
        f"[{int(u > 0)}, 0, {int(v > 0)}]" for u, v in zip(nodes.u, nodes.v, strict=True)
    ]
    with pytest.warns(UserWarning, match="--task multilabel"):
        dnsd.load_graph(edges, nodes=nodes)
