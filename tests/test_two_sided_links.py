"""Links between two types, and links in time."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import ndcg_score

import dnsd
from dnsd._data.dataset import Sides
from dnsd._tasks import recommendations
from dnsd._tasks.link_network import LinkNetwork
from dnsd._tasks.link_split import split_links
from dnsd._training.defaults import recipe_for
from dnsd._training.source import open_source, read_options, task_of

from .tables import TINY
from .typed import as_dict, library, ratings

pytestmark = pytest.mark.filterwarnings("ignore:.*trivial guess", "ignore:.*two kinds of node")
LINKS = {"task": "link", "ends": ["user", "film"]}
TWO_SIDED = LINKS | {"bipartite": True}


@pytest.mark.parametrize(
    "options", [TWO_SIDED, TWO_SIDED | {"time": "when"}, LINKS | {"time": "when"}], ids=str
)
def test_links_of_coin_tosses_score_at_chance(options):
    settings = {"hidden": 32, "stalks": 2, "epochs": 60, "lr": 0.02, "verbose": False}
    tosses = (ratings(90, 90, 0.2, seed=seed) for seed in range(3))
    found = pd.DataFrame(dnsd.fit(each, **options, **settings).metrics for each in tosses)
    assert found.test_roc_auc.mean() == pytest.approx(0.5, abs=0.06)
    assert found.baseline_roc_auc.mean() == pytest.approx(0.5, abs=0.06)
    if "bipartite" in options:  # ten of the 74 films that a user is not known to have seen
        assert found.test_recall_at_10.mean() == pytest.approx(10 / 74, abs=0.06)


@pytest.mark.parametrize(
    "more", [{}, {"time": "when"}, {"batch_size": 100}, {"directed": True, "epochs": 200}]
)
def test_a_taste_is_learned_and_recommended(more):
    table = ratings(80, 60, chance=0.2, liking=0.2)
    trained = dnsd.fit(table, **TWO_SIDED, preset="mixed", verbose=False, **{"epochs": 60} | more)
    assert trained.metrics["test_roc_auc"] > 0.7 > trained.metrics["baseline_roc_auc"]
    assert trained.metrics["test_recall_at_10"] > 1.5 * trained.metrics["baseline_recall_at_10"]
    found = trained.predict(table, top=3).to_frame()
    assert list(found.source) == list(np.repeat(np.arange(80), 3)) and found.target.max() < 60
    assert found.merge(table, left_on=["source", "target"], right_on=["user", "film"]).empty
    assert (found.source % 2 == found.target % 2).mean() > 0.9

    pairs = pd.DataFrame({"film": found.target, "user": found.source})
    pd.testing.assert_frame_equal(trained.predict(table, pairs=pairs).to_frame(), found)
    with pytest.raises(ValueError, match="row 2, column 2: '70' is no film"):
        trained.predict(table, pairs=[(70, 1), (1, 70), (2, 2)])


def asked_and_passed(source, batch_size=None):
    """For some steps and then the scoring: the edges that pass messages, with their weights and
    types, and the pairs that are asked about. Nodes are numbered as in the whole graph."""
    recipe = recipe_for({"batch_size": batch_size, "hidden": 8}, source)
    task = task_of(source, recipe, torch.device("cpu"), 0, 0)
    network, calls = recipe.plan.network(task.shape), []
    node_of = {row.numpy().tobytes(): k for k, row in enumerate(source.x)}

    def note_inputs(_, given):
        nodes = torch.tensor([node_of[row.numpy().tobytes()] for row in given[0].x])
        calls.append((nodes, given[0], []))

    def note_pairs(states, pairs):
        nodes, _, asked = calls[-1]
        asked += nodes[pairs].T.tolist()
        return LinkNetwork.pair_logits(network, states, pairs)

    network.register_forward_pre_hook(note_inputs)
    network.pair_logits = note_pairs
    for _ in range(4):
        list(task.losses(network, None))
    task.outputs(network)
    return [(nodes[inputs.edge_index].T.tolist(), inputs, asked) for nodes, inputs, asked in calls]


@pytest.mark.parametrize("batch_size", [None, 50])
def test_only_the_learned_relation_is_asked_about_or_hidden(batch_size):
    tables = library()
    tables = {
        name: table.drop(columns=["pages", "field"], errors="ignore")
        for name, table in tables.items()
    }
    relations, nodes = as_dict(tables)
    source = open_source(relations, read_options("link", relation="paper_author", **nodes))
    calls = asked_and_passed(source, batch_size)
    for passed, inputs, asked in calls:
        assert asked and all(paper < 60 <= author < 80 for paper, author in asked)
        assert not {*map(frozenset, passed)} & {*map(frozenset, asked)}
        assert batch_size or (inputs.edge_type >= 2).sum() == 120
    assert len(calls) >= 5


@pytest.mark.parametrize("batch_size", [None, 50])
@pytest.mark.parametrize("options", [TWO_SIDED, LINKS, LINKS | {"directed": True}], ids=str)
def test_no_later_edge_passes_a_message_to_an_earlier_question(options, batch_size):
    """Each row's weight is 2 to the power of its time, so a sum shows the latest that is in it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(30, size=300), "film": rng.integers(30, size=300)})
    table = table.assign(when=rng.integers(20, size=300)).drop_duplicates()
    if "bipartite" not in options:
        table = table[table.user <= table.film]
    reading = {"time": "when", "weight": "size", "merge": "sum"}
    source = open_source(table.assign(size=2.0**table.when), read_options(**options, **reading))
    first_times = {}
    for ends, when in zip(source.edges.ends.T.tolist(), source.edges.since, strict=True):
        first_times[frozenset(ends)] = min(when, first_times.get(frozenset(ends), np.inf))

    calls = asked_and_passed(source, batch_size)
    for passed, inputs, asked in calls:
        # Training's non-edges may happen to be held-out pairs, which are later still.
        earliest = min(first_times.get(frozenset(pair), np.inf) for pair in asked)
        assert not passed or inputs.edge_weight.max() < 2.0**earliest
        assert len({*map(tuple, passed)}) == len(passed)
    is_earlier = table.when < earliest
    directions = np.where((table.user == table.film) & ("bipartite" not in options), 1, 2)
    total = (2.0**table.when * (1 if "directed" in options else directions))[is_earlier].sum()
    assert inputs.edge_weight.double().sum() == total


