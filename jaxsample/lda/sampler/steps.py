"""Wide steps: redraw many tokens while the counts stand still, and then move them in the counts.

Training and inference both run these steps, each with its own conditional. In NumPy a step is

    new = [draw(weights(token, counts)) for token in step]
    for table, rows in (n_dk, documents), (n_wk, words):
        np.add.at(table, (rows, old), -1)
        np.add.at(table, (rows, new), +1)

A GPU treats it as whole arrays, over all parts at once. A CPU draws the same topics a tile of
tokens at a time, so that their weights stay in the first-level cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import UInt, UInt32

from jaxsample.core.indexing import at, put, stored
from jaxsample.lda.sampler.draw import Stage
from jaxsample.lda.sampler.tables import CountTable
from jaxsample.runtime.xla import as_one_kernel

Result = TypeVar("Result")

TILE = 64
"""How many tokens a CPU draws at once. A step has one lane, or a multiple of this."""


class Tokens(NamedTuple):
    """A part's tokens fill the first `sizes` lanes of each step. The other lanes hold zeros."""

    documents: UInt[Any, "parts steps lanes"]
    """Each token's row in the table of documents."""
    words: UInt[Any, "parts steps lanes"]
    sizes: UInt32[Any, "parts steps"]
    numbers: UInt32[Any, "parts steps lanes"] | None = None


class Counts(NamedTuple):
    """Tokens by topic: in each document, of each word, and in all. None is a table not moved."""

    documents: Any
    words: Any = None
    totals: Any = None


class TokenBatch(NamedTuple):
    """Tokens that are drawn together."""

    documents: UInt32[Array, " tokens"]
    words: UInt32[Array, " tokens"]
    topics: UInt32[Array, " tokens"]
    numbers: UInt32[Array, " tokens"]
    """What their random bits follow from: `Tokens.numbers`, or else their places in the lanes."""


Conditional: TypeAlias = Callable[[Counts], Callable[[TokenBatch, Stage], Array]]
"""From the counts at the start of a step to a function that draws new topics for its tokens."""


class Steps(NamedTuple):
    """`length` steps of every part, from the `first` on. They are whole blocks, or lie in one."""

    first: UInt32[Any, ""]
    length: int
    per_block: int
    is_tiled: bool


def run_steps(
    conditional: Conditional, tokens: Tokens, topics: Array, counts: Counts, steps: Steps
) -> tuple[UInt[Array, "parts steps lanes"], Counts]:
    """Redraw the tokens of some steps, and return the new topics and counts."""
    return (_run_tiled if steps.is_tiled else _run_wide)(conditional, tokens, topics, counts, steps)


def natively(is_tiled: bool, update: Callable[[Any], Result], arrays: Any) -> Result:
    """`update(arrays)`, on a CPU as one routine: a kernel for each operation is slow to compile."""
    return (as_one_kernel(update, in_place=arrays) if is_tiled else update)(arrays)


def _run_wide(
    conditional: Conditional, tokens: Tokens, topics: Array, counts: Counts, steps: Steps
) -> tuple[Array, Counts]:
    num_parts, num_steps, num_lanes = topics.shape
    part, lane = (lax.broadcasted_iota(np.uint32, (num_parts, num_lanes), axis) for axis in (0, 1))

    def step(turn: Array, carry: tuple[Array, Counts]) -> tuple[Array, Counts]:
        (topics, counts), number = carry, steps.first + turn.astype(np.uint32)
        index = functools.partial(lax.dynamic_index_in_dim, index=number, axis=1, keepdims=False)
        (*rows, sizes, numbers), old = jax.tree.map(index, (tokens, topics))
        numbers = (part * num_steps + number) * num_lanes + lane if numbers is None else numbers
        batch = TokenBatch(*(field.ravel().astype(np.uint32) for field in (*rows, old, numbers)))
        new = conditional(counts)(batch, lambda compute: compute())
        new = lax.optimization_barrier(
            jnp.where((lane < sizes[:, None]).ravel(), new, batch.topics)
        )
        counts = _each_table(
            lambda table, moves: table.apply(*map(jnp.concatenate, zip(*moves, strict=True))),
            counts,
            _moves(counts, batch, new),
        )
        new = new.reshape(old.shape).astype(old.dtype)
        return lax.dynamic_update_index_in_dim(topics, new, number, 1), counts

    return lax.fori_loop(0, steps.length, step, (topics, counts))


