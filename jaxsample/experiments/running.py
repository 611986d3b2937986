"""Run the cells of an experiment that its folder lacks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsample.core.errors import ArgumentError, FileError, JaxsampleError
from jaxsample.core.files import expanded
from jaxsample.core.outputs import protecting_inputs
from jaxsample.experiments import reports, worker
from jaxsample.experiments.cells import Cell, check_inputs
from jaxsample.experiments.experiment_file import read_experiment
from jaxsample.experiments.folder import FinishedRuns, locked, prepare
from jaxsample.experiments.manifest import FILE_NAME, Run


def run(config: Path, folder: Path) -> Iterator[str]:
    """Run what `folder` lacks of an experiment, and write the results. Yields lines of progress.

    The manifest is saved after each cell. A cell that fails does not stop the others.
    """
    config, folder = expanded(config), expanded(folder)
    with protecting_inputs():
        experiment = read_experiment(config)
        try:
            hashes = check_inputs(experiment.cells, config.parent)
        except JaxsampleError as error:
            raise FileError(f"{config}: {error}") from None
        prepare(folder, experiment, config)

    failures = 0
    with locked(folder):
        machine = worker.describe_machine()
        _require_devices(experiment.cells, machine["hardware"])
        finished = FinishedRuns(folder, experiment, config, hashes, machine)
        for number, (cell, inputs) in enumerate(zip(experiment.cells, hashes, strict=True), 1):
            outcome = "finished earlier"
            if seeds := finished.missing_seeds(cell, inputs):
                try:
                    measured = worker.measure(cell.settings, config.parent, seeds)
                except JaxsampleError as error:
                    outcome, failures = f"FAILED. {error}", failures + 1
                else:
                    finished.save(
                        Run(
                            settings=cell.settings,
                            seed=seed,
                            inputs=inputs,
                            digest=measures.pop("digest"),
                            measures=measures,
                        )
                        for seed, measures in zip(seeds, measured, strict=True)
                    )
                    outcome = "{compile_seconds:.3g} s to compile, {run_seconds:.3g} s to run"
                    outcome = outcome.format(**measured[0])
            label = reports.label(cell.settings, experiment.axes)
            yield f"[{number}/{len(hashes)}] {label}: {outcome}"
        written = reports.write(experiment, finished.save(), folder)

    yield f"Wrote {', '.join([FILE_NAME, *written])} in {folder}."
    if failures:
        raise JaxsampleError(
            f"{failures:,} of {len(hashes):,} cells failed. The same command tries them again."
        )


def _require_devices(cells: list[Cell], hardware: dict[str, Any]) -> None:
    """A CPU can pose as any number of devices."""
    most = max(cell.method.devices or 1 for cell in cells)
    if hardware["platform"] != "cpu" and most > hardware["devices"]:
        raise ArgumentError(f"devices is {most}, but this machine has {hardware['devices']}.")
