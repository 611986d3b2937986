"""Gibbs sampling: redraw each block of the position in turn, given the others."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
from jax import Array, lax

from jaxsample.core.bits import Purpose
from jaxsample.core.checks import require_choice
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import repeat
from jaxsample.mcmc.keys import below, subkey
from jaxsample.mcmc.positions import WHOLE, Block, Names, conformed, is_finite
from jaxsample.mcmc.protocol import (
    Draw,
    Fault,
    Info,
    Kernel,
    Position,
    ScoredKernel,
    State,
    added,
    as_kernel,
    infos_in,
    log_densities_of,
    no_steps,
    require_function,
    worst,
)

_SCANS = ("systematic", "random")


def conditional(draw: Draw, *, block: Names = None) -> Kernel:
    """Replace a block by `draw(key, position)`, a draw from its distribution given the rest."""
    require_function("draw", draw)
    part = Block(block)

    def step(key: Array, state: State) -> tuple[State, Info]:
        value = part.drawn(draw, key, state.position, "conditional")
        info = Info(part.name, fault=worst({Fault.DRAW: ~is_finite(value)}))
        return State(part.put(state.position, value)), info

    return Kernel(State, step)


def gibbs(kernels: Iterable[Kernel], *, scan: str = "systematic") -> Kernel:
    """A sweep of kernels that each keep the posterior: conditionals, or any others.

    A systematic sweep applies them in order. A random one makes as many updates, each by a kernel
    picked uniformly. The info is a list with the `Info` of each block.
    """
    require_choice("scan", scan, _SCANS)
    listed = isinstance(kernels, Iterable) and not isinstance(kernels, Kernel)
    if not (members := list(map(as_kernel, kernels)) if listed else []):
        raise ArgumentError("gibbs takes a list of one or more kernels.")

    def init(position: Position) -> State:
        return State(position, tuple(_init(kernel, position).tuning for kernel in members))

    def update(number: int, key: Array, state: State) -> tuple[State, list[Info]]:
        kernel, tunings = members[number], list(state.tuning)
        before = _init(kernel, state.position)._replace(tuning=tunings[number])
        after, info = take_step(kernel, key, before)
        tunings[number] = after.tuning
        return State(after.position, tuple(tunings)), infos_in(info)

    def in_order(key: Array, state: State) -> tuple[State, list[Info]]:
        infos = []
        for number in range(len(members)):
            state, more = update(number, subkey(key, Purpose.SWEEP, number), state)
            infos += more
        return state, infos

    def at_random(key: Array, state: State) -> tuple[State, list[Info]]:
        def counted(number: int, key: Array, state: State, totals: Any) -> tuple[State, Any]:
            state, infos = update(number, key, state)
            return state, [*totals[:number], added(totals[number], infos), *totals[number + 1 :]]

        def pick(turn: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            pick_key, update_key = (subkey(key, p, turn) for p in (Purpose.RESAMPLE, Purpose.SWEEP))
            return lax.switch(below(pick_key, len(members)), branches, update_key, *carry)

        numbers = range(len(members))
        branches = [functools.partial(counted, number) for number in numbers]
        shapes = [jax.eval_shape(functools.partial(update, n), key, state)[1] for n in numbers]
        state, totals = repeat(len(members), pick, (state, list(map(no_steps, shapes))))
        return state, infos_in(totals)

    scored = {name: f for member in members for name, f in log_densities_of(member).items()}
    return ScoredKernel.of(init, in_order if scan == "systematic" else at_random, scored)


def take_step(kernel: Kernel, key: Array, state: Any) -> tuple[Any, Any]:
    """`kernel.step`, checked for what a loop of steps needs."""
    result = kernel.step(key, state)
    if type(result) is not tuple or len(result) != 2:
        raise ArgumentError("A kernel's step must return a pair: the new state, and an info.")
    return conformed(result[0], state, "The kernel's step", WHOLE), result[1]


def _init(kernel: Kernel, position: Position) -> State:
    if not isinstance(state := kernel.init(position), State):
        raise ArgumentError(
            f"Within gibbs, a kernel's init must give a js.mcmc.State, not {type(state).__name__}."
        )
    return state
