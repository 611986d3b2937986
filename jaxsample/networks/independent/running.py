"""Independent draws on the chunk runner."""

import copy
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64, UInt

from jaxsample.core.fixed import FRACTION_BITS, IMPOSSIBLE, Cost
from jaxsample.core.indexing import at, repeat
from jaxsample.networks.independent import importance, rejection
from jaxsample.networks.independent.proposals import ProposalTables
from jaxsample.networks.sweep.schedule import in_fours
from jaxsample.networks.sweep.tally import Indicators, partial_sums
from jaxsample.networks.sweep.weights import Proposal
from jaxsample.runtime import workers
from jaxsample.runtime.chunks import Chunks
from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.hosts import Arrays
from jaxsample.runtime.shards import WHOLE, fetch, num_bytes, on_each_device, place, split
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel

Numbers: TypeAlias = range | np.ndarray
"""The numbers of some draws."""


class WeightedCounts(NamedTuple):
    """Sums over draws, of weights that are in units of `exp(log_unit)` times their bound."""

    log_unit: float
    """The log of the largest weight, or -inf if all are 0."""
    weights: Float64[np.ndarray, " 2"]
    """The sum of the weights, and of their squares."""
    hits: Float64[np.ndarray, "2 indicator"]
    """The same over the draws that hit each indicator."""

    def plus(self, other: "WeightedCounts") -> "WeightedCounts":
        small, large = sorted((self, other), key=operator.attrgetter("log_unit"))
        ratio = np.exp(small.log_unit - large.log_unit) if small.log_unit > -np.inf else 0.0
        scale = np.array([ratio, ratio**2])
        weights, hits = small.weights * scale, small.hits * scale[:, None]
        return WeightedCounts(large.log_unit, large.weights + weights, large.hits + hits)


class ProposalRunner:
    """A proposal on the current mesh. Each device of a host makes its own stretch of a chunk."""

    def __init__(self, tables: ProposalTables, description: str) -> None:
        self.description = description
        """What a verdict calls it."""
        tiling, count = current_tiling(), len(tables.variables)
        tiles, lanes = tiling.num_tiles(count), tiling.num_lanes(count)
        self._chunks = chunks = Chunks(tiles * lanes)
        self.hosts, self._mesh, self.chunk_size = chunks.hosts, chunks.mesh, chunks.size
        self._shape = -1, lanes
        self.plan: Proposal = place(self._mesh, tables.lay_out(tiling, lanes))
        self.variables, self.sizes = tables.variables, tables.sizes
        self.log_bound, self.work = tables.log_bound, tables.work
        self.nbytes = num_bytes(self.plan)
        self._sum_width = tiling.sum_width(tiles * lanes)

    @property
    def weighted(self) -> bool:
        return self.plan.weights is not None

    def unweighted(self) -> Self:
        """The same draws with equal weights, as they have once rejection has accepted them."""
        twin = copy.copy(self)
        twin.plan = Proposal(self.plan.schedule, None)
        return twin

    def chunk(self, key: np.ndarray, numbers: Numbers) -> tuple[np.ndarray, Cost]:
        """The values, a row for each variable, and the costs of at most `chunk_size` draws."""
        values, cost = self._run(_draw, key, numbers)
        return values[:, : len(numbers)], Cost(*(part[: len(numbers)] for part in cost))

    def draw(
        self, key: np.ndarray, numbers: Numbers, num_variables: int, dtype: np.dtype
    ) -> tuple[UInt[np.ndarray, "variable draw"], Float64[np.ndarray, " draw"]]:
        """The first `num_variables` of the numbered draws, and their log weights."""
        values = np.empty((num_variables, len(numbers)), dtype)
        logs = np.empty(len(numbers) * self.weighted)

        def fill(where: slice) -> None:
            drawn, cost = self.chunk(key, numbers[where])
            workers.copy(drawn[:num_variables], values[:, where])
            if self.weighted:
                np.add(cost.to_logs(), self.log_bound, out=logs[where])

        self._chunks.fill(fill, (values, logs))
        return values, logs if self.weighted else np.broadcast_to(self.log_bound, len(numbers))

    def accepts(self, key: np.ndarray, numbers: Numbers) -> np.ndarray:
        """Which of at most `chunk_size` draws pass the rejection test."""
        return self._run(_accept, key, numbers)[: len(numbers)]

    def indicators(self, targets: np.ndarray) -> Indicators:
        rows = np.searchsorted(self.variables, targets)
        return place(self._mesh, Indicators.of(rows, self.sizes[targets], self.plan.schedule.dtype))

    def tally(self, key: np.ndarray, numbers: Numbers, indicators: Indicators) -> WeightedCounts:
        """The sums for the numbered draws, which stay on the device."""

        def count(where: slice) -> Arrays:
            least, *sums = self._run(_tally, key, numbers[where], indicators, width=self._sum_width)
            return least.to_logs(), *(part.astype(float) for part in sums)

        by_chunk = (
            map(WeightedCounts, *sums) for sums in self._chunks.map(count, len(numbers), "Counting")
        )
        by_device = itertools.chain.from_iterable(by_chunk)
        nothing = WeightedCounts(-np.inf, np.zeros(2), np.zeros((2, jnp.size(indicators.rows))))
        return functools.reduce(WeightedCounts.plus, by_device, nothing)

    def _run(
        self,
        kernel: Callable[..., Any],
        key: np.ndarray,
        numbers: Numbers,
        *more: Any,
        **static: int,
    ) -> Any:
        plan = self.plan
        if isinstance(numbers, range):
            plan = in_fours(plan) if numbers.start % 4 == 0 else plan
            padded = np.arange(self.chunk_size, dtype=np.uint32) + np.uint32(numbers.start)
        else:
            padded = np.zeros(self.chunk_size, np.uint32)
            padded[: len(numbers)] = numbers
        inputs = key, plan, padded.reshape(self._shape), np.int32(len(numbers)), *more
        return fetch(self._mesh, kernel(self._mesh, *inputs, **static))


