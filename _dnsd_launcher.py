"""The `dnsd` script. It answers `--help`, `--version` and mistakes before it imports torch.

`import dnsd` must import torch, since it registers the ops that an exported program needs. So this
module lies outside the package, and first runs the parser without the package's `__init__.py`.
"""

import importlib.util
import sys


def main() -> int:
    """Runs the command, and returns its exit status."""
    if "dnsd" not in sys.modules:
        _check_the_flags()
    from dnsd._cli.main import main as run_command

    return run_command()


def _check_the_flags() -> None:
    """Parses the command line, which may exit, and leaves nothing of dnsd imported."""
    spec = importlib.util.find_spec("dnsd")
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'dnsd'", name="dnsd")
    # Its modules can now be imported, although its `__init__.py` has not run.
    sys.modules["dnsd"] = importlib.util.module_from_spec(spec)
    try:
        from dnsd._cli.parser import parse

        parse()
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "dnsd"]:
            del sys.modules[name]
