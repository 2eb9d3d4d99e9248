"""`fit`: from data to a trained model. `dnsd train` is a shell over it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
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
from ._training.leaderboard import leaderboard_text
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
    verbose: bool = True,
    json: bool = False,
) -> TrainedModel:
    """Trains a model for each seed and split, and returns the one that is best on validation.

    This is `dnsd train` as a function. On a real graph, and with no setting of the model or of its
    training, it tries a few recipes and keeps the best (docs/recipes.md). Otherwise a setting that
    is None has the default that suits the data (docs/tasks.md). A column is given by its name, or
    by its number from 1 or back from -1. The random generators of Python, NumPy and torch are left
    as they were.

    Example:
        >>> model = dnsd.fit(edges, nodes=nodes, label="price")
        >>> model.metrics["test_r2"]
        >>> model.predict(edges, nodes=nodes).to_frame()

    Args:
        path: the graph: a file, a TU folder, a data set's name, a DataFrame or array of edges, a
            NetworkX graph, a SciPy matrix, or PyG's `Data` or a list or data set of them. A
            typed graph (docs/typed.md) is a folder of tables, a `HeteroData`, or a dict from
            (source type, name, target type) to edges. By default the paper's synthetic task G5.
        task: `"classification"`, `"regression"`, `"multilabel"` or `"link"`. By default it follows
            from the labels.
        label: the column or columns to predict. By default `label`, `class`, `target` or `y`.
            In a typed graph, a column of one table is named as `"TYPE.COLUMN"`.
        unlabelled: labels that mean "no label".
        relation: the one whose links are learned, where a typed graph has several.
        nodes: the table of nodes that goes with a table of edges. With a dict of relations, this
            and `features` are dicts by type.
        id: its column of ids. By default `id`, or else the first.
        ignore: its columns that are no features.
        categorical: columns that are categories, although they hold numbers or dates.
        features: more features for the nodes: an array, or a JSON, `.npy` or sparse `.npz` file.
        directed: send messages from source to target only, and not both ways.
        bipartite: the edges' sources and targets are two types of node, each with its own ids.
        hyperedges: each row of the edges puts a node in a hyperedge.
        merge: what repeated edges become: one with the `"mean"` or the `"sum"` of their values, or
            with their `"count"` as its weight. By default the mean, unless `directed`.
        ends: the edges' columns of sources and of targets.
        weight: the edges' column of weights.
        edge_features: the edges' columns of features.
        graph: the column that names each row's graph, where the tables hold many graphs.
        graph_labels: with `graph`, a table with a row for each graph.
        smiles: the column of SMILES, where `path` is a table of molecules.
        header: whether a file of edges has one, where its first line could be an edge.
        layout: `"list"`, `"columns"` or `"matrix"`, where the edges could be laid out either way.
        decimal: `"."` or `","`, where a file leaves it open. With this or `dates`, a DataFrame's
            columns of text are read as a file's are.
        dates: `"dmy"` or `"mdy"`, where a file leaves it open.
        skip_unknown: drop edges to ids that are not in `nodes`, in place of an error.
        skip_invalid: drop molecules that do not parse, in place of an error.
        keep_first: where an id has rows that differ, keep the first, in place of an error.
        model: a name of `create_model` (by default `"dnsd_diag"`); your own class, or its name as
            `"mine.py:Mine"`; or a module, which is copied. See docs/models.md.
        hidden: the model's channels, which are the stalks times their width.
        stalks: the number of stalks.
        layers: the number of layers.
        adj: False turns off that flag of the `dnsd_*` models; see `DNSDConv`.
        odd: likewise.
        gate: likewise.
        flags: those three at once, as `"adj+odd"`, `"all"` or `"none"`.
        pool: `"sum"`, `"mean"` or `"max"`, over the nodes of a whole graph.
        options: the model's other options, by name.
        option: the same as on the command line, as `"NAME=VALUE"` or a list of such.
        preset: the name or file of a preset, whose settings are the defaults of the others.
        epochs: at most this many.
        lr: Adam's learning rate.
        weight_decay: Adam's weight decay.
        schedule: of the rate: `"plateau"`, `"cosine"` or `"constant"`.
        patience: stop after this many epochs without a better validation score; 0 for never.
        metric: the validation score that picks the best epoch. `"auto"` takes ROC AUC if a class
            is rare.
        class_weights: weight the loss by each class's rarity.
        batch_size: the graphs in a step; or on one graph, the nodes of a sampled subgraph.
        neighbours: with `batch_size`, how many are sampled for each node and hop.
        normalize: `"rows"` divides each node's features by the sum of their absolute values;
            `"auto"` does so if they are like word counts. Or `"none"`.
        sparse: on a CPU, keep features that are mostly zeros sparse up to the first layer.
        clip: the gradient's largest norm; 0 for no limit.
        sheaf_decay: the weight decay of a sheaf model's sheaf, if it is not `weight_decay`.
        minutes: spend this long in all on recipes of every family, and average the best.
        workers: with `minutes`, the runs at a time. By default one for each core, or a few per GPU.
        ray: with `minutes`, the address of a Ray cluster to run on; `"local"` starts one.
        gpus_per_run: with `ray`; it may be a fraction.
        seed: fixes the start values and the dropout, but not the splits.
        seeds: train with this many, from `seed` on.
        ensemble: average those seeds' models, with shares that are chosen on validation.
        split: which of the splits, or `"all"`.
        splits: your own: a dict of the rows or ids in `train`, `val` and `test`, a list of such
            folds, or a JSON or `.npz` file of them.
        group: a column of the nodes or graphs. Those that share its value stay in one part.
        time: for links, the edges' column of times. The latest are held out.
        out: a folder that keeps the run as it goes.
        resume: go on with the run in `out`.
        overwrite: replace the run in `out`.
        backend: as for `use_backend`.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default a GPU, if there is one.
        capture: on a GPU, replay the epochs from a recorded graph.
        self_check: on a GPU, check the kernels and the first replay before trusting them.
        timeout: under torchrun, the most seconds that one rank waits for another.
        verbose: say on stderr what was read and how the recipes ranked, and draw a progress bar on
            a terminal.
        json: the command's flag, which here is the same as `verbose=False`.

    Returns:
        A `TrainedModel`, with `metrics`, `predict`, `embed`, `encode` and `save`.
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
    )
    settings = merged(
        {} if preset is None else {"model": DEFAULT_MODEL} | read_preset(str(preset)),
        {"options": {name: given[name] for name in FLAGS if name in given}},
        {name: given[name] for name in SETTINGS if name in given},
        {"options": _parsed_options(option)},
    )
    of_reading = {name: given[name] for name in OPTIONS if name in given}
    reading = read_options(settings.get("task"), **of_reading, split_file=splits)
    location = "G5" if path is None else path
    if minutes is None:
        if workers is not None or ray is not None or gpus_per_run:
            raise ValueError("--workers, --ray and --gpus-per-run need --minutes")
        trained = train(location, reading, settings, run)
    else:
        from ._sweep.budget import BudgetOptions, train_within

        if preset is not None:
            raise ValueError(
                "--minutes goes through its own list of presets, so it takes no --preset"
            )
        budget = BudgetOptions(minutes, workers, ray, gpus_per_run)
        trained = train_within(budget, location, reading, settings, run)
    if run.verbose and trained.metrics is not None and "preset" in trained.metrics:
        print(leaderboard_text(trained.metrics), file=sys.stderr)
    return trained


def _parsed_options(option: str | Sequence[str] | JsonObject | None) -> Settings:
    if isinstance(option, dict):
        return option
    assignments = [option] if isinstance(option, str) else option or []
    return dict(parse_assignment("--option", text) for text in assignments)
