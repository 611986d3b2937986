"""A corpus in blocks and steps, as the collapsed sampler reads it.

Documents are split into P parts, and so are words (Yan, Xu and Qi 2009). A sweep has P phases of a
few steps each, and in phase r part p of the documents meets part `p ^ gray(r)` of the words. The P
blocks of a phase share no document and no word, so a GPU runs them as one wide array, and cores or
devices run them side by side. A block's tokens lie with its part of the larger table, and the parts
of the smaller one travel. Under this pairing W devices need to swap them only W times a sweep.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int32, Integer, UInt, UInt32

from jaxsample.lda.sampler.steps import Tokens
from jaxsample.lda.sampler.tables import CountTable, TopicGroups
from jaxsample.runtime.workers import in_threads, spans

SLOTS_AT_ONCE = 2**17
"""On the host, temporaries of this size stay in cache."""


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

    groups: TopicGroups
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

    @property
    def words_stay(self) -> bool:
        """Whether the words are the larger table, so that the documents travel."""
        return self.words.num_items > self.documents.num_items

    def zeros(self, table: TableShape) -> CountTable:
        """One device's share of a table."""
        return CountTable.zeros(
            self.parts_per_device * table.rows_per_part, table.largest, self.groups
        )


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
        dropped: dict[str, Any] = dict.fromkeys(["documents", "words", "numbers"])
        return dataclasses.replace(self, **dropped)

    def lane_slices(self) -> list[slice]:
        """A block's lanes in pieces for the host. One block may hold most of a corpus."""
        _, num_steps, num_lanes = self.numbers.shape
        pieces = spans(0, num_lanes, 1 + SLOTS_AT_ONCE * self.num_parts // num_steps)
        return [slice(piece.start, piece.stop) for piece in pieces]

    def spread(self, assignments: Integer[np.ndarray, " tokens"]) -> np.ndarray:
        """Topics in corpus order, moved to the lanes of their tokens."""
        topics = np.empty(self.numbers.shape, self.topic_dtype)

        def spread_part(part: int) -> None:
            topics[part] = assignments.take(self.numbers[part], mode="clip")

        on_all_cores(spread_part, range(len(topics)))
        return topics

    def count(self, topics: np.ndarray) -> list[CountTable]:
        """n_dk and n_wk of some spread topics. On the host that needs no compiling."""
        shape, phases = self.shape, np.arange(self.num_parts)
        steps = np.arange(topics.shape[1]).reshape(self.num_parts, -1)

        def count_part(table: CountTable, rows: np.ndarray, part: int, blocks: np.ndarray) -> None:
            share = table.packed.reshape(len(topics) // shape.parts_per_device, -1)
            pieces = itertools.product(zip(blocks, steps, strict=True), self.lane_slices())
            for block, lanes in pieces:
                # An empty lane names row 0, to which another thread may be adding.
                filled = np.r_[lanes] < self.tokens.sizes[block][:, None]
                row, topic = (x[*block, lanes][filled].astype(np.uint32) for x in (rows, topics))
                changes = table.changes(row, topic, np.uint32(1))
                np.add.at(share[part // shape.parts_per_device], *changes)

        documents, words = (
            CountTable.zeros(len(topics) * table.rows_per_part, table.largest, shape.groups, np)
            for table in (shape.documents, shape.words)
        )

        def count_both(part: int) -> None:
            blocks = [np.full_like(phases, part), part ^ gray(phases)]
            count_part(documents, self.tokens.documents, part, blocks[shape.words_stay])
            count_part(words, self.tokens.words, part, blocks[not shape.words_stay])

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


def gray(phase: Any) -> Any:
    """The Gray code, in which each number differs from the one before in a single bit."""
    return phase ^ phase >> 1


def on_all_cores(task: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(in_threads(task, items))
