"""Start chains in each known mode, and let them jump from one to another.

A jump picks a region and one of its modes, and redraws the region from that mode's proposal: the
hubs first, then each variable given those before it, with beliefs standing in for those after it.
The Metropolis-Hastings test compares importance weights, the old state's under the proposal of the
mode nearest to it. So the modes get their true masses, however wrong the beliefs were.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static
from jax.typing import ArrayLike
from jaxtyping import Bool, Int32, UInt, UInt32

from jaxsample.core.bits import Seed, random_bits, uniform_below
from jaxsample.core.fixed import Cost
from jaxsample.core.indexing import at, repeat, take
from jaxsample.models.factors import Stack, log, merge_stacks, rows_by_pattern
from jaxsample.models.graphs import topological_depths
from jaxsample.networks.gibbs.blankets import as_costs
from jaxsample.networks.gibbs.modes.beliefs import partial_sums
from jaxsample.networks.gibbs.modes.search import OUTSIDE, Modes
from jaxsample.networks.gibbs.noisy import CauseUpdates, findings_cost
from jaxsample.networks.sweep.kernel import by_slot, by_variable, sweep
from jaxsample.networks.sweep.lookups import Lookups, pack_weights
from jaxsample.networks.sweep.schedule import Schedule, Updates, build_schedule, slots_by_variable
from jaxsample.networks.sweep.weights import cost_of_move, proposal_cost, total_cost
from jaxsample.runtime.tiling import Tiling

Values: TypeAlias = UInt[Array, "variable lane"]

_JUMP_EVERY = 4
SETTLING_SWEEPS = 32
"""A start weighs less than its mode, so a chain that jumped at once might leave the heaviest."""

_FAINTEST, _FAINTEST_HUB = 1e-9, 1e-3
_STEPS_PER_NAT = 256
"""Beliefs are rounded, so that the last bits of the host's floats change no draw."""
# Streams for a chain's own choices, above those of any variable.
_REGION, _MODE, _TEST = (np.uint32(2**32 - number) for number in (1, 2, 3))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jumps:
    schedule: Schedule
    """Draws every region. The number of the mode is one more variable, after all the others."""
    tables: Lookups | None
    regions: Int32[ArrayLike, " variable"]
    num_modes: UInt32[ArrayLike, " region"]
    first_cells: Int32[ArrayLike, " variable"]
    surprises: Int32[ArrayLike, "mode cell"]
    """Minus the log of each state's marginal in each mode."""
    enabled: bool = static()
    """If not, the modes only serve as starts."""


def start(
    seed: Seed, plan: Jumps, lanes: Array, turns: Array, values: Values
) -> tuple[Values, Array]:
    """Move each region to its modes, taken in `turns`. Also says which states are possible."""

    def fill(region: Array, values: Values) -> Values:
        mode = turns % at(plan.num_modes, region)
        return _redraw(seed, plan, lanes, _inside(plan, region), mode, values)

    values = repeat(jnp.size(plan.num_modes), fill, values)
    return values, total_cost(plan.tables, _with_mode(plan, values, turns)).possible


def is_due(now: Array) -> Array:
    return (now % _JUMP_EVERY == 0) & (now >= SETTLING_SWEEPS)


def jump(seed: Seed, plan: Jumps, lanes: Array, old: Values, causes: CauseUpdates | None) -> Values:
    """One attempt for each chain."""
    num_regions = jnp.uint32(jnp.size(plan.num_modes))
    region = uniform_below(random_bits(seed, lanes, _REGION), num_regions).astype(jnp.int32)
    mode = uniform_below(random_bits(seed, lanes, _MODE), take(plan.num_modes, region))
    inside = _inside(plan, region)
    new = _redraw(seed, plan, lanes, inside, mode, old)

    inside = jnp.tile(inside, 2)
    nearest = _nearest(plan, inside, jnp.hstack([old, new]))

    def cost(both: Values) -> Cost:
        slots = _with_mode(plan, both, nearest)
        target = total_cost(plan.tables, slots)
        if causes is not None:
            target = target.plus(findings_cost(causes, both))
        counted = by_slot(plan.schedule, _padded(inside, False))
        return target.minus(proposal_cost(plan.schedule, slots, counted))

    accepted = cost_of_move(cost, old, new).accepts(random_bits(seed, lanes, _TEST))
    return jnp.where(accepted & (nearest[len(lanes) :] == mode), new, old)


def _inside(plan: Jumps, region: Array) -> Bool[Array, "variable lane"]:
    return jnp.asarray(plan.regions)[:, None] == region


def _padded(rows: Array, last: ArrayLike) -> Array:
    return jnp.vstack([rows, jnp.broadcast_to(last, rows.shape[1:]).astype(rows.dtype)])


def _with_mode(plan: Jumps, values: Values, mode: Array) -> UInt[Array, "slot lane"]:
    return by_slot(plan.schedule, _padded(values, mode))


def _redraw(
    seed: Seed, plan: Jumps, lanes: Array, inside: Array, mode: Array, old: Values
) -> Values:
    drawn = sweep(seed, plan.schedule, lanes, _with_mode(plan, old, mode))
    return jnp.where(inside, by_variable(plan.schedule, drawn)[:-1], old)


