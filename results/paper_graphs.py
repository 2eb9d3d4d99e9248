"""Trains on the G5 graphs of the paper's authors, to tell a generator's difference from a model's.

python results/paper_graphs.py community_g5.npz > results/paper_graphs.csv
"""

import sys

import numpy as np
import torch
from torch_geometric.data import Data

import dnsd

ROWS = (("adj+odd+gate", 12, 20), ("odd+gate", 16, 5))  # flags, layers, seeds

arrays = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
train, test = (
    Data(**{name: arrays[f"{part}_{name}"] for name in ("x", "edge_index", "y")})
    for part in ("train", "test")
)
train.val_mask, train.train_mask = arrays["val_mask"], ~arrays["val_mask"]
torch.set_num_threads(1)
print("flags,layers,seed,test_accuracy")
for flags, layers, seeds in ROWS:
    for seed in range(42, 42 + seeds):
        dnsd.set_seed(seed)
        options = dict.fromkeys(flags.split("+"), True)
        model = dnsd.create_model("dnsd_diag", 2, 18, 3, layers, **options)
        model = dnsd.train_model(model, train, seed=seed)[0].cpu()
        accuracy = (model(test.x, test.edge_index).argmax(1) == test.y).float().mean()
        print(f"{flags},{layers},{seed},{accuracy:.4f}", flush=True)
