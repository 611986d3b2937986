"""Evaluate a product of tables, or a proposal's weight, in fixed point."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, UInt

from jaxsample.core.categorical import accumulate
from jaxsample.core.fixed import IMPOSSIBLE, Cost, log2
from jaxsample.core.indexing import at, repeat, take
from jaxsample.networks.sweep.kernel import locate, summed_masses, unroll_states
from jaxsample.networks.sweep.lookups import Lookups
from jaxsample.networks.sweep.schedule import Schedule


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proposal:
    """How to draw, and how to weigh a draw against the bound on all weights."""

    schedule: Schedule
    weights: Lookups | None


def total_cost(tables: Lookups | None, values: UInt[Array, "slot lane"]) -> Cost:
    """-log2 of the product of the tables at each lane's values."""
    if tables is None:
        return _zero(values.shape[1])
    num_rows, width = jnp.shape(tables.offsets)

    def add_row(row: Array, total: Cost) -> Cost:
        entries = take(tables.entries, locate(tables, row, values))
        return total.plus(Cost.of(entries.astype(jnp.int32)))

    return sum_rows(repeat(num_rows, add_row, _zero(width, values.shape[1])))


def importance_cost(proposal: Proposal, values: UInt[Array, "slot lane"]) -> Cost:
    """-log2 of target over proposal, relative to the bound on that ratio."""
    cost = total_cost(proposal.weights, values)
    if proposal.weights is not None and proposal.schedule.most_summed_states:
        return cost.minus(proposal_cost(proposal.schedule, values))
    return cost


def proposal_cost(
    schedule: Schedule,
    values: UInt[Array, "slot lane"],
    counted: Bool[Array, "slot lane"] | None = None,
) -> Cost:
    """-log2 of the probability of the values that were drawn from summed terms."""
    num_steps, width = jnp.shape(schedule.streams)

    def add_step(step: Array, total: Cost) -> Cost:
        masses = summed_masses(schedule, step, values)
        most_states, unroll_to = at(schedule.most_states, step), unroll_states(schedule)
        drawn = lax.dynamic_slice_in_dim(values, step * width, width).astype(jnp.int32)
        mass = repeat(
            most_states,
            lambda state, mass: jnp.where(drawn == state, at(masses, state), mass),
            masses[0],
            unroll_to=unroll_to,
        )
        cost = log2(accumulate(masses, most_states, unroll_to=unroll_to)) - log2(mass)
        is_gap = at(schedule.num_states, step)[:, None] == 1
        if counted is not None:
            is_gap |= ~lax.dynamic_slice_in_dim(counted, step * width, width)
        return total.plus(Cost.of(jnp.where(is_gap, 0, jnp.where(mass > 0, cost, IMPOSSIBLE))))

    def visit(step: Array, total: Cost) -> Cost:
        return lax.cond(at(schedule.summed, step), add_step, lambda _, same: same, step, total)

    return sum_rows(repeat(num_steps, visit, _zero(width, values.shape[1])))


def cost_of_move(cost: Callable[[Array], Cost], old: Array, new: Array) -> Cost:
    """`cost(new) - cost(old)`. Both go through as one batch, which halves the compiling."""
    halves = (jnp.split(part, 2) for part in cost(jnp.hstack([old, new])))
    before, after = map(Cost, *halves)
    return after.minus(before)


def _zero(*shape: int) -> Cost:
    return Cost.of(jnp.zeros(shape, jnp.int32))


def sum_rows(costs: Cost) -> Cost:
    """Sum over the first axis, whose length is a power of two."""
    while (half := len(costs.whole) // 2) > 0:
        costs = Cost(*(part[:half] for part in costs)).plus(Cost(*(part[half:] for part in costs)))
    return jax.tree.map(lambda part: part[0], costs)
