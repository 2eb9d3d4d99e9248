"""Papers, authors and venues in one graph. Run it with `python examples/typed_graph.py`."""

import numpy as np
import pandas as pd

import dnsd

rng = np.random.default_rng(0)
authors = pd.DataFrame({"id": range(100), "field": rng.choice(["biology", "physics"], 100)})
by_author = pd.DataFrame({"paper": range(400), "author": rng.integers(100, size=400)})
at_venue = pd.DataFrame({"paper": range(400), "venue": rng.choice(["A", "B", "C"], 400)})

# A paper's own columns do not tell its topic, but its author's do.
papers = pd.DataFrame({"id": range(400), "pages": rng.integers(4, 12, 400)})
papers["topic"] = authors["field"][by_author["author"]].to_numpy()

relations = {("paper", "by", "author"): by_author, ("paper", "at", "venue"): at_venue}
nodes = {"paper": papers, "author": authors}  # venues have no table, and need none

model = dnsd.fit(relations, nodes=nodes, label="paper.topic", layers=2, epochs=60)
print(f"test accuracy {model.metrics['test_accuracy']:.3f}")
print(model.predict(relations, nodes=nodes).to_frame().head())
