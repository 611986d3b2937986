"""Gibbs sampling (Geman and Geman 1984): redraw each variable, or block, given its Markov blanket.

One sweep of one chain, in NumPy:

    for variable in variables:
        weights = np.prod([table.given(values) for table in tables_of[variable]], axis=0)
        values[variable] = rng.choice(len(weights), p=weights / weights.sum())

`blankets.py` works out those conditionals beforehand, and `sweep` draws from them. The variables of
one colour share no table, so they are redrawn at once. A plan may add global moves, each a proposal
with a Metropolis-Hastings test, to reach what local updates cannot.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, Int32, UInt, UInt32

from jaxsample.core.bits import Purpose, Seed, derive, random_bits
from jaxsample.core.indexing import take
from jaxsample.networks.gibbs import jumps
from jaxsample.networks.gibbs.jumps import Jumps
from jaxsample.networks.gibbs.modes.ordered import UNSET
from jaxsample.networks.gibbs.noisy import CauseUpdates, redraw_causes
from jaxsample.networks.gibbs.symmetries import Relabelling, relabel
from jaxsample.networks.independent.forward import as_draws, as_lanes
from jaxsample.networks.sweep.kernel import by_slot, by_variable, sweep
from jaxsample.networks.sweep.schedule import Schedule
from jaxsample.networks.sweep.weights import Proposal, cost_of_move, importance_cost, total_cost

_FLAT_ATTEMPTS = 8
_TEST = np.uint32(2**32 - 2)
"""The stream for a chain's own choice, above those of any variable."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GibbsPlan:
    schedule: Schedule
    flat_starts: Proposal
    """Spread over all states of positive probability, so that chains begin far apart."""
    informed_starts: Proposal | None
    """Near the posterior, so that some chains begin in modes too narrow for the others to find."""
    ordered_starts: Int32[ArrayLike, "start variable"] | None
    """States that some chains begin with, where they are not `UNSET`."""
    proposal: Proposal | None
    relabelling: Relabelling | None
    jumps: Jumps | None
    causes: CauseUpdates | None
    """Of observed noisy nodes. `schedule` leaves them alone, and those nodes' hidden variables."""


class GibbsState(NamedTuple):
    slots: UInt[Array, "slot chain"]
    """Working space, in the plan's own order and with gaps. For a draw, see `GibbsInfo`."""
    chains: UInt32[Array, " *chain"]
    """The chains' numbers. A chain depends only on the key and its number."""
    num_sweeps: UInt32[Array, ""]
    started: Bool[Array, " *chain"]
    """False for a chain that found no start of positive probability. Its draws mean nothing."""


class GibbsInfo(NamedTuple):
    values: UInt[Array, "*chain variable"]
    """The draw after this sweep, in the model's order."""


