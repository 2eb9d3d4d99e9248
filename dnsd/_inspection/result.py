"""`Inspection`: the figures of a trained model, with their numbers."""

from __future__ import annotations

import dataclasses
import io
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._checks import check_choice
from .._data.csv_writer import first_row, write_frame
from .._data.files import warn
from .._data.options import Location
from .._notebook import element, picture
from .._training.stored_files import replacing, write_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Each format, and the field of its metadata in which we write MAKER, to know our own pictures.
FORMATS = {"png": "Software", "pdf": "Creator", "svg": "Creator"}
MAKER = "dnsd inspect"
DOTS_PER_INCH = 150
COLUMNS = {
    "depth": [
        *("state", "squared_norm", "dirichlet_energy"),
        *("sheaf_energy", "sheaf_energy_in_layer_before", "class_separation"),
    ],
    "maps": ["layer", "quantity", "edges", "from", "to", "count", "share"],
    "spectrum": ["layer", "nodes", "rank", "eigenvalue", "residual"],
    "embeddings": ["state", "id", "class", "pc_1", "pc_2"],
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Inspection:
    """What `TrainedModel.inspect` returns. A notebook shows its figures.

    Attributes:
        tables: the numbers of each figure, under its name: `"depth"`, `"maps"`, `"spectrum"` and
            `"embeddings"`. A model without sheaf layers has only the last.
        figures: the figures under the same names, which you may restyle before you save them.
        notes: what was chosen or left out, and why.
    """

    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    notes: list[str]

    def save(self, folder: Location, /, format: str = "png", overwrite: bool = False) -> list[Path]:
        """Writes each figure and its CSV into the folder, and returns their paths.

        It replaces the files of an earlier inspection that have the same names. It deletes none,
        but warns of those that are left and show other numbers.

        Args:
            format: `"png"`, `"pdf"` or `"svg"`.
            overwrite: also replace other files that have these names.
        """
        place = Path(folder)
        check_can_save(place, format, overwrite, self.tables)
        place.mkdir(parents=True, exist_ok=True)
        outdated = {name: _earlier_files(place, name) for name in COLUMNS}
        written = []
        for name, table in self.tables.items():
            drawing, numbers = place / f"{name}.{format}", place / f"{name}.csv"
            text = io.StringIO(newline="")
            write_frame(text, table)
            if numbers in outdated[name] and numbers.read_bytes() == text.getvalue().encode():
                del outdated[name]
            write_text(numbers, text.getvalue())
            with replacing(drawing) as partial:
                stamp = {FORMATS[format]: MAKER}
                self.figures[name].savefig(
                    partial, format=format, dpi=DOTS_PER_INCH, metadata=stamp
                )
            written += [drawing, numbers]
        left = [path.name for path in itertools.chain(*outdated.values()) if path not in written]
        if left:
            warn(place, f"still holds these from an earlier inspection: {', '.join(left)}")
        return written

    def __repr__(self) -> str:
        return "\n".join([f"Inspection({', '.join(self.tables)})", *self.notes])

    def _repr_html_(self) -> str:
        notes = [element("p", note) for note in self.notes]
        pictures = [f"<p>{picture(figure, name)}</p>" for name, figure in self.figures.items()]
        return f"<div>{''.join(notes + pictures)}</div>"


def check_can_save(
    folder: Path, format: str, overwrite: bool, figures: Iterable[str] = COLUMNS
) -> None:
    """Without `overwrite`, those figures may replace only what an inspection wrote."""
    check_choice("format", format, FORMATS)
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, but the figures need a folder")
    for name in () if overwrite else figures:
        ours = _earlier_files(folder, name)
        for path in (folder / f"{name}.csv", folder / f"{name}.{format}"):
            if path.exists() and path not in ours:
                advice = "--overwrite (overwrite=True) replaces it"
                raise FileExistsError(f"{path} holds something else; {advice}")


def _earlier_files(folder: Path, name: str) -> list[Path]:
    """Those of that figure which we wrote: a CSV with our header, and pictures with our stamp."""
    pictures = filter(Path.is_file, (folder / f"{name}.{format}" for format in FORMATS))
    ours = [path for path in pictures if MAKER.encode() in path.read_bytes()]
    table = folder / f"{name}.csv"
    return [*ours, table] if table.is_file() and first_row(table) == COLUMNS[name] else ours
