"""Sheaf neural networks on fused kernels that store nothing per edge."""

from ._version import __version__ as __version__  # first, since the modules below read it

# isort: split

from . import distributed, ops, zoo
from ._backends.choice import use_backend
from ._fit import fit
from ._graph import Graph
from ._nn.baselines import GAT, MLP, MPNN
from ._nn.dnsd_conv import DNSDConv
from ._nn.factory import create_model
from ._nn.nsd_base import BaseNSDConv
from ._nn.nsd_convs import DiagonalNSDConv, GeneralNSDConv, LowRankNSDConv, OrthogonalNSDConv
from ._nn.nsd_model import NSDModel, NSDVariant
from ._nn.paper_models import (
    DeepNeuralSheafDiffusion,
    DNSD_Diagonal,
    DNSD_Full,
    DNSD_Orthogonal,
    NeuralSheafDiffusion,
    NSD_Diagonal,
    NSD_Full,
    NSD_Orthogonal,
)
from ._training.load_graph import load_graph
from ._training.load_model import load_model
from ._training.seeds import set_seed
from ._training.train_model import train_model
from ._training.trained import TrainedModel

__all__ = [
    "GAT",
    "MLP",
    "MPNN",
    "BaseNSDConv",
    "DNSDConv",
    "DNSD_Diagonal",
    "DNSD_Full",
    "DNSD_Orthogonal",
    "DeepNeuralSheafDiffusion",
    "DiagonalNSDConv",
    "GeneralNSDConv",
    "Graph",
    "LowRankNSDConv",
    "NSDModel",
    "NSDVariant",
    "NSD_Diagonal",
    "NSD_Full",
    "NSD_Orthogonal",
    "NeuralSheafDiffusion",
    "OrthogonalNSDConv",
    "TrainedModel",
    "create_model",
    "distributed",
    "fit",
    "load_graph",
    "load_model",
    "ops",
    "set_seed",
    "train_model",
    "use_backend",
    "zoo",
]
