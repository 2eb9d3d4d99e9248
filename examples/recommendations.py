"""Films for each user, from who saw what when. Run it with `python examples/recommendations.py`."""

import numpy as np
import pandas as pd

import dnsd

# Each user keeps to one of six genres. User 3 and film 3 are different nodes.
rng = np.random.default_rng(0)
is_of_their_genre = np.arange(200)[:, None] % 6 == np.arange(120) % 6
users, films = np.nonzero(rng.random((200, 120)) < np.where(is_of_their_genre, 0.6, 0.01))
days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=len(users)), "D")
seen = pd.DataFrame({"user": users, "film": films, "day": days})

model = dnsd.fit(seen, task="link", bipartite=True, time="day", preset="mixed", epochs=150)
scores = model.metrics
print(f"test ROC AUC on the latest views {scores['test_roc_auc']:.3f}")
print(f"recall at 10 {scores['test_recall_at_10']:.3f}")
print(f"that of the most popular films {scores['baseline_recall_at_10']:.3f}")
print(model.predict(seen, top=3).to_frame().head(6))
