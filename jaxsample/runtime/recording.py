"""What a run of chains leaves on the host: the draws that are kept, and running totals."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxsample.core.checks import require_memory
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.hosts import Arrays
from jaxsample.runtime.kernel import Gaps
from jaxsample.runtime.shards import fetch, num_bytes
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import copy, spans
from jaxsample.runtime.xla import compiled

_MOST_DRAWS_PER_CALL = 2**12


class Record:
    """Filled as the chains run. The chain is the last axis of every array."""

    def __init__(
        self,
        advance: Any,
        inputs: tuple[Any, ...],
        groups: Groups,
        thinning: Thinning,
        keep: Callable[..., Any],
        count: Callable[..., Any],
    ) -> None:
        """`inputs` are the key, the plan and a state, for a kernel's `advance`."""
        self._groups, self._thinning, (*fixed, state) = groups, thinning, inputs
        self._advance = functools.partial(advance, groups.mesh, *fixed)
        self._observers = [f if isinstance(f, Partial) else Partial(f) for f in (keep, count)]
        row = _apply.eval_shape(self._observers[0], fixed[-1], state)
        size = num_bytes(row) // groups.mesh.size
        fitting = groups.bytes_per_call // size if size else 1
        self._capacity = int(np.clip(fitting, 1, _MOST_DRAWS_PER_CALL))
        require_memory(
            size * thinning.num_draws * groups.num_chains / groups.lanes,
            f"{thinning.num_draws:,} draws from each of {groups.num_chains:,} chains",
            "Ask for fewer, thin them, or record less.",
        )
        _, (_, totals) = advance.eval_shape(groups.mesh, *inputs, *self._arguments(np.zeros(0)))

        def empty_rows(one: Any) -> np.ndarray:
            return np.empty((thinning.num_draws, *one.shape[:-1], groups.num_chains), one.dtype)

        def zeros(one: Any) -> np.ndarray:
            dtype = np.int32 if one.dtype == np.int32 else np.float64
            return np.zeros((*one.shape[1:-1], groups.num_chains), dtype)

        self.kept = jax.tree.map(empty_rows, row)
        """`keep(plan, state)` for each draw, along a first axis."""
        self.totals = jax.tree.map(zeros, totals)
        """`count(info)`, added up over the steps after the burn-in."""

    def advance(self, state: Any, group: range, steps: range) -> Any:
        """Take a group through some steps, and store what they give."""
        gaps = self._thinning.gaps(steps)
        first, stop = map(self._thinning.kept_by, (steps.start, steps.stop))
        waiting = None
        for part in spans(0, len(gaps), self._capacity):
            state, found = self._advance(state, *self._arguments(gaps[part.start : part.stop]))
            if waiting:
                self._store(group, *waiting)  # while the device makes the next draws
            waiting = range(first, stop)[part.start : part.stop], found
        assert waiting
        self._store(group, *waiting)
        return jax.block_until_ready(state)

    def written(self, group: range, steps: range) -> Arrays:
        """Where `advance` stores."""
        draws = slice(*map(self._thinning.kept_by, (steps.start, steps.stop)))
        arrays = [
            *(kept[draws] for kept in jax.tree.leaves(self.kept)),
            *jax.tree.leaves(self.totals),
        ]
        return [array[..., group.start : group.stop] for array in arrays]

    def arrays(self, num_steps: int) -> dict[str, np.ndarray]:
        """Views of all that is recorded by that step, under their names in a checkpoint."""
        so_far = jax.tree.map(lambda kept: kept[: self._thinning.kept_by(num_steps)], self.kept)
        return named("kept", so_far) | named("totals", self.totals)

    def refill(self, saved: Mapping[str, np.ndarray], num_steps: int) -> None:
        for name, array in self.arrays(num_steps).items():
            array[...] = saved[name][: len(array)]

    def _arguments(self, gaps: np.ndarray) -> tuple[Any, ...]:
        return Gaps.of(gaps, self._capacity), *self._observers

    def _store(self, group: range, draws: range, found: tuple[Any, Any]) -> None:
        rows, totals = found
        rows, totals = fetch(self._groups.mesh, (rows if draws else None, totals))
        for device, chains in enumerate(spans(group.start, group.stop, self._groups.lanes)):
            own = slice(chains.start, chains.stop)
            for kept, new in zip(*map(jax.tree.leaves, (self.kept, rows)), strict=False):
                target = kept[draws.start : draws.stop, ..., own]
                _copy_rows(new[device, : len(draws), ..., : len(chains)], target)
            for total, new in zip(*map(jax.tree.leaves, (self.totals, totals)), strict=True):
                total[..., own] += new[device, ..., : len(chains)]


def named(prefix: str, tree: Any) -> dict[str, Any]:
    return {prefix + jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}


@compiled  # only for its shapes
def _apply(function: Partial, *arguments: Any) -> Any:
    return function(*arguments)


def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Copy with each short last axis as one item, which spares NumPy a loop for each."""
    row = f"V{target.shape[-1] * target.itemsize}"
    copy(source.view(row), target.view(row))
