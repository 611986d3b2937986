"""Run an experiment's unfinished cells, or repeat those of a manifest."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxsample.core.errors import ArgumentError, FileError, JaxsampleError
from jaxsample.core.files import expanded
from jaxsample.core.outputs import reserve
from jaxsample.experiments import reports, worker
from jaxsample.experiments.config import Experiment, identity, read_experiment
from jaxsample.experiments.manifest import FILE_NAME, Manifest, Run, input_hashes, run_identity
from jaxsample.experiments.settings import Settings, input_path, input_settings, load_input
from jaxsample.models.evidence import parse_evidence
from jaxsample.networks import arguments

_COMPARABLE = ("jaxsample", "jax", "jaxlib", "processor", "cores", "device", "devices")
"""What must be the same for old and new timings to stand in one table."""


def run(config: Path, folder: Path) -> Iterator[str]:
    """Run what `folder` lacks of an experiment, and write the results. Yields lines of progress.

    The manifest is saved after each cell. A cell that fails does not stop the others.
    """
    config, folder = expanded(config), expanded(folder)
    experiment = read_experiment(config)
    try:
        hashes = _checked_inputs(experiment.cells, config.parent)
    except JaxsampleError as error:
        raise FileError(f"{config}: {error}") from None
    ledger = _Ledger(experiment, hashes, config, folder / FILE_NAME)

    failures = 0
    for number, (cell, inputs) in enumerate(zip(experiment.cells, hashes, strict=True), start=1):
        outcome = "finished earlier"
        if seeds := ledger.missing_seeds(cell, inputs):
            try:
                measured = worker.measure(cell, config.parent, seeds)
            except JaxsampleError as error:
                outcome, failures = f"FAILED. {error}", failures + 1
            else:
                pairs = zip(seeds, measured, strict=True)
                ledger.add(Run(cell, seed, inputs, m.pop("digest"), m) for seed, m in pairs)
                outcome = "{compile_seconds:.3g} s to compile, {run_seconds:.3g} s to run"
                outcome = outcome.format(**measured[0])
        yield f"[{number}/{len(hashes)}] {reports.label(cell, experiment.axes)}: {outcome}"

    written = reports.write(experiment, ledger.save().runs, folder)
    yield f"Wrote {', '.join([FILE_NAME, *written])} in {folder}."
    if failures:
        raise JaxsampleError(
            f"{failures:,} of {len(hashes):,} cells failed. The same command tries them again."
        )


def verify(path: Path, inputs: Path | None = None) -> Iterator[str]:
    """Repeat a manifest's runs, and yield a line for each cell. Draws that differ are an error."""
    path = expanded(path)
    path = path / FILE_NAME if path.is_dir() else path
    manifest = Manifest.read(path)
    if not manifest.runs:
        raise FileError(f"{path} holds no finished run.")
    folder = expanded(inputs) if inputs else (path.parent / manifest.config).parent
    groups: dict[str, list[Run]] = {}
    for recorded in manifest.runs:
        groups.setdefault(identity(recorded.settings), []).append(recorded)
    cells = [runs[0].settings for runs in groups.values()]
    hashes, machine = _checked_inputs(cells, folder), worker.describe_machine()
    yield f"Recorded with {_summary(manifest.versions, manifest.hardware)}"
    yield f"Repeated with {_summary(**machine)}"

    names = dict.fromkeys(name for cell in cells for name in cell)
    axes = [name for name in names if len({identity(cell.get(name)) for cell in cells}) > 1]
    different = 0
    for cell, found, runs in zip(cells, hashes, groups.values(), strict=True):
        try:
            digests = worker.digests(cell, folder, [run.seed for run in runs])
        except JaxsampleError as error:
            outcome, different = f"FAILED. {error}", different + len(runs)
        else:
            seeds = [r.seed for r, digest in zip(runs, digests, strict=True) if r.digest != digest]
            cause = "" if found == runs[0].inputs else "; its input is not the recorded one"
            outcome = f"DIFFERENT for seeds {seeds}{cause}" if seeds else "identical"
            different += len(seeds)
        yield f"{reports.label(cell, axes)}: {outcome}"
    if different:
        raise JaxsampleError(
            f"The draws are not identical in {different:,} of {len(manifest.runs):,} runs."
        )
    yield f"The draws are identical in all {len(manifest.runs):,} runs."


