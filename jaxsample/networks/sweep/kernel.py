"""Draw every variable of a schedule in turn: the loop inside all the network samplers.

For one draw, in NumPy, with `table` indexed by a variable's sources and then by its own state:

    for variable, sources, table in schedule:
        probabilities = table[tuple(values[sources])]
        values[variable] = np.searchsorted(np.cumsum(probabilities), uniform(), side="right")

Say that `wet` has the sources `rain` = 1 and `sprinkler` = 0, and that all three are binary. Its
table lies flat from some offset, and the strides are 4 and 2. So `locate` gives the entry
offset + 4, where the thresholds of P(wet | 1, 0) start, and `categorical.search` draws from them.

`values` has a row for each slot and a column for each lane, which is a draw or a chain. The lane
axis is written out, rather than left to `vmap`, so that it is the last one: then a step reads and
writes whole rows, which vectorises on a CPU and coalesces on a GPU.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Int32, UInt, UInt8, UInt32

from jaxsample.core import categorical
from jaxsample.core.bits import Seed, draw_bits, draw_bits_in_fours, threefry4
from jaxsample.core.fixed import FRACTION_BITS, IMPOSSIBLE, Cost, add_entries
from jaxsample.core.indexing import at, in_one_axis, put, repeat, stored, take
from jaxsample.networks.sweep.lookups import Lookups
from jaxsample.networks.sweep.schedule import Schedule

_SOURCES_AT_ONCE = 4
_MOST_UNROLLED_STEPS = 4


def sweep(
    seed: Seed, schedule: Schedule, lanes: UInt32[Array, " lane"], values: UInt[Array, "slot lane"]
) -> UInt[Array, "slot lane"]:
    """Redraw each scheduled variable given the current values of those that it reads."""
    (num_steps, width), bits_of = jnp.shape(schedule.streams), step_bits(seed, schedule, lanes)
    is_wide = schedule.lookups.unroll

    def update(step: Array, values: Array) -> Array:
        bits, summed = bits_of(step), at(schedule.summed, step)

        def from_one_table() -> Array:
            if is_wide and schedule.in_fours and values.dtype == jnp.uint8:
                return _search_in_words(seed, schedule, step, lanes, values)
            rows = locate(schedule.lookups, at(schedule.first_term, step), values)
            return _search(schedule, step, bits, rows, values.dtype)

        def from_terms() -> Array:
            masses = summed_masses(schedule, step, values)
            most_states = at(schedule.most_states, step)
            own = bits_of(step) if is_wide else bits  # there, fused with the draw that reads them
            drawn = categorical.pick(own, masses, most_states, unroll_to=unroll_states(schedule))
            return drawn.astype(values.dtype)

        if schedule.most_summed_states:
            states = lax.cond(summed, from_terms, from_one_table)
        else:
            states = from_one_table() if is_wide else stored(~summed, from_one_table)
        # Were a wide draw fused with its write, XLA would first copy out every row that it reads.
        return put(values, step * width, lax.optimization_barrier(states) if is_wide else states)

    is_short = is_wide and num_steps <= _MOST_UNROLLED_STEPS
    unroll_to = num_steps if is_short else None
    return repeat(num_steps, update, values, unroll_to=unroll_to) if num_steps else values


def _search(schedule: Schedule, step: Array, bits: Array, rows: Array, dtype: DTypeLike) -> Array:
    return categorical.search(
        bits,
        schedule.lookups.entries,
        rows,
        at(schedule.num_states, step)[:, None],
        depth=32 - lax.clz(at(schedule.most_states, step) - 1),
        dtype=dtype,
        unroll_to=schedule.unroll_depth,
    )


def _search_in_words(
    seed: Seed, schedule: Schedule, step: Array, lanes: Array, values: UInt8[Array, "slot lane"]
) -> UInt8[Array, "width lane"]:
    """The same draw for a GPU: a thread takes four lanes, with one load for each source."""
    words = lax.bitcast_convert_type(values.reshape(len(values), -1, 4), jnp.uint32)
    drawn = jnp.uint32(0)
    for byte, bits in enumerate(
        threefry4(seed, lanes[::4] >> 2, at(schedule.streams, step)[:, None])
    ):
        rows = locate(schedule.lookups, at(schedule.first_term, step), words, byte)
        drawn |= _search(schedule, step, bits, rows, jnp.uint32) << 8 * byte
    drawn = lax.bitcast_convert_type(lax.optimization_barrier(drawn), jnp.uint8)
    return drawn.reshape(len(drawn), -1)


def step_bits(
    seed: Seed, schedule: Schedule, lanes: UInt32[Array, " lane"]
) -> Callable[[Array], UInt32[Array, "width lane"]]:
    """From a step to its variables' bits, by one call of the generator for four lanes if it can."""
    fours = lanes[::4] >> 2

    def bits_of(step: Array) -> Array:
        streams = at(schedule.streams, step)[:, None]
        if not schedule.in_fours:
            return draw_bits(seed, lanes, streams)
        counters, is_wide = [fours, streams], schedule.lookups.unroll
        if not is_wide and min(len(fours), len(streams)) > 1:
            counters = in_one_axis(step >= 0, *counters)
        by_fours = functools.partial(draw_bits_in_fours, seed, *counters)
        bits = by_fours() if is_wide else stored(step >= 0, by_fours)
        return bits.reshape(len(streams), -1)

    return bits_of