def _nearest(plan: Jumps, inside: Array, values: Values) -> UInt32[Array, " lane"]:
    """The first of the modes in which each lane's region is least surprising."""
    cells = jnp.asarray(plan.first_cells)[:, None] + values.astype(jnp.int32)

    def compare(mode: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        surprise = jnp.where(inside, take(at(plan.surprises, mode), cells), 0).sum(0, jnp.int32)
        return jnp.where(surprise < best[1], mode, best[0]), jnp.minimum(surprise, best[1])

    none = jnp.zeros_like(cells[0]), jnp.full_like(cells[0], 2**31 - 1)
    return repeat(jnp.shape(plan.surprises)[0], compare, none)[0].astype(jnp.uint32)


class JumpTables:
    """Jumps before they are laid out for a device."""

    def __init__(
        self, modes: Modes, order: np.ndarray, logs: list[Stack], *, enabled: bool
    ) -> None:
        """`order` ranks the variables, with infinity for any that are summed out of the `logs`."""
        self._modes, self.enabled = modes, enabled and modes.complete
        self._count, self._mode_variable = max(map(len, modes.found)), len(modes.regions)
        self._marginals = self._by_mode("marginals", modes.regions[modes.graph.owners])
        is_hub = np.isin(np.arange(len(order)), modes.hubs)
        stages = np.select([order == np.inf, modes.regions == OUTSIDE, is_hub], [3, 0, 1], 2)
        self._ranks, self._conditioned = np.argsort(np.lexsort([order, stages])), stages == 2
        terms = merge_stacks([*self._hub_terms(), *self._table_terms()])
        terms = list(map(_as_logs, terms))
        count = self._mode_variable + 1
        self._updates = Updates(_levels(terms, count), (), *as_costs(terms, np.zeros(count)))
        touched = (s.select((modes.regions[s.scopes] != OUTSIDE).any(axis=1)) for s in logs)
        self._logs = list(map(Stack.relative, merge_stacks(touched)))

    @property
    def work(self) -> float:
        """The lookups for each sweep, roughly."""
        scoring = sum(len(stack.ids) for stack in self._logs) + self._marginals.size / 8
        return self.enabled * (3 * self._updates.work + 2 * scoring) / _JUMP_EVERY

    def lay_out(self, variables: np.ndarray, tiling: Tiling, lanes: int) -> Jumps:
        graph, extended = self._modes.graph, np.append(variables, self._mode_variable)
        sizes = np.append(graph.sizes, self._count)
        schedule = build_schedule(self._updates, extended, sizes, lanes=lanes, tiling=tiling)
        slots = slots_by_variable(schedule, extended)
        return Jumps(
            schedule=schedule,
            tables=pack_weights(self._logs, slots, lanes=lanes, tiling=tiling),
            regions=self._modes.regions[variables].astype(np.int32),
            num_modes=np.array(list(map(len, self._modes.found)), np.uint32),
            first_cells=graph.first_cells[variables].astype(np.int32),
            surprises=np.rint(-32 * np.log(self._marginals + _FAINTEST_HUB)).astype(np.int32),
            enabled=self.enabled,
        )

    def _by_mode(self, name: str, regions: np.ndarray) -> np.ndarray:
        """A field of the beliefs, each entry from its own region's modes. The last is repeated."""
        joined = np.ones((self._count, len(regions)))
        for number, modes in enumerate(self._modes.found):
            own = np.flatnonzero(regions == number)
            rows = [getattr(mode, name)[own] for mode in modes]
            joined[:, own] = rows + rows[-1:] * (self._count - len(rows))
        return joined

    def _hub_terms(self) -> Iterator[Stack]:
        graph, hubs = self._modes.graph, self._modes.hubs
        for (size,), rows in rows_by_pattern(graph.sizes[hubs, None]):
            cells = graph.first_cells[hubs[rows], None] + np.arange(size)
            yield self._term(hubs[rows, None], self._marginals[:, cells.T] + _FAINTEST_HUB / size)

    def _table_terms(self) -> Iterator[Stack]:
        """Each table for each of its variables, with those that are drawn later summed out."""
        graph, regions = self._modes.graph, self._modes.regions
        owners = [np.tile(regions[s.scopes].max(axis=1), sum(s.shape)) for s in graph.logs]
        messages = self._by_mode("messages", np.concatenate(owners)) + _FAINTEST
        for stack, inward in zip(graph.logs, graph.by_table(messages), strict=True):
            wanted = np.flatnonzero(self._conditioned[stack.scopes].any(axis=1))
            for axes, rows in rows_by_pattern(np.argsort(self._ranks[stack.scopes[wanted]])):
                _, scopes, logs = stack.select(wanted[rows]).relative()
                table = np.exp(logs).transpose(*(1 + axis for axis in axes), 0)
                table = np.broadcast_to(table, (self._count, *table.shape))
                scopes, own = scopes[:, axes], [inward[axis][..., wanted[rows]] for axis in axes]
                for last, partial in partial_sums(table, own):
                    term = self._term(scopes[:, : last + 1], partial)
                    yield term.select(self._conditioned[scopes[:, last]])

    def _term(self, scopes: np.ndarray, weights: np.ndarray) -> Stack:
        """From weights with the axes (mode, *scope, table)."""
        given = np.column_stack([np.full(len(scopes), self._mode_variable), scopes])
        return Stack(scopes[:, -1], given, np.moveaxis(weights, -1, 0))


def _as_logs(term: Stack) -> Stack:
    """Rounded, and with the terms that read nothing but the mode added up for each variable."""
    logs = log(term.values)
    if len(term.shape) == 2:
        _, rows, owners = np.unique(term.ids, return_index=True, return_inverse=True)
        term, each, logs = term.select(rows), logs, np.zeros_like(logs[rows])
        np.add.at(logs, owners, each)
    return term._replace(values=np.rint(logs * _STEPS_PER_NAT) / _STEPS_PER_NAT)


def _levels(terms: list[Stack], count: int) -> np.ndarray:
    """Each variable comes one level after the last of those that its terms read."""
    arcs = [np.stack([sources, term.ids]) for term in terms for sources in term.scopes.T[1:-1]]
    sources, readers = np.hstack([np.empty((2, 0), np.int64), *arcs])
    return topological_depths(sources, readers, count)
