"""Time to load a model, beside pyAgrum: `python -m benchmarks.formats.loading [NETWORK ...]`."""

import functools
import gzip
import sys
import tempfile
import warnings
from pathlib import Path

import pyagrum

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, network_names, network_path, row
from jaxsample.formats import FileWarning, load, save


def compare(label: str, path: Path) -> None:
    ours = best_time(functools.partial(load, path), repeats=2)
    megabytes = path.stat().st_size / 1e6
    try:
        theirs = best_time(functools.partial(pyagrum.loadBN, str(path)), repeats=2)
    except pyagrum.GumException:
        row(label, megabytes, 1e3 * ours, "fails", "")
    else:
        row(label, megabytes, 1e3 * ours, 1e3 * theirs, theirs / ours)


def public_networks(folder: Path, names: list[str]) -> None:
    heading("BIF files", "network", "MB", "jaxsample, ms", "pyAgrum, ms", "speed-up")
    for name in names:
        path = folder / f"{name}.bif"  # pyAgrum does not unpack
        path.write_bytes(gzip.decompress(network_path(name).read_bytes()))
        compare(name, path)


def scaling(folder: Path) -> None:
    """Time is linear in a file's size if the rate stays level."""
    nets = [js.random_dag(KEY, count) for count in (1_000, 10_000)]
    heading("MB read a second", "format", *(f"{len(net):,} nodes" for net in nets))
    for suffix in (".bif", ".net", ".xmlbif", ".xdsl", ".uai"):
        path, rates = folder / f"random{suffix}", []
        for net in nets:
            with warnings.catch_warnings(action="ignore", category=FileWarning):
                save(net, path)
            rates.append(path.stat().st_size / 1e6 / best_time(functools.partial(load, path), 1))
        row(suffix, *rates)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        public_networks(Path(scratch), sys.argv[1:] or network_names())
        if not sys.argv[1:]:
            scaling(Path(scratch))
