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
from ._families.adjacency import (
    SheafAdjConv as SheafAdjConv,
    SheafAdjModel,
    SheafAdjVariant as SheafAdjVariant,
)
from ._families.attention import (
    SheafAttnConv as SheafAttnConv,
    SheafAttnModel,
    SheafAttnVariant as SheafAttnVariant,
)
from ._families.bayesian import BSNNConv as BSNNConv, BSNNModel, BSNNVariant as BSNNVariant
from ._families.connection import (
    ConnectionLaplacianNSDConv as ConnectionLaplacianNSDConv,
    ConnectionLaplacianNSDModel,
    ConnectionLaplacianNSPConv as ConnectionLaplacianNSPConv,
    ConnectionLaplacianNSPModel,
)
from ._families.connection_graph import ConnectionGraph as ConnectionGraph
from ._families.directed import (
    DirectedNSDConv as DirectedNSDConv,
    DirectedNSDModel,
    DirectedNSDVariant as DirectedNSDVariant,
)
from ._families.heterogeneous import (
    HetNSDConv as HetNSDConv,
    HetNSDModel,
    HetNSDVariant as HetNSDVariant,
)
from ._families.hypergraph import HSNNConv as HSNNConv, HSNNModel, HSNNVariant as HSNNVariant
from ._families.identity import IdentitySheafConv as IdentitySheafConv, IdentitySheafModel
from ._families.invariant import (
    RotationInvariantConv as RotationInvariantConv,
    RotationInvariantModel,
)
from ._families.joint import JointDiffusionConv as JointDiffusionConv, JointDiffusionModel
from ._families.nonlinear import (
    NLSDConv as NLSDConv,
    NLSDModel,
    NLSDNonlinearity as NLSDNonlinearity,
    NLSDVariant as NLSDVariant,
)
from ._families.propagation import NSPConv as NSPConv, NSPModel, NSPVariant as NSPVariant
from ._polynomial import (
    DiscreteBundleSheafDiffusionPolynomial,
    DiscreteDiagSheafDiffusionPolynomial,
    DiscreteGeneralSheafDiffusionPolynomial,
)

# The models alone, each of which is a name for `create_model`. The layers and enums above are
# public too.
__all__ = [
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
]
