"""Run chains of any kernel, a group of them on each worker and a stretch of steps at a time."""

import functools
import time
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array

from jaxsample.core.bits import NUM_COUNTERS, host_key
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.tracing import explaining_tracers
from jaxsample.mcmc import lanes
from jaxsample.mcmc.chains import Chains
from jaxsample.mcmc.positions import as_arrays, describe
from jaxsample.mcmc.protocol import (
    Fault,
    Info,
    Kernel,
    Position,
    as_kernel,
    require_function,
)
from jaxsample.runtime.devices import current_device
from jaxsample.runtime.thinning import Keeping, chain_numbers
from jaxsample.runtime.workers import in_order, progress_bar, spans

_CPU_GROUPS, _MOST_CPU_LANES = 4, 256
_BYTES_PER_CALL, _MOST_DRAWS_PER_CALL = 2**22, 2**14
_SECONDS_PER_STRETCH = 0.2
_FIRST_STRETCH, _LONGEST_STRETCH = 16, 2**20  # a float32 counts this many steps exactly

_FAULTS = {
    Fault.DRAW: "The conditional of {} drew a NaN or an infinity",
    Fault.PROPOSAL: "The proposal for {} holds a NaN or an infinity",
    Fault.PROPOSAL_DENSITY: "The log_proposal of {} is NaN, or rules out the move that was made",
    Fault.PROPOSED_DENSITY: (
        "The log density of {} is NaN or +inf at a proposed point (outside its support it must be "
        "-inf)"
    ),
    Fault.GRADIENT: "The gradient of the log density of {} is NaN or infinite",
    Fault.DENSITY: "The log density of {} is NaN or +inf",
    Fault.ZERO_DENSITY: "The position has probability zero: the log density of {} is -inf",
}


