"""Learn ALARM's tables from rows with a fifth of the cells blank, beside pyAgrum's and pgmpy's EM.

Usage: python -m benchmarks.learning.tables [--rows N] [--cap SECONDS] [--memory]

All get a prior count of 1, and are scored by the mean log-likelihood of held-out complete rows.
Times leave out imports. A peer that passes the cap is stopped, and its time is then a lower bound.
"""

import argparse
import functools
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxsample as js
from benchmarks.harness import KEY, heading, in_new_process, network_path, row, timed

HELD_OUT_ROWS = 50_000


@functools.cache
def alarm() -> js.BayesNet:
    return js.load(network_path("alarm"))


def complete_rows(count: int, seed: int = 1) -> pd.DataFrame:
    return js.forward(jax.random.key(seed), alarm(), count).to_pandas()


def with_blanks(frame: pd.DataFrame, share: float = 0.2) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return frame.apply(lambda column: column.mask(rng.random(len(column)) < share))


def by_pyagrum(frame: pd.DataFrame) -> tuple[float, js.BayesNet]:
    import pyagrum

    def learn(path: Path) -> pyagrum.BayesNet:
        learner = pyagrum.BNLearner(str(path), template, ["?"])
        learner.useSmoothingPrior(1)
        learner.useEM(1e-4)
        return learner.learnParameters(template.dag())

    template = js.to_pyagrum(alarm())
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "cases.csv", index=False, na_rep="?")
        seconds, learned = timed(lambda: learn(path))
    return seconds, js.from_pyagrum(learned)


def by_pgmpy(frame: pd.DataFrame) -> tuple[float, js.BayesNet]:
    """Its EM is for latent variables: it drops every row that has a blank."""
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteEM

    net = alarm()
    model = DiscreteBayesianNetwork([(p, v) for v in net.variables for p in net.parents(v)])
    states = {v: list(net.states(v)) for v in net.variables}
    smoothed = DiscreteBayesianEstimator(states, prior_type="K2")
    estimator = DiscreteEM(states, m_step_estimator=smoothed, show_progress=False)
    seconds, _ = timed(lambda: estimator.fit(model, frame))
    model.add_cpds(*estimator.parameters_)
    return seconds, js.from_pgmpy(model)


def by_jaxsample(frame: pd.DataFrame, **options: int) -> tuple[float, js.BayesNet, str]:
    def learn() -> tuple[js.BayesNet, str]:
        fit = js.learn(KEY, alarm(), frame, **options)
        with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
            return fit.mean(), f"{fit.num_sweeps:,} sweeps. {fit.verdict}"

    seconds, (net, note) = timed(learn)
    return seconds, net, note


def within(cap: float, peer: Callable, frame: pd.DataFrame) -> tuple[float, js.BayesNet | None]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(peer, [complete_rows(20)])  # for its imports
        try:
            result = pool.apply_async(peer, [frame]).get(cap)
        except multiprocessing.TimeoutError:
            return cap, None
        pool.close()
        pool.join()
        return result


def compare(count: int, cap: float) -> None:
    complete, held_out = complete_rows(count), complete_rows(HELD_OUT_ROWS, seed=2)
    frame = with_blanks(complete)

    def score(net: js.BayesNet | None) -> str:
        if net is None:
            return ""
        logs = sum(
            np.log(net.table(v)[tuple(codes(net, name) for name in (*net.parents(v), v))])
            for v in net.variables
        )
        return f"{logs.mean():.4f}"

    def codes(net: js.BayesNet, name: str) -> pd.Series:
        return held_out[name].cat.set_categories(net.states(name)).cat.codes

    heading(f"ALARM from {count:,} rows", "Learner", "Seconds", "Held-out log-likelihood", "Note")
    row("The true tables", "", score(alarm()), "")
    row("The same rows without blanks", "", score(js.learn(KEY, alarm(), complete).mean()), "")
    by_jaxsample(frame[:20], max_sweeps=0)  # for its imports
    short = {"num_chains": 1, "max_sweeps": 0}
    for label, rows, options in [
        (
            "one sweep of a hundredth of the rows",
            count // 100,
            short | {"burn_in": 0, "num_draws": 1},
        ),
        ("20 sweeps", count, short | {"burn_in": 4, "num_draws": 16}),
        ("defaults", count, {}),
    ]:
        seconds, net, note = by_jaxsample(frame[:rows], **options)
        row(f"jaxsample, {label}", seconds, score(net), "" if options else note)
    for label, peer, note in [
        ("pyAgrum", by_pyagrum, ""),
        ("pgmpy", by_pgmpy, f"Keeps the {len(frame.dropna())} complete rows"),
    ]:
        if peer is by_pgmpy and frame.dropna().empty:
            row(label, "", "", "Not run: no row is complete")
            continue
        seconds, learned = within(cap, peer, frame)
        row(label, seconds if learned else f"over {cap:g}", score(learned), note)


def memory(count: int) -> None:
    heading("Growth with the rows, 20 sweeps", "Rows", "Seconds", "Peak GiB of the process")
    for rows in (count // 100, count, 10 * count):
        _, peak, seconds = in_new_process(
            "from benchmarks.learning.tables import *\n"
            f"frame = with_blanks(complete_rows({rows}))\n"
            "print(by_jaxsample(frame, num_chains=1, burn_in=4, num_draws=16, max_sweeps=0)[0])"
        )
        row(f"{rows:,}", float(seconds), peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--cap", type=float, default=60, help="for each peer, in seconds")
    parser.add_argument("--memory", action="store_true", help="measure growth instead")
    arguments = parser.parse_args()
    memory(arguments.rows) if arguments.memory else compare(arguments.rows, arguments.cap)
