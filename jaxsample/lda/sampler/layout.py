"""Cut a corpus into blocks and steps. The cut depends on the corpus alone, never on hardware.

Documents are split into P parts, and so are words (Yan, Xu and Qi 2009). A sweep has P phases of a
few steps each, and in phase r part p of the documents meets part `p ^ gray(r)` of the words. The P
blocks of a phase share no document and no word, so a GPU runs them as one wide array, and cores or
devices run them side by side. Under this pairing each of W devices keeps its words for P / W phases
on end, so they need to meet only W times a sweep.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int32, Integer, UInt, UInt32

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.sampler.steps import TILE, Tokens
from jaxsample.lda.sampler.tables import Groups, Table
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import num_cores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STEPS_PER_SWEEP = 32
"""A step takes about one part in this many of a document or word, or less in a huge corpus."""

_LEAST_STEPS_PER_BLOCK = 2  # the copies of a word in a document are all in one block
_USUAL_PARTS, _MOST_PARTS = 16, 64
_LEAST_BLOCK, _LARGE_BLOCK = 2**10, 2**15  # tokens
_MOST_PADDING = 1.25  # the largest block over the mean block
_TOKEN_OVERHEAD = 80  # the work that a token costs at any K, in topics weighed
_TOPICS_PER_LOOKUP = 10
_CACHE_LINE = 64


class Partition(NamedTuple):
    """The documents or the words, dealt largest first to and fro across the parts."""

    part: UInt[Any, " items"]
    rank: Int32[Any, " items"]
    """Each item's place within its part."""

    @classmethod
    def of(cls, sizes: np.ndarray, num_parts: int) -> "Partition":
        order = np.empty(len(sizes), np.int32)
        order[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes))
        rank, seat = np.divmod(order, num_parts)
        return cls(np.where(rank % 2, num_parts - 1 - seat, seat).astype(np.uint8), rank)

    def rows(self, num_parts: int | None = None) -> Int32[np.ndarray, " items"]:
        """Each item's row in the whole table, or in a device's share of `num_parts` parts."""
        part = self.part.astype(np.int32)
        return (part % num_parts if num_parts else part) * (self.rank.max() + 1) + self.rank


class TableShape(NamedTuple):
    num_items: int
    rows_per_part: int
    largest: int
    """No count can be larger, even with its seeds."""
    num_long_rows: int
    """In each part. A histogram of the counts leaves them out, and so stays short."""
    longest_short_row: int

    @classmethod
    def of(cls, sizes: np.ndarray, num_parts: int, room: int = 0) -> "TableShape":
        by_rank = np.append(np.sort(sizes)[::-num_parts], 0)
        num_long = int(np.argmin(by_rank + num_parts * np.arange(len(by_rank))))
        longest, longest_short = by_rank[[0, num_long]].tolist()
        return cls(len(sizes), len(by_rank) - 1, max(longest, room), num_long, longest_short)


class Shape(NamedTuple):
    """What a kernel is compiled for."""

    groups: Groups
    documents: TableShape
    words: TableShape
    num_parts: int
    num_devices: int
    """How many devices share the parts: a power of two. Any others have empty parts."""
    is_shared: bool
    """Whether the kernels run on a mesh, each on its own device's share of the arrays."""
    is_exact: bool
    is_tiled: bool

    @property
    def parts_per_device(self) -> int:
        return self.num_parts // self.num_devices

    def zeros(self, table: TableShape) -> Table:
        """One device's share of a table."""
        return Table.zeros(self.parts_per_device * table.rows_per_part, table.largest, self.groups)