class _Ledger:
    """The finished runs of a folder, which it keeps in the folder's manifest."""

    def __init__(
        self, experiment: Experiment, hashes: list[dict[str, str]], config: Path, path: Path
    ) -> None:
        old = Manifest.read(path) if path.exists() else None
        machine = worker.describe_machine()
        _require_devices(experiment.cells, machine["hardware"])
        runs = [*old.earlier_runs, *old.runs] if old else []
        if old and runs:
            _require_comparable(path, old, machine)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
        reserve(path, updated=True)

        self._path, self._seeds = path, experiment.seeds
        self._finished = {run_identity(run.settings, run.seed, run.inputs): run for run in runs}
        self._wanted = dict.fromkeys(
            run_identity(cell, seed, inputs)
            for cell, inputs in zip(experiment.cells, hashes, strict=True)
            for seed in experiment.seeds
        )
        place = Path(os.path.relpath(config.parent.resolve() / config.name, path.parent.resolve()))
        self._blank = Manifest(
            experiment.title, place.as_posix(), experiment.sha256, machine["versions"],
            machine["hardware"], runs=[], earlier_runs=[],
        )  # fmt: skip

    def missing_seeds(self, cell: Settings, inputs: dict[str, str]) -> list[int]:
        return [s for s in self._seeds if run_identity(cell, s, inputs) not in self._finished]

    def add(self, runs: Iterable[Run]) -> None:
        self._finished |= {run_identity(run.settings, run.seed, run.inputs): run for run in runs}
        self.save()

    def save(self) -> Manifest:
        manifest = dataclasses.replace(
            self._blank,
            runs=[self._finished[name] for name in self._wanted if name in self._finished],
            earlier_runs=[run for name, run in self._finished.items() if name not in self._wanted],
        )
        manifest.write(self._path)
        return manifest


def _checked_inputs(cells: list[Settings], folder: Path) -> list[dict[str, str]]:
    """Each cell's input hashes. Whatever is wrong with an input comes out before any cell runs."""
    sharers: dict[str, list[Settings]] = {}
    for cell in cells:
        sharers.setdefault(identity(input_settings(cell)), []).append(cell)
    hashes = {}
    for name, group in sharers.items():
        given = load_input(group[0], folder)
        hashes[name] = input_hashes(given, input_path(group[0], folder))
        for cell in group:
            if cell["method"] == "forward":
                arguments.require_no_evidence(cell.get("evidence"))
                arguments.require_bayes(given, "Forward sampling")
            if "evidence" in cell:
                parse_evidence(given.domain, cell["evidence"])
    return [hashes[identity(input_settings(cell))] for cell in cells]


def _require_devices(cells: list[Settings], hardware: dict[str, Any]) -> None:
    """A CPU can pose as any number of devices."""
    most = max(cell.get("devices", 1) for cell in cells)
    if hardware["platform"] != "cpu" and most > hardware["devices"]:
        raise ArgumentError(f"devices is {most}, but this machine has {hardware['devices']}.")


def _require_comparable(path: Path, old: Manifest, machine: dict[str, dict[str, Any]]) -> None:
    then, now = old.versions | old.hardware, machine["versions"] | machine["hardware"]
    if changed := [name for name in _COMPARABLE if then.get(name) != now[name]]:
        changes = ", ".join(
            f"{name} ({then.get(name)} there, {now[name]} here)" for name in changed
        )
        raise FileError(
            f"The results in {path.parent} differ in {changes}, so new timings cannot join them. "
            "Name another folder with -o, or remove that one."
        )


def _summary(versions: dict[str, Any], hardware: dict[str, Any]) -> str:
    device = hardware.get("processor" if hardware.get("platform") == "cpu" else "device")
    return f"jaxsample {versions.get('jaxsample')} and JAX {versions.get('jax')} on {device}."
