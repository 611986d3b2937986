"""The folder of an experiment's results, which takes one experiment at a time."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxsample.core.errors import FileError
from jaxsample.core.outputs import require_writable, reserve
from jaxsample.experiments import reports
from jaxsample.experiments.cells import Cell
from jaxsample.experiments.experiment_file import Experiment
from jaxsample.experiments.manifest import FILE_NAME, Manifest, Run, run_identity

_LOCK_NAME = ".jaxsample.lock"
_COMPARABLE = ("jaxsample", "jax", "jaxlib", "processor", "cores", "device", "devices")
"""What must be the same for old and new timings to stand in one table."""


def prepare(folder: Path, experiment: Experiment, config: Path) -> None:
    """Make the folder, and see that nothing which will be written there is an input."""
    for path in {cell.input.path(config.parent) for cell in experiment.cells}:
        if path and path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise FileError(f"Results in {folder} would become documents of the corpus {path}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    for name in (FILE_NAME, _LOCK_NAME, *reports.file_names(experiment)):
        require_writable(folder / name)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, and so frees it however the process ends."""
    try:
        lock = filelock.FileLock(folder / _LOCK_NAME).acquire(timeout=0)
    except filelock.Timeout:
        raise FileError(
            f"Another experiment is running in {folder}. Wait, or name another folder with -o."
        ) from None
    with lock:
        yield


class FinishedRuns:
    """The runs that a folder holds, which it keeps in its manifest."""

    def __init__(
        self,
        folder: Path,
        experiment: Experiment,
        config: Path,
        hashes: list[dict[str, str]],
        machine: dict[str, dict[str, Any]],
    ) -> None:
        self._path, self._seeds = folder / FILE_NAME, experiment.seeds
        reserve(self._path, updated=True)
        old = Manifest.read(self._path) if self._path.exists() else None
        runs = [*old.earlier_runs, *old.runs] if old else []
        if old and runs:
            _require_comparable(folder, old, machine)
        self._finished = _by_identity(runs)
        self._wanted = dict.fromkeys(
            run_identity(cell.settings, seed, inputs)
            for cell, inputs in zip(experiment.cells, hashes, strict=True)
            for seed in experiment.seeds
        )
        place = Path(os.path.relpath(config.parent.resolve() / config.name, folder.resolve()))
        self._manifest = Manifest(
            title=experiment.title, config=place.as_posix(), config_sha256=experiment.sha256,
            versions=machine["versions"], hardware=machine["hardware"], runs=[], earlier_runs=[],
        )  # fmt: skip

    def missing_seeds(self, cell: Cell, inputs: dict[str, str]) -> list[int]:
        return [
            s for s in self._seeds if run_identity(cell.settings, s, inputs) not in self._finished
        ]

    def save(self, new: Iterable[Run] = ()) -> list[Run]:
        """Write the manifest, and return the runs that the experiment asks for."""
        self._finished |= _by_identity(new)
        finished, manifest = self._finished, self._manifest
        manifest.runs = [finished[name] for name in self._wanted if name in finished]
        manifest.earlier_runs = [run for name, run in finished.items() if name not in self._wanted]
        manifest.write(self._path)
        return manifest.runs


def _by_identity(runs: Iterable[Run]) -> dict[str, Run]:
    return {run_identity(run.settings, run.seed, run.inputs): run for run in runs}


def _require_comparable(folder: Path, old: Manifest, machine: dict[str, dict[str, Any]]) -> None:
    then, now = old.versions | old.hardware, machine["versions"] | machine["hardware"]
    if changed := [name for name in _COMPARABLE if then.get(name) != now[name]]:
        changes = ", ".join(
            f"{name} ({then.get(name)} there, {now[name]} here)" for name in changed
        )
        raise FileError(
            f"The results in {folder} differ in {changes}, so new timings cannot join them. "
            "Name another folder with -o, or remove that one."
        )
