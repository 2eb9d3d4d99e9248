"""Progress bars."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(wanted: bool, steps: Iterable[object] | None = None, **options: Any) -> tqdm:
    """A bar on stderr, which is drawn only if it is `wanted` and stderr is a terminal."""
    return tqdm(steps, disable=None if wanted else True, **options)
