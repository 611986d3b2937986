"""Gibbs updates for the causes of observed noisy nodes, with the hidden running maxima summed out.

Those maxima pin a cause that is explaining a finding. Without them, a node seen in its state of
rank r has a likelihood that needs just one sum over its parents i, the leak among them:

    P(r | x) = prod_i F_i(r | x_i) * (1 - 2^-s),   s = sum_i log2(F_i(r | x_i) / F_i(r - 1 | x_i)),

where F_i is the distribution function of a parent's effect. The product is ordinary tables. The
*strengths* s are kept in integers, and updated as each cause is redrawn.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Int32, UInt

from jaxsample.core import categorical
from jaxsample.core.bits import Seed
from jaxsample.core.fixed import FRACTION_BITS, IMPOSSIBLE, Cost, add_entries, to_costs
from jaxsample.core.indexing import at, put, repeat, take
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import Table, log, select_tables, stack_tables
from jaxsample.networks.gibbs.blankets import summed_updates
from jaxsample.networks.problem import FREE, Problem, with_zeros
from jaxsample.networks.sweep.kernel import by_slot, by_variable, step_bits, summed_terms, to_masses
from jaxsample.networks.sweep.lookups import rank_among_equals
from jaxsample.networks.sweep.schedule import Schedule, build_schedule, slots_by_variable
from jaxsample.networks.sweep.weights import sum_rows
from jaxsample.runtime.tiling import Tiling

_STRONGEST = 20.0
"""In bits. A certain cause is taken to fail once in a million times."""
_MANTISSA_BITS = 12
"""A sum is looked up by its leading bits, which gives a likelihood to a part in 8,000."""
_FEWEST_UNITS = 2**9
"""A sum of fewer units than this would be rounded too coarsely."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CauseUpdates:
    """A *link* joins a cause to a finding. Gaps link to a dummy finding, with no strength."""

    schedule: Schedule
    """The causes' ordinary tables."""
    first_link: Int32[ArrayLike, " step"]
    num_links: Int32[ArrayLike, " step"]
    link_slots: Int32[ArrayLike, "link width"]
    findings: Int32[ArrayLike, "link width"]
    offsets: Int32[ArrayLike, "link width"]
    strengths: Int32[ArrayLike, " entry"]
    """From a link's offset on, for each state of its cause."""
    leaks: Int32[ArrayLike, " finding"]
    leak_costs: Int32[ArrayLike, " finding"]
    """Where no cause acts. These are exact, since a leak may be too faint for the units."""
    costs: Int32[ArrayLike, " magnitude"]


