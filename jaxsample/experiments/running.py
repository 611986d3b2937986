"""Run the cells of an experiment that its folder of results lacks."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxsample.core.errors import ArgumentError, FileError, JaxsampleError
from jaxsample.core.files import expanded
from jaxsample.core.outputs import protecting_inputs, require_writable, reserve
from jaxsample.experiments import reports, worker
from jaxsample.experiments.cells import Cell, check_inputs, identity
from jaxsample.experiments.experiment_file import Experiment, read_experiment
from jaxsample.experiments.manifest import FILE_NAME, Manifest, Run

_LOCK_NAME = ".jaxsample.lock"
_COMPARABLE = ("jaxsample", "jax", "jaxlib", "processor", "cores", "device", "devices")
"""What must be the same for old and new timings to stand in one table."""


def run(config: Path, folder: Path) -> Iterator[str]:
    """Run what `folder` lacks of an experiment, and write the results. Yields lines of progress.

    The manifest is saved after each cell. A cell that fails does not stop the others.
    """
    config, folder = expanded(config), expanded(folder)
    with protecting_inputs():
        experiment = read_experiment(config)
        try:
            cells = check_inputs(experiment.cells, config.parent)
        except JaxsampleError as error:
            raise FileError(f"{config}: {error}") from None
        _prepare(folder, experiment)

    failures = 0
    with _lock(folder):
        machine = worker.describe_machine()
        _require_devices(cells, machine["hardware"])
        finished = _FinishedRuns(folder, experiment._replace(cells=cells), machine)
        for number, cell in enumerate(cells, 1):
            outcome = "finished earlier"
            if seeds := finished.missing_seeds(cell):
                try:
                    runs = worker.measure(cell.settings, config.parent, seeds)
                except JaxsampleError as error:
                    outcome, failures = f"FAILED. {error}", failures + 1
                else:
                    finished.save(
                        Run(settings=cell.settings, inputs=cell.hashes, **each) for each in runs
                    )
                    outcome = "{compile_seconds:.3g} s to compile, {run_seconds:.3g} s to run"
                    outcome = outcome.format(**runs[0]["measures"])
            label = reports.label(cell.settings, experiment.axes)
            yield f"[{number}/{len(cells)}] {label}: {outcome}"
        written = reports.write(experiment, finished.save(), folder)

    yield f"Wrote {', '.join([FILE_NAME, *written])} in {folder}."
    if failures:
        raise JaxsampleError(
            f"{failures:,} of {len(cells):,} cells failed. The same command tries them again."
        )


def _prepare(folder: Path, experiment: Experiment) -> None:
    """Make the folder, and see that nothing which will be written there is an input."""
    for path in {cell.input.path(experiment.path.parent) for cell in experiment.cells}:
        if path and path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise FileError(f"Results in {folder} would become documents of the corpus {path}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    for name in (FILE_NAME, _LOCK_NAME, *reports.file_names(experiment)):
        require_writable(folder / name)


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    """The system holds the lock, and so frees it however the process ends."""
    try:
        return filelock.FileLock(folder / _LOCK_NAME).acquire(timeout=0)
    except filelock.Timeout:
        raise FileError(
            f"Another experiment is running in {folder}. Wait, or name another folder with -o."
        ) from None


def _require_devices(cells: list[Cell], hardware: dict[str, Any]) -> None:
    """A CPU can pose as any number of devices."""
    most = max(cell.method.devices or 1 for cell in cells)
    if hardware["platform"] != "cpu" and most > hardware["devices"]:
        raise ArgumentError(f"devices is {most}, but this machine has {hardware['devices']}.")


class _FinishedRuns:
    """The runs that a folder holds, which it keeps in its manifest."""

    def __init__(self, folder: Path, experiment: Experiment, machine: dict[str, Any]) -> None:
        self._path, self._seeds, config = folder / FILE_NAME, experiment.seeds, experiment.path
        self._wanted = [name for cell in experiment.cells for name in self._names(cell)]
        place = Path(os.path.relpath(config.parent.resolve() / config.name, folder.resolve()))
        self._manifest = Manifest(
            title=experiment.title, config=place.as_posix(), config_sha256=experiment.sha256,
            runs=[], earlier_runs=[], **machine,
        )  # fmt: skip
        reserve(self._path, updated=True)
        old = Manifest.read(self._path) if self._path.exists() else self._manifest
        self._finished = _by_identity([*old.earlier_runs, *old.runs])
        if self._finished:
            _require_comparable(folder, old, self._manifest)

    def missing_seeds(self, cell: Cell) -> list[int]:
        return [seed for name, seed in self._names(cell).items() if name not in self._finished]

    def save(self, new: Iterable[Run] = ()) -> list[Run]:
        """Write the manifest, and return the runs that the experiment asks for."""
        self._finished |= _by_identity(new)
        rest, manifest = dict(self._finished), self._manifest
        manifest.runs = [rest.pop(name) for name in self._wanted if name in rest]
        manifest.earlier_runs = list(rest.values())
        manifest.write(self._path)
        return manifest.runs

    def _names(self, cell: Cell) -> dict[str, int]:
        return {identity([cell.settings, seed, cell.hashes]): seed for seed in self._seeds}


def _by_identity(runs: Iterable[Run]) -> dict[str, Run]:
    return {identity([run.settings, run.seed, run.inputs]): run for run in runs}


def _require_comparable(folder: Path, old: Manifest, new: Manifest) -> None:
    then, now = old.versions | old.hardware, new.versions | new.hardware
    if changed := [name for name in _COMPARABLE if then.get(name) != now[name]]:
        changes = ", ".join(
            f"{name} ({then.get(name)} there, {now[name]} here)" for name in changed
        )
        raise FileError(
            f"The results in {folder} differ in {changes}, so new timings cannot join them. "
            "Name another folder with -o, or remove that one."
        )
