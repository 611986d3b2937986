"""Run a filter's kernel over a sequence, a chunk of time steps at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int32, Shaped

from jaxsample.continuous.filter import exact, particles
from jaxsample.continuous.filter.degeneracy import Degeneracy
from jaxsample.continuous.filter.exact import ExactPlan
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import Info, Summary
from jaxsample.continuous.plan import FilterPlan
from jaxsample.core.indexing import at, put, take
from jaxsample.runtime.stretches import stretches
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import compiled

_MOST_STEPS = 1024
_CHUNKS_OF_DRAWS = 32
"""A chunk of steps returns little, so it may do the work of several chunks of draws."""
_PARTICLES_SAMPLED = 128


class Sample(NamedTuple):
    """Evenly spaced particles, with what the next step reads of them."""

    carried: Shaped[Array, "*step variable particle"]
    masses: Int32[Array, "*step particle"]


class Steps(NamedTuple):
    """What was recorded, with time along the first axis of every array."""

    info: Info
    summary: Summary | None
    degeneracy: Degeneracy | None = None
    sample: Sample | None = None


def chunks(
    key: np.ndarray,
    plan: FilterPlan | ExactPlan,
    seen: Observations,
    count: int,
    resample_below: float,
    summarise: bool,
    pauses: Sequence[int] = (),
) -> Iterator[tuple[range, Steps, Any]]:
    """Each chunk's steps and the state after it, up to a step whose likelihood is 0 or NaN.

    Only the latest state is held, however long the sequence: the next chunk reuses its memory.
    """
    work = plan.loadings.size if isinstance(plan, ExactPlan) else count * plan.slices.num_rows
    affordable = _CHUNKS_OF_DRAWS * current_tiling().chunk_size // (work + 1)
    size = int(np.clip(affordable, 1, _MOST_STEPS))
    state = _init(key, plan, count=count)
    for span in stretches("Filtering", range(len(seen)), size, pauses):
        rows = np.zeros((size, len(plan.sizes)))
        rows[: len(span)] = seen.rows(span)
        inputs = key, plan, resample_below, state, rows, np.int32(len(span))
        state, *record = _advance(*inputs, summarise=summarise)
        taken, steps = jax.tree.map(np.asarray, record)
        yield span, jax.tree.map(lambda part, taken=taken: part[:taken], steps), state
        if not np.isfinite(steps.info.log_likelihood[taken - 1]):
            return


@functools.partial(compiled, static_argnames=["count"])
def _init(key: Array, plan: FilterPlan | ExactPlan, *, count: int) -> Any:
    return exact.init(plan) if isinstance(plan, ExactPlan) else particles.init(key, plan, count)


@functools.partial(
    compiled, static_argnames=["summarise"], donate_argnames=["state"], short_turns=True
)
def _advance(
    key: Array,
    plan: FilterPlan | ExactPlan,
    resample_below: Array,
    state: Any,
    observed: Array,
    count: Array,
    *,
    summarise: bool,
) -> tuple[Any, Array, Steps]:
    """A scan whose length is known only at run time, so that no length compiles anew."""

    @jax.jit  # traced once, for its shapes and for the loop
    def one_step(state: Any, seen: Array) -> tuple[Any, Steps]:
        if isinstance(plan, ExactPlan):
            state, info = exact.step(plan, state, seen)
            return state, Steps(info, exact.summarise(plan, state) if summarise else None)
        state, info = particles.step(key, plan, state, seen, resample_below)
        summary = particles.summarise(plan, state) if summarise else None
        spaced = slice(None, None, -(-len(state.masses) // _PARTICLES_SAMPLED))
        carried = take(state.values[:, spaced], jnp.asarray(plan.carried))
        sample = Sample(carried, state.masses[spaced])
        is_needed = plan.drifting and (plan.slices.is_custom or plan.slices.switching)
        return state, Steps(info, summary, state.degeneracy, sample if is_needed else None)

    def going(carry: tuple[Any, Array, Steps]) -> Array:
        return (carry[1] < count) & jnp.isfinite(carry[0].log_likelihood)

    def turn(carry: tuple[Any, Array, Steps]) -> tuple[Any, Array, Steps]:
        state, taken, steps = carry
        state, new = one_step(state, at(observed, taken))
        return state, taken + 1, jax.tree.map(lambda a, b: put(a, taken, b[None]), steps, new)

    _, shapes = one_step.eval_shape(state, observed[0])
    empty = jax.tree.map(lambda one: jnp.zeros((len(observed), *one.shape), one.dtype), shapes)
    return lax.while_loop(going, turn, (state, jnp.int32(0), empty))