def _run_tiled(
    conditional: Conditional, tokens: Tokens, topics: Array, counts: Counts, steps: Steps
) -> tuple[Array, Counts]:
    num_parts, num_steps, num_lanes = topics.shape
    run = np.uint32(min(steps.per_block, steps.length))
    part, phase = _z_order(num_parts, steps.length // int(run))
    blocks = (part * num_steps + phase * run).astype(np.uint32)
    tile, (flat, old) = min(TILE, num_lanes), jax.tree.map(jnp.ravel, (tokens, topics))

    def batch_at(slot: Array, length: int) -> TokenBatch:
        fields = flat.documents, flat.words, old, flat.numbers
        batch = TokenBatch(*jax.tree.map(lambda field: _window(field, slot, length), fields))
        is_numbered = batch.numbers is not None
        return batch if is_numbered else batch._replace(numbers=slot + lax.iota(np.uint32, length))

    def step(turn: Array, carry: tuple[Array, Counts]) -> tuple[Array, Counts]:
        number = steps.first + at(blocks, lax.div(turn, run)) + lax.rem(turn, run)
        first, size = number * num_lanes, at(flat.sizes, number)
        draw, stage = conditional(carry[1]), functools.partial(stored, size > 0)

        def draw_tile(number: Any, new: Array) -> Array:
            batch = batch_at(first + number * tile, tile)
            keep = functools.partial(lax.select, number * tile + lax.iota(np.uint32, tile) < size)
            # Unmasked, LLVM would unroll each copy into scalars, slow to compile and to run.
            masked = jax.tree.map(lambda field: keep(field, lax.full_like(field, 0)), batch)
            drawn = keep(draw(masked, stage), batch.topics)
            return put(new, first + number * tile, drawn.astype(new.dtype))

        def move(lane: Any, counts: Counts) -> Counts:
            moves = _moves(counts, batch_at(first + lane, 1), _window(new, first + lane, 1))
            return _each_table(_apply_singly, counts, moves)

        if num_lanes == 1:  # the exact sampler
            new = draw_tile(np.uint32(0), carry[0])
            return new, move(np.uint32(0), carry[1])
        new = _loop(lax.div(size + (tile - 1), np.uint32(tile)), draw_tile, carry[0])
        return new, _loop(size, move, carry[1])

    new, counts = _loop(num_parts * steps.length, step, (old, counts))
    return new.reshape(topics.shape), counts


def _z_order(num_parts: int, num_phases: int) -> tuple[np.ndarray, np.ndarray]:
    """The parts and phases of some blocks, along a curve that keeps their rows in cache.

    Under the Gray code's pairing, any two blocks that share rows still come in the order of their
    phases.
    """
    part, phase = np.indices((num_parts, num_phases)).reshape(2, -1)
    bits = [number >> bit & 1 for bit in range(num_parts.bit_length()) for number in (part, phase)]
    order = np.lexsort(bits)
    return part[order], phase[order]


def _moves(counts: Counts, batch: TokenBatch, new: Array) -> Counts:
    """For each table, the changes that take the tokens out and those that put them back."""
    moved = (new != batch.topics).astype(np.int32)

    def of_table(table: CountTable, rows: Array) -> Any:
        return table.changes(rows, batch.topics, -moved), table.changes(rows, new, moved)

    return _each_table(of_table, counts, Counts(batch.documents, batch.words, np.uint32(0)))


def _apply_singly(table: CountTable, moves: Any) -> CountTable:
    for cells, additions in moves:
        table = table.add_to_word(cells[0], additions[0])
    return table


def _each_table(
    function: Callable[[CountTable, Any], Any], counts: Counts, others: Counts
) -> Counts:
    pairs = zip(counts, others, strict=True)
    return Counts(*(None if table is None else function(table, other) for table, other in pairs))


def _loop(count: Any, body: Callable, carry: Any) -> Any:
    """A loop with an unsigned counter. XLA clamps every index, and these need half the clamp."""
    count = lax.convert_element_type(count, np.uint32)

    def turn(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, body(*state)

    return lax.while_loop(lambda state: state[0] < count, turn, (np.uint32(0), carry))[1]


def _window(array: Array, start: Array, length: int) -> Array:
    window = lax.dynamic_slice_in_dim(array, start, length, allow_negative_indices=False)
    return window.astype(np.uint32)