@explaining_tracers()
def run(
    key: Any,
    kernel: Kernel,
    start: Position | Callable[[Array], Position],
    num_draws: int,
    *,
    num_chains: int = 4,
    burn_in: int = 500,
    thin: int = 1,
    record: Callable[[Position], Any] | None = None,
) -> Chains:
    """`num_draws` from each chain: one every `thin` steps, after `burn_in` steps.

    `start` is a position, or better a function from a key to one: only chains that start apart can
    show that they have missed a mode. `record(position)` is what is kept, by default all of it.
    Check the result's `verdict`; its estimates warn if that is bad.
    """
    key, kernel = host_key(key), as_kernel(kernel)
    num_draws = require_count("num_draws", num_draws, least=1)
    num_chains = require_count("num_chains", num_chains, least=1, most=2**24)
    burn_in, thin = require_count("burn_in", burn_in), require_count("thin", thin, least=1)
    schedule = Keeping(num_draws, burn_in, thin)
    last = require_count("The number of steps", schedule.num_steps, most=NUM_COUNTERS // 2 - 1)
    if start is None:
        raise ArgumentError("start must be a position, or a function from a key to one, not None.")
    require_function("record", record := _whole if record is None else record)

    walk = _Walk(key, kernel, record, start, num_chains, schedule)
    with progress_bar("Sampling", last, "steps") as bar:
        done, length = 0, _FIRST_STRETCH
        while done < last:
            # A step's key follows from its number, so the clock may cut stretches as it likes.
            steps = range(done, min(done + length, burn_in if done < burn_in else last))
            began = time.perf_counter()
            walk.advance(steps)
            pace = len(steps) / (time.perf_counter() - began)
            length = int(np.clip(pace * _SECONDS_PER_STRETCH, 1, _LONGEST_STRETCH))
            done = steps.stop
            bar.update(len(steps))
    return walk.result()


class _Walk:
    """Groups of chains. They follow from the number of chains, so the cores change no rounding."""

    def __init__(
        self,
        key: np.ndarray,
        kernel: Kernel,
        record: Callable[[Position], Any],
        start: Any,
        num_chains: int,
        schedule: Keeping,
    ) -> None:
        on_cpu = current_device().platform == "cpu"
        width = min(-(-num_chains // _CPU_GROUPS), _MOST_CPU_LANES) if on_cpu else num_chains
        self._groups, self._schedule = list(spans(0, num_chains, width)), schedule
        self._numbers = [chain_numbers(group, width) for group in self._groups]
        draw, fixed = (start, None) if callable(start) else (None, as_arrays(start))
        begin = functools.partial(lanes.begin, kernel, record, draw, key, fixed)
        self._states, shapes = zip(*map(begin, self._numbers), strict=True)
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(shapes[0]))
        if not size:
            raise ArgumentError(
                "There is nothing to record: the position or record holds no numbers."
            )
        require_memory(
            3 * size * len(self._groups) * schedule.num_draws,
            f"{schedule.num_draws:,} draws from each of {num_chains:,} chains",
            "Ask for fewer, thin them, or record less.",
        )
        self._capacity = int(np.clip(_BYTES_PER_CALL // size, 1, _MOST_DRAWS_PER_CALL))
        self._call = functools.partial(lanes.advance, kernel, record, key)
        self._values = jax.tree.map(
            lambda leaf: np.empty((num_chains, schedule.num_draws, *leaf.shape[1:]), leaf.dtype),
            shapes[0],
        )
        self._totals: list[list[Info] | None] = [None] * len(self._groups)

    def advance(self, steps: range) -> None:
        task = functools.partial(self._advance_group, steps)
        self._states = tuple(in_order(task, range(len(self._groups))))

    def result(self) -> Chains:
        def joined(*parts: Any) -> np.ndarray:
            return np.concatenate(parts)[: self._groups[-1].stop]

        last = jax.tree.map(joined, *(state.position for state in self._states))
        return Chains(self._values, last, jax.tree.map(joined, *self._totals))

    def _advance_group(self, steps: range, number: int) -> Any:
        schedule, state, group = self._schedule, self._states[number], self._groups[number]
        done = steps.start
        while done < steps.stop:
            first = schedule.kept_by(done)
            stop = min(steps.stop, schedule.step_after(first + self._capacity - 1))
            after, totals, drawn = self._steps(number, state, range(done, stop))
            if _is_void(totals):
                self._explain(number, state, range(done, stop))
            count = schedule.kept_by(stop) - first
            for target, source in zip(*map(jax.tree.leaves, (self._values, drawn)), strict=True):
                kept = np.asarray(source)[: len(group), :count]
                target[group.start : group.stop, first : first + count] = kept
            if done >= schedule.burn_in:
                before = self._totals[number] or jax.tree.map(lambda t: np.zeros(t.shape), totals)
                self._totals[number] = jax.tree.map(np.add, before, totals)
            state, done = after, stop
        return state

    def _steps(self, number: int, state: Any, steps: range) -> tuple[Any, list[Info], Any]:
        schedule = self._schedule
        first = schedule.step_after(schedule.kept_by(steps.start))
        pauses = np.hstack([steps.start, np.arange(first, steps.stop, schedule.thin), steps.stop])
        bounds, count = np.resize(pauses, self._capacity + 1).astype(np.int32), len(pauses) - 1
        state, totals, drawn = self._call(self._numbers[number], state, bounds, np.int32(count))
        return state, jax.device_get(totals), drawn

    def _explain(self, number: int, state: Any, steps: range) -> NoReturn:
        """Find the first void step by bisection, which costs a healthy run nothing."""
        while len(steps) > 1:
            first, second = steps[: len(steps) // 2], steps[len(steps) // 2 :]
            after, totals, _ = self._steps(number, state, first)
            state, steps = (state, first) if _is_void(totals) else (after, second)
        totals = self._steps(number, state, steps)[1]
        lane, block = np.argwhere(np.transpose([info.fault for info in totals]))[0]
        cause = _FAULTS[Fault(totals[block].fault[lane])].format(repr(totals[block].block))
        position = jax.tree.map(lambda leaf: np.asarray(leaf)[lane], state.position)
        when, origin = (f"step {steps.start:,}", "") if steps.start else ("step 0", "the start ")
        raise ModelError(
            f"{cause} in {when} of chain {self._numbers[number][lane]}, which set out from "
            f"{origin}{describe(position)}."
        )


def _whole(position: Position) -> Position:
    return position


def _is_void(totals: list[Info]) -> bool:
    return any(info.fault.any() for info in totals)
