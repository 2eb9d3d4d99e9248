"""How the costs around training grow: with the graph, the molecules and the labels.

python -m bench.growth [--quick]
"""

import argparse
import functools
import itertools
import multiprocessing

import pandas as pd
import torch
from torch_geometric.data import Data

from dnsd._data.dataset import Dataset
from dnsd._training.defaults import recipe_for
from dnsd._training.source import open_source, read_options, task_of
from dnsd._training.trainer import Trainer

from .memory import settled_mib, status_mib
from .tasks import in_turns

FRAGMENTS = (
    *("c1ccc(F)cc1", "C(=O)NC", "C1CCN(C)CC1", "c1ccncc1", "S(=O)(=O)N", "C(O)C(Cl)C"),
    *("c1nc(N)sc1", "OCC(C#N)", "C1CC1C(=O)O", "c1cc(Br)c(OC)cc1"),
)


def trainer_for(data: Data, task_name: str, **settings: object) -> Trainer:
    source = open_source(data, read_options(task_name))
    recipe = recipe_for(settings, source)
    task = task_of(source, recipe, torch.device("cpu"), 0, 0)
    return Trainer(recipe.plan.network(task.shape), task, recipe.training, False, fused=True)


def random_graph(y: torch.Tensor) -> Data:
    """With five edges and 16 features for each node."""
    return Data(torch.randn(len(y), 16), torch.randint(len(y), (2, 5 * len(y))), y=y)


def sampled_epochs(nodes: int) -> None:
    """The model is small, so that the sampler's own cost shows."""
    settings = {"batch_size": 500, "hidden": 8, "stalks": 2, "layers": 1}
    epochs = {}
    for size in (nodes, 10 * nodes):
        trainer = trainer_for(random_graph(torch.randint(2, (size,))), "classification", **settings)
        epochs[f"{size:,}"] = functools.partial(trainer.run_epochs, 1)
    (small, short), (large, long) = in_turns(5, **epochs).items()
    figures = f"{short:.2f} s on {small} nodes, {long:.2f} s on {large}, ratio {long / short:.1f}"
    print(f"An epoch with --batch-size 500: {figures}")


def read_molecules(count: int) -> Dataset:
    """Chains of four fragments, which are as large as drugs."""
    chains = itertools.islice(itertools.product(FRAGMENTS, repeat=4), count)
    table = pd.DataFrame({"smiles": map("".join, chains), "y": torch.rand(count).numpy()})
    dataset = open_source(table, read_options(smiles="smiles"))
    assert isinstance(dataset, Dataset)
    return dataset


def molecules_mib(count: int) -> tuple[float, float]:
    """The peak above what a process holds once the libraries are loaded, and the result's size."""
    read_molecules(50)
    before = settled_mib()
    dataset = read_molecules(count)
    peak = status_mib("VmHWM") - before
    arrays = (dataset.x, dataset.edges.ends, dataset.edges.attr, dataset.graph_of_node, dataset.y)
    return peak, sum(array.nbytes for array in arrays) / 2**20


def molecules(count: int) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        peak, result = pool.apply(molecules_mib, (count,))
    figures = f"a peak of {peak:.0f} MiB for a result of {result:.0f}, ratio {peak / result:.1f}"
    print(f"Reading {count:,} molecules: {figures}")


def many_labels(nodes: int) -> None:
    trainer = trainer_for(random_graph((torch.rand(nodes, 100) < 0.2).float()), "multilabel")
    times = in_turns(9, training=trainer._train, scoring=lambda: trainer._score(one_pass=False))
    figures = "training {training:.3f} s, scoring {scoring:.3f} s".format(**times)
    ratio = times["scoring"] / times["training"]
    print(f"An epoch on {nodes:,} nodes with 100 labels: {figures}, ratio {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    share = 50 if parser.parse_args().quick else 1
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sampled_epochs(30_000 // share)
    molecules(10_000 // share)
    many_labels(20_000 // share)


if __name__ == "__main__":
    main()
