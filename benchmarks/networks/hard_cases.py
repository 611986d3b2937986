"""Unlikely evidence and published instances: default queries, then each sampler forced.

Usage: python -m benchmarks.networks.hard_cases defaults|forced|uai [NAME]...
(defaults needs pyagrum)
"""

import subprocess
import sys
from collections.abc import Mapping

import numpy as np

import jaxsample as js
from benchmarks.harness import DATA, KEY, cases, heading, in_new_process, row, timed
from jaxsample.models.evidence import parse_evidence
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.problem import Problem

PEER_SECONDS, PEER_BYTES = 40, 12 * 10**9


def worst_error(answer: js.Answer, truth: Mapping[str, np.ndarray]) -> float:
    return max(float(np.abs(answer.marginal(v) - truth[v]).max()) for v in answer.variables)


def report(net, evidence: dict, truth: dict, **settings) -> str:
    """A first query, with compilation: its seconds, method, worst error and whether it stood."""
    try:
        seconds, answer = timed(
            lambda: js.query(KEY, net, evidence=evidence, allow_partial=True, **settings)
        )
    except js.BudgetError:
        return "- | - | - | refused"
    verdict = "given" if answer.verdict else "refused"
    return f"{seconds:.3g} | {answer.method} | {worst_error(answer, truth):.1g} | {verdict}"


def uai_instance(name: str) -> tuple[js.MarkovNet, dict, dict]:
    stem = DATA / "uai" / f"{name}.uai"
    net = js.load(f"{stem}.gz")
    numbers = np.array(stem.with_suffix(".uai.MAR").read_text().split()[2:], float)
    sizes = net.sizes[: len(net)]
    rows = np.split(numbers, np.cumsum(sizes + 1))[:-1]
    truth = {variable: entries[1:] for variable, entries in zip(net.variables, rows, strict=True)}
    return net, js.load_evidence(f"{stem}.evid", net), truth


def pyagrum_exact(name: str) -> float:
    import resource

    import pyagrum

    resource.setrlimit(resource.RLIMIT_AS, (PEER_BYTES, PEER_BYTES))
    _, net, evidence, truth = next(cases([name]))
    model = js.to_pyagrum(net)

    def infer() -> None:
        engine = pyagrum.LazyPropagation(model)
        engine.setEvidence(evidence)
        engine.makeInference()
        for variable in truth:
            engine.posterior(variable)

    return timed(infer)[0]


def in_child(call: str, timeout: float | None = None) -> tuple[float, str]:
    """The peak GiB and the value of a call in this module, made in a process of its own."""
    code = f"from benchmarks.networks.hard_cases import *; print({call})"
    return in_new_process(code, timeout)[1:]


def defaults(names: list[str]) -> None:
    heading(
        "Default queries", "Network", "Seconds", "Method", "Worst error", "Answer", "Peak GiB",
        "pyAgrum exact, s",
    )  # fmt: skip
    for name, *_ in cases(names):
        peak, ours = in_child(f"report(*next(cases([{name!r}]))[1:])")
        try:
            theirs: float | str = float(in_child(f"pyagrum_exact({name!r})", PEER_SECONDS)[1])
        except subprocess.SubprocessError:
            theirs = f"not in {PEER_SECONDS} s and {PEER_BYTES // 10**9} GB"
        row(name, ours, peak, theirs)


def forced(names: list[str]) -> None:
    heading("Forced samplers", "Network", "Budget", "Seconds", "Method", "Worst error", "Answer")
    for name, net, evidence, truth in cases(names):
        problem = Problem.of(net, parse_evidence(net.domain, evidence))
        needed = int(Eliminator(problem, 2**32).order.num_entries) * BYTES_TO_SOLVE
        for budget in ({}, {"memory_budget": needed // 4}):
            for method in ("importance", "gibbs"):
                result = report(net, evidence, truth, method=method, **budget)
                row(name, f"{needed // 4:,} bytes" if budget else "default", result)


def uai(names: list[str]) -> None:
    heading("UAI 2014", "Instance", "Seconds", "Method", "Worst error", "Answer", "Peak GiB")
    for name in names or sorted(path.name.split(".")[0] for path in DATA.glob("uai/*.uai.gz")):
        peak, ours = in_child(f"report(*uai_instance({name!r}))")
        row(name, ours, peak)


if __name__ == "__main__":
    {"defaults": defaults, "forced": forced, "uai": uai}[sys.argv[1]](sys.argv[2:])
