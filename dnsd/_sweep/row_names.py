"""The names of a comparison's rows."""

import json
from collections import Counter

from .config import Grid

Row = tuple[str, int]  # its models, and how many earlier entries have the same


def row_names(grids: list[Grid]) -> list[str]:
    """The name of each grid's row. Entries with the same models are told apart by the settings in
    which they differ, or failing that by a number."""
    rows: list[Row] = []
    shared: dict[Row, dict[str, str]] = {}  # the settings that a row has on all of its graphs
    times_seen: Counter[tuple[str, str]] = Counter()
    for grid in grids:
        models = " or ".join(map(str, grid.models()))
        row = models, times_seen[models, grid.graph.name]
        times_seen[models, grid.graph.name] += 1
        rows.append(row)
        own = {name: json.dumps(value).strip('"') for name, value in grid.axes().items()}
        earlier = shared.get(row, own)
        shared[row] = {name: text for name, text in own.items() if earlier.get(name) == text}

    names: dict[Row, str] = {}
    for (models, number), own in shared.items():
        namesakes = [settings for row, settings in shared.items() if row[0] == models]
        words = [
            f"{name.removeprefix('options.')}={text}"
            for name, text in own.items()
            if any(other.get(name) != text for other in namesakes)
        ]
        name = " ".join([models, *words])
        names[models, number] = f"{name} ({number + 1})" if name in names.values() else name
    return [names[row] for row in rows]
