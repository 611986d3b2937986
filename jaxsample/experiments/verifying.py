"""Repeat the runs of a manifest, and compare their draws."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsample import __version__
from jaxsample.core.errors import FileError, JaxsampleError
from jaxsample.core.files import expanded
from jaxsample.experiments import reports, worker
from jaxsample.experiments.cells import Cell, check_inputs, identity
from jaxsample.experiments.manifest import FILE_NAME, Manifest, Run


def verify(path: Path, inputs: Path | None = None) -> Iterator[str]:
    """Repeat a manifest's runs, and yield a line for each cell.

    Draws that differ are an error, unless another release made them: only one promises them.
    """
    path = expanded(path)
    path = path / FILE_NAME if path.is_dir() else path
    manifest = Manifest.read(path)
    if not manifest.runs:
        raise FileError(f"{path} holds no finished run.")
    folder = expanded(inputs) if inputs else (path.parent / manifest.config).parent
    groups: dict[str, list[Run]] = {}
    for recorded in manifest.runs:
        groups.setdefault(identity(recorded.settings), []).append(recorded)
    settings = [runs[0].settings for runs in groups.values()]
    cells = check_inputs(list(map(Cell.of, settings)), folder)
    yield f"Recorded with {_summary(manifest.versions, manifest.hardware)}"
    yield f"Repeated with {_summary(**worker.describe_machine())}"

    names = dict.fromkeys(name for each in settings for name in each)
    axes = [name for name in names if len({identity(each.get(name)) for each in settings}) > 1]
    release = manifest.versions.get("jaxsample", __version__)
    different = superseded = 0
    for cell, runs in zip(cells, groups.values(), strict=True):
        try:
            digests = worker.digests(cell.settings, folder, [run.seed for run in runs])
        except JaxsampleError as error:
            outcome, different = f"FAILED. {error}", different + len(runs)
        else:
            seeds = [r.seed for r, digest in zip(runs, digests, strict=True) if r.digest != digest]
            same_file = cell.hashes.get("sha256") == runs[0].inputs.get("sha256")
            if not seeds:
                outcome = "identical"
            elif release != __version__ and same_file:  # a fingerprint may change with a release
                outcome, superseded = "no longer made by this release", superseded + len(seeds)
            else:
                cause = "; its input is not the recorded one" * (cell.hashes != runs[0].inputs)
                outcome, different = f"DIFFERENT for seeds {seeds}{cause}", different + len(seeds)
        yield f"{reports.label(cell.settings, axes)}: {outcome}"

    total = len(manifest.runs)
    if superseded:
        yield (
            f"jaxsample {__version__} no longer makes the draws of {superseded:,} of these "
            f"{total:,} runs. To verify them, install jaxsample {release}."
        )
    if different:
        raise JaxsampleError(f"The draws are not identical in {different:,} of {total:,} runs.")
    if not superseded:
        yield f"The draws are identical in all {total:,} runs."


def _summary(versions: dict[str, Any], hardware: dict[str, Any]) -> str:
    device = hardware.get("processor" if hardware.get("platform") == "cpu" else "device")
    return f"jaxsample {versions.get('jaxsample')} and JAX {versions.get('jax')} on {device}."
