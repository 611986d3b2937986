"""Exact conditioning of the tables and linear-Gaussian nodes of a network (Lauritzen 1992).

Draws from the prior seldom land near a precise reading, and under a vague prior never. So evidence
with no custom node above it is *absorbed*: the Gaussians above it are integrated out, last first,
and then the tables are eliminated. Each leaves its conditional given the evidence, so the result
is again a network, which the same kernel draws forward.
"""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsample.continuous.densities import log_table
from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Conditional, Functions
from jaxsample.core.errors import TooLargeError
from jaxsample.models.evidence import Likelihood
from jaxsample.models.factors import Table, log, spread, stack_tables
from jaxsample.networks.elimination.eliminator import BYTES_TO_DRAW, Eliminator
from jaxsample.networks.problem import FREE, Problem
from jaxsample.results.estimate import Estimate
from jaxsample.results.weights import WeightSums

ROUNDING = 1e-10
"""The relative error that is claimed for an exact result."""
_MOST_ENTRIES = 2**23


class Conditioned(NamedTuple):
    """A network given part of the evidence."""

    nodes: list[Conditional]
    absorbed: frozenset[int]
    log_evidence: float
    """Of that part."""


class ExactSums(WeightSums):
    """Of draws from the posterior itself, whose evidence is known to within rounding."""

    @classmethod
    def equal(cls, count: int, log_evidence: float) -> Self:
        return cls(count, count, count, log_evidence, log_evidence, exact=True)

    @property
    def log_evidence(self) -> Estimate:
        return Estimate(self.log_bound, ROUNDING * (1 + abs(self.log_bound)))

    def log_evidence_bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        return self.log_evidence.interval(confidence)


