"""The names that flags can take, as they are shown in the help and checked by the parser.

The tables that define them need torch, so they are repeated here. A test holds each to its table.
"""

from pathlib import Path

_PACKAGE = Path(__file__).parents[2]


def _yaml_files_in(folder: str) -> tuple[str, ...]:
    return tuple(path.stem for path in sorted((_PACKAGE / folder).glob("*.yaml")))


PRESETS = _yaml_files_in("_training/builtin_presets")
SWEEPS = _yaml_files_in("_sweep/builtin")

BACKENDS = ("auto", "reference", "cpp", "triton", "hip")
FLAGS = ("adj", "odd", "gate")
LAYOUTS = ("list", "columns", "matrix")
MERGES = ("mean", "sum", "count")
METRICS = ("accuracy", "roc_auc", "average_precision", "loss", "rmse", "mae", "r2", "auto")
NORMALIZE_VALUES = ("rows", "none", "auto")
POOLS = ("sum", "mean", "max")
SCHEDULES = ("plateau", "cosine", "constant")
TASKS = ("classification", "regression", "multilabel", "link")
MODELS = (
    "dnsd_diag",
    "dnsd_full",
    "dnsd_ortho",
    "nsd_diag",
    "nsd_full",
    "nsd_ortho",
    "mlp",
    "gat",
    "mpnn",
    "gcn",
    "sage",
    "sheaf_diagonal",
    "sheaf_general",
    "sheaf_orthogonal",
    "sheaf_general_attention",
    "sheaf_orthogonal_attention",
    "sheaf_low_rank",
    "CSNN",
    "BSNNModel",
    "BUNNModel",
    "BundleSheafDiffusion",
    "ConnectionLaplacianNSDModel",
    "ConnectionLaplacianNSPModel",
    "DiagSheafDiffusion",
    "DirectedNSDModel",
    "DiscreteBundleSheafDiffusion",
    "DiscreteBundleSheafDiffusionPolynomial",
    "DiscreteDiagSheafDiffusion",
    "DiscreteDiagSheafDiffusionPolynomial",
    "DiscreteGeneralSheafDiffusion",
    "DiscreteGeneralSheafDiffusionPolynomial",
    "GeneralSheafDiffusion",
    "HSNNModel",
    "HetNSDModel",
    "IdentitySheafModel",
    "JointDiffusionModel",
    "NLSDModel",
    "NSPModel",
    "RotationInvariantModel",
    "SheafAdjModel",
    "SheafAttnModel",
)
