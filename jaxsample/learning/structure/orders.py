"""Anneal orders of the variables, to find the good graphs (Teyssier and Koller 2005).

An order's cost is that of the best graph that it allows. One move of one variable may thus rewire
many families, and takes only a few table lookups. Orders favour the graphs that have many of them,
so they only choose the sets to score and the starts of the chains in `graphs.py`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float32, Float64, Int32, UInt32

from jaxsample.core import fixed, portable
from jaxsample.core.bits import Purpose, Word, derive, random_bits, threefry
from jaxsample.core.indexing import at, put, repeat, stored, take
from jaxsample.learning.structure.families import Families, Ranking
from jaxsample.learning.structure.problem import Constraints
from jaxsample.learning.structure.scores import BIT
from jaxsample.runtime.kernel import Kernel

NUM_LEVELS = 16
"""Temperatures, of which the last is 0."""
NUM_CANDIDATES = 12

_NAME_BITS = 10  # a time ends in its variable's number, so that no two are equal
_COST_BITS = 24  # a float32 holds such a cost exactly


class OrderPlan(NamedTuple):
    candidates: Int32[Array, "variable candidate"]
    """The parents on offer. A variable pads its own row."""
    costs: Int32[Array, " variable*subset"]
    """Of the best set within each subset of a variable's candidates."""
    offers: Int32[Array, " variable*candidate"]
    """Positions in `candidates`, by the variable that stands there."""
    first_offers: Int32[Array, " variable+1"]
    required: Int32[Array, "2 variable neighbour"]
    """Required parents, and required children. A variable pads its own rows."""
    bands: UInt32[Array, "2 variable"]
    """Where starting times lie, which keeps the required arcs."""
    temperatures: Float32[Array, " level"]
    sweeps_per_level: UInt32[Array, ""]


class OrderState(NamedTuple):
    times: UInt32[Array, "variable chain"]
    """The variables come in the order of these."""
    subsets: Int32[Array, "variable chain"]
    """A bit for each candidate that comes before the variable."""
    chains: UInt32[Array, " chain"]
    num_sweeps: UInt32[Array, ""]


def init(key: Array, plan: OrderPlan, chains: Array) -> OrderState:
    times = random_times(key, plan.bands, chains)
    subsets = _subset(take(times, plan.candidates).swapaxes(0, 1), times)
    return OrderState(times, subsets, chains, jnp.uint32(0))


