"""The stepped sweep: take some tokens out of the counts, redraw them all, and put them back.

Training and inference both run this loop, each with its own conditional. It has two shapes that
draw the same topics. The wide one treats a step as whole arrays, which suits a GPU and `vmap`.
The tiled one is for `as_one_kernel` on a CPU: it draws a few tokens at a time, so that their
weights stay in the first-level cache, and changes one count at a time.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import UInt, UInt32

from jaxsample.core.bits import Seed, Word, random_bits
from jaxsample.core.indexing import at, put
from jaxsample.lda.sampler.draw import Read, Tree, draw_topics

TILE = 32
"""How many tokens the tiled sweep draws at once. A step has one lane, or a multiple of this."""


class Tokens(NamedTuple):
    """Tokens dealt into steps. Step s fills its first `sizes[s]` lanes; the rest hold zeros."""

    documents: UInt[Any, "*blocks steps lanes"]
    """Each token's row in the table of documents."""
    words: UInt[Any, "*blocks steps lanes"]
    """Each token's row in the table of words."""
    numbers: UInt32[Any, "*blocks steps lanes"]
    """Each token's counter for its random bits."""
    sizes: UInt32[Any, "*blocks steps"]


class Counts(NamedTuple):
    """Tokens by topic: in each document, of each word, and in all. None is a table not kept."""

    documents: Any
    words: Any = None
    totals: Any = None


Conditional: TypeAlias = Callable[[Counts], Callable[[Array, Array, Read], Array]]
"""From the counts of all other tokens to `weigh(documents, words, read)`."""


def sweep_steps(
    seed: Seed,
    sweep: Word,
    tokens: Tokens,
    topics: UInt[Array, "steps lanes"],
    counts: Counts,
    conditional: Conditional,
    tree: Tree,
    *,
    tiled: bool,
) -> tuple[UInt[Array, "steps lanes"], Counts]:
    """Redraw the topic of every token once, and return the new topics and counts."""
    num_steps, num_lanes = topics.shape
    tile = min(TILE, num_lanes) if tiled else num_lanes
    flat = jax.tree.map(_flatten, tokens)

    def step(number: Array, carry: tuple[Array, Counts]) -> tuple[Array, Counts]:
        topics, counts = carry
        first, size = number * num_lanes, at(flat.sizes, number)
        current = _Step(tree, flat, num_lanes, first, size)
        move = current.move_singly if tiled else current.move_together
        counts = move(topics, counts, lax.sub)
        weigh = conditional(counts)
        stage = functools.partial(_stored, size > 0) if tiled else lambda compute: compute()

        def redraw(turn: Word, topics: Array) -> Array:
            start = first + turn * tile
            documents, words, numbers = (_window(field, start, tile) for field in flat[:3])
            bits = stage(lambda: random_bits(seed, numbers, sweep))
            drawn = draw_topics(tree, functools.partial(weigh, documents, words), bits, stage)
            return put(topics, start, drawn.astype(topics.dtype))

        if tiled:
            topics = _loop(0, lax.div(size + (tile - 1), np.uint32(tile)), redraw, topics)
        else:
            topics = redraw(np.uint32(0), topics)
        return topics, move(topics, counts, lax.add)

    result = _loop(0, num_steps, step, jax.tree.map(_flatten, (topics, counts)))
    return jax.tree.map(lambda new, old: new.reshape(old.shape), result, (topics, counts))


def count_tokens(tokens: Tokens, topics: UInt[Array, "steps lanes"], counts: Counts) -> Counts:
    """`counts` with all of `tokens` added."""
    filled = lax.broadcasted_iota(np.uint32, topics.shape, 1) < tokens.sizes[:, None]
    rows = Counts(tokens.documents, tokens.words, np.zeros((), np.uint32))

    def add(table: Array, row: Array) -> Array:
        table_rows = table.reshape(-1, table.shape[-1])
        return table_rows.at[row, topics].add(filled.astype(table.dtype)).reshape(table.shape)

    return _for_tables(add, counts, rows)


class _Step(NamedTuple):
    """The `size` tokens of one step, which lie in the flattened `tokens` from `first` on."""

    tree: Tree
    tokens: Tokens
    num_lanes: int
    first: Array
    size: Array

    def move_together(self, topics: Array, counts: Counts, change: Callable) -> Counts:
        """Add or subtract the tokens by a scatter, whose order cannot matter in integers."""
        filled = lax.iota(np.uint32, self.num_lanes) < self.size

        def update(table: Array, cells: Array) -> Array:
            amounts = change(np.zeros((), table.dtype), filled.astype(table.dtype))
            return table.at[cells].add(
                amounts, mode="promise_in_bounds", wrap_negative_indices=False
            )

        return _for_tables(update, counts, self._cells(topics, self.first, self.num_lanes))

    def move_singly(self, topics: Array, counts: Counts, change: Callable) -> Counts:
        """The same, token by token. Inside one kernel these updates are in place."""

        def update(table: Array, cell: Array) -> Array:
            count = lax.dynamic_slice_in_dim(table, cell[0], 1)
            return put(table, cell[0], change(count, np.ones((), table.dtype)))

        def move(slot: Array, counts: Counts) -> Counts:
            return _for_tables(update, counts, self._cells(topics, slot, 1))

        return _loop(self.first, self.first + self.size, move, counts)

    def _cells(self, topics: Array, start: Array, length: int) -> Counts:
        """Where in each flattened table some consecutive tokens are counted."""
        document, word, topic = (_window(f, start, length) for f in (*self.tokens[:2], topics))
        return Counts(document * self.tree.width + topic, word * self.tree.width + topic, topic)


def _for_tables(update: Callable[[Array, Array], Array], counts: Counts, where: Counts) -> Counts:
    pairs = zip(counts, where, strict=True)
    return Counts(*(None if table is None else update(table, cells) for table, cells in pairs))


def _stored(always: Array, compute: Callable) -> Any:
    """`compute()`, written to memory. `always` is true, but only at run time.

    XLA's CPU compiler would otherwise fuse the stages of a draw and repeat their work many times
    over. Before JAX 0.11.2 only a conditional stops it.
    """
    compute = jax.jit(compute)  # traced once for both uses

    def never() -> Any:
        return jax.tree.map(lambda like: lax.full(like.shape, 0, like.dtype), compute.eval_shape())

    return lax.cond(always, compute, never)


def _loop(start: Any, stop: Any, body: Callable, carry: Any) -> Any:
    """A loop with an unsigned counter. XLA clamps every index, and these need half the clamp."""
    start, stop = (lax.convert_element_type(end, np.uint32) for end in (start, stop))

    def turn(state: tuple[Array, Any]) -> tuple[Array, Any]:
        return state[0] + 1, body(*state)

    return lax.while_loop(lambda state: state[0] < stop, turn, (start, carry))[1]


def _window(array: Array, start: Array, length: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, length).astype(np.uint32)


def _flatten(array: Array) -> Array:
    return array.ravel()