def test_the_latest_are_held_out_whatever_their_spelling(tmp_path):
    table = ratings()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.when, "D")
    table.assign(when=days.dt.strftime("%d/%m/%Y")).to_csv(tmp_path / "written.csv", index=False)
    times = {(str(u), str(f)): when for u, f, _, when in table.values}
    found = []
    for data in (table, table.assign(when=days), tmp_path / "written.csv"):
        source = open_source(data, read_options(**TWO_SIDED, time="when"))
        scored = split_links(source, 0).scored
        parts = [[times[source.ids[u], source.ids[f]] for u, f in scored[n][0].T] for n in scored]
        assert max(parts[0]) < min(parts[1]) and max(parts[1]) < min(parts[2])
        assert len(parts[2]) == pytest.approx(0.1 * len(table), abs=3)
        found.append(parts)
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("when", "words"),
    [
        (lambda when: when % 3, "at 4 times or more"),
        (lambda when: when.where(when.index != 6), "row 7, column when: '' is empty"),
        (
            lambda when: when.astype(str).where(when.index != 6, "soon"),
            "row 7, column when: 'soon'",
        ),
    ],
)
def test_times_that_cannot_split(when, words):
    table = ratings()
    with pytest.raises(ValueError, match=words):
        dnsd.fit(table.assign(when=when(table.when)), time="when", **TWO_SIDED, **TINY)


def test_recall_and_ndcg_are_the_usual_ones(monkeypatch):
    monkeypatch.setattr(recommendations, "NUMBERS_AT_A_TIME", 200)
    part = torch.multinomial(torch.tensor([0.5, 0.2, 0.3]), 12 * 40, True).view(12, 40)
    part[3] %= 2  # this source has nothing to find
    known, tested = ((part == k).nonzero().T + torch.tensor([[0], [12]]) for k in (1, 2))
    degrees, factors = torch.randperm(52), torch.randn(11 + 40, 5)
    found = recommendations.Recommendations(Sides(12, 40), tested, known, degrees).scores(factors)
    part = part[torch.arange(12) != 3]
    by_model, by_degree = factors[:11] @ factors[11:].T, degrees[12:].expand(11, -1).float()
    for whose, scores in ("test", by_model), ("baseline", by_degree):
        scores, truth = scores.masked_fill(part == 1, -1e9), part == 2
        recall = truth.gather(1, scores.topk(10).indices).sum(1) / truth.sum(1)
        assert found[f"{whose}_recall_at_10"] == pytest.approx(recall.mean())
        assert found[f"{whose}_ndcg_at_10"] == pytest.approx(ndcg_score(truth, scores, k=10))


@pytest.mark.parametrize("more", [{"seeds": 3, "ensemble": True}, {"model": "BSNNModel"}])
def test_an_averages_recall_is_that_of_its_predictions(more):
    table = ratings(liking=0.2)
    trained = dnsd.fit(table, **TWO_SIDED, **TINY | more)
    source = open_source(table, read_options(**TWO_SIDED))
    split = split_links(source, 0)
    held_out = {name: pairs for name, (pairs, _) in split.scored.items()}
    source.edges = source.edges.only(split.training_edges.numpy())
    ranked = trained._predict(source, dnsd._tasks.kind.Query(top=30)).to_frame()
    val, test = (
        {(int(source.ids[u]), int(source.ids[f])) for u, f in held_out[n].T}
        for n in ("val", "test")
    )
    recalls = []
    for user in {user for user, _ in test}:
        films = [f for f in ranked.target[ranked.source == user] if (user, f) not in val][:10]
        recalls.append(np.mean([film in films for u, film in test if u == user]))
    assert trained.metrics["test_recall_at_10"] == pytest.approx(np.mean(recalls))
