"""Training, resuming and opening runs of any kind."""

import os
import warnings
from typing import Any

from formulant.config import Config
from formulant.config.common import ReadConfig
from formulant.errors import DataWarning, InputError
from formulant.execution.pool import Jobs
from formulant.models.protocol import Result
from formulant.registry import get_kind
from formulant.runs import Provenance, RunContext, RunDirectory, RunKind
from formulant.runs.runner import Runner, RunObserver
from formulant.runs.saved import SavedModel
from formulant.tables import Table, as_table, read_table


def train(
    kind: str,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    n_jobs: Jobs = None,
    **options: Any,
) -> SavedModel:
    """Do what a command does, with any of its options.

    Parameters
    ----------
    kind
        `"fit"`, `"ensemble"`, `"rules"`, `"forecast"`, `"dynamics"` or `"compare"`.
    data
        The path of a file, a frame, or a dictionary of columns. It includes the target.
    out
        The run directory to write. By default nothing is stored.
    overwrite
        Whether to replace an earlier run in `out`.
    n_jobs
        A number of threads, by default one for each core, or an executor such as a `Cluster`.
    **options
        The command's arguments and options, as in `relation="y", max_size=15, ignore=["id"]`.

    Returns
    -------
    SavedModel
        As `load` returns it.
    """
    run_kind = get_kind(kind)
    if run_kind.command is None:
        raise InputError(f"A run of kind {kind!r} is not trained from a table by `train`.")
    config = run_kind.config_type.from_values(**options)
    directory = None if out is None else RunDirectory.reserve(out, overwrite=overwrite)
    table, provenance = _read_data(data, config)
    run_kind = run_kind.select_kind(table, config)
    training = run_kind.prepare(table, config)
    if directory is None:
        result = training.run(RunContext(n_jobs, read_result=read_result))
    else:
        result = make_runner(directory, n_jobs).start(run_kind, training, provenance)
    for note in getattr(result, "notes", ()):
        warnings.warn(note, DataWarning, stacklevel=2)
    model_type = run_kind.get_saved_model_type()
    return model_type(result, run_kind.get_report_type(), provenance, directory)


def load(path: str | os.PathLike[str]) -> SavedModel:
    """Open a run directory that a command or an estimator's `save` wrote.

    Parameters
    ----------
    path
        The run directory, from this or any earlier release.

    Returns
    -------
    SavedModel
        Its model. An ensemble or a study also answers what-if queries.
    """
    directory = RunDirectory.open(path)
    manifest, result = directory.manifest, read_result(directory)
    if directory.is_unfinished:
        warnings.warn(directory.unfinished_notice, stacklevel=2)
    kind = get_kind(manifest.kind)
    model_type = kind.get_saved_model_type()
    return model_type(result, kind.get_report_type(), manifest.provenance, directory)


def read_result(directory: RunDirectory) -> Result:
    return directory.read_result(get_kind(directory.manifest.kind).get_result_type())


def make_runner(
    directory: RunDirectory,
    jobs: Jobs = None,
    scheduler: str | None = None,
    observer: RunObserver | None = None,
) -> Runner:
    return Runner(directory, jobs, scheduler, observer or RunObserver(), read_result)


def start_run(runner: Runner, kind: RunKind, data: str, config: Config) -> Result:
    """Read the file `data`, and train on it."""
    table, provenance = _read_data(data, config)
    kind = kind.select_kind(table, config)
    return runner.start(kind, kind.prepare(table, config), provenance)


def _read_data(data: Any, config: Config) -> tuple[Table, Provenance]:
    read_config = config if isinstance(config, ReadConfig) else ReadConfig()
    settings, seed = config.to_dict(), getattr(config, "seed", None)
    if not isinstance(data, str | os.PathLike):
        return as_table(data, config=read_config), Provenance(settings=settings, seed=seed)
    path = os.fspath(data)
    return read_table(path, config=read_config), Provenance.from_file(path, settings, seed)
