"""From a new process to a first result, beside R's bnlearn and pgmpy. Everything is included.

Usage: python -m benchmarks.runtime.cold [munin] [alarm]   (needs Rscript with bnlearn, and pgmpy)
"""

import contextlib
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import compile_sources, heading, network_path, row, timed

REPEATS = 2
DRAWS = 100_000
SEEN = {"BP": "LOW", "HRBP": "HIGH"}

PYTHON, COMMAND = [sys.executable, "-c"], [sys.executable, "-m", "jaxsample"]
OURS = "import jax, jaxsample as js; key = jax.random.key(0); net = js.load('net.bif')\n"
BNLEARN = f"library(bnlearn); draws <- rbn(read.bif('net.bif'), {DRAWS})"
PGMPY = (
    "from pgmpy.inference import VariableElimination; from pgmpy.readwrite import BIFReader\n"
    f"print(VariableElimination(BIFReader('net.bif').get_model()).query(['LVFAILURE'], {SEEN}))"
)
SAMPLE = [*COMMAND, "sample", "net.bif", "-n", str(DRAWS), "-o"]
QUERY = [*COMMAND, "query", "net.bif", "-t", "LVFAILURE", *(f"-e{v}={s}" for v, s in SEEN.items())]
ANSWER = OURS + f"print(js.query(key, net, 'LVFAILURE', evidence={SEEN}, method='%s'))"

JOBS = {
    "munin": {
        "bnlearn": ["Rscript", "-e", BNLEARN],
        "Python, to a data frame": [*PYTHON, OURS + f"js.forward(key, net, {DRAWS}).to_pandas()"],
        "Command, to Parquet": [*SAMPLE, "draws.parquet"],
        "Command, to CSV": [*SAMPLE, "draws.csv"],
    },
    "alarm": {
        "pgmpy": [*PYTHON, PGMPY],
        "Python": [*PYTHON, ANSWER % "auto"],
        "Command": QUERY,
        "Command, by importance sampling": [*QUERY, "--method", "importance"],
    },
}


def seconds(command: list[str], cache: str) -> float:
    """Python has no cache unless its user gives JAX one, so both routes are given this."""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    environment = os.environ | settings
    return timed(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))[
        0
    ]


def empty_then_filled(command: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        return seconds(command, cache), seconds(command, cache)


def main() -> None:
    compile_sources()
    heading("Cold start", "Network", "Route", "Empty cache, s", "Ratio", "Filled cache, s", "Ratio")
    for name in sys.argv[1:] or JOBS:
        (peer, theirs), *routes = JOBS[name].items()
        model = gzip.decompress(network_path(name).read_bytes())
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("net.bif").write_bytes(model)
            reference = min(seconds(theirs, folder) for _ in range(REPEATS))
            row(name, peer, reference, "", "", "")
            for route, command in routes:
                pairs = [empty_then_filled(command) for _ in range(REPEATS)]
                empty, filled = map(min, zip(*pairs, strict=True))
                row(name, route, empty, reference / empty, filled, reference / filled)


if __name__ == "__main__":
    main()