class Seeds(NamedTuple):
    """Pseudo-counts: the sampler sees `amounts` more tokens of these `words` in these `topics`."""

    words: UInt32[Any, " seeds"]
    topics: UInt32[Any, " seeds"]
    amounts: Int32[Any, " seeds"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """A corpus as the collapsed sampler reads it. It can be an argument of a jitted function."""

    shape: Shape = dataclasses.field(metadata={"static": True})
    tokens: Tokens
    seeds: Seeds | None
    """Their words are given as rows of the whole table."""
    documents: Partition
    words: Partition
    numbers: UInt32[Any, "parts steps lanes"]
    """Each token's place in the corpus. An empty lane has the place after the last."""

    @property
    def num_parts(self) -> int:
        return self.shape.num_parts

    @property
    def topic_dtype(self) -> np.dtype:
        return np.min_scalar_type(self.shape.groups.num_topics - 1)

    def for_kernels(self) -> "Layout":
        """Without the arrays that only the host reads."""
        return dataclasses.replace(self, documents=None, words=None, numbers=None)  # type: ignore[arg-type]

    def spread(self, assignments: Integer[np.ndarray, " tokens"]) -> np.ndarray:
        """Topics in corpus order, moved to the lanes of their tokens."""
        topics = np.empty(self.numbers.shape, self.topic_dtype)

        def spread_part(part: int) -> None:
            topics[part] = assignments.take(self.numbers[part], mode="clip")

        on_all_cores(spread_part, range(len(topics)))
        return topics

    def count(self, topics: np.ndarray) -> list[Table]:
        """n_dk and n_wk of some spread topics. On the host that needs no compiling."""
        shape, phases = self.shape, np.arange(self.num_parts)
        steps = np.arange(topics.shape[1]).reshape(self.num_parts, -1)

        def count_part(table: Table, rows: np.ndarray, part: int, blocks: np.ndarray) -> None:
            share = table.packed.reshape(len(topics) // shape.parts_per_device, -1)
            for block in zip(blocks, steps, strict=True):
                filled = np.arange(topics.shape[2]) < self.tokens.sizes[block][:, None]
                fields = (field[block].astype(np.uint32) for field in (rows, topics))
                cells, additions = table.changes(*fields, filled)
                np.add.at(share[part // shape.parts_per_device], cells.ravel(), additions.ravel())

        documents, words = (
            Table.zeros(len(topics) * table.rows_per_part, table.largest, shape.groups, np)
            for table in (shape.documents, shape.words)
        )

        def count_both(part: int) -> None:
            count_part(documents, self.tokens.documents, part, np.full_like(phases, part))
            count_part(words, self.tokens.words, part, part ^ gray(phases))

        on_all_cores(count_both, range(self.num_parts))
        return [documents, words]

    def collect(self, topics: UInt[Any, "parts steps lanes"]) -> np.ndarray:
        """The inverse of `spread`."""
        topics, numbers = np.asarray(topics), np.asarray(self.numbers)
        assignments = np.empty(np.sum(self.tokens.sizes, dtype=np.uint32) + 1, self.topic_dtype)

        def collect_part(part: int) -> None:
            assignments[numbers[part]] = topics[part]

        on_all_cores(collect_part, range(len(topics)))
        return assignments[:-1]


def lay_out(
    counts: "csr_array",
    num_topics: int,
    *,
    num_steps: int | None = STEPS_PER_SWEEP,
    num_parts: int | None = None,
    seeds: Seeds | None = None,
    num_devices: int = 1,
) -> Layout:
    """Lay out a canonical matrix of counts, documents by words, for the current kind of device.

    `num_steps=None` gives one token a step, in corpus order: the exact collapsed sampler.
    `num_parts`, a power of two, is chosen from the size of the corpus unless it is given.
    With several devices the kernels must run under `jax.shard_map`, as they do in `fit`.
    """
    lengths, frequencies = _sums(counts)
    num_tokens = int(lengths.sum())
    if is_exact := num_steps is None:
        num_parts = 1
    elif num_parts not in (None, *(2**power for power in range(9))):
        raise ArgumentError(f"num_parts must be a power of two up to 256, not {num_parts!r}.")
    for parts in [num_parts] if num_parts else _parts_to_try(num_tokens, frequencies.max()):
        documents, words = Partition.of(lengths, parts), Partition.of(frequencies, parts)
        block_sizes = _block_sizes(counts, documents, words, parts)
        if block_sizes.max() <= _MOST_PADDING * block_sizes.mean():
            break

    room = 0
    if seeds is not None:
        room = int((frequencies[seeds.words] + seeds.amounts).max())
        seeds = seeds._replace(words=words.rows()[seeds.words].astype(np.uint32))
    tables = TableShape.of(lengths, parts), TableShape.of(frequencies, parts, room)
    busy = min(parts, 1 << num_devices.bit_length() - 1)
    is_tiled = not current_tiling().unroll
    shape = Shape(Groups(num_topics), *tables, parts, busy, num_devices > 1, is_exact, is_tiled)

    steps, lanes = num_tokens, 1
    if num_steps is not None:
        steps = max(-(-num_steps // parts), _LEAST_STEPS_PER_BLOCK)
        lanes = TILE * -(-int(block_sizes.max()) // (steps * TILE))
    _require_indices(shape, lanes)
    size = shape.parts_per_device * num_devices, parts * steps, lanes
    dtypes = (np.min_scalar_type(shape.parts_per_device * t.rows_per_part - 1) for t in tables)
    tokens = Tokens(
        *(_aligned_zeros(size, dtype) for dtype in dtypes), np.zeros(size[:2], np.uint32)
    )
    layout = Layout(shape, tokens, seeds, documents, words, np.empty(size, np.uint32))
    layout.numbers[parts:] = num_tokens
    _fill(layout, counts, lengths)
    return layout


def sweep_work(num_tokens: int, num_topics: int) -> float:
    """The work in a sweep, in the table lookups of `runtime.workers.mesh_for_steps`."""
    return num_tokens * (Groups(num_topics).width + _TOKEN_OVERHEAD) / _TOPICS_PER_LOOKUP


def gray(phase: Any) -> Any:
    """The Gray code, in which each number differs from the one before in a single bit."""
    return phase ^ phase >> 1


def _sums(counts: "csr_array") -> list[np.ndarray]:
    """Tokens in each document and of each word. A product is SciPy's one sum without a copy."""
    matrices = counts, counts.T
    sums = on_all_cores(lambda m: m @ np.ones(m.shape[1], np.int32), matrices)
    return [each.astype(np.int64) for each in sums]


def _require_indices(shape: Shape, num_lanes: int) -> None:
    """The cells of a device's tables, and of a wide step's sums, are numbered in 31 bits."""
    tables = (
        shape.parts_per_device * table.rows_per_part * shape.groups.width
        for table in (shape.documents, shape.words)
    )
    sums = 0 if shape.is_tiled else shape.parts_per_device * num_lanes * shape.groups.count
    require_count(
        "The number of cells in a table on one device", max(sums, *tables), most=2**31 - 1
    )


def _parts_to_try(num_tokens: int, most_frequent: int) -> list[int]:
    """Powers of two, from the most parts that leave each block enough tokens down to one."""
    most = max(_USUAL_PARTS, math.sqrt(num_tokens / _LARGE_BLOCK))
    most = min(most, _MOST_PARTS, math.sqrt(num_tokens / _LEAST_BLOCK), num_tokens / most_frequent)
    return [2**power for power in range(max(1, int(most)).bit_length())][::-1]


def _block_sizes(
    counts: "csr_array", documents: Partition, words: Partition, num_parts: int
) -> np.ndarray:
    """The number of tokens in each block, by part of the documents and part of the words."""

    def of_part(part: int) -> np.ndarray:
        cells = counts[documents.part == part].T
        return np.bincount(words.part, cells @ np.ones(cells.shape[1], np.int32), num_parts)

    return np.array(on_all_cores(of_part, range(num_parts)), np.int64)


def _fill(layout: Layout, counts: "csr_array", lengths: np.ndarray) -> None:
    """Write the tokens into their lanes, a part of the documents at a time to bound the memory.

    A block's tokens go round its steps in the order of the table with more rows. So the tokens of
    a short document or of a rare word, which lean on each other most, are seldom drawn together.
    """
    from scipy.sparse import csr_array

    shape, num_steps = layout.shape, layout.numbers.shape[1]
    steps = num_steps // shape.num_parts
    starts, num_tokens = (lengths.cumsum() - lengths).astype(np.uint32), lengths.sum()
    document_rows, word_rows = (
        partition.rows(shape.parts_per_device).astype(field.dtype)
        for partition, field in zip((layout.documents, layout.words), layout.tokens, strict=False)
    )
    by_word = not shape.is_exact and counts.shape[1] > counts.shape[0]
    keys = layout.words.rows() if by_word else layout.words.part.astype(np.int32)
    keys_per_part = shape.words.rows_per_part if by_word else 1

    def fill_part(part: int) -> None:
        members = np.flatnonzero(layout.documents.part == part)
        cells, sizes = counts[members], lengths[members]
        # Turning a matrix of one row, with a cell for each token, is a counting sort.
        words = cells.indices.repeat(cells.data)
        token = np.arange(len(words), dtype=np.uint32)
        row = token, keys[words], np.array([0, len(words)], np.int32)
        order = csr_array(row, shape=(1, shape.num_parts * keys_per_part)).tocsc()
        numbers = (starts[members] - (sizes.cumsum() - sizes).astype(np.uint32)).repeat(sizes)
        fields = document_rows[members].repeat(sizes), word_rows[words], numbers + token
        layout.numbers[part] = num_tokens
        for phase in range(shape.num_parts):
            other, turns = part ^ gray(phase), slice(phase * steps, (phase + 1) * steps)
            chosen = order.data[slice(*order.indptr[::keys_per_part][other : other + 2])]
            layout.tokens.sizes[part, turns] = (len(chosen) + np.arange(steps)[::-1]) // steps
            for target, field in zip((*layout.tokens[:2], layout.numbers), fields, strict=True):
                target[part, turns].T.flat[: len(chosen)] = field[chosen]

    on_all_cores(fill_part, range(shape.num_parts))


def on_all_cores(task: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(num_cores(), "jaxsample") as pool:
        return list(pool.map(task, items))


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, which lets JAX use them on a CPU without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
