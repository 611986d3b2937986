"""Deal a corpus into blocks and steps. The deal depends on the corpus and K, never on hardware.

Documents are dealt into P parts, and so are words. A sweep has P phases, and in phase r part p of
the documents meets part (p + r) % P of the words. The P blocks of a phase share no document and no
word, so cores can sweep them side by side, and a GPU as one wide array.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer, UInt
from numpy.typing import DTypeLike

from jaxsample.core.checks import require_count
from jaxsample.lda.sampler.draw import Tree
from jaxsample.lda.sampler.steps import TILE, Counts, Tokens

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STEPS_PER_SWEEP = 512
"""A step takes about one part in this many of any document or word."""

_USUAL_PARTS, _MOST_PARTS = 4, 16
_TOKENS_PER_FETCH = 24
_LARGE_PART = 2**22  # tokens
_LEAST_BLOCK_WORK = 1e7  # in topics weighed: a millisecond or two, or a call is not worth its cost
_TOKEN_OVERHEAD = 80  # the work that a token costs at any K, in the same unit
_TOPICS_PER_LOOKUP = 10
_MOST_PADDING = 1.25  # the largest block over the mean block
_CACHE_LINE = 64


class Deal(NamedTuple):
    """Where the documents, or the words, lie in a table of shape (parts, rows, topics)."""

    part: Integer[Any, " items"]
    row: Integer[Any, " items"]

    def collect(self, table: Any, num_topics: int) -> np.ndarray:
        """The rows of `table`, or of a list of its parts, in the caller's order and unpadded."""
        parts = [np.asarray(part) for part in table]
        items = np.full((len(parts), len(parts[0])), len(self.row))  # a spare row takes the padding
        items[self.part, self.row] = np.arange(len(self.row))
        rows = np.empty((len(self.row) + 1, num_topics), parts[0].dtype)
        for places, part in zip(items, parts, strict=True):
            rows[places] = part[:, :num_topics]
        return rows[:-1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """A corpus as the collapsed sampler reads it. It can be an argument of a jitted function."""

    tokens: Tokens
    """Blocks by phase, then by part of the documents. `numbers` are places in the corpus."""
    documents: Deal
    words: Deal
    num_tokens: int = dataclasses.field(metadata={"static": True})
    tree: Tree = dataclasses.field(metadata={"static": True})

    @property
    def num_parts(self) -> int:
        return len(self.tokens.sizes)

    @property
    def topic_dtype(self) -> np.dtype:
        return np.min_scalar_type(self.tree.num_topics - 1)

    def table_shape(self, deal: Deal) -> tuple[int, int, int]:
        return self.num_parts, -(-len(deal.part) // self.num_parts), self.tree.width

    def spread(self, assignments: Integer[np.ndarray, " tokens"]) -> np.ndarray:
        """Topics in corpus order, moved to the places of their tokens."""
        topics = np.empty(self.tokens.numbers.shape, self.topic_dtype)
        for block in np.ndindex(topics.shape[:2]):
            topics[block] = assignments[self.tokens.numbers[block]]
        return topics

    def collect(self, topics: UInt[Any, "phases parts steps lanes"]) -> np.ndarray:
        """The inverse of `spread`."""
        assignments = np.empty(self.num_tokens, self.topic_dtype)
        for phase, part in np.ndindex(self.num_parts, self.num_parts):
            filled = self.filled(phase, part)
            numbers = np.asarray(self.tokens.numbers)[phase, part]
            assignments[numbers[filled]] = np.asarray(topics[phase][part])[filled]
        return assignments

    def count(self, topics: np.ndarray, dtypes: Sequence[DTypeLike]) -> Counts:
        """The tables of some spread `topics`, on the host."""
        documents, words = (
            np.zeros(self.table_shape(deal), dtype)
            for deal, dtype in zip((self.documents, self.words), dtypes, strict=True)
        )
        for phase, part in np.ndindex(self.num_parts, self.num_parts):
            filled = self.filled(phase, part)
            tables = documents[part], words[self.words_part(phase, part)]
            for table, rows in zip(tables, self.tokens, strict=False):
                cells = rows[phase, part][filled].astype(np.intp) * self.tree.width
                np.add.at(table.ravel(), cells + topics[phase, part][filled], table.dtype.type(1))
        return Counts(documents, words, documents.sum(axis=(0, 1), dtype=np.int32))

    def collect_tables(self, documents: Any, words: Any) -> tuple[np.ndarray, np.ndarray]:
        num_topics = self.tree.num_topics
        return self.documents.collect(documents, num_topics), self.words.collect(words, num_topics)

    def words_part(self, phase: int, part: int) -> int:
        """The part of the words that a part of the documents meets in a phase."""
        return (part + phase) % self.num_parts

    def filled(self, phase: int, part: int) -> np.ndarray:
        """Which lanes of a block hold a token."""
        sizes = np.asarray(self.tokens.sizes)[phase, part]
        return np.arange(self.tokens.numbers.shape[-1]) < sizes[:, None]


def lay_out(
    counts: "csr_array",
    num_topics: int,
    *,
    num_steps: int | None = STEPS_PER_SWEEP,
    num_parts: int | None = None,
) -> Layout:
    """Lay out a canonical matrix of counts, documents by words.

    `num_steps=None` gives one token a step, in corpus order: the exact collapsed sampler.
    `num_parts` is chosen from the amount of work unless it is given.
    """
    tree = Tree(num_topics)
    lengths, frequencies = counts.sum(axis=1), counts.sum(axis=0)
    num_tokens = int(lengths.sum())
    if num_steps is None:
        num_steps, num_parts = num_tokens, 1
    for parts in [num_parts] if num_parts else _parts_to_try(num_tokens, max(counts.shape), tree):
        documents, words = _deal(lengths, parts), _deal(frequencies, parts)
        block_sizes = _block_sizes(counts, documents, words, parts)
        if block_sizes.max() <= _MOST_PADDING * block_sizes.mean():
            break

    steps = -(-num_steps // parts)
    lanes = -(-int(block_sizes.max()) // steps)
    shape = (parts, parts, steps, lanes if lanes == 1 else TILE * -(-lanes // TILE))
    tokens = Tokens(
        documents=_aligned_zeros(shape, np.min_scalar_type(documents.row.max())),
        words=_aligned_zeros(shape, np.min_scalar_type(words.row.max())),
        numbers=_aligned_zeros(shape, np.dtype(np.uint32)),
        sizes=((block_sizes[..., None] + np.arange(steps)[::-1]) // steps).astype(np.uint32),
    )
    layout = Layout(tokens, documents, words, num_tokens, tree)
    for deal in (documents, words):
        cells = math.prod(layout.table_shape(deal)[1:])
        require_count("The number of cells in one part of a count table", cells, most=2**31 - 1)
    # At large K the time goes into fetching rows, so the larger table is the one read in order.
    _fill(layout, counts, by_word=lanes > 1 and counts.shape[1] > counts.shape[0])
    return layout


def step_work(num_tokens: int, num_steps: int, tree: Tree) -> float:
    """The work in one step, in the table lookups of `runner.driver.mesh_for_steps`."""
    return num_tokens / num_steps * (tree.width + _TOKEN_OVERHEAD) / _TOPICS_PER_LOOKUP


def _parts_to_try(num_tokens: int, num_rows: int, tree: Tree) -> list[int]:
    """Powers of two, from the most parts that leave each block enough work down to one."""
    blocks = num_tokens * (tree.width + _TOKEN_OVERHEAD) / _LEAST_BLOCK_WORK
    most = min(_MOST_PARTS, math.sqrt(blocks), num_tokens / (STEPS_PER_SWEEP * 4 * TILE))
    # Every phase fetches the tables from memory again, which few tokens a row do not repay.
    # A huge corpus gets many parts all the same, so that it can be shared among many devices.
    part_size = min(num_rows * _TOKENS_PER_FETCH, _LARGE_PART)
    most = min(most, max(_USUAL_PARTS, num_tokens / part_size))
    return [2**power for power in range(max(1, int(most)).bit_length())][::-1]


def _deal(sizes: np.ndarray, num_parts: int) -> Deal:
    """Deal items, largest first, to and fro across the parts, which evens out their tokens."""
    rank = np.empty(len(sizes), np.int32)
    rank[np.argsort(-sizes.astype(np.int64), kind="stable")] = np.arange(len(sizes))
    row, seat = np.divmod(rank, num_parts)
    return Deal(np.where(row % 2, num_parts - 1 - seat, seat).astype(np.uint8), row)


def _block_sizes(counts: "csr_array", documents: Deal, words: Deal, num_parts: int) -> np.ndarray:
    """The number of tokens in each block, by phase and by part of the documents."""
    sizes = np.empty((num_parts, num_parts), np.int64)
    for part in range(num_parts):
        frequencies = (documents.part == part).astype(counts.dtype) @ counts
        sizes[:, part] = np.roll(np.bincount(words.part, frequencies, num_parts), -part)
    return sizes


def _fill(layout: Layout, counts: "csr_array", by_word: bool) -> None:
    """Write the tokens into their blocks, one part of the documents at a time to bound the memory.

    A block's tokens are sorted by word or by document and go round the steps. So the copies of a
    word in a document land in different steps, and a lane reads one row for many steps running.
    """
    num_parts, _, num_steps, num_lanes = layout.tokens.numbers.shape
    token_ends = counts.data.cumsum(dtype=np.int32)
    numbered = type(counts)((token_ends, counts.indices, counts.indptr), counts.shape)
    for part in range(num_parts):
        members = np.flatnonzero(layout.documents.part == part)
        cells, ends = (
            (matrix[members].tocsc() if by_word else matrix[members]).tocoo(copy=False)
            for matrix in (counts, numbered)
        )
        document_rows, word_parts = layout.documents.row[members], layout.words.part[cells.col]
        for phase in range(num_parts):
            chosen = np.flatnonzero(word_parts == layout.words_part(phase, part))
            copies = cells.data[chosen]
            by_cell = (
                document_rows[cells.row[chosen]],
                layout.words.row[cells.col[chosen]],
                ends.data[chosen] - copies.cumsum(dtype=np.int32),
            )
            for field, values in zip(layout.tokens, by_cell, strict=False):
                values = values.astype(field.dtype).repeat(copies)
                if field is layout.tokens.numbers:
                    values += np.arange(len(values), dtype=np.uint32)
                values.resize(num_lanes * num_steps, refcheck=False)  # pads with zeros
                field[phase, part] = values.reshape(num_lanes, num_steps).T


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, which lets JAX use them on a CPU without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
