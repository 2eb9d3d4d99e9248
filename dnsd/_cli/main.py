"""Runs a command, and turns a user's mistake into one line on stderr."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .parser import COMMANDS as COMMANDS, parse


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    """Prints a warning as one line, without the place in the source that it comes from."""
    print(f"dnsd: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one of the `COMMANDS`, and returns the exit status."""
    parsed = parse(arguments)
    command = importlib.import_module(f".{parsed.command}", __package__)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # ids and labels may be in any script
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command.run(parsed)
    except KeyboardInterrupt:
        print("dnsd: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `dnsd predict | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it on exit
        return 141
    except (ValueError, RuntimeError, OSError, FloatingPointError, MemoryError) as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"dnsd: error: {message}", file=sys.stderr)
        return 1
    return 0