def redraw_causes(
    seed: Seed, plan: CauseUpdates, lanes: Array, values: UInt[Array, "variable lane"]
) -> UInt[Array, "variable lane"]:
    """One sweep over the causes. Those of one step share no finding."""
    schedule = plan.schedule
    (num_steps, width), bits_of = jnp.shape(schedule.streams), step_bits(seed, schedule, lanes)
    states = jnp.arange(schedule.most_summed_states, dtype=jnp.int32)[:, None, None]
    coarser = FRACTION_BITS - jnp.asarray(schedule.fraction_bits)

    def update(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, sums = carry
        first, count = at(plan.first_link, step), at(plan.num_links, step)
        old = lax.dynamic_slice_in_dim(values, step * width, width)
        each = jnp.minimum(states, at(schedule.num_states, step)[None, :, None] - 1)

        def add_finding(turn: Array, costs: Array) -> Array:
            findings = at(plan.findings, first + turn)
            others = take(sums, findings) - _strength(plan, first + turn, old)
            own = _cost(plan, findings, others + _strength(plan, first + turn, each))
            return add_entries(costs, jnp.where(own == IMPOSSIBLE, own, own >> coarser))

        costs = repeat(count, add_finding, summed_terms(schedule, step, values))
        masses = to_masses(schedule, step, costs)
        new = categorical.pick(bits_of(step), masses, at(schedule.most_states, step)).astype(
            values.dtype
        )

        def move(turn: Array, sums: Array) -> Array:
            change = _strength(plan, first + turn, new) - _strength(plan, first + turn, old)
            return _add_rows(plan, first + turn, sums, change)

        return put(values, step * width, new), repeat(count, move, sums)

    values = by_slot(schedule, values)
    return by_variable(schedule, repeat(num_steps, update, (values, _sums(plan, values)))[0])


def findings_cost(plan: CauseUpdates, values: UInt[Array, "variable lane"]) -> Cost:
    """-log2 of the product of every finding's 1 - 2^-s."""
    sums = _sums(plan, by_slot(plan.schedule, values))
    return sum_rows(Cost.of(_cost(plan, jnp.arange(len(sums), dtype=jnp.int32), sums)))


def _sums(plan: CauseUpdates, values: UInt[Array, "slot lane"]) -> Int32[Array, "finding lane"]:
    """The strengths of each finding's causes, without its leak."""

    def add(link: Array, sums: Array) -> Array:
        strengths = _strength(plan, link, take(values, at(plan.link_slots, link)))
        return _add_rows(plan, link, sums, strengths)

    zeros = jnp.zeros((jnp.size(plan.leaks), values.shape[1]), jnp.int32)
    return repeat(jnp.shape(plan.findings)[0], add, zeros)


def _add_rows(plan: CauseUpdates, link: Array, sums: Array, rows: Array) -> Array:
    findings = at(plan.findings, link)
    if plan.schedule.lookups.unroll:
        return sums.at[findings].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

    def add(column: Array, sums: Array) -> Array:  # the CPU's native routine has no scatter
        finding = at(findings, column)
        return put(sums, finding, (at(sums, finding) + at(rows, column))[None])

    return repeat(len(rows), add, sums)


def _strength(plan: CauseUpdates, link: Array, states: Array) -> Array:
    offsets = jnp.expand_dims(at(plan.offsets, link), (*range(states.ndim - 2), -1))
    return take(plan.strengths, offsets + states.astype(jnp.int32))


def _cost(plan: CauseUpdates, findings: Array, sums: Array) -> Array:
    """-log2(1 - 2^-s), from a table that is indexed as a float is, by exponent and mantissa."""
    leak, idle = (
        jnp.expand_dims(take(array, findings), (*range(sums.ndim - 2), -1))
        for array in (plan.leaks, plan.leak_costs)
    )
    exponent = jnp.maximum(31 - _MANTISSA_BITS - lax.clz(sums + leak), 0)
    magnitude = (exponent << _MANTISSA_BITS) + ((sums + leak) >> exponent)
    return jnp.where(sums == 0, idle, take(plan.costs, magnitude))


class PositiveFinding(NamedTuple):
    causes: list[int]
    strengths: list[np.ndarray]
    leak: float
    """With the strengths of any parents that are known."""


class CollapsedProblem:
    """A problem whose observed noisy nodes are summed out, and the findings that stand for them."""

    def __init__(self, net: BayesNet, problem: Problem) -> None:
        self.original, fixed, tables = problem, problem.fixed.copy(), []
        self.findings: list[PositiveFinding] = []
        self.hidden, kept = np.zeros(len(fixed), bool), np.ones(len(fixed), bool)
        for node, rank in _present(net, problem):
            parents, (links, leak, ranks), hidden = net.noisy_nodes[node]
            *at_most, low = (row[..., ranks <= rank].sum(axis=-1) for row in (*links, leak))
            *strengths, rest = (_strengths(row, ranks, rank) for row in (*links, leak))
            tables += [Table((v,), log(table)) for v, table in zip(parents, at_most, strict=True)]
            tables.append(Table((node,), log(np.full(len(ranks), low))))  # counts in P(e) alone
            own = dict(zip(parents, strengths, strict=True))
            rest += sum(own.pop(v)[fixed[v]] for v in parents if fixed[v] != FREE)
            own = {cause: strength for cause, strength in own.items() if strength.any()}
            self.findings.append(
                PositiveFinding(list(own), list(own.values()), min(float(rest), _STRONGEST))
            )
            self.hidden[hidden], kept[hidden], kept[node] = True, False, False
        fixed[self.hidden] = 0
        # A table of evidence has a number of its own, but only one axis, unlike any in a chain.
        unary = [stack for stack in problem.coupled if len(stack.shape) == 1]
        joint = select_tables((s for s in problem.coupled if len(s.shape) > 1), kept)
        coupled = [*unary, *joint, *stack_tables(tables)]
        self.problem = dataclasses.replace(problem, coupled=coupled, fixed=fixed)
        self._logs, _ = self.problem.clamped()
        self.scopes = [np.array([f.causes]) for f in self.findings if f.causes]
        self.causes = np.unique([v for f in self.findings for v in f.causes]).astype(np.int64)
        most = max((f.leak + sum(s.max() for s in f.strengths) for f in self.findings), default=0)
        self._unit = 2.0 ** (math.ceil(math.log2(most + 1)) - 30)

    def is_sound(self) -> bool:
        """Whether the integers are fine enough, and no finding without a leak can trap a chain.

        It cannot if each of its causes is free of other zeros, and has one state in which it acts
        on all such findings: every chain can then reach the state in which all of them act.
        """
        acting: dict[int, np.ndarray] = {}
        for causes, strengths, leak in self.findings:
            for cause, strength in zip(causes, strengths, strict=True):
                if leak + strength[strength > 0].min() < _FEWEST_UNITS * self._unit:
                    return False
                if not leak:
                    acting[cause] = acting.get(cause, True) & (strength > 0)
        constraints = with_zeros(self._logs)
        free = not any(np.isin(stack.scopes, list(acting)).any() for stack in constraints)
        return len(self.causes) > 0 and free and all(states.any() for states in acting.values())

    @property
    def num_links(self) -> np.ndarray:
        """For each variable."""
        return np.bincount(np.hstack(self.scopes)[0], minlength=len(self.hidden))

    @property
    def work(self) -> float:
        """The lookups for each sweep, roughly."""
        return float(self.num_links @ (1 + self.problem.sizes / 2)) + 2 * len(self.causes)

    def lay_out(self, tiling: Tiling, lanes: int) -> CauseUpdates:
        variables, sizes, findings = self.problem.variables, self.problem.sizes, self.findings
        leaks = np.array([finding.leak for finding in findings])
        leak_costs = to_costs(_log_likelihood(leaks))
        causes = np.hstack(self.scopes)[0]
        owners = np.repeat(np.arange(len(findings)), [len(f.causes) for f in findings])
        dearest = -_log_likelihood(np.where(leaks > 0, leaks, self._unit))
        spans = np.bincount(causes, dearest[owners], len(sizes))
        updates = summed_updates(self._logs, self.causes, sizes, self.scopes, spans)
        schedule = build_schedule(updates, variables, sizes, lanes=lanes, tiling=tiling)

        (num_steps, width), slots = (
            np.shape(schedule.streams),
            slots_by_variable(schedule, variables),
        )
        (step, column), turn = np.divmod(slots[causes], width), rank_among_equals(causes)
        num_links = np.zeros(num_steps, np.int32)
        np.maximum.at(num_links, step, turn + 1)
        first_link = np.cumsum(num_links, dtype=np.int32) - num_links

        def by_link(values: np.ndarray, gap: int) -> np.ndarray:
            grid = np.full((num_links.sum(), width), gap, np.int32)
            grid[first_link[step] + turn, column] = values
            return grid

        rows = [np.zeros(sizes.max()), *(row for f in findings for row in f.strengths)]
        dummies = (0, (1 << len(findings).bit_length()) - len(findings))  # `sum_rows` halves
        return CauseUpdates(
            schedule=schedule,
            first_link=first_link,
            num_links=num_links,
            link_slots=by_link(slots[causes], 0),
            findings=by_link(owners, len(findings)),
            offsets=by_link(np.cumsum(list(map(len, rows)))[:-1], 0),
            strengths=np.rint(np.concatenate(rows) / self._unit).astype(np.int32),
            leaks=np.pad(np.rint(leaks / self._unit), dummies).astype(np.int32),
            leak_costs=np.pad(leak_costs, dummies),
            costs=to_costs(_log_likelihood(self._unit * _magnitudes())),
        )


def _present(net: BayesNet, problem: Problem) -> Iterator[tuple[int, int]]:
    """Each noisy node that is known to be above its lowest state, and that state's rank."""
    for node, noisy in net.noisy_nodes.items():
        if problem.fixed[node] != FREE and (rank := noisy.effects.ranks[problem.fixed[node]]):
            yield node, int(rank)


def _strengths(effects: np.ndarray, ranks: np.ndarray, rank: int) -> np.ndarray:
    below, at_rank = effects[..., ranks < rank].sum(axis=-1), effects[..., ranks == rank][..., 0]
    odds = np.divide(at_rank, below, out=np.where(at_rank > 0, np.inf, 0), where=below > 0)
    return np.minimum(np.log1p(odds) / math.log(2), _STRONGEST)


def _log_likelihood(strengths: np.ndarray) -> np.ndarray:
    return log(-np.expm1(-math.log(2) * strengths))


def _magnitudes() -> np.ndarray:
    """The middle of the sums that share each entry of the table of costs."""
    index = np.arange((32 - _MANTISSA_BITS) << _MANTISSA_BITS)
    exponent = np.maximum((index >> _MANTISSA_BITS) - 1, 0)
    return (index - (exponent << _MANTISSA_BITS) + 0.5) * 2.0**exponent - 0.5
