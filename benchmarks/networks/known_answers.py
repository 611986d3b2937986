"""Models that elimination cannot solve, but whose answers are known in closed form.

Usage: python -m benchmarks.networks.known_answers
"""

import decimal
import itertools
import math
import warnings

import numpy as np
import scipy.special

import jaxsample as js
from benchmarks.harness import KEY, heading, row, timed


def curie_weiss(
    count: int = 60, coupling: float = 1.5, field: float = 0.01
) -> tuple[js.MarkovNet, float]:
    """Spins that all attract each other, and P(s = 1) by summing over the number that are up."""
    spins, pairs = np.array([-1, 1]), list(itertools.combinations(range(count), 2))
    factors = [
        (pairs, np.exp(coupling / count * np.outer(spins, spins))),
        (np.arange(count)[:, None], np.exp(field * spins)),
    ]
    up = np.arange(count + 1)
    total = 2 * up - count
    weights = scipy.special.comb(count, up) * np.exp(
        coupling / count * total**2 / 2 + field * total
    )
    return js.MarkovNet.from_arrays([2] * count, factors), np.average(up / count, weights=weights)


def onsager(coupling: float) -> float:
    """E[s_i s_j] for neighbours on the infinite square lattice."""
    modulus = 2 * math.sinh(2 * coupling) / math.cosh(2 * coupling) ** 2
    slope = 2 * math.tanh(2 * coupling) ** 2 - 1
    return (
        (1 + 2 / math.pi * slope * scipy.special.ellipk(modulus**2)) / math.tanh(2 * coupling) / 2
    )


def diagnosis(most_causes: int) -> tuple[js.BayesNet, dict, np.ndarray]:
    """500 diseases and 2,000 noisy-OR findings, 15 seen present and 200 absent."""
    random = np.random.default_rng(0)
    priors, leaks = random.uniform(0.001, 0.02, 500), random.uniform(0.002, 0.02, 2000)
    strengths = np.zeros((2000, 500))
    nodes = [js.Node(f"d{i}", [0, 1], [1 - p, p]) for i, p in enumerate(priors)]
    for finding, leak in enumerate(leaks):
        causes = random.choice(500, random.integers(2, most_causes + 1), replace=False)
        strengths[finding, causes] = random.choice([0.025, 0.2, 0.5, 0.8, 0.985], len(causes))
        table = js.NoisyOr(strengths[finding, causes], on=1, leak=leak)
        nodes.append(js.Node(f"f{finding}", [0, 1], table, [f"d{i}" for i in causes]))
    net = js.BayesNet(nodes)
    patient = js.forward(KEY, net, 1, do={f"d{i}": 1 for i in range(3)}).values[0, 500:]
    present, absent = np.flatnonzero(patient)[:15], np.flatnonzero(patient == 0)[:200]
    evidence = {f"f{f}": 1 for f in present} | {f"f{f}": 0 for f in absent}
    return net, evidence, quickscore(priors, strengths, leaks, present, absent)


def quickscore(
    priors: np.ndarray,
    strengths: np.ndarray,
    leaks: np.ndarray,
    present: np.ndarray,
    absent: np.ndarray,
) -> np.ndarray:
    """Heckerman's (1989) sum over subsets of the present findings.

    Its terms cancel to twenty digits and more, so it is taken in 60.
    """
    exactly = np.frompyfunc(decimal.Decimal, 1, 1)
    with decimal.localcontext(prec=60):
        healthy = exactly(1 - priors)
        sick = exactly(priors * np.prod(1 - strengths[absent], axis=0))
        spared, no_leak = exactly(1 - strengths[present]), exactly(1 - leaks[present])

        def subsets(finding: int, sick: np.ndarray, sign: decimal.Decimal) -> np.ndarray:
            """P(d, e) for each disease, then P(e), summed over the findings from this one on."""
            if finding == len(present):
                either = sick + healthy
                return sign * either.prod() * np.append(sick / either, 1)
            taken = subsets(finding + 1, sick * spared[finding], -sign * no_leak[finding])
            return subsets(finding + 1, sick, sign) + taken

        joint = subsets(0, sick, decimal.Decimal(1))
        return (joint[:-1] / joint[-1]).astype(float)


def report(model: str, method: str, net, targets: list[str], evidence: dict, truth) -> None:
    def ask() -> js.Answer:
        return js.query(KEY, net, targets, evidence=evidence, method=method, allow_partial=True)

    seconds, answer = timed(ask)
    error = float(np.abs(answer.probabilities[1::2] - truth).max())
    row(model, f"{method}: {answer.method}", seconds, error, answer.error, bool(answer.verdict))


def main() -> None:
    heading("Known answers", "Model", "Method", "Seconds", "Worst error", "Claimed", "Trusted")
    net, truth = curie_weiss()
    for method in ("auto", "gibbs"):
        report("60 spins", method, net, list(net.variables), {}, truth)
    for coupling in (0.35, 0.55):
        with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
            grid = js.ising_grid(64, coupling)
            seconds, draws = timed(
                lambda grid=grid: js.gibbs(KEY, grid, 400, burn_in=20_000, thin=25)
            )
            energy = draws.expectation(neighbour_products)
        error = abs(energy.value - onsager(coupling))
        row(
            f"64x64 torus, J={coupling}",
            "gibbs",
            seconds,
            error,
            2 * energy.stderr,
            bool(draws.verdict),
        )
    for most_causes in (40, 200):
        net, evidence, truth = diagnosis(most_causes)
        for method in ("auto", "importance", "gibbs"):
            report(
                f"Noisy-OR, up to {most_causes} causes",
                method,
                net,
                list(net.variables[:500]),
                evidence,
                truth,
            )


def neighbour_products(draws) -> np.ndarray:
    spins = draws.codes.reshape(*draws.codes.shape[:2], 64, 64)
    return sum((spins == np.roll(spins, 1, axis)).mean(axis=(2, 3)) for axis in (2, 3)) - 1


if __name__ == "__main__":
    main()
