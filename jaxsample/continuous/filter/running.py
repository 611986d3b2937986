"""A filter on the chain driver. Its particles interact, so together they are one chain."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float64, Int32, Shaped

from jaxsample.continuous.filter import exact, particles
from jaxsample.continuous.filter.degeneracy import Degeneracy
from jaxsample.continuous.filter.exact import ExactPlan
from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import Info, Summary
from jaxsample.continuous.plan import FilterPlan
from jaxsample.core.indexing import at, take
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.devices import alone, current_device
from jaxsample.runtime.groups import SpanningGroups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import compiled

_MOST_STEPS = 1024
_CHUNKS_OF_DRAWS = 32
"""A stretch returns little, so it may do the work of several chunks of draws."""
_PARTICLES_SAMPLED = 128


class Sample(NamedTuple):
    """Evenly spaced particles, with what the next step reads of them."""

    carried: Shaped[Array, "*step variable particle"]
    masses: Int32[Array, "*step particle"]


class StepRecords(NamedTuple):
    """What was recorded, with time along the first axis of every array."""

    info: Info
    summary: Summary | None
    degeneracy: Degeneracy | None = None
    sample: Sample | None = None


class _Window(NamedTuple):
    """The plan of a stretch, with a row of observations for each step from the `first` on."""

    plan: FilterPlan | ExactPlan
    resample_below: float
    first: np.int32
    observed: Float64[np.ndarray, "step variable"]


def follow(
    key: np.ndarray,
    plan: FilterPlan | ExactPlan,
    seen: Observations,
    count: int,
    resample_below: float,
    summarise: bool,
    pauses: Sequence[int] = (),
) -> Iterator[tuple[range, StepRecords, Any]]:
    """Each stretch's steps and the state after it, up to a step whose likelihood is 0 or NaN.

    Only the latest state is held, however long the sequence: the next stretch reuses its memory.
    """
    work = plan.loadings.size if isinstance(plan, ExactPlan) else count * plan.slices.num_rows
    affordable = _CHUNKS_OF_DRAWS * current_tiling().chunk_size // (work + 1)
    size = int(np.clip(affordable, 1, _MOST_STEPS))

    def window(_: range, span: range) -> _Window:
        rows = np.zeros((size, len(plan.sizes)))
        rows[: len(span)] = seen.rows(span)
        return _Window(plan, resample_below, np.int32(span.start), rows)

    groups = SpanningGroups(1, 1, size, alone(current_device()))
    driver, every = ChainDriver(key, _KERNEL, plan, groups, count), Thinning(len(seen), 0, 1)
    keep = _with_summary if summarise else _without_summary
    run = driver.follow("Filtering", len(seen), keep, thinning=every, pauses=pauses, replan=window)
    for span, [steps] in run:
        [(state, _)] = driver.states.values()
        taken = int(state.time) - span.start
        yield span, jax.tree.map(lambda part, taken=taken: np.asarray(part)[:taken], steps), state
        if not np.isfinite(float(state.log_likelihood)):
            return


def _init(key: np.ndarray, plan: Any, _: np.ndarray, count: int) -> tuple[Any, Info]:
    return _start(key, plan, count=count)


@functools.partial(compiled, static_argnames=["count"])
def _start(key: Array, plan: FilterPlan | ExactPlan, *, count: int) -> tuple[Any, Info]:
    state = exact.init(plan) if isinstance(plan, ExactPlan) else particles.init(key, plan, count)
    return state, Info(jnp.zeros(()), jnp.zeros(()), jnp.bool_(False))


def _step(key: Array, window: _Window, latest: tuple[Any, Info]) -> tuple[Any, None]:
    """The state is carried with the info of its last step, which is recorded."""
    plan, state = window.plan, latest[0]
    seen = at(window.observed, state.time - window.first)
    if isinstance(plan, ExactPlan):
        return exact.step(plan, state, seen), None
    return particles.step(key, plan, state, seen, window.resample_below), None


def _is_live(latest: tuple[Any, Info]) -> Array:
    return jnp.isfinite(latest[0].log_likelihood)


def _without_summary(window: _Window, latest: tuple[Any, Info]) -> StepRecords:
    plan, (state, info) = window.plan, latest
    if isinstance(plan, ExactPlan):
        return StepRecords(info, None)
    spaced = slice(None, None, -(-len(state.masses) // _PARTICLES_SAMPLED))
    carried = take(state.values[:, spaced], jnp.asarray(plan.carried))
    is_needed = plan.drifting and (plan.slices.is_custom or plan.slices.switching)
    sample = Sample(carried, state.masses[spaced]) if is_needed else None
    return StepRecords(info, None, state.degeneracy, sample)


def _with_summary(window: _Window, latest: tuple[Any, Info]) -> StepRecords:
    summarise: Any = exact.summarise if isinstance(window.plan, ExactPlan) else particles.summarise
    return _without_summary(window, latest)._replace(summary=summarise(window.plan, latest[0]))


_KERNEL = Kernel(_init, _step, None, is_plain=False, is_live=_is_live)
