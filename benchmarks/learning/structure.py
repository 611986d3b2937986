"""Structures from 5,000 cases, beside bnlearn's `tabu` and `boot.strength`.

Usage: python -m benchmarks.learning.structure [NETWORK...] [--keep FOLDER] [--large]

Times are processor seconds, since bnlearn uses one core. Ours are of a first call in a new process,
compiling included.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxsample as js
from benchmarks.harness import KEY, heading, in_new_process, network_path, output_of, row

LEARN = """
import time, warnings
warnings.simplefilter("ignore")
learn = js.learn_structure
start = time.process_time()
found = learn(key, {cases})
print(time.process_time() - start, found.score, bool(found.verdict))
print(found.arcs().to_csv())
"""
LARGE = "js.forward(key, js.random_dag(key, 200, num_states=3), 10**6).to_pandas()"


def ours(cases: str) -> tuple[float, float, bool, float, pd.DataFrame]:
    _, gibibytes, output = in_new_process(LEARN.format(cases=cases))
    first, table = output.split("\n", 1)
    seconds, score, verdict = first.split()
    return (
        float(seconds),
        float(score),
        verdict == "True",
        gibibytes,
        pd.read_csv(io.StringIO(table)),
    )


def bnlearn(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not (kept := path.with_suffix(".peer")).exists():
        kept.write_text(output_of("Rscript", Path(__file__).with_suffix(".R"), path, 200))
    table = pd.read_csv(kept, sep="\t", names=["what", "seconds", "parent", "child", "probability"])
    return table[table.what == "tabu"], table[table.what == "boot"]


def ranking(net: js.BayesNet, arcs: pd.DataFrame) -> list[str]:
    """Average precision / area under the ROC curve: of the arcs, and of the arcs either way."""
    found = arcs.pivot(index="parent", columns="child", values="probability")
    true = np.array([[parent in net.parents(child) for child in found] for parent in found.index])
    pairs, scores = ~np.eye(len(true), dtype=bool), found.to_numpy()
    return [
        " / ".join(f"{f(y[pairs], p[pairs]):.3f}" for f in (average_precision_score, roc_auc_score))
        for y, p in ((true, scores), (true | true.T, scores + scores.T))
    ]


def compare(name: str, path: Path) -> None:
    net = js.load(network_path(name))
    if not path.exists():
        columns = js.forward(KEY, net, 5_000).to_pandas().items()
        frame = pd.DataFrame({v: column.cat.codes for v, column in columns if column.nunique() > 1})
        frame.to_csv(path, index=False)
    tabu, boot = bnlearn(path)
    seconds, score, verdict, _, arcs = ours(repr(str(path)))
    row(name, "jaxsample", seconds, score, *ranking(net, arcs), "good" if verdict else "bad")
    row("", "bnlearn", boot.seconds.iloc[0], tabu.probability.iloc[0], *ranking(net, boot), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["alarm", "insurance", "hepar2", "hailfinder"])
    parser.add_argument("--keep", type=Path, help="Keep the cases and bnlearn's results here.")
    parser.add_argument("--large", action="store_true", help="200 variables and a million rows.")
    options = parser.parse_args()
    if options.large:
        seconds, _, verdict, gibibytes, arcs = ours(LARGE)
        heading("A large table", "s", "GiB", "Arcs", "Either way", "Good verdict")
        row(seconds, gibibytes, *ranking(js.random_dag(KEY, 200, num_states=3), arcs), verdict)
        return
    heading("Structures", "Network", "Learner", "s", "Best score", "Arcs", "Either way", "Verdict")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            compare(name, (options.keep or Path(folder)) / f"{name}.csv")


if __name__ == "__main__":
    main()