def condition(
    net: HybridNet, observed: np.ndarray, likelihoods: Mapping[int, Likelihood], memory_budget: int
) -> Conditioned | None:
    """None if no evidence can be absorbed, or if that takes more than the budget."""
    nodes = {node.variable: node for node in net.conditionals}
    sizes = np.array([_num_states(nodes[variable]) for variable in range(len(nodes))])
    solvable, factors = _solvable(net, sizes, observed)
    known = {v: float(observed[v]) for v in solvable if v < len(net) and not np.isnan(observed[v])}
    soft = [v for v in likelihoods if v in solvable and sizes[v]]
    if not (absorbed := frozenset([*known, *soft])):
        return None
    above = set(absorbed)
    for node in reversed(net.conditionals):
        above.update(node.given + node.inputs if node.variable in above else ())
    relevant = [node for node in net.conditionals if node.variable in above]
    factors += [Table((v,), log(likelihoods[v](np.arange(sizes[v])))) for v in soft]
    factors += [Table((*n.given, n.variable), log(n.table)) for n in relevant if n.form == "table"]

    budget = min(memory_budget, _MOST_ENTRIES * BYTES_TO_DRAW)
    integral = _Integral(sizes, known, budget // BYTES_TO_DRAW)
    try:
        nodes |= integral.over([node for node in relevant if node.form == "gaussian"])
        discrete = [variable for variable in above if sizes[variable]]
        tables, log_evidence = _eliminate(
            factors + integral.factors, sizes, discrete, known, budget
        )
    except TooLargeError:
        return None
    for variable, value in known.items():
        nodes[variable] = Conditional(variable, "gaussian", (), (), np.array([value, 0]))
    rest = [node for variable, node in nodes.items() if not (variable in above and sizes[variable])]
    return Conditioned(tables + rest, absorbed, log_evidence)


def _num_states(node: Conditional) -> int:
    if isinstance(node.form, Functions):
        return node.form.num_states
    return node.table.shape[-1] if node.form == "table" else 0


def _solvable(
    net: HybridNet, sizes: np.ndarray, observed: np.ndarray
) -> tuple[set[int], list[Table]]:
    """The variables with no custom node at or above them, and the logs of the exceptions: an
    observed custom node with discrete parents is only a table of its density."""
    solvable, factors = set[int](), []
    for node in net.conditionals:
        if not solvable.issuperset(node.given + node.inputs):
            continue
        if isinstance(node.form, Functions):
            value = observed[node.variable]
            logs = None if np.isnan(value) else log_table(node, sizes, value)
            # The kernel tells a fault from an impossible draw.
            if logs is None or not (logs < np.inf).all():
                continue
            factors.append(Table(node.inputs, logs))
        solvable.add(node.variable)
    return solvable, factors


class _Forms(NamedTuple):
    """Linear forms in some continuous variables and 1, for each state of some discrete ones."""

    given: tuple[int, ...]
    inputs: tuple[int, ...]
    rows: Float[np.ndarray, "*given row input+1"]

    def widened(self, given: list[int], inputs: list[int], shape: list[int]) -> np.ndarray:
        rows = np.zeros((*shape, self.rows.shape[-2], len(inputs) + 1))
        axes = [*map(given.index, self.given), len(given), len(given) + 1]
        rows[..., [*map(inputs.index, self.inputs), -1]] = spread(self.rows, axes, len(given) + 2)
        return rows


class _Integral:
    """Bucket elimination for Gaussians, in square-root information form.

    The evidence is a product of `factors` over discrete variables, as logs, and of exp(-r^2 / 2)
    for some residuals r, which are linear forms.
    """

    def __init__(self, sizes: np.ndarray, known: Mapping[int, float], most_entries: int) -> None:
        self._sizes, self._known, self._room = sizes, known, most_entries
        self.factors: list[Table] = []

    def over(self, nodes: list[Conditional]) -> Iterator[tuple[int, Conditional]]:
        """The conditionals of the unobserved among some nodes, whose parents come first."""
        turns = {node.variable: turn for turn, node in enumerate(nodes)}
        buckets = collections.defaultdict[int, list[_Forms]](list)
        for node in reversed(nodes):
            mean, sd = self._mean_and_sd(node)
            if node.variable in self._known:
                mean.rows[..., -1] -= self._known[node.variable]
                self.factors.append(Table(mean.given, -np.log(sd * math.sqrt(2 * math.pi))))
                rest = mean._replace(rows=mean.rows / sd[..., None, None])
            elif node.variable in buckets:
                posterior, rest = self._integrate(node.variable, mean, sd, buckets[node.variable])
                yield node.variable, posterior
            else:
                continue
            if rest.inputs:
                buckets[max(rest.inputs, key=turns.__getitem__)].append(rest)
            else:
                self.factors.append(Table(rest.given, -np.square(rest.rows).sum(axis=(-2, -1)) / 2))

    def _mean_and_sd(self, node: Conditional) -> tuple[_Forms, np.ndarray]:
        """With the observed parents put in."""
        known = self._known
        table = node.table[tuple(int(known[v]) if v in known else slice(None) for v in node.given)]
        free = [k for k, v in enumerate(node.inputs) if v not in known]
        constant = table[..., 0] + table[..., 2:] @ [known.get(v, 0.0) for v in node.inputs]
        row = np.concatenate([table[..., 2:][..., free], constant[..., None]], axis=-1)
        given = tuple(v for v in node.given if v not in known)
        return _Forms(given, tuple(node.inputs[k] for k in free), row[..., None, :]), table[..., 1]

    def _integrate(
        self, variable: int, mean: _Forms, sd: np.ndarray, residuals: list[_Forms]
    ) -> tuple[Conditional, _Forms]:
        """Put x = mean + sd e, where e is one more residual, and rotate e into the first alone."""
        given = _union(forms.given for forms in (mean, *residuals))
        others = [v for v in _union(f.inputs for f in (mean, *residuals)) if v != variable]
        shape, inputs = self._sizes[given].tolist(), [variable, *others]
        height = 1 + sum(forms.rows.shape[-2] for forms in residuals)
        self._room -= math.prod(shape) * height * (len(inputs) + 1)
        if self._room < 0:
            raise TooLargeError("The Gaussians depend on too many discrete variables.")

        noise = _Forms((), (variable,), np.array([[1.0, 0.0]]))
        rows = np.concatenate([f.widened(given, inputs, shape) for f in (*residuals, noise)], -2)
        own = mean.widened(given, inputs, shape)
        own[..., 0, 0] = Table(mean.given, sd).spread(given)
        slopes = rows[..., :-1, :1].copy()
        rows[..., :-1, 0] = 0
        rows[..., :-1, :] += slopes * own
        triangle = np.asarray(np.linalg.qr(rows, mode="r"))

        precision, own = triangle[..., 0, :1], own[..., 0, :]
        self.factors.append(Table(tuple(given), -np.log(np.abs(precision[..., 0]))))
        sd = own[..., :1] / precision
        row = own[..., 1:] - sd * triangle[..., 0, 1:]
        table = np.concatenate([row[..., -1:], np.abs(sd), row[..., :-1]], axis=-1)
        return (
            Conditional(variable, "gaussian", tuple(given), tuple(others), table),
            _Forms(tuple(given), tuple(others), triangle[..., 1:, 1:]),
        )


def _union(scopes: Iterable[tuple[int, ...]]) -> list[int]:
    return sorted(set().union(*scopes))


def _eliminate(
    factors: list[Table],
    sizes: np.ndarray,
    variables: list[int],
    known: Mapping[int, float],
    memory_budget: int,
) -> tuple[list[Conditional], float]:
    """The product of some logs as conditionals, parents first, and the log of its sum."""
    constant = sum(float(factor.values) for factor in factors if not factor.scope)
    if not variables:
        return [], constant
    kept, fixed = np.isin(np.arange(len(sizes)), variables), np.where(sizes == 1, 0, FREE)
    fixed[[v for v in known if sizes[v]]] = [known[v] for v in known if sizes[v]]
    logs, order = stack_tables(f for f in factors if f.scope), np.arange(len(sizes), dtype=float)
    problem = Problem(np.maximum(sizes, 1), kept, fixed, logs, (), np.zeros_like(sizes), order)
    eliminator = Eliminator(problem, memory_budget, hasty=True)
    eliminator.require_fit()
    found, fixed = eliminator.factorise(), eliminator.problem.fixed
    tables = {table.scope[-1]: table for _, stack in found.stacks() for table in stack.tables()}
    sure = [
        Table((v,), 1.0 * (np.arange(sizes[v]) == fixed[v])) for v in variables if fixed[v] >= 0
    ]
    ordered = sure + [tables[variable] for variable in eliminator.order.variables[::-1].tolist()]
    nodes = [Conditional(scope[-1], "table", scope[:-1], (), values) for scope, values in ordered]
    return nodes, constant + float(found.log_bound)
