"""The plan of the exact filter: every case of a step, with its linear-Gaussian model solved."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxsample.continuous.dynamic import DynamicNet
from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Functions
from jaxsample.networks.sweep.lookups import static

_MOST_WORK = 2**17
"""The numbers that a step may handle, which take about a millisecond."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactPlan:
    """The cases of both slices, by their *target*: the joint state of the discrete variables that
    they hand on. Given a case, x_t = intercepts + slopes x_{t-1} + loadings noise."""

    sources: Int[Array, "target case"]
    """The target of the step before from which each case follows."""
    log_first: Float[Array, "target case"]
    log_later: Float[Array, "target case"]
    """Each case's log probability at time 0, and later given its source."""
    codes: Int[Array, "target case discrete"]
    intercepts: Float[Array, "target case continuous"]
    slopes: Float[Array, "target case continuous carried"]
    loadings: Float[Array, "target case continuous continuous"]
    sizes: tuple[int, ...] = static()
    carried: tuple[int, ...] = static()
    """The positions, among the continuous variables, of those that the next step reads."""

    @property
    def discrete(self) -> np.ndarray:
        return np.flatnonzero(self.sizes)

    @property
    def continuous(self) -> np.ndarray:
        return np.flatnonzero(np.equal(self.sizes, 0))


class _Cases(NamedTuple):
    codes: dict[int, Int[np.ndarray, " case"]]
    logs: Float[np.ndarray, " case"]


def plan_exact(net: DynamicNet) -> ExactPlan | None:
    """None if a node is custom, or the cases are too many."""
    if any(isinstance(n.form, Functions) for n in net.first.conditionals + net.later.conditionals):
        return None
    sizes = net.domain.sizes
    continuous = np.flatnonzero(sizes == 0).tolist()
    stand_ins = {variable: len(net) + k for k, variable in enumerate(net.carried)}
    handed_on = [v for v in net.carried if sizes[v]]
    numbers = [v for v in net.carried if not sizes[v]]
    matrix = len(continuous) * (len(continuous) + len(numbers))
    most = _MOST_WORK // (len(net) + matrix * (1 + len(continuous) // 8))
    shape = sizes[handed_on].tolist()
    if (num_targets := math.prod(shape)) > most:
        return None
    every = np.indices(shape).reshape(len(shape), num_targets)
    before = {stand_ins[v]: codes for v, codes in zip(handed_on, every, strict=True)}
    first = _enumerate(net.first, _Cases({}, np.zeros(1)), most)
    later = _enumerate(net.later, _Cases(before, np.zeros(num_targets)), most)
    if first is None or later is None:
        return None

    def joint_state(cases: _Cases, variables: list[int]) -> np.ndarray:
        states = np.ravel_multi_index([cases.codes[v] for v in variables], shape) if shape else 0
        return np.broadcast_to(states, len(cases.logs))

    targets = np.concatenate([joint_state(cases, handed_on) for cases in (first, later)])
    counts = np.bincount(targets, minlength=num_targets)
    if num_targets * counts.max() > most:
        return None
    order = np.argsort(targets, kind="stable")
    filled = np.arange(counts.max()) < counts[:, None]

    def by_target(of_first: np.ndarray, of_later: np.ndarray, blank: float = 0) -> Any:
        table = np.full(filled.shape + of_later.shape[1:], blank, of_later.dtype)
        table[filled] = np.concatenate([of_first, of_later])[order]
        return table

    def codes(cases: _Cases) -> np.ndarray:
        columns = [cases.codes[v] for v in np.flatnonzero(sizes).tolist()]
        return np.array(columns, np.int32).reshape(len(columns), len(cases.logs)).T

    inputs = [stand_ins[v] for v in numbers]
    solved = by_target(
        _solve(net.first, first, continuous, inputs), _solve(net.later, later, continuous, inputs)
    )
    return ExactPlan(
        sources=by_target(np.zeros(len(first.logs), int), joint_state(later, list(before))),
        log_first=by_target(first.logs, later.logs - np.inf, -np.inf),
        log_later=by_target(first.logs - np.inf, later.logs, -np.inf),
        codes=by_target(codes(first), codes(later)),
        intercepts=solved[..., 0],
        slopes=solved[..., 1 : 1 + len(inputs)],
        loadings=solved[..., 1 + len(inputs) :],
        sizes=tuple(sizes.tolist()),
        carried=tuple(map(continuous.index, numbers)),
    )


def _enumerate(net: HybridNet, cases: _Cases, most: int) -> _Cases | None:
    """Extend some cases by every possible state of the other tables, unless that gives too many."""
    for node in net.conditionals:
        if node.form == "table" and node.variable not in cases.codes:
            if len(cases.logs) * node.table.shape[-1] > 64 * most:
                return None
            rows = node.table[tuple(cases.codes[v] for v in node.given)]
            rows = np.broadcast_to(rows, (len(cases.logs), rows.shape[-1]))
            old, states = np.nonzero(rows)
            if len(old) > most:
                return None
            codes = {v: column[old] for v, column in cases.codes.items()} | {node.variable: states}
            cases = _Cases(codes, cases.logs[old] + np.log(rows[old, states]))
    return cases


def _solve(
    net: HybridNet, cases: _Cases, continuous: list[int], inputs: list[int]
) -> Float[np.ndarray, "case continuous term"]:
    """Each continuous variable's coefficients of 1, of the `inputs` and of each one's noise."""
    one, *units = np.eye(1 + len(inputs) + len(continuous))
    terms: dict[int, Any] = dict(zip([*inputs, *continuous], units, strict=True))
    solved = np.zeros((len(cases.logs), len(continuous), len(one)))
    for node in (node for node in net.conditionals if node.variable in continuous):
        row = node.table[tuple(cases.codes[v] for v in node.given)]
        parts = one, *(terms[v] for v in (node.variable, *node.inputs))
        terms[node.variable] = sum(row[..., k, None] * part for k, part in enumerate(parts))
        solved[:, continuous.index(node.variable)] = terms[node.variable]
    return solved
