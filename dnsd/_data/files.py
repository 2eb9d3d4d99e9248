"""What all readers share: one kind of error, and limits on what a file may claim."""

import contextlib
import math
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

MOST_BYTES = 16 * 2**30  # of one array

Place = Path | str  # a file, or the words for data in memory; it starts each message


class FileError(ValueError):
    """A file that cannot be read as asked. The message is one line, and names the file."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(f"{place}: {' '.join(problem.split())}")
        self._arguments = place, problem

    def __reduce__(self) -> tuple[type["FileError"], tuple[Place, str]]:
        """A pool of processes would hang on an error that it could not unpickle."""
        return type(self), self._arguments


def warn(place: Place, message: str) -> None:
    """Warns of something in the data that may not be meant as it is read."""
    warnings.warn(f"{place}: {message}", stacklevel=2)


def place_of(source: object, in_memory: str) -> Place:
    """The path of a file, or else the words `in_memory`."""
    return source if isinstance(source, Path) else in_memory


@contextlib.contextmanager
def reading(place: Place, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file makes a library raise into a FileError."""
    try:
        yield
    except FileError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(place, error.strerror or str(error)) from error
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise FileError(place, f"is damaged, or is not {kind} ({cause})") from error


def check_claim(place: Place, what: str, size: int) -> None:
    """Refuses something of `size` bytes that is past the limit, before it is allocated."""
    if size > MOST_BYTES:
        limit = f"the limit is {MOST_BYTES >> 30} GiB"
        raise FileError(place, f"{what} would take {size / 2**30:,.0f} GiB; {limit}")


def read_array(path: Path, what: str, stream: IO[bytes], size: int) -> np.ndarray:
    """Reads the `.npy` of `size` bytes in `stream`, checking its header first. Never unpickles."""
    npy = np.lib.format
    major_version, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise FileError(path, f"{what} holds pickled objects, which are never loaded")
    claimed = math.prod(shape) * dtype.itemsize
    check_claim(path, what, claimed)
    if claimed > size:
        raise FileError(path, f"is truncated: {what} claims {claimed:,} bytes but has {size:,}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def read_archive(path: Path, wanted: Iterable[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of the `wanted` arrays that an `.npz` has, and the names of all its arrays."""
    arrays = {}
    with reading(path, "a NumPy .npz archive"), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        for name in wanted:
            if name in members:
                with archive.open(members[name]) as stream:
                    arrays[name] = read_array(path, name, stream, members[name].file_size)
    return arrays, list(members)


def listed(what: str, names: list[str]) -> list[str]:
    """A note for the summary that lists some names; no note if there are none."""
    if not names:
        return []
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return [f"{what}: {', '.join(names[:6])}{more}"]
