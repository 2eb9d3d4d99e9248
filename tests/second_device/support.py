"""What the tests on the second device share."""

import torch
from torch_geometric.data import Data

import dnsd

from ..layers import simple_graph


def small_data(nodes=40, **more):
    torch.manual_seed(0)
    x, part = torch.randn(nodes, 4), torch.arange(nodes) % 3
    masks = {f"{split}_mask": part == k for k, split in enumerate(("train", "val", "test"))}
    return Data(x, simple_graph(nodes, 3 * nodes // 2), y=(x[:, 0] > 0).long(), **masks, **more)


def small_model(name="dnsd_diag", **options):
    torch.manual_seed(0)
    return dnsd.create_model(name, 4, 4, 2, num_layers=2, num_stalks=2, **options)


def fitted(data=None, model="dnsd_diag", **given):
    sizes = {"hidden": 8, "stalks": 2, "layers": 1} if isinstance(model, str) else {}
    options = {"epochs": 4, "verbose": False} | sizes | given
    return dnsd.fit(small_data() if data is None else data, model=model, **options)


def losses(model, epochs=6, **options):
    return dnsd.train_model(model, small_data(), epochs=epochs, **options)[2]["train_loss"]
