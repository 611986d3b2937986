"""The worst marginal's error against time, beside pyAgrum's and bnlearn's approximate methods.

Usage: python -m benchmarks.networks.error_against_time PLOT.png [NETWORK]...
(needs pyagrum and Rscript)

Our times include planning and leave out compilation. A peer that has not reached 0.01 by its last
point is credited with the time that it would need if its error fell as one over the square root.
"""

import functools
import json
import math
import subprocess
import sys

import numpy as np

import jaxsample as js
from benchmarks.harness import (
    HERE,
    KEY,
    cases,
    heading,
    in_new_process,
    network_path,
    output_of,
    row,
    timed,
)
from benchmarks.networks.hard_cases import worst_error

GOAL = 0.01
PEER_SECONDS = (0.2, 1.5)
PEER_VALUES = (10**6, 10**7, 5 * 10**7)
PYAGRUM = ("WeightedSampling", "GibbsSampling", "LoopyImportanceSampling", "LoopyBeliefPropagation")

Curve = list[tuple[float, float]]


def our_curve(net: js.BayesNet, evidence: dict, truth: dict) -> Curve:
    ask = functools.partial(js.query, KEY, evidence=evidence, method="importance")
    ask(net)
    curve = []
    for tolerance in (0.03, 0.01, 0.003):
        unplanned = js.BayesNet(net.nodes)
        seconds, answer = timed(functools.partial(ask, unplanned, tolerance=tolerance))
        curve.append((seconds, worst_error(answer, truth)))
    return curve


def pyagrum_curve(name: str, method: str) -> Curve:
    import pyagrum

    _, net, evidence, truth = next(cases([name]))
    model = js.to_pyagrum(net)

    def infer(seconds: float) -> float:
        engine = getattr(pyagrum, method)(model)
        engine.setEvidence(evidence)
        engine.setMaxTime(seconds)
        if method != "LoopyBeliefPropagation":  # samplers use all the time that they are given
            engine.setEpsilon(1e-12), engine.setMinEpsilonRate(1e-12), engine.setMaxIter(10**9)
        engine.makeInference()
        return max(np.abs(engine.posterior(v).toarray() - truth[v]).max() for v in truth).item()

    return [timed(functools.partial(infer, seconds)) for seconds in PEER_SECONDS]


def pyagrum_curve_within_reason(name: str, method: str) -> Curve:
    """Some engines overrun their time limit without end, or fail on the evidence."""
    code = (
        "import json; from benchmarks.networks.error_against_time import pyagrum_curve\n"
        f"print(json.dumps(pyagrum_curve({name!r}, {method!r})))"
    )
    try:
        return json.loads(in_new_process(code, timeout=6 + 2 * sum(PEER_SECONDS))[2])
    except subprocess.SubprocessError:
        return []


def bnlearn_curve(name: str, net: js.BayesNet, evidence: dict, truth: dict) -> Curve:
    counts = ",".join(str(values // len(net)) for values in PEER_VALUES)
    script, findings = HERE / "networks" / "bnlearn_marginals.R", sum(evidence.items(), ())
    exact = np.concatenate([truth[v] for v in net.variables if v not in evidence])
    try:
        lines = output_of("Rscript", script, network_path(name), counts, *findings).splitlines()
    except subprocess.CalledProcessError:  # it stops when no draw has any weight
        return []
    results = (np.array(line.replace("NA", "nan").split(), float) for line in lines)
    return [(result[0], np.abs(result[1:] - exact).max()) for result in results]


def seconds_to_goal(curve: Curve) -> float:
    """At the first point that meets the goal, or extrapolated from the last one before it."""
    best = math.inf
    for seconds, error in curve:
        if error <= GOAL:
            return min(best, seconds)
        best = seconds * (error / GOAL) ** 2 if error < 1 else math.inf
    return best


def plot(results: dict[str, dict[str, Curve]], path: str) -> None:
    from matplotlib.figure import Figure

    rows = -(-(len(results) + 1) // 5)
    figure = Figure(figsize=(12, 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, 5, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, (name, curves) in zip(panels, results.items(), strict=False):
        for label, curve in curves.items():
            axes.loglog(*np.reshape(curve, (-1, 2)).T, "o-", markersize=3, label=label)
        axes.axhline(GOAL, color="grey", linewidth=0.5)
        axes.set(title=name, ylim=(3e-4, 1.5))
    for axes in panels[len(results) :]:
        axes.set_axis_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="lower right", frameon=False)
    figure.supxlabel("Seconds")
    figure.supylabel("Worst error of a marginal")
    figure.savefig(path, dpi=80)


def main(path: str, *names: str) -> None:
    heading(
        "Time to a worst error of 0.01",
        "Network",
        "Seconds",
        "Best peer sampler",
        "Its seconds",
        "Ratio",
    )
    results = {}
    for name, net, evidence, truth in cases(list(names)):
        ours = our_curve(net, evidence, truth)
        peers = {"bnlearn lw": bnlearn_curve(name, net, evidence, truth)}
        peers |= {f"pyAgrum {m}": pyagrum_curve_within_reason(name, m) for m in PYAGRUM}
        results[name] = {"jaxsample importance": ours} | peers
        theirs, best = min((seconds_to_goal(c), n) for n, c in peers.items() if "Belief" not in n)
        mine = next(seconds for seconds, error in ours if error <= GOAL)
        row(name, mine, best, float(theirs), float(theirs / mine))
    plot(results, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
