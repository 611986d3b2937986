"""Posteriors for many rows with different blanks, beside pyAgrum's exact inference.

Usage: python -m benchmarks.learning.cases [NETWORK:ROWS[:SHARE BLANK] ...]

pyAgrum keeps one engine, and is asked only for each row's blank cells, for the rows that it can do
in two seconds. Its answers check ours. Our first call includes planning and any compiling.
"""

import sys
import time

import numpy as np
import pandas as pd
import pyagrum

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, network_path, row, timed
from benchmarks.learning.tables import with_blanks

JOBS = (
    "alarm:10000",
    "alarm:200000",
    "hailfinder:20000",
    "pathfinder:4000",
    "andes:2000",
    "pigs:1000",
)
PEER_SECONDS = 2


def by_pyagrum(net: js.BayesNet, frame: pd.DataFrame) -> tuple[float, list[dict[str, np.ndarray]]]:
    """The seconds for each row, and the posteriors of the first rows."""
    engine, found = pyagrum.LazyPropagation(js.to_pyagrum(net)), []
    records = frame[:10_000].to_dict("records")
    rows = [{v: s for v, s in cells.items() if pd.notna(s)} for cells in records]
    start = time.perf_counter()
    for seen in rows:
        engine.setEvidence(seen)
        engine.makeInference()
        found.append({v: engine.posterior(v).toarray() for v in net.variables if v not in seen})
        if time.perf_counter() - start > PEER_SECONDS:
            break
    return (time.perf_counter() - start) / len(found), found


def compare(name: str, rows: str, share: str = "0.5") -> None:
    net, count = js.load(network_path(name)), int(rows)
    frame = with_blanks(js.forward(KEY, net, count).to_pandas(), float(share))
    first, answers = timed(lambda: js.query_cases(KEY, net, frame))
    again = best_time(lambda: js.query_cases(KEY, net, frame), 1)
    imputing = best_time(lambda: js.impute(KEY, net, frame), 2)
    theirs, expected = by_pyagrum(net, frame)
    ours = {v: answers.marginal(v).to_numpy() for v in net.variables}
    miss = max(
        np.abs(ours[v][n] - p).max() for n, own in enumerate(expected) for v, p in own.items()
    )
    times = 1e3 * np.array([first / count, again / count, imputing / count, theirs])
    row(name, f"{count:,}", *times.tolist(), theirs * count / first, float(miss))


if __name__ == "__main__":
    heading(
        "Milliseconds a row", "Network", "Rows", "query_cases, first", "again", "impute", "pyAgrum",
        "Ratio, first", "Largest difference",
    )  # fmt: skip
    for job in sys.argv[1:] or JOBS:
        compare(*job.split(":"))
