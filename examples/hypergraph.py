"""People in clubs, each of which is a hyperedge. Run it with `python examples/hypergraph.py`."""

import numpy as np
import pandas as pd

import dnsd

# One person's height says little about their sport, and a whole club's says much.
rng = np.random.default_rng(0)
members = pd.DataFrame({"person": range(600), "club": rng.integers(30, size=600)})
plays_basketball = members["club"] % 2 == 1
people = pd.DataFrame({"id": range(600), "height": rng.normal(175 + 10 * plays_basketball, 8)})
people["sport"] = np.where(plays_basketball, "basketball", "football")

model = dnsd.fit(members, hyperedges=True, nodes=people, label="sport", layers=2, epochs=100)
print(f"test accuracy {model.metrics['test_accuracy']:.3f}")
print(model.predict(members, nodes=people).to_frame().head())
