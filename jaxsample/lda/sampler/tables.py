"""Tables of counts by row and topic, with as many counts in each 32-bit word as will fit.

Time goes into reading rows, so counts should be narrow, yet a GPU adds natively only to whole
words. No count can overflow its field, because a table's width is chosen from its largest row sum.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, Integer, UInt32

from jaxsample.core.indexing import at, put, take
from jaxsample.runtime.tiling import current_tiling

_FEWEST_GROUPS = 8
_LARGEST_GROUP = 8


class TopicGroups(NamedTuple):
    """How the topics are grouped: topic k is member `k // number` of group `k % number`."""

    num_topics: int

    @property
    def number(self) -> int:
        least = -(-self.num_topics // _LARGEST_GROUP)
        return max(_FEWEST_GROUPS, 1 << (least - 1).bit_length())

    @property
    def size(self) -> int:
        return -(-self.num_topics // self.number)

    @property
    def width(self) -> int:
        """The number of topics with padding."""
        return self.number * self.size

    def pad(self, table: np.ndarray) -> np.ndarray:
        """`table` as float32, with zeros for the padding topics of its last axis."""
        padded = np.zeros((*table.shape[:-1], self.width), np.float32)
        padded[..., : self.num_topics] = table
        return padded


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CountTable:
    """A word holds the counts of consecutive members of one group, each in a field of `bits`."""

    packed: UInt32[Any, " cells"]
    bits: int = dataclasses.field(metadata={"static": True})
    groups: TopicGroups = dataclasses.field(metadata={"static": True})

    @classmethod
    def zeros(cls, num_rows: int, largest: int, groups: TopicGroups, xp: Any = jnp) -> Self:
        """A table for counts up to `largest`, in JAX or, with `xp=np`, in NumPy."""
        bits = 8 * np.min_scalar_type(largest).itemsize
        return cls(xp.zeros(num_rows * _row_length(bits, groups), np.uint32), bits, groups)

    def members(self, rows: Array, member: int) -> Float32[Array, "tokens groups"]:
        """The counts of one member of every group."""
        word, field = divmod(member, 32 // self.bits)
        whole = take(self.packed.reshape(-1, _row_length(self.bits, self.groups)), rows)
        words = lax.slice_in_dim(
            whole, word * self.groups.number, (word + 1) * self.groups.number, axis=1
        )
        return self._field(words, np.uint32(field * self.bits))

    def at(self, rows: Array, topics: Array) -> Float32[Array, " tokens"]:
        cells, shifts = self._locate(rows, topics)
        return self._field(take(self.packed, cells), shifts)

    def changes(self, rows: Array, topics: Array, amounts: Any) -> tuple[Array, Array]:
        """Which words to add what to, so as to add `amounts`, which may be negative, to counts."""
        cells, shifts = self._locate(rows, topics)
        return cells, amounts.astype(np.uint32) << shifts

    def apply(self, cells: Array, additions: Array) -> Self:
        """Make some `changes`. In integers their order cannot matter."""
        cells = jnp.where(additions == 0, np.uint32(len(self.packed)), cells)  # past the end
        packed = self.packed.at[cells].add(additions, mode="drop", wrap_negative_indices=False)
        return dataclasses.replace(self, packed=packed)

    def add_to_word(self, cell: Array, addition: Any) -> Self:
        """Make one change. A CPU's routine cannot scatter, and makes them in a loop of these."""
        word = lax.broadcast(at(self.packed, cell) + addition, [1])
        return dataclasses.replace(self, packed=put(self.packed, cell, word))

    def add(self, rows: Array, topics: Array, amounts: Any) -> Self:
        return self.apply(*self.changes(rows, topics, amounts))

    def fields(self) -> Integer[Any, "rows words fields groups"]:
        """The counts by topic, and then spare fields, in a shape that a CPU vectorises."""
        length = _row_length(self.bits, self.groups)
        words = self.packed.reshape(-1, length // self.groups.number, 1, self.groups.number)
        counts = words >> np.arange(0, 32, self.bits, dtype=np.uint32)[:, None]
        counts &= np.uint32(2**self.bits - 1)
        return counts.view(np.int32)

    def unpack(self) -> Integer[Any, "rows width"]:
        """The counts as a plain array of JAX or of NumPy, whichever `packed` is."""
        num_fields = _row_length(self.bits, self.groups) * 32 // self.bits
        return self.fields().reshape(-1, num_fields)[:, : self.groups.width]

    def column_sums(self) -> UInt32[Array, " width"]:
        words = self.packed.reshape(-1, _row_length(self.bits, self.groups))
        mask = np.uint32(2**self.bits - 1)
        sums = [(words >> shift & mask).sum(0, np.uint32) for shift in range(0, 32, self.bits)]
        by_field = words.__array_namespace__().stack(
            [each.reshape(-1, self.groups.number) for each in sums], axis=1
        )
        return by_field.ravel()[: self.groups.width]

    def first_topic(self, cells: Array) -> Array:
        """The topic in the lowest field of a word. Each next field is `groups.number` topics on."""
        place = lax.rem(cells, np.uint32(_row_length(self.bits, self.groups)))
        group = place & self.groups.number - 1
        return (place - group) * (32 // self.bits) + group

    def _locate(self, rows: Array, topics: Array) -> tuple[Array, Array]:
        group_bits, field_bits = (n.bit_length() - 1 for n in (self.groups.number, 32 // self.bits))
        member, group = topics >> group_bits, topics & self.groups.number - 1
        word, field = member >> field_bits, member & 32 // self.bits - 1
        first = rows * _row_length(self.bits, self.groups)
        return first + word * self.groups.number + group, field * self.bits

    def _field(self, words: Array, shifts: Any) -> Array:
        shifted = lax.shift_right_logical(words, shifts)
        counts = lax.bitwise_and(shifted, np.uint32(2**self.bits - 1))
        if self.bits == 32 or not current_tiling().unroll:
            return lax.convert_element_type(lax.convert_element_type(counts, np.int32), np.float32)
        # A GPU's own conversion is several times slower than making the count the end of 2**23.
        offset = lax.bitwise_or(counts, np.float32(2**23).view(np.uint32))
        return lax.sub(lax.bitcast_convert_type(offset, np.float32), np.float32(2**23))


def _row_length(bits: int, groups: TopicGroups) -> int:
    return -(-groups.size * bits // 32) * groups.number
