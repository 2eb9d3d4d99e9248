"""The published sheaf models, written on `dnsd.ops`. docs/zoo.md lists their options.

Each is called as `model(x, edge_index)`, and loads its authors' checkpoints with `strict=True`. The
families of `sheaf_mpnn` are built as there, `Cls(in_channels, out_channels, ...)`, and also have
their layers and enums here. The others are built as `Cls(input_dim=, output_dim=, **options)`.
"""

from ._bundle import BUNNModel
from ._continuous import BundleSheafDiffusion, DiagSheafDiffusion, GeneralSheafDiffusion
from ._cooperative import CSNN
from ._discrete import (
    DiscreteBundleSheafDiffusion,
    DiscreteDiagSheafDiffusion,
    DiscreteGeneralSheafDiffusion,
)
from ._families.adjacency import SheafAdjConv, SheafAdjModel, SheafAdjVariant
from ._families.attention import SheafAttnConv, SheafAttnModel, SheafAttnVariant
from ._families.bayesian import BSNNConv, BSNNModel, BSNNVariant
from ._families.connection import (
    ConnectionLaplacianNSDConv,
    ConnectionLaplacianNSDModel,
    ConnectionLaplacianNSPConv,
    ConnectionLaplacianNSPModel,
)
from ._families.connection_graph import ConnectionGraph
from ._families.directed import DirectedNSDConv, DirectedNSDModel, DirectedNSDVariant
from ._families.identity import IdentitySheafConv, IdentitySheafModel
from ._families.invariant import RotationInvariantConv, RotationInvariantModel
from ._families.joint import JointDiffusionConv, JointDiffusionModel
from ._families.nonlinear import NLSDConv, NLSDModel, NLSDNonlinearity, NLSDVariant
from ._families.propagation import NSPConv, NSPModel, NSPVariant
from ._polynomial import (
    DiscreteBundleSheafDiffusionPolynomial,
    DiscreteDiagSheafDiffusionPolynomial,
    DiscreteGeneralSheafDiffusionPolynomial,
)

__all__ = [
    "CSNN",
    "BSNNConv",
    "BSNNModel",
    "BSNNVariant",
    "BUNNModel",
    "BundleSheafDiffusion",
    "ConnectionGraph",
    "ConnectionLaplacianNSDConv",
    "ConnectionLaplacianNSDModel",
    "ConnectionLaplacianNSPConv",
    "ConnectionLaplacianNSPModel",
    "DiagSheafDiffusion",
    "DirectedNSDConv",
    "DirectedNSDModel",
    "DirectedNSDVariant",
    "DiscreteBundleSheafDiffusion",
    "DiscreteBundleSheafDiffusionPolynomial",
    "DiscreteDiagSheafDiffusion",
    "DiscreteDiagSheafDiffusionPolynomial",
    "DiscreteGeneralSheafDiffusion",
    "DiscreteGeneralSheafDiffusionPolynomial",
    "GeneralSheafDiffusion",
    "IdentitySheafConv",
    "IdentitySheafModel",
    "JointDiffusionConv",
    "JointDiffusionModel",
    "NLSDConv",
    "NLSDModel",
    "NLSDNonlinearity",
    "NLSDVariant",
    "NSPConv",
    "NSPModel",
    "NSPVariant",
    "RotationInvariantConv",
    "RotationInvariantModel",
    "SheafAdjConv",
    "SheafAdjModel",
    "SheafAdjVariant",
    "SheafAttnConv",
    "SheafAttnModel",
    "SheafAttnVariant",
]
