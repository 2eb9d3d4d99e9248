"""A trained model shows its scores and curves in a notebook."""

import base64
import html.parser

import numpy as np
import pytest
import torch

import dnsd
from dnsd._training.curves import curves_figure

from .quick_recipes import data_for, shorten
from .support import ROOT, case, python
from .tables import TINY, random_graph

STORED = ROOT / "tests" / "stored"
SMALL = {"model": "mlp", "hidden": 4, "epochs": 3, "verbose": False, "device": "cpu"}


class Shown(html.parser.HTMLParser):
    def __init__(self, model):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(model._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.pictures.append(base64.b64decode(dict(attributes)["src"].partition(",")[2]))

    def handle_data(self, data):
        self.text += data

    def handle_endtag(self, tag):
        self.text += "|" if tag == "td" else ""


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("release1/unbroken", "accuracy|75.00% ± 23.57%|50.00% ± 0.00%|"),
        case("release2/values/ended", "RMSE|12.74|19.92|", tier="slow"),
        case(
            "release2/links/ended", "ROC AUC|55.56%|22.22%|average precision|56.53%||", tier="slow"
        ),
        case("release2/multilabel/ended", "ROC AUC|63.61%|50.00%|accuracy|50.00%|", tier="slow"),
        case("release2/molecules/ended", "20 graphs with 100 nodes", tier="slow"),
    ],
)
def test_a_stored_run_shows_its_scores_and_curves(folder, words):
    shown = Shown(dnsd.load_model(STORED / folder))
    assert words in shown.text
    assert [picture[:4] for picture in shown.pictures] == [b"\x89PNG"]


def test_the_repr_has_the_scores_and_the_network():
    text = repr(dnsd.load_model(STORED / "release1/unbroken"))
    assert "classification, test accuracy 75.00% ± 23.57%" in text and "(model): " in text


@pytest.mark.filterwarnings("ignore:.*has not ended")
def test_a_run_that_has_not_ended():
    model = dnsd.load_model(STORED / "release1/interrupted")
    assert "has not ended" in Shown(model).text and "test" not in repr(model)


@pytest.mark.slow
def test_an_ensemble_and_a_list_of_recipes(monkeypatch):
    edges, tables = data_for("regression")
    ensemble = dnsd.fit(edges, **tables, **SMALL, seeds=3, ensemble=True)
    assert f"the average of {len(ensemble.model)} models" in Shown(ensemble).text
    assert "member of an ensemble" in Shown(ensemble.model[0]).text
    shorten(monkeypatch, epochs=2)
    chosen = dnsd.fit(edges, **tables, verbose=False, device="cpu")
    assert all(row["preset"] in Shown(chosen).text for row in chosen.metrics["leaderboard"])


def test_a_users_text_stays_text():
    name = "<script>$a&b$"
    forward = {"forward": lambda self, x, edge_index: torch.nn.Linear.forward(self, x)}
    model = type(name, (torch.nn.Linear,), forward)(90, 3)
    trained = dnsd.fit(data_for("words")[0], model=model, epochs=0, verbose=False, device="cpu")
    shown = Shown(trained)
    assert name in shown.text and "script" not in shown.tags and not shown.pictures


def test_the_figure_draws_the_curves_that_exist():
    curves = {"train_loss": [3, 2], "val_acc": [0.5, 1], "test_acc": [None, None], "lr": [1, 1]}
    drawn = [
        {line.get_label(): list(line.get_ydata()) for line in axes.lines[:-1]}
        for axes in curves_figure(curves, best_epoch=2).axes
    ]
    assert drawn == [{"training": [3, 2]}, {"validation": [0.5, 1]}]


@pytest.mark.full
def test_matplotlib_is_imported_on_use_and_pyplot_never():
    code = """
import sys, dnsd
model = dnsd.load_model("tests/stored/format1")
print("matplotlib" in sys.modules)
print("<img" in model._repr_html_(), "matplotlib.pyplot" in sys.modules)
"""
    assert python("-c", code).stdout.split() == ["False", "True", "False"]


def test_predictions_show_as_a_short_table():
    edges, nodes = random_graph()
    nodes = nodes.assign(label=np.where(nodes.u > 0, "<up>", "down"))
    page = dnsd.fit(edges, nodes=nodes, **TINY).predict(edges, nodes=nodes)._repr_html_()
    assert "p_&lt;up&gt;" in page and "90 rows" in page and page.count("<tr") < 15
