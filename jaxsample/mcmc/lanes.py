"""A user's kernel of one chain, as one for the chain driver: each chain in a lane of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.core.bits import Purpose
from jaxsample.core.errors import ArgumentError
from jaxsample.mcmc.blocks import take_step
from jaxsample.mcmc.keys import subkey
from jaxsample.mcmc.positions import as_arrays
from jaxsample.mcmc.protocol import Info, Kernel, Position, infos_in
from jaxsample.mcmc.rounding import Moves
from jaxsample.runtime import kernel as runtime


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    """The user's functions. Chains start at `draw_start(key)`, or else at `start`."""

    kernel: Kernel = field(metadata={"static": True})
    record: Callable[[Position], Any] = field(metadata={"static": True})
    draw_start: Callable[[Array], Position] | None = field(metadata={"static": True})
    start: Position


class Lanes(NamedTuple):
    states: Any
    """The user's, stacked."""
    chains: Any
    num_steps: Any


class Report(NamedTuple):
    blocks: list[Info]
    moves: Moves


def init(key: Array, plan: Plan, chains: Array) -> Lanes:
    def one_chain(chain: Array) -> Any:
        draw = plan.draw_start
        position = as_arrays(draw(subkey(key, Purpose.START, chain))) if draw else plan.start
        if not hasattr(state := plan.kernel.init(position), "position"):
            raise ArgumentError(
                "A kernel's init must return a state with a position, such as js.mcmc.State, not "
                f"{type(state).__name__}."
            )
        return jax.tree.map(as_arrays, state)

    return Lanes(_each_lane(one_chain, chains), chains, jnp.uint32(0))


def step(key: Array, plan: Plan, lanes: Lanes) -> tuple[Lanes, Report]:
    def one_chain(chain: Array, state: Any) -> tuple[Any, Report]:
        own_key = subkey(subkey(key, Purpose.REPLICATE, chain), Purpose.SWEEP, lanes.num_steps)
        after, info = take_step(plan.kernel, own_key, state)
        return after, Report(infos_in(info), Moves.between(state.position, after.position))

    states, report = _each_lane(one_chain, lanes.chains, lanes.states)
    return Lanes(states, lanes.chains, lanes.num_steps + 1), _chains_last(report)


KERNEL = runtime.Kernel(init, step, Lanes(0, 0, None), is_plain=False)


def keep(plan: Plan, lanes: Lanes) -> Any:
    def one_chain(_: Array, position: Position) -> Any:
        return jax.tree.map(as_arrays, plan.record(position))

    kept = _each_lane(one_chain, lanes.chains, lanes.states.position)
    if not any(leaf.size for leaf in jax.tree.leaves(kept)):
        raise ArgumentError("There is nothing to record: the position or record holds no numbers.")
    return _chains_last(kept)


def _chains_last(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), tree)


def _each_lane(function: Callable[..., Any], chains: Array, *arguments: Any) -> Any:
    """`vmap`, except for one lane, where a branch that is not taken then costs nothing."""
    if len(chains) > 1:
        return jax.vmap(function)(chains, *arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], (chains, *arguments)))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
