"""Cut a corpus into blocks and steps. The cut depends on the corpus alone, never on hardware."""

import math
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.sampler.layout import (
    Layout,
    Partition,
    Seeds,
    Shape,
    TableShape,
    gray,
    on_all_cores,
)
from jaxsample.lda.sampler.steps import TILE, Tokens
from jaxsample.lda.sampler.tables import CountTable, TopicGroups
from jaxsample.runtime.tiling import current_tiling

STEPS_PER_SWEEP = 32
"""A step takes about one part in this many of a document or word, or less in a huge corpus."""

_SHORT_DOCUMENT, _STEPS_FOR_SHORT_DOCUMENTS = 16, 128
"""In a short document a token's topic rests on its word, and a word's tokens that share a step miss
each other's moves. That lowers the log joint in proportion to the width of a step."""

_LEAST_STEPS_PER_BLOCK = 2  # the copies of a word in a document are all in one block
_USUAL_PARTS, _MOST_PARTS = 16, 64
_LEAST_BLOCK, _LARGE_BLOCK = 2**10, 2**15  # tokens
_MOST_PADDING = 1.25  # the largest block over the mean block
_TOKEN_OVERHEAD = 80  # the work that a token costs at any K, in topics weighed
_TOPICS_PER_LOOKUP = 10
_CACHE_LINE = 64


