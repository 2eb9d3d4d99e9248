"""Sheaf neural networks on fused kernels that store nothing per edge."""

from ._backends.choice import use_backend
from ._graph import Graph
from ._nn.dnsd_conv import DNSDConv
from ._nn.factory import create_model
from ._nn.paper_models import DeepNeuralSheafDiffusion, NeuralSheafDiffusion
from ._training.api import train_model

__version__ = "0.1.0"

__all__ = [
    "DNSDConv",
    "DeepNeuralSheafDiffusion",
    "Graph",
    "NeuralSheafDiffusion",
    "create_model",
    "train_model",
    "use_backend",
]
