"""The variables that annealing adds to a problem, and their states in each witness."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import Table, log, stack_tables
from jaxsample.models.network import Network
from jaxsample.networks.gibbs.noisy import CollapsedProblem, PositiveFinding
from jaxsample.networks.problem import FREE, Problem


def extended(
    net: Network, problem: Problem, states: Int[np.ndarray, "variable witness"]
) -> tuple[Problem, Int[np.ndarray, "variable witness"]]:
    """The same posterior, in which each observed noisy node has a variable for its first cause.

    That is redrawn in one step, where the node's hidden running maxima would pin the cause.
    """
    problem, tables, sizes, rows = problem.propagated(), [], [], [states]
    if isinstance(net, BayesNet) and net.noisy_nodes:
        collapsed = CollapsedProblem(net, problem)
        problem = collapsed.problem
        for variable, finding in enumerate(collapsed.findings, start=len(problem.sizes)):
            causes, strengths, leak = finding
            acting = [row[states[cause]] for cause, row in zip(causes, strengths, strict=True)]
            rows.append(np.argmax([np.full(states.shape[1], leak), *acting], axis=0))
            tables += _first_cause(variable, finding)
            sizes.append(1 + len(causes))
    if not len(problem.unknown):  # a fair coin changes nothing, and is something to anneal
        tables.append(Table((len(problem.sizes) + len(sizes),), np.log([0.5, 0.5])))
        rows.append(np.zeros_like(states[0]))
        sizes.append(2)

    count, fixed = len(sizes), [FREE if size > 1 else 0 for size in sizes]
    ends = {"sizes": sizes, "fixed": fixed, "kept": [True] * count}
    ends |= dict.fromkeys(("depths", "sweep"), [0] * count)
    longer: dict[str, Any] = {
        name: np.append(old := getattr(problem, name), np.array(end, old.dtype))
        for name, end in ends.items()
    }
    coupled = [*problem.coupled, *stack_tables(tables)]
    return dataclasses.replace(problem, coupled=coupled, **longer), np.vstack(rows)


def _first_cause(variable: int, finding: PositiveFinding) -> list[Table]:
    """1 - 2^-s is the sum over c of the chance that cause c acts, and none before it.

    The leak is cause 0.
    """
    first, tables = np.arange(1 + len(finding.causes)), []
    scopes = [(variable,), *((cause, variable) for cause in finding.causes)]
    for place, strengths in enumerate([np.array(finding.leak), *finding.strengths]):
        fails = -math.log(2) * strengths[..., None]
        logs = np.select([first > place, first == place], [fails, log(-np.expm1(fails))], 0.0)
        tables.append(Table(scopes[place], logs))
    return tables
