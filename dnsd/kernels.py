"""Makes the top-level folder `kernels/` importable as `dnsd.kernels` in a checkout.

An installed copy has the package `dnsd/kernels/`, which Python prefers to this module.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[1] / "kernels")]