def init(
    key: Any, plan: GibbsPlan, chains: Int[ArrayLike, " *chain"], max_attempts: ArrayLike
) -> GibbsState:
    """Dispersed starts of positive probability for the numbered chains, such as `jnp.arange(8)`."""
    lanes, shape = as_lanes(chains), jnp.shape(chains)
    values, found = _dispersed(key, plan, lanes, max_attempts)
    if plan.ordered_starts is not None:
        turns = (lanes // 4) % jnp.shape(plan.ordered_starts)[0]
        ordered = take(plan.ordered_starts, turns.astype(jnp.int32)).T
        chosen = (ordered != UNSET) & (lanes % 4 == 3)
        values = jnp.where(chosen, ordered.astype(values.dtype), values)
    if plan.jumps is not None:
        values = _in_modes(key, plan.jumps, lanes, values)
    values = by_slot(plan.schedule, values)
    return GibbsState(values, lanes.reshape(shape), jnp.uint32(0), found.reshape(shape))


def step(key: Any, plan: GibbsPlan, state: GibbsState) -> tuple[GibbsState, GibbsInfo]:
    """One sweep. The state counts its sweeps, so the same key serves for all of them."""
    lanes, now = state.chains.ravel(), state.num_sweeps
    seed, values = derive(key, Purpose.SWEEP, now), state.slots

    def apply(move: Callable[..., Array], seed: Seed, own_plan: Any, values: Array) -> Array:
        moved = move(seed, own_plan, lanes, by_variable(plan.schedule, values))
        return by_slot(plan.schedule, moved)

    if plan.jumps is not None and plan.jumps.enabled:
        move = functools.partial(jumps.jump, causes=plan.causes)
        attempt = functools.partial(apply, move, derive(key, Purpose.JUMP, now), plan.jumps)
        values = lax.cond(jumps.is_due(now), attempt, lambda same: same, values)
    if plan.causes is not None:
        values = apply(redraw_causes, seed, plan.causes, values)
    values = sweep(seed, plan.schedule, lanes, values)
    if plan.proposal is not None:
        values = apply(_propose, derive(key, Purpose.PROPOSE, now), plan.proposal, values)
    if plan.relabelling is not None:
        values = relabel(key, now, plan.relabelling, lanes, values)
    state = state._replace(slots=values, num_sweeps=now + 1)
    return state, observe(plan, state)


def observe(plan: GibbsPlan, state: GibbsState) -> GibbsInfo:
    return GibbsInfo(as_draws(plan.schedule, state.slots, state.chains.shape))


def _dispersed(
    key: Any, plan: GibbsPlan, lanes: Array, max_attempts: ArrayLike
) -> tuple[Array, Array]:
    """Draw until each chain has a state of positive probability. Also says which have one."""
    values = jnp.zeros((jnp.size(plan.schedule.slots), len(lanes)), plan.schedule.dtype)
    found = jnp.zeros(len(lanes), bool)

    def attempt(starts: Proposal, number: Array) -> tuple[Array, Array]:
        seed, empty = derive(key, Purpose.START, number), by_slot(starts.schedule, values)
        drawn = sweep(seed, starts.schedule, lanes, empty)
        return by_variable(starts.schedule, drawn), total_cost(starts.weights, drawn).possible

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        _, found, number = carry
        return ~found.all() & (number <= max_attempts)

    def try_again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, found, number = carry
        drawn, valid = attempt(plan.flat_starts, number)
        if plan.informed_starts is not None:
            # Odd chains prefer an informed start, and the others settle for one after a while.
            other, other_valid = attempt(plan.informed_starts, number)
            informed = other_valid & ((lanes % 2 == 1) | (number > _FLAT_ATTEMPTS))
            drawn, valid = jnp.where(informed, other, drawn), valid | informed
        return jnp.where(found, values, drawn), found | valid, number + 1

    return lax.while_loop(unfinished, try_again, (values, found, jnp.uint32(1)))[:2]


def _in_modes(key: Any, plan: Jumps, lanes: Array, values: Array) -> Array:
    """Start every fourth chain in one of the known modes, unless zeros keep it out."""

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, waiting, number = carry
        drawn, valid = jumps.start(
            derive(key, Purpose.JUMP, number), plan, lanes, lanes // 4, values
        )
        return jnp.where(waiting & valid, drawn, values), waiting & ~valid, number + 1

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return carry[1].any() & (carry[2] < jumps.SETTLING_SWEEPS)  # later seeds are the jumps'

    return lax.while_loop(unfinished, attempt, (values, lanes % 4 == 1, jnp.uint32(0)))[0]


def _propose(seed: Seed, proposal: Proposal, lanes: Array, values: Array) -> Array:
    """Draw a whole new state, and move to it with probability min(1, new weight / old weight)."""
    old = by_slot(proposal.schedule, values)
    new = sweep(seed, proposal.schedule, lanes, old)
    ratio = cost_of_move(functools.partial(importance_cost, proposal), old, new)
    accepted = ratio.accepts(random_bits(seed, lanes, _TEST))
    return by_variable(proposal.schedule, jnp.where(accepted, new, old))