_INPUTS = WHOLE, WHOLE, split(0), WHOLE


def _own_count(tiles: Array, count: Array) -> Array:
    """How many of a chunk's first `count` draws fall to this device."""
    return jnp.clip(count - lax.axis_index(AXIS) * tiles.size, 0, tiles.size)


@on_each_device(_INPUTS, (split(1), split(0)))
def _draw(key: Array, plan: Proposal, tiles: Array, count: Array) -> tuple[Array, Cost]:
    return _over_tiles(functools.partial(_draw_tile, key, plan), tiles, _own_count(tiles, count))


@on_each_device(_INPUTS, split(0))
def _accept(key: Array, plan: Proposal, tiles: Array, count: Array) -> Array:
    test = functools.partial(rejection.accepts, key, plan)
    return _over_tiles(test, tiles, _own_count(tiles, count))


@on_each_device((*_INPUTS, WHOLE), split(0))
def _tally(
    key: Array, plan: Proposal, tiles: Array, count: Array, indicators: Indicators, *, width: int
) -> tuple[Cost, Array, Array]:
    """The least cost, and the sums of weights relative to it. Floats are fine in a summary."""
    count = _own_count(tiles, count)
    values, cost = _over_tiles(functools.partial(_draw_tile, key, plan), tiles, count)
    counted = cost.possible & (jnp.arange(tiles.size) < count)
    whole = jnp.where(counted, cost.whole, IMPOSSIBLE).min()
    least = Cost(whole, jnp.where(counted & (cost.whole == whole), cost.fraction, 2**30).min())
    if plan.weights is None:
        weights: tuple[Array, ...] = (counted.astype(jnp.float32),)
    else:
        excess = cost.minus(least)
        bits = excess.whole + excess.fraction * jnp.float32(2.0**-FRACTION_BITS)
        weight = jnp.where(counted, jnp.exp2(-bits), 0)
        weights = (weight, weight * weight)
    hits = as_one_kernel(partial_sums)(indicators, values, weights, width)
    sums = [jnp.stack([parts[0].sum(axis=-1), parts[-1].sum(axis=-1)]) for parts in (weights, hits)]
    return jax.tree.map(lambda part: part[None], (least, *sums))


def _draw_tile(key: Array, plan: Proposal, numbers: Array) -> tuple[Array, Cost]:
    values, cost = importance.sample(key, plan, numbers)
    return values.T, cost


@as_one_kernel
def _over_tiles(kernel: Callable[[Array], Any], tiles: Array, count: Array) -> Any:
    """Apply a kernel to the tiles that hold the first `count` draws; join along the last axis."""
    num_tiles, lanes = tiles.shape
    if num_tiles == 1:
        return kernel(tiles[0])

    def one_tile(tile: Array, joined: Any) -> Any:
        write = functools.partial(
            lax.dynamic_update_slice_in_dim,
            start_index=tile * lanes,
            axis=-1,
            allow_negative_indices=False,
        )
        return jax.tree.map(write, joined, kernel(at(tiles, tile)))

    kernel = jax.jit(kernel)  # traced once, for its shapes and for the loop
    empty = jax.tree.map(
        lambda part: jnp.zeros((*part.shape[:-1], tiles.size), part.dtype),
        kernel.eval_shape(tiles[0]),
    )
    return repeat(lax.div(count + lanes - 1, jnp.int32(lanes)), one_tile, empty)
