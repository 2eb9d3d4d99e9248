"""`fit`: from data to a trained model. `dnsd train` is a shell over it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from torch import nn

from ._checks import check_flags
from ._data.options import (
    OPTIONS,
    ArraySource,
    ColumnName,
    ColumnNames,
    GraphSource,
    Location,
    SplitSource,
    TableSource,
)
from ._json import JsonObject
from ._nn.factory import FLAGS
from ._training.devices import Device
from ._training.ignored import warn_of_ignored
from ._training.leaderboard import leaderboard_text
from ._training.monitor import Monitor
from ._training.presets import read_preset
from ._training.recipe import DEFAULT_MODEL
from ._training.run import RunOptions, train
from ._training.settings import SETTINGS, Settings, merged, parse_assignment
from ._training.source import read_options
from ._training.trained import TrainedModel


def fit(
    path: GraphSource | None = None,
    *,
    # What is learned
    task: str | None = None,
    label: ColumnNames | None = None,
    unlabelled: ColumnNames | None = None,
    relation: str | tuple[str, str, str] | None = None,
    # The data
    nodes: TableSource | Mapping[str, TableSource] | None = None,
    id: ColumnName | None = None,
    ignore: ColumnNames | None = None,
    categorical: ColumnNames | None = None,
    features: ArraySource | Mapping[str, ArraySource] | None = None,
    directed: bool = False,
    bipartite: bool = False,
    hyperedges: bool = False,
    merge: str | None = None,
    ends: Sequence[ColumnName] | None = None,
    weight: ColumnName | None = None,
    edge_features: ColumnNames | None = None,
    graph: ColumnName | None = None,
    graph_labels: TableSource | None = None,
    smiles: ColumnName | None = None,
    header: bool | None = None,
    layout: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    skip_unknown: bool = False,
    skip_invalid: bool = False,
    keep_first: bool = False,
    # The model
    model: str | type[nn.Module] | nn.Module | None = None,
    hidden: int | None = None,
    stalks: int | None = None,
    layers: int | None = None,
    adj: bool | None = None,
    odd: bool | None = None,
    gate: bool | None = None,
    flags: str | None = None,
    pool: str | None = None,
    options: JsonObject | None = None,
    option: str | Sequence[str] | JsonObject | None = None,
    # Training
    preset: Location | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    schedule: str | None = None,
    patience: int | None = None,
    metric: str | None = None,
    class_weights: bool | None = None,
    batch_size: int | None = None,
    neighbours: int | None = None,
    normalize: str | None = None,
    sparse: bool | None = None,
    clip: float | None = None,
    sheaf_decay: float | None = None,
    # A time budget
    minutes: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
    gpus_per_run: float = 0,
    # The run
    seed: int = 42,
    seeds: int = 1,
    ensemble: bool = False,
    split: int | str = 0,
    splits: SplitSource | None = None,
    group: ColumnName | None = None,
    time: ColumnName | None = None,
    out: Location | None = None,
    resume: bool = False,
    overwrite: bool = False,
    backend: str | None = None,
    device: Device | None = None,
    capture: bool = True,
    self_check: bool = True,
    timeout: int = 120,
    # Watching it
    callbacks: Sequence[Callable[[JsonObject], object]] | None = None,
    tensorboard: Location | None = None,
    verbose: bool = True,
    json: bool = False,
) -> TrainedModel:
    """Trains a model for each seed and split, and returns the one that is best on validation.

    This is `dnsd train` as a function: the keyword `batch_size` is the flag `--batch-size`. On a
    real graph, and with no setting of the model or of its training, it tries a few recipes and
    keeps the best (docs/recipes.md). Otherwise a setting that is `None` has the default that suits
    the data (docs/tasks.md).

    A column is given by its name, or by its number from 1 or back from -1. The random generators
    of Python, NumPy and torch are left as they were.

    Args:
        path: The graph. It may be a file, a TU folder, a data set's name, a DataFrame or array of
            edges, a NetworkX graph, a SciPy matrix, or PyG's `Data` or a list or data set of them.
            A typed graph (docs/typed.md) is a folder of tables, a `HeteroData`, or a dict from
            (source type, name, target type) to edges. The default is the paper's synthetic task G5.
        task: `"classification"`, `"regression"`, `"multilabel"` or `"link"`. By default it follows
            from the labels.
        label: The column or columns to predict; by default `label`, `class`, `target` or `y`. In a
            typed graph, a column of one table is named as `"TYPE.COLUMN"`.
        unlabelled: The values in the label's column that mean "no label", such as `"unknown"`.
        relation: The relation whose links are learned, where a typed graph has several.
        nodes: The table of nodes that goes with a table of edges. With a dict of relations, it is
            a dict of tables by the type of node.
        id: The column of `nodes` that holds the ids; by default `id`, or else the first.
        ignore: The columns of `nodes` that are not used as features.
        categorical: The columns that are categories, although they hold numbers or dates.
        features: More features for the nodes, as an array or a JSON, `.npy` or sparse `.npz` file.
            With a dict of relations, it is a dict of these by the type of node.
        directed: Whether messages go from source to target only, and not both ways.
        bipartite: Whether the edges' sources and targets are two types of node, each with its own
            ids.
        hyperedges: Whether each row of the edges puts a node in a hyperedge.
        merge: How repeated edges become one: with the `"mean"` or the `"sum"` of their values, or
            with their `"count"` as its weight. The default is the mean, unless `directed`.
        ends: The two columns of the edges that hold the sources and the targets.
        weight: The column of the edges that holds their weights.
        edge_features: The columns of the edges that hold their features.
        graph: The column that names each row's graph, where the tables hold many graphs.
        graph_labels: A table with a row for each graph, which goes with `graph`.
        smiles: The column of SMILES, where `path` is a table of molecules.
        header: Whether a file of edges has a header. It is needed only if the first line could
            also be an edge.
        layout: `"list"` for an edge in each row, `"columns"` for one in each column, or `"matrix"`
            for an adjacency matrix. It is needed only if the table could be read either way.
        decimal: The decimal mark, `"."` or `","`, where a file leaves it open. With this or
            `dates`, a DataFrame's columns of text are read as a file's are.
        dates: The order of day and month, `"dmy"` or `"mdy"`, where a file leaves it open.
        skip_unknown: Whether edges to ids that are not in `nodes` are dropped, and are no error.
        skip_invalid: Whether molecules that do not parse are dropped, and are no error.
        keep_first: Whether an id with rows that differ keeps the first, and is no error.
        model: A name that `create_model` knows (by default `"dnsd_diag"`); your own class, or its
            name as `"mine.py:Mine"`; or a module, which is copied. See docs/models.md.
        hidden: The number of channels, which is the number of stalks times their width.
        stalks: The number of stalks.
        layers: The number of layers.
        adj: `False` turns off the flag `adj` of the `dnsd_*` models; see `DNSDConv`.
        odd: `False` turns off their flag `odd`.
        gate: `False` turns off their flag `gate`.
        flags: Those of `adj`, `odd` and `gate` that are on, as `"adj+odd"`, `"all"` or `"none"`.
        pool: How the nodes of a whole graph are pooled: `"sum"`, `"mean"` or `"max"`.
        options: The model's other options by name, such as `{"dropout": 0.2}`.
        option: The same options as they are written on the command line: `"NAME=VALUE"`, or a list
            of such texts.
        preset: The name or file of a preset, whose settings are the defaults of the others.
        epochs: The largest number of epochs.
        lr: Adam's learning rate.
        weight_decay: Adam's weight decay.
        schedule: How the learning rate changes: `"plateau"`, `"cosine"` or `"constant"`.
        patience: Training stops after this many epochs without a better validation score. With 0
            it never stops early.
        metric: The validation score that picks the best epoch. `"auto"` takes ROC AUC if a class
            is rare.
        class_weights: Whether the loss is weighted by each class's rarity.
        batch_size: The number of graphs in a step. On one graph, it is the number of nodes in a
            sampled subgraph.
        neighbours: With `batch_size`, how many neighbours are sampled for each node and hop.
        normalize: `"rows"` divides each node's features by the sum of their absolute values,
            `"auto"` does so if they are like word counts, and `"none"` leaves them.
        sparse: Whether, on a CPU, features that are mostly zeros stay sparse up to the first layer.
        clip: The largest norm of the gradient, or 0 for no limit.
        sheaf_decay: The weight decay of the parts that make the restriction maps; by default
            `weight_decay`.
        minutes: A time budget. It is spent on recipes of every family, and the best are averaged.
        workers: With `minutes`, the number of runs at a time; by default one for each core, or a
            few for each GPU.
        ray: With `minutes`, the address of a Ray cluster to run on. `"local"` starts one.
        gpus_per_run: With `ray`, the number of GPUs for each run, which may be a fraction.
        seed: The seed of the start values and the dropout. It does not change the splits.
        seeds: The number of seeds to train with, from `seed` on.
        ensemble: Whether the models of those seeds are averaged, with shares that are chosen on
            validation.
        split: The number of the split to train on, or `"all"`.
        splits: Your own splits: a dict of the rows or ids in `train`, `val` and `test`, a list of
            such dicts, or a JSON or `.npz` file of them.
        group: A column of the nodes or graphs. Those that share its value stay in one part of a
            split.
        time: For links, the column of the edges that holds their times. The latest are held out.
        out: A folder that keeps the run as it goes, for `resume` and `load_model`.
        resume: Whether to go on with the run in `out`.
        overwrite: Whether to replace the run in `out`, and its curves in `tensorboard`.
        backend: The back end of the kernels, as for `use_backend`.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`; by default a GPU, if there is one.
        capture: Whether, on a GPU, the epochs are replayed from a recorded graph.
        self_check: Whether, on a GPU, the kernels and the first replay are checked before they are
            trusted.
        timeout: Under torchrun, the most seconds that one rank waits for another.
        callbacks: Functions that are called once for every epoch with a dict of its scores, such
            as `wandb.log`. One that raises ends the run, and `fit` raises its exception. See
            docs/monitoring.md.
        tensorboard: A folder in which those scores are logged for TensorBoard, which must be
            installed.
        verbose: Whether to say on stderr what was read and how the recipes ranked, and to draw a
            progress bar on a terminal.
        json: The command's flag `--json`. Here `True` is the same as `verbose=False`.

    Returns:
        The trained model. Its `metrics` hold the scores, and its `predict` takes new data.

    Raises:
        ValueError: If the data cannot be read as it is, or a setting does not suit it. The message
            names the cause.
        FileExistsError: If `out` or `tensorboard` holds a run, and neither `resume` nor `overwrite`
            is given.
        FloatingPointError: If training diverges.

    Examples:
        >>> model = dnsd.fit(edges, nodes=nodes, label="price")
        >>> model.metrics["test_r2"]
        >>> model.predict(edges, nodes=nodes).to_frame()
    """
    given = {name: value for name, value in locals().items() if value is not None}
    check_flags(verbose=verbose, json=json)
    run = RunOptions(
        seed=seed,
        seeds=seeds,
        split=split,
        out=None if out is None else Path(out),
        resume=resume,
        overwrite=overwrite,
        backend=backend,
        device=device,
        capture=capture,
        self_check=self_check,
        timeout=timeout,
        verbose=verbose and not json,
        ensemble=ensemble,
        monitor=Monitor(callbacks, tensorboard, reuse=resume or overwrite),
    )
    of_preset = {} if preset is None else {"model": DEFAULT_MODEL} | read_preset(str(preset))
    own_settings = merged(
        {"options": {name: given[name] for name in FLAGS if name in given}},
        {name: given[name] for name in SETTINGS if name in given},
        {"options": _parsed_options(option)},
    )
    settings = merged(of_preset, own_settings)
    if not isinstance(model, nn.Module):  # which refuses such settings
        warn_of_ignored([(settings.get("model", DEFAULT_MODEL), own_settings)])
    of_reading = {name: given[name] for name in OPTIONS if name in given}
    reading = read_options(settings.get("task"), **of_reading, split_file=splits)
    location = "G5" if path is None else path
    if minutes is None:
        if workers is not None or ray is not None or gpus_per_run:
            raise ValueError("--workers, --ray and --gpus-per-run need --minutes")
        work = functools.partial(train, location, reading, settings, run)
    else:
        from ._sweep.budget import BudgetOptions, train_within

        if preset is not None:
            raise ValueError(
                "--minutes goes through its own list of presets, so it takes no --preset"
            )
        budget = BudgetOptions(minutes, workers, ray, gpus_per_run)
        work = functools.partial(train_within, budget, location, reading, settings, run)
    trained = run.monitor.during(work)
    if run.verbose and trained.metrics is not None and "preset" in trained.metrics:
        print(leaderboard_text(trained.metrics), file=sys.stderr)
    return trained


def _parsed_options(option: str | Sequence[str] | JsonObject | None) -> Settings:
    if isinstance(option, dict):
        return option
    assignments = [option] if isinstance(option, str) else option or []
    return dict(parse_assignment("--option", text) for text in assignments)
