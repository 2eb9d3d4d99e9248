"""Small made-up typed graphs, two-sided graphs and hypergraphs."""

import numpy as np
import pandas as pd


def library(papers=60, seed=0):
    """Tables by the name of their file. Each type's ids count from 0, and a paper's label is its
    venue's parity."""
    rng = np.random.default_rng(seed)
    ids, venues = np.arange(papers), rng.integers(4, size=papers)
    labels = np.where(venues % 2, "odd", "even")
    by_author = {"paper": np.tile(ids, 2), "author": rng.integers(20, size=2 * papers)}
    return {
        "paper": pd.DataFrame({"id": ids, "pages": rng.integers(4, 9, papers), "label": labels}),
        "author": pd.DataFrame({"id": np.arange(20), "field": rng.choice(["a", "b"], 20)}),
        "venue": pd.DataFrame({"id": np.arange(4)}),
        "paper_author": pd.DataFrame(by_author).drop_duplicates(),
        "paper_venue": pd.DataFrame({"paper": ids, "venue": venues}),
    }


def write_folder(place, tables):
    place.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(place / f"{name}.csv", index=False)
    return place


def as_dict(tables):
    """The same graph as `fit` takes it in memory: the relations, and the keyword `nodes`."""
    relations = {
        (table.columns[0], name, table.columns[1]): table
        for name, table in tables.items()
        if "id" not in table
    }
    return relations, {"nodes": {name: table for name, table in tables.items() if "id" in table}}


def ratings(users=40, films=30, chance=0.25, liking=0.0, seed=0):
    """Coin tosses at random times. With `liking`, a user prefers the films of one parity."""
    rng = np.random.default_rng(seed)
    is_alike = np.arange(users)[:, None] % 2 == np.arange(films) % 2
    user, film = np.nonzero(rng.random((users, films)) < chance + liking * (2 * is_alike - 1))
    stars, when = rng.integers(1, 6, len(user)), rng.integers(200, size=len(user))
    return pd.DataFrame({"user": user, "film": film, "stars": stars, "when": when})


def clubs(size=60, seed=0):
    """Who is in which club, and the people. The last ten are in none."""
    rng = np.random.default_rng(seed)
    kinds = np.arange(size) % 2
    in_a_club = np.arange(size - 10)
    club = 2 * rng.integers(4, size=len(in_a_club)) + kinds[in_a_club]
    people = {"id": np.arange(size), "u": kinds + rng.normal(size=size) / 4, "kind": kinds}
    return pd.DataFrame({"person": in_a_club, "club": club}), pd.DataFrame(people)
