"""The chain driver: any kernel, a group of chains on each worker, a stretch of steps at a time.

Between stretches the host shows progress, hears Ctrl-C, and writes checkpoints.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxsample.core.errors import JaxsampleError
from jaxsample.runtime.checkpoints import Checkpoint
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.hosts import Arrays
from jaxsample.runtime.kernel import Gaps, Kernel, map_axes
from jaxsample.runtime.recording import Record, named
from jaxsample.runtime.shards import fetch
from jaxsample.runtime.stretches import stretches
from jaxsample.runtime.thinning import Thinning


def _nothing(*_: Any) -> None:
    return None


class ChainDriver:
    """Running chains, which start at `kernel.init(key, plan, chains, *starts)`."""

    def __init__(
        self, key: np.ndarray, kernel: Kernel, plan: Any, groups: Groups, *starts: Any
    ) -> None:
        self.kernel, self.groups, self.num_steps = kernel, groups, 0
        self._key, self._program = key, groups.program(kernel)
        self.plan, self.states, self._shapes = groups.start(kernel, key, plan, starts)

    def state(self, part: Callable[[Any], Any] = lambda state: state) -> Any:
        """The state of all the chains in NumPy, or the fields of it that `part` picks."""

        def of_group(group: range) -> Arrays:
            return jax.tree.leaves(fetch(self.groups.mesh, part(self.states[group])))

        def join(axis: int | None, *pieces: np.ndarray) -> np.ndarray:
            if axis is None:
                return pieces[0]
            return np.split(np.concatenate(pieces, axis), [self.groups.num_chains], axis)[0]

        structure = jax.tree.structure(part(self._shapes))
        leaves = self.groups.hosts.map(of_group, self.groups.spans, is_quick=True)
        trees = (jax.tree.unflatten(structure, mine) for mine in leaves)
        return map_axes(join, part(self._axes), *trees)

    def restore(self, state: Any, num_steps: int) -> None:
        """Go on from a state like the one that `state()` gives."""

        def lanes_of(group: range, axis: int | None, leaf: np.ndarray) -> np.ndarray:
            return leaf if axis is None else np.take(leaf, self.groups.numbers(group), axis)

        for group, before in self.states.items():
            own = map_axes(functools.partial(lanes_of, group), self._axes, state)
            self.states[group] = jax.device_put(own, jax.tree.map(lambda x: x.sharding, before))
        self.num_steps = num_steps

    def run(
        self,
        thinning: Thinning,
        *,
        keep: Callable[[Any, Any], Any] = _nothing,
        count: Callable[[Any], Any] = _nothing,
        check: Callable[[Any], None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Record:
        """Step to the end of `thinning`, which counts from the chains' start.

        `keep(plan, state)` is stored for each draw, and `count(info)` is added up on the device.
        Both give pytrees of arrays whose last axis is the chain. They are compiled in, so they
        should be functions that last, or `jax.tree_util.Partial`s of such over arrays.
        `check(totals)` may raise an error; the chains are then left before the step that caused it.
        """
        inputs = self._key, self.plan, next(iter(self.states.values()), self._shapes)
        record = Record(self._program, inputs, self.groups, thinning, keep, count)
        if checkpoint:
            checkpoint.load(functools.partial(self._resume, record))
        rest, groups = range(self.num_steps, thinning.num_steps), self.groups
        pauses = [] if record.totals is None else [thinning.burn_in]
        for steps in stretches("Sampling", rest, groups.stretch, pauses, groups.hosts):
            self._advance(record, steps, check)
            if self.num_steps == thinning.burn_in:
                record.totals = jax.tree.map(np.zeros_like, record.totals)
            if checkpoint and (checkpoint.is_due() or self.num_steps == rest.stop):
                checkpoint.save(self._snapshot(record))
        return record

    def follow(
        self,
        doing: str,
        stop: int,
        keep: Callable[[Any, Any], Any],
        *,
        thinning: Thinning | None = None,
        pauses: Iterable[int] = (),
        replan: Callable[[range, range], Any] | None = None,
    ) -> Iterator[tuple[range, list[Any]]]:
        """Step on to `stop`, for a caller that stores, steers or ends the run itself.

        It yields each stretch, which the devices may still be making, and for each group a padded
        stack of `keep(plan, state)`: at the draws of `thinning`, and at the stretch's end.
        `replan(group, stretch)` gives a stretch its own plan, such as the next observations.
        """
        groups, rest = self.groups, range(self.num_steps, stop)

        def gaps_in(steps: range) -> Gaps:
            if thinning is None:
                return Gaps.of([len(steps)], 1)
            keeps_all = thinning.num_draws == thinning.num_steps
            return Gaps.of(thinning.gaps(steps), groups.stretch or 1, keeps_all)

        def advance(steps: range, group: range) -> Any:
            plan, gaps = replan(group, steps) if replan else self.plan, gaps_in(steps)
            self.states[group], (rows, _) = self._program(*self._inputs(group, plan, gaps, keep))
            return rows

        for steps in stretches(doing, rest, groups.stretch, pauses, groups.hosts):
            kept = groups.map(functools.partial(advance, steps))
            self.num_steps = steps.stop
            yield steps, kept

    def lower(self, plan: Any, keep: Callable[[Any, Any], Any]) -> None:
        """The part of compiling `follow` that needs Python, so that other Python may run later."""

        def lower(group: range) -> Arrays:
            self._program.trace(*self._inputs(group, plan, Gaps.of([1], 1), keep)).lower()
            return ()

        list(self.groups.hosts.map(lower, self.groups.spans[:1]))  # under a worker's settings

    def to_saved(self, state: Any) -> Any:
        """What a checkpoint holds of a state. It must owe nothing to the devices."""
        return state

    def from_saved(self, saved: Any, fresh: Any, num_steps: int) -> Any:
        """The reverse, given these chains' state at their start."""
        return saved

    @property
    def _axes(self) -> Any:
        def spread(axis: int | None, subtree: Any) -> Any:
            return jax.tree.map(lambda _: axis, subtree)

        return map_axes(spread, self.kernel.chain_axes, self._shapes)

    def _inputs(self, group: range, plan: Any, gaps: Gaps, keep: Any) -> tuple[Any, ...]:
        observers = Partial(keep), Partial(_nothing)
        return self.groups.mesh, self._key, plan, self.states[group], gaps, *observers

    def _advance(self, record: Record, steps: range, check: Callable[[Any], None] | None) -> None:
        states, totals = {}, check and jax.tree.map(np.copy, record.totals)

        def task(group: range) -> None:
            states[group] = record.advance(self.states[group], group, steps)

        groups, written = self.groups, functools.partial(record.written, steps=steps)
        list(groups.hosts.fill(task, written, groups.spans, is_quick=len(steps) < groups.few_steps))
        try:
            if check:
                check(record.totals)
        except JaxsampleError:
            if len(steps) == 1:
                raise
        else:
            self.states, self.num_steps = states, steps.stop
            return
        record.totals = totals  # bisection finds the step, and costs a healthy run nothing
        self._advance(record, steps[: len(steps) // 2], check)
        self._advance(record, steps[len(steps) // 2 :], check)

    def _snapshot(self, record: Record) -> dict[str, np.ndarray]:
        state = named("values", self.to_saved(self.state()))
        count = {"num_sweeps": np.array(self.num_steps, np.uint32)}
        return count | state | record.arrays(self.num_steps)

    def _resume(self, record: Record, arrays: Mapping[str, np.ndarray]) -> None:
        num_steps, fresh = int(arrays["num_sweeps"]), self.state()
        like = self.to_saved(fresh)
        leaves = [arrays[name].reshape(x.shape) for name, x in named("values", like).items()]
        saved = jax.tree.unflatten(jax.tree.structure(like), leaves)
        self.restore(self.from_saved(saved, fresh, num_steps), num_steps)
        record.refill(arrays, num_steps)
