"""Run the particle filter over a sequence, a chunk of time steps at a time."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.continuous.filter import particles
from jaxsample.continuous.filter.particles import Info, State, Summary
from jaxsample.continuous.plan import FilterPlan
from jaxsample.core.indexing import at, put
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import compiled

_MOST_STEPS = 1024
_CHUNKS_OF_DRAWS = 32
"""A chunk of steps returns little, so it may do the work of several chunks of draws."""


class Steps(NamedTuple):
    """What was recorded, with time along the first axis of every array."""

    info: Info
    summary: Summary | None


class Filter:
    """One run. Only the latest particles are held, however long the sequence."""

    def __init__(
        self, key: np.ndarray, plan: FilterPlan, count: int, resample_below: float, summarise: bool
    ) -> None:
        work = count * plan.slices.num_rows
        steps = _CHUNKS_OF_DRAWS * current_tiling().chunk_size // work
        self.chunk_size = int(np.clip(steps, 1, _MOST_STEPS))
        self._advance = functools.partial(_advance, key, plan, resample_below, summarise=summarise)
        with jax.enable_x64():
            self._state = _init(plan, num_particles=count)

    def advance(self, observed: np.ndarray) -> Steps:
        """Take in at most `chunk_size` steps. Stop after one whose likelihood is 0 or NaN."""
        padded = np.zeros((self.chunk_size, observed.shape[1]))
        padded[: len(observed)] = observed
        with jax.enable_x64():
            self._state, *record = self._advance(self._state, padded, np.int32(len(observed)))
        taken, steps = jax.tree.map(np.asarray, record)
        return jax.tree.map(lambda part: part[:taken], steps)

    def state(self) -> State:
        """A view in NumPy, which must be dropped before the next chunk reuses its memory."""
        return jax.tree.map(np.asarray, self._state)

    def log_likelihood_variance(self) -> float:
        with jax.enable_x64():
            return float(_log_likelihood_variance(self._state))


_init = compiled(particles.init, static_argnames=["num_particles"])
_log_likelihood_variance = compiled(particles.log_likelihood_variance)


@functools.partial(
    compiled, static_argnames=["summarise"], donate_argnames=["state"], short_turns=True
)
def _advance(
    key: Array,
    plan: FilterPlan,
    resample_below: Array,
    state: State,
    observed: Array,
    count: Array,
    *,
    summarise: bool,
) -> tuple[State, Array, Steps]:
    """A scan whose length is known only at run time, so that no length compiles anew."""

    @jax.jit  # traced once, for its shapes and for the loop
    def one_step(state: State, seen: Array) -> tuple[State, Steps]:
        state, info = particles.step(key, plan, state, seen, resample_below)
        return state, Steps(info, particles.summarise(plan, state) if summarise else None)

    def going(carry: tuple[State, Array, Steps]) -> Array:
        return (carry[1] < count) & jnp.isfinite(carry[0].log_likelihood)

    def turn(carry: tuple[State, Array, Steps]) -> tuple[State, Array, Steps]:
        state, taken, steps = carry
        state, new = one_step(state, at(observed, taken))
        return state, taken + 1, jax.tree.map(lambda a, b: put(a, taken, b[None]), steps, new)

    _, shapes = one_step.eval_shape(state, observed[0])
    empty = jax.tree.map(lambda one: jnp.zeros((len(observed), *one.shape), one.dtype), shapes)
    return lax.while_loop(going, turn, (state, jnp.int32(0), empty))