def step(key: Array, plan: OrderPlan, state: OrderState) -> tuple[OrderState, None]:
    """Propose a new time for each variable in turn."""
    count, width = plan.candidates.shape
    variables = jnp.arange(count, dtype=jnp.uint32)[:, None]
    seed = derive(key, Purpose.ANNEAL, state.num_sweeps)
    jumps, bits = stored(plan.sweeps_per_level > 0, lambda: threefry(seed, state.chains, variables))
    jumps = (jumps.astype(jnp.int32) >> (bits & 3).astype(jnp.int32)).astype(jnp.uint32)
    proposals = state.times + (jumps >> _NAME_BITS << _NAME_BITS)
    exponentials = (32 << fixed.FRACTION_BITS) - fixed.log2(bits | 3)
    temperature = at(plan.temperatures, state.num_sweeps // plan.sweeps_per_level)
    allowances = (temperature * exponentials.astype(jnp.float32)).astype(jnp.int32)

    def rise(variable: Array, old: Array, new: Array) -> Array:
        row = variable << width
        return take(plan.costs, row + new) - take(plan.costs, row + old)

    def move(variable: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        times, subsets = carry
        first, stop = at(plan.first_offers, variable), at(plan.first_offers, variable + 1)

        def offered(turn: Array, subsets: Array, time: Array) -> tuple[Array, Array, Array]:
            child, bit = jnp.divmod(at(plan.offers, first + turn), width)
            old, is_before = at(subsets, child), time < at(times, child)
            return child, old, (old & ~(1 << bit)) | (is_before.astype(jnp.int32) << bit)

        now, time = at(times, variable), at(proposals, variable)
        moved = put(times, variable, time[None]) if plan.required.size else times
        own = _subset(take(times, at(plan.candidates, variable)), time)
        total = rise(variable, at(subsets, variable), own)
        total = repeat(stop - first, lambda k, sum: sum + rise(*offered(k, subsets, time)), total)
        accepted = total <= at(allowances, variable)
        if plan.required.size:
            parents, children = (take(moved, at(side, variable)) for side in plan.required)
            accepted &= ((parents <= time) & (time <= children)).all(axis=0)
        time = jnp.where(accepted, time, now)

        def update(turn: Array, subsets: Array) -> Array:
            child, _, new = offered(turn, subsets, time)
            return put(subsets, child, new[None])

        subsets = put(subsets, variable, jnp.where(accepted, own, at(subsets, variable))[None])
        return put(times, variable, time[None]), repeat(stop - first, update, subsets)

    times, subsets = repeat(count, move, (state.times, state.subsets))
    return OrderState(times, subsets, state.chains, state.num_sweeps + 1), None


KERNEL = Kernel(init, step, OrderState(1, 1, 0, None))  # type: ignore[arg-type]


def random_times(key: Word, bands: Word, chains: Word) -> Word:
    """In NumPy or in JAX."""
    variables = np.arange(bands.shape[1], dtype=np.uint32)[:, None]
    bits = random_bits(derive(key, Purpose.START), chains, variables)
    return (bands[0, :, None] + bits % bands[1, :, None]) >> _NAME_BITS << _NAME_BITS | variables


def start_bands(constraints: Constraints) -> UInt32[np.ndarray, "2 variable"]:
    is_bound = constraints.required.any(axis=0) | constraints.required.any(axis=1)
    width = (2**32 - 1) // (constraints.depths.max() + 1) >> _NAME_BITS << _NAME_BITS
    return np.array([constraints.depths * width, np.where(is_bound, width, 2**32 - 1)], np.uint32)


def plan_orders(families: Families, rankings: list[Ranking], sweeps_per_level: int) -> OrderPlan:
    count, required = len(families), families.constraints.required
    width = min(NUM_CANDIDATES, count)
    promise = _promise(families.arcs(rankings)) * (families.constraints.allowed & ~required)
    candidates = np.empty((count, width), np.int32)
    costs = np.full((count, 2**width), np.iinfo(np.int64).max)
    for child, (parents, scores) in enumerate(families.sets):
        likeliest = np.argsort(-promise[:, child], kind="stable")[:width]
        candidates[child] = np.where(promise[likeliest, child] > 0, likeliest, child)
        bits = np.append(np.where(required[:, child], 0, 2**width), 0)
        bits[candidates[child]] = 1 << np.arange(width)
        subsets = bits[parents].sum(axis=1)
        np.minimum.at(costs[child], subsets[subsets < 2**width], -scores[subsets < 2**width])
    for bit in range(width):
        halves = costs.reshape(count, -1, 2, 2**bit)
        np.minimum(halves[:, :, 0], halves[:, :, 1], out=halves[:, :, 1])
    costs -= costs[:, -1:]

    # A move adds up a rise for each variable at worst, and a sum must not wrap round.
    shift = max(0, int(costs[:, 0].sum()).bit_length() - _COST_BITS)
    hottest = max(2 * BIT, int(costs[:, 0].sum()) // (8 * count))
    cooling = portable.log(np.array(hottest / BIT)) * np.arange(NUM_LEVELS - 1)[::-1]
    temperatures = np.append(portable.exp(cooling / (NUM_LEVELS - 2)), 0) / 2**shift
    offered = np.where(candidates == np.arange(count)[:, None], count, candidates).ravel()
    offers = np.argsort(offered, kind="stable")
    most = max(required.sum(axis=0).max(), required.sum(axis=1).max())
    fields: Any = (
        candidates,
        (costs >> shift).astype(np.int32).ravel(),
        offers.astype(np.int32),
        np.searchsorted(offered[offers], np.arange(count + 1)).astype(np.int32),
        np.stack([_rows(required.T, most), _rows(required, most)]),
        start_bands(families.constraints),
        temperatures.astype(np.float32),
        np.uint32(sweeps_per_level),
    )
    return OrderPlan(*fields)


def _promise(arcs: Float64[np.ndarray, "parent child"]) -> Float64[np.ndarray, "parent child"]:
    """Who may be a good parent under another order: a parent, a child, or a child's parent."""
    thousandths = np.rint(1000 * arcs)  # whole numbers add up alike in any order
    spouses = np.minimum(thousandths @ thousandths.T / 1e6, 1) * ~np.eye(len(arcs), dtype=bool)
    return arcs + arcs.T / 4 + spouses / 8


def _subset(candidate_times: UInt32[Array, "candidate ..."], time: Array) -> Array:
    bits = [(row < time).astype(jnp.int32) << bit for bit, row in enumerate(candidate_times)]
    return sum(bits[1:], bits[0])


def _rows(matrix: np.ndarray, width: int) -> Int32[np.ndarray, "variable neighbour"]:
    columns = np.argsort(~matrix, axis=1, kind="stable")[:, :width]
    own = np.arange(len(matrix))[:, None]
    return np.where(matrix[own, columns], columns, own).astype(np.int32)
