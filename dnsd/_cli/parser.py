"""The table of commands, and their parser. It imports nothing of the library but its version."""

import argparse
from collections.abc import Sequence

from .._version import __version__
from .flags import compare, explain, info, inspect, predict, report, search, sweep, train

# Each command's flags. It is run by `run(arguments)` in the module of its name in this folder.
COMMANDS = {
    "train": train,
    "predict": predict,
    "inspect": inspect,
    "explain": explain,
    "sweep": sweep,
    "report": report,
    "search": search,
    "compare": compare,
    "info": info,
}


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Parses the command line. It exits after `--help`, `--version` or a mistake."""
    parser = argparse.ArgumentParser("dnsd", description="Train sheaf neural networks.")
    parser.add_argument("--version", action="version", version=f"dnsd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        own_parser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own_parser)
    return parser.parse_args(arguments)
