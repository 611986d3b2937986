"""The order of a sweep, and its cut into steps that redraw many variables at once.

Variables of one colour share no factor. Each has a *term* for each of its factors. A step takes
`width` variables of one colour and like degree, and adds up their terms, `depth` of each in a
*turn*. So memory follows the number of terms, however uneven the degrees are.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, Int32

from jaxsample.core.indexing import at, put, repeat
from jaxsample.models.energy.base import Structure
from jaxsample.models.factors import spans_of
from jaxsample.models.graphs import components, greedy_colours
from jaxsample.runtime.cache import cached
from jaxsample.runtime.tiling import Tiling

_LIGHT, _HEAVIER = 4, 8
"""The first class of degrees ends at 4 times the mean, and each further one 8 times higher."""
_MOST_UNROLLED_STEPS, _MOST_UNROLLED_TERMS = 4, 8


class SweepOrder(NamedTuple):
    """The variables as a sweep meets them. It fixes the draws, so it owes nothing to a device."""

    variables: Int32[np.ndarray, " slot"]
    slots: Int32[np.ndarray, " variable"]
    keys: Int[np.ndarray, "slot 3"]
    """The class of each slot's number of states, the class of its degree, and its colour."""


def sweep_order(structure: Structure) -> SweepOrder:
    def build() -> SweepOrder:
        degrees = structure.degrees
        if not structure.scopes:  # no factors, or an RBM, whose layers are its colours
            variables = np.arange(len(degrees), dtype=np.int32)
            return SweepOrder(variables, variables, np.zeros((len(degrees), 3), np.int32))
        bounds = _LIGHT * max(1, degrees.sum() // len(degrees)) * _HEAVIER ** np.arange(10)
        classes = np.frexp(structure.sizes - 1)[1].clip(1), np.searchsorted(bounds, degrees)
        keys = np.column_stack([*classes, _colours(structure)]).astype(np.int32)
        variables = np.lexsort([-degrees, *keys.T[::-1]]).astype(np.int32)
        return SweepOrder(variables, np.argsort(variables).astype(np.int32), keys[variables])

    return cached((sweep_order, structure), build)


def _colours(structure: Structure) -> Int[np.ndarray, " variable"]:
    """Two colours if the graph is bipartite, and otherwise the greedy ones."""
    count = len(structure.sizes)
    pairs = [s[:, np.transpose(np.triu_indices(s.shape[1], 1))] for s in structure.scopes]
    first, second = np.concatenate([part.reshape(-1, 2) for part in pairs]).T
    # Join each variable to a copy of each neighbour. Only an odd cycle leads to its own copy.
    ends = np.append(first, second), np.append(second, first) + count
    sides, copies = components(*ends, 2 * count).reshape(2, count)
    return sides > copies if (sides != copies).all() else greedy_colours(first, second, count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepGroup:
    """Steps of one shape. Each has a window of `width` slots, and redraws its `own` of them."""

    starts: Int32[ArrayLike, " step"]
    own: Bool[ArrayLike, "step width"]
    turns: Int32[ArrayLike, " step+1"] | None
    """Where each step's turns begin, or None if each has one."""
    terms: Any
    """Arrays whose axes are (turn, depth, width, ...)."""
    num_states: int = static()
    unrolled: tuple[int, ...] = static()
    """The starts again, if the steps are so few that a GPU takes them without a loop."""

    def with_terms(self, *terms: Any) -> "StepGroup":
        return dataclasses.replace(self, terms=terms)

    def window(self, step: Array, rows: Array) -> Array:
        start, width = at(self.starts, step), np.shape(self.own)[1]
        return lax.dynamic_slice_in_dim(rows, start, width, allow_negative_indices=False)

    def add_terms(self, step: Array, value: Callable[..., Any], total: Any) -> Any:
        """`total` plus `value(*terms)` over a step's terms. All are trees of integer arrays."""

        def add_turn(turn: Array, total: Any) -> Any:
            terms = [at(part, turn) for part in self.terms]
            if len(terms[0]) > _MOST_UNROLLED_TERMS:
                values = jax.vmap(value)(*terms)
                return jax.tree.map(lambda a, b: a + b.sum(0, a.dtype), total, values)
            for one in zip(*terms, strict=True):
                total = jax.tree.map(jnp.add, total, value(*one))
            return total

        if self.turns is None:
            return add_turn(step, total)
        return lax.fori_loop(at(self.turns, step), at(self.turns, step + 1), add_turn, total)

    def redraw(self, draw: Callable[..., Array], values: Array, clamped: Array | None) -> Array:
        """Put `draw(group, step, values)` in each step's own slots, but for the clamped."""

        def drawn(step: Array, values: Array) -> Array:
            free = at(self.own, step)[:, None]
            if clamped is not None:
                free &= ~self.window(step, clamped)
            new = draw(self, step, values).astype(values.dtype)
            return jnp.where(free, new, self.window(step, values))

        def update(step: Array, values: Array) -> Array:
            new = drawn(step, values)
            # Were a GPU's draw fused with its write, XLA would first copy all the values.
            new = lax.optimization_barrier(new) if self.turns is None else new
            return put(values, at(self.starts, step), new)

        if not self.unrolled:
            return repeat(np.size(self.starts), update, values)
        for step, start in enumerate(self.unrolled):  # each is then a single launch
            new = drawn(jnp.int32(step), values)
            parts = values[:start], new, values[start + len(new) :]
            values = lax.optimization_barrier(jnp.concatenate(parts))
        return values


def step_groups(structure: Structure, tiling: Tiling, lanes: int, depth: int) -> list[StepGroup]:
    """Groups whose terms are numbered by batch, axis and factor, and padded with the next number.

    Where loops are cheap, a turn has at most `depth` terms. Elsewhere a step is one turn.
    """
    build = functools.partial(_step_groups, structure, tiling, lanes, depth)
    return cached((step_groups, structure), lambda: list(build()), (tiling, lanes, depth))


def _step_groups(
    structure: Structure, tiling: Tiling, lanes: int, most_depth: int
) -> Iterator[StepGroup]:
    variables, slots, keys = sweep_order(structure)
    owners = np.concatenate([slots[:0], *(slots[batch.T.ravel()] for batch in structure.scopes)])
    by_slot = np.append(np.argsort(owners, kind="stable"), len(owners)).astype(np.int32)
    degrees = structure.degrees[variables]
    firsts, runs = np.cumsum(degrees) - degrees, _runs(keys)

    for begin, end in _runs(keys[:, : 2 if tiling.unroll else 1]):
        mine = runs[(begin <= runs[:, 0]) & (runs[:, 0] < end)]
        deepest = max(1, int(degrees[begin:end].max()))
        depth = deepest if tiling.unroll else min(deepest, most_depth)
        needs = np.maximum(-(-degrees // depth), 1)
        width = _width(mine, needs * depth, tiling, lanes)
        lows, highs = _steps(mine, width)
        starts = np.minimum(lows, len(slots) - width)
        windows = starts[:, None] + np.arange(width)
        own = (lows[:, None] <= windows) & (windows < highs[:, None])

        turns = np.cumsum([0, *needs[lows]])  # degrees fall within a step
        step = np.repeat(np.arange(len(lows)), np.diff(turns))
        ranks = ((np.arange(len(step)) - turns[step]) * depth)[:, None] + np.arange(depth)
        ranks, rows = ranks[:, :, None], windows[step][:, None]
        terms = by_slot[np.where(ranks < degrees[rows], firsts[rows] + ranks, -1)]
        yield StepGroup(
            starts.astype(np.int32),
            own,
            None if tiling.unroll else turns.astype(np.int32),
            (terms,),
            int(structure.sizes[variables[begin:end]].max()),
            tuple(starts.tolist()) if tiling.unroll and len(starts) <= _MOST_UNROLLED_STEPS else (),
        )


def _runs(keys: np.ndarray) -> Int[np.ndarray, "run 2"]:
    """Where each run of equal rows begins and ends."""
    changes = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1)) + 1
    return np.column_stack([np.append(0, changes), np.append(changes, len(keys))])


def _steps(runs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Where steps of that width begin and end, if none spans two runs."""
    counts = -(-np.diff(runs)[:, 0] // width)
    ranks = spans_of(0 * counts, counts)
    begins, ends = np.repeat(runs, counts, axis=0).T
    return begins + ranks * width, np.minimum(begins + (ranks + 1) * width, ends)


def _width(runs: np.ndarray, depths: np.ndarray, tiling: Tiling, lanes: int) -> int:
    """The width at which the overhead of steps and the work on their padding cost least."""
    overhead = tiling.step_size / (16 if tiling.unroll else 1)  # of a step, in terms
    widest = int(np.clip(2 * tiling.step_size // lanes, 1, np.diff(runs).max()))

    def cost(width: int) -> float:
        terms = depths[_steps(runs, width)[0]] + 4  # a draw costs about as much as four terms
        return terms.sum() * width * max(lanes, 16) + len(terms) * overhead

    return min({max(1, widest >> shift) for shift in range(12)}, key=cost)