def lay_out(
    counts: csr_array,
    num_topics: int,
    *,
    num_steps: int | Literal["auto"] | None = "auto",
    num_parts: int | None = None,
    seeds: Seeds | None = None,
    num_devices: int = 1,
) -> Layout:
    """Lay out a canonical matrix of counts, documents by words, for the current kind of device.

    `num_steps`, in a sweep, is by default 32, or 128 where documents are short.
    `None` gives one token a step, in corpus order: the exact collapsed sampler.
    `num_parts`, a power of two, is chosen from the size of the corpus unless it is given.
    With several devices the kernels must run under `jax.shard_map`, as they do in `fit`.
    """
    lengths, frequencies = _sums(counts)
    num_tokens = int(lengths.sum())
    if num_steps == "auto":
        is_short = np.square(lengths).sum() <= _SHORT_DOCUMENT * num_tokens
        num_steps = _STEPS_FOR_SHORT_DOCUMENTS if is_short else STEPS_PER_SWEEP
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
    shape = Shape(
        TopicGroups(num_topics), *tables, parts, busy, num_devices > 1, is_exact, is_tiled
    )

    steps, lanes = num_tokens, 1
    if num_steps is not None:
        steps = max(-(-num_steps // parts), _LEAST_STEPS_PER_BLOCK)
        lanes = TILE * -(-int(block_sizes.max()) // (steps * TILE))
    _require_indices(shape, lanes)
    size = shape.parts_per_device * num_devices, parts * steps, lanes
    rows = [
        _aligned_zeros(size, np.min_scalar_type(shape.parts_per_device * table.rows_per_part - 1))
        for table in tables
    ]
    tokens = Tokens(rows[0], rows[1], sizes=np.zeros(size[:2], np.uint32))
    layout = Layout(shape, tokens, seeds, documents, words, np.empty(size, np.uint32))
    layout.numbers[parts:] = num_tokens
    _fill(layout, counts, lengths)
    return layout


def sweep_work(num_tokens: int, num_topics: int) -> float:
    """The work in a sweep, in the table lookups of `runtime.workers.mesh_for_steps`."""
    return num_tokens * (TopicGroups(num_topics).width + _TOKEN_OVERHEAD) / _TOPICS_PER_LOOKUP


def _sums(counts: csr_array) -> list[np.ndarray]:
    """Tokens in each document and of each word. A product is SciPy's one sum without a copy."""
    matrices = counts, counts.T
    sums = on_all_cores(lambda m: m @ np.ones(m.shape[1], np.int32), matrices)
    return [each.astype(np.int64) for each in sums]


def _require_indices(shape: Shape, num_lanes: int) -> None:
    """The cells of a device's tables, and of a wide step's sums, are numbered in 31 bits."""
    tables = (
        table.rows_per_part * CountTable.zeros(1, table.largest, shape.groups, np).packed.size
        for table in (shape.documents, shape.words)
    )
    sums = 0 if shape.is_tiled else num_lanes * shape.groups.number
    cells = shape.parts_per_device * max(sums, *tables)
    require_count("The number of cells in a table on one device", cells, most=2**31 - 1)


def _parts_to_try(num_tokens: int, most_frequent: int) -> list[int]:
    """Powers of two, from the most parts that leave each block enough tokens down to one."""
    most = max(_USUAL_PARTS, math.sqrt(num_tokens / _LARGE_BLOCK))
    most = min(most, _MOST_PARTS, math.sqrt(num_tokens / _LEAST_BLOCK), num_tokens / most_frequent)
    return [2**power for power in range(max(1, int(most)).bit_length())][::-1]


def _block_sizes(
    counts: csr_array, documents: Partition, words: Partition, num_parts: int
) -> np.ndarray:
    """The number of tokens in each block, by part of the documents and part of the words."""

    def of_part(part: int) -> np.ndarray:
        cells = counts[documents.part == part].T
        return np.bincount(words.part, cells @ np.ones(cells.shape[1], np.int32), num_parts)

    return np.array(on_all_cores(of_part, range(num_parts)), np.int64)


def _fill(layout: Layout, counts: csr_array, lengths: np.ndarray) -> None:
    """Write the tokens into their lanes, a part of the documents at a time to bound the memory.

    A block's tokens go round its steps in the order of the table with more rows. So the tokens of
    a short document or of a rare word, which lean on each other most, are seldom drawn together.
    """
    shape, steps = layout.shape, layout.numbers.shape[1] // layout.num_parts
    starts, num_tokens = (lengths.cumsum() - lengths).astype(np.uint32), lengths.sum()
    document_rows, word_rows = (
        partition.rows(shape.parts_per_device).astype(field.dtype)
        for partition, field in zip(
            (layout.documents, layout.words), layout.tokens[:2], strict=True
        )
    )
    by_word = shape.words_stay and not shape.is_exact
    keys = layout.words.rows() if by_word else layout.words.part.astype(np.int32)
    keys_per_part = shape.words.rows_per_part if by_word else 1

    def fill_part(part: int) -> None:
        members = np.flatnonzero((layout.documents.part == part) & (lengths > 0))
        words, sizes = _words_of_tokens(counts[members]), lengths[members]
        order, edges = _counting_sort(keys[words], shape.num_parts * keys_per_part)
        member, member_rows = _runs(sizes), document_rows[members]
        shifts = starts[members] - (sizes.cumsum() - sizes).astype(np.uint32)
        for phase in range(shape.num_parts):
            other, turns = part ^ gray(phase), slice(phase * steps, (phase + 1) * steps)
            inside = order[slice(*edges[::keys_per_part][other : other + 2])]
            block = other if by_word else part, turns
            layout.tokens.sizes[block] = (len(inside) + np.arange(steps)[::-1]) // steps
            for lanes in layout.lane_slices():
                token = inside[lanes.start * steps : lanes.stop * steps].astype(np.intp)
                owner, place = member[token], (*block, lanes)
                _deal(layout.tokens.documents[place], member_rows.take(owner), 0)
                _deal(layout.tokens.words[place], word_rows.take(words[token]), 0)
                _deal(layout.numbers[place], shifts.take(owner) + token, num_tokens)

    on_all_cores(fill_part, range(shape.num_parts))


def _words_of_tokens(counts: csr_array) -> np.ndarray:
    return counts.indices[_runs(counts.data)]


def _counting_sort(keys: np.ndarray, num_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of `keys`, and where each key starts in it: a matrix of one row, turned."""
    row = np.arange(len(keys), dtype=np.uint32), keys, np.array([0, len(keys)], np.int32)
    turned = csr_array(row, shape=(1, num_keys)).tocsc()
    return turned.data, turned.indptr


def _deal(target: np.ndarray, values: np.ndarray, empty: int) -> None:
    """Deal `values` round the rows of `target`, and make the rest of it `empty`."""
    padded = np.full(target.size, empty, target.dtype)
    padded[: len(values)] = values
    target[...] = padded.reshape(-1, len(target)).T


def _runs(lengths: np.ndarray) -> np.ndarray:
    """`arange(n).repeat(lengths)` for positive lengths. `repeat` would hold up other threads."""
    is_first = np.zeros(lengths.sum(), np.int32)
    is_first[lengths[:-1].cumsum()] = 1
    return is_first.cumsum(out=is_first)


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, which lets JAX use them on a CPU without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
