"""Posteriors for 10,000 ALARM rows with different blanks, beside pyAgrum's exact inference.

Usage: python -m benchmarks.learning.cases [ROWS]

pyAgrum keeps one engine, and is asked only for each row's blank cells. Its answers check ours.
"""

import sys

import numpy as np
import pandas as pd
import pyagrum

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, row, timed
from benchmarks.learning.tables import alarm, complete_rows, with_blanks


def by_pyagrum(frame: pd.DataFrame) -> tuple[float, dict[tuple[int, str], np.ndarray]]:
    engine, found = pyagrum.LazyPropagation(js.to_pyagrum(alarm())), {}
    rows = [{v: s for v, s in cells.items() if pd.notna(s)} for cells in frame.to_dict("records")]

    def loop() -> None:
        for number, seen in enumerate(rows):
            engine.setEvidence(seen)
            engine.makeInference()
            for name in alarm().variables:
                if name not in seen:
                    found[number, name] = engine.posterior(name).toarray()

    return timed(loop)[0], found


def compare(count: int, share: float) -> None:
    net, frame = alarm(), with_blanks(complete_rows(count), share)
    first, answers = timed(lambda: js.query_cases(KEY, net, frame))
    again = best_time(lambda: js.query_cases(KEY, net, frame))
    imputing = best_time(lambda: js.impute(KEY, net, frame))
    theirs, expected = by_pyagrum(frame)
    ours = {name: answers.marginal(name).to_numpy() for name in net.variables}
    miss = max(np.abs(ours[name][number] - p).max() for (number, name), p in expected.items())
    row(f"{share:.0%}", first, again, theirs, theirs / first, theirs / again, float(miss), imputing)


if __name__ == "__main__":
    num_rows = int(sys.argv[1]) if sys.argv[1:] else 10_000
    heading(
        f"{num_rows:,} ALARM rows", "Blank", "query_cases first, s", "again, s", "pyAgrum, s",
        "Ratio, first", "Ratio, again", "Largest difference", "impute, s",
    )  # fmt: skip
    for blank in (0.2, 0.5, 0.8):
        compare(num_rows, blank)