def locate(
    lookups: Lookups, row: Array, values: UInt[Array, "slot lane"], byte: int | None = None
) -> Int32[Array, "width lane"]:
    """The entry of each table in a row of lookups that each lane's values, or a `byte`, select."""
    first, arity = at(lookups.first, row), at(lookups.arity, row)
    at_once = min(_SOURCES_AT_ONCE, max(1, lookups.most_sources))

    def add_sources(turn: Array, index: Array) -> Array:
        for number in (turn * at_once + extra for extra in range(at_once)):
            strides = jnp.where(number < arity, at(lookups.strides, first + number), 0)
            states = take(values, at(lookups.sources, first + number))
            states = states if byte is None else states >> 8 * byte & 0xFF
            index += strides[:, None] * states.astype(jnp.int32)
        return index

    offsets = at(lookups.offsets, row)[:, None]
    start = jnp.broadcast_to(offsets, (len(offsets), values.shape[1]))
    unroll_to = -(-lookups.most_sources // at_once) if lookups.unroll else None
    turns = lax.div(arity + at_once - 1, jnp.int32(at_once))
    return repeat(turns, add_sources, start, unroll_to=unroll_to)


def summed_masses(
    schedule: Schedule, step: Array, values: UInt[Array, "slot lane"]
) -> UInt32[Array, "state width lane"]:
    """Integers in proportion to each state's probability, for a step that sums terms."""
    return to_masses(schedule, step, summed_terms(schedule, step, values))


def summed_terms(
    schedule: Schedule, step: Array, values: UInt[Array, "slot lane"]
) -> Int32[Array, "state width lane"]:
    most_states, num_states = at(schedule.most_states, step), at(schedule.num_states, step)[:, None]
    unroll_to = unroll_states(schedule)

    def add_term(term: Array, sums: Array) -> Array:
        rows = locate(schedule.lookups, at(schedule.first_term, step) + term, values)

        def add_state(state: Array, sums: Array) -> Array:
            entries = take(schedule.lookups.entries, rows + jnp.minimum(state, num_states - 1))
            return put(sums, state, add_entries(at(sums, state), entries)[None])

        return repeat(most_states, add_state, sums, unroll_to=unroll_to)

    states = jnp.arange(schedule.most_summed_states, dtype=jnp.int32)[:, None, None]
    sums = jnp.where(states < num_states, 0, IMPOSSIBLE)
    sums = jnp.broadcast_to(sums, (len(states), len(num_states), values.shape[1]))
    return repeat(at(schedule.num_terms, step), add_term, sums)


def to_masses(
    schedule: Schedule, step: Array, sums: Int32[Array, "state width lane"]
) -> UInt32[Array, "state width lane"]:
    if schedule.fraction_bits is None:
        return jnp.where(sums == IMPOSSIBLE, 0, sums).astype(jnp.uint32)

    most_states, num_states = at(schedule.most_states, step), at(schedule.num_states, step)[:, None]
    unroll_to = unroll_states(schedule)
    least = repeat(
        most_states, lambda k, low: jnp.minimum(low, at(sums, k)), sums[0], unroll_to=unroll_to
    )
    # The likeliest state gets as much mass as leaves room for the others in 32 bits.
    headroom = (32 - lax.clz(num_states - 1)).astype(jnp.uint32)
    bits = jnp.asarray(schedule.fraction_bits)
    costs = jnp.minimum(sums - least, 32 << bits) << (FRACTION_BITS - bits)
    return jnp.where(sums == IMPOSSIBLE, 0, Cost.of(costs).exp2() >> headroom)


def unroll_states(schedule: Schedule) -> int | None:
    return None if schedule.unroll_depth is None else schedule.most_summed_states


def by_variable(schedule: Schedule, values: UInt[Array, "slot lane"]) -> UInt[Array, "var lane"]:
    return take(values, jnp.asarray(schedule.slots))


def by_slot(schedule: Schedule, values: UInt[Array, "var lane"]) -> UInt[Array, "slot lane"]:
    return take(values, jnp.asarray(schedule.holders))
