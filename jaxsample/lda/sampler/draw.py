"""Draw one topic for each token by inverse CDF, with the same result on every device.

A cumulative sum over the topics is slow on a CPU and has no fixed order on a GPU. So the weights
are summed in a tree whose shape depends only on the number of topics, and the draw walks down it.
Only float additions and multiplications occur, in the order written, which all devices round alike.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, UInt32

from jaxsample.core.indexing import take

Read: TypeAlias = Callable[[Array, Array | None], Array]
"""`read(table, rows)` gives each token's row of a table, as floats, at the topics being weighed.

The table has `Tree.width` columns and may be flattened. With `rows=None` it is one row for all.
"""

Weigh: TypeAlias = Callable[[Read], Array]
"""The unnormalised probability of a topic for each token. It must be 0 for a padding topic."""

Stage: TypeAlias = Callable[[Callable], Array]
"""Calls a function of no arguments, and decides whether its result is stored or fused."""

_FEWEST_GROUPS = 32  # LLVM unrolls a shorter row instead of vectorising it
_WIDEST_RADIX = 8  # and it has no shuffles for a longer stride


class Tree(NamedTuple):
    """The order of summation. Topic k is in group k % num_groups; nodes join adjacent groups."""

    num_topics: int

    @property
    def num_groups(self) -> int:
        least = -(-self.num_topics // _WIDEST_RADIX)
        return max(_FEWEST_GROUPS, 1 << (least - 1).bit_length())

    @property
    def group_size(self) -> int:
        return -(-self.num_topics // self.num_groups)

    @property
    def width(self) -> int:
        """The number of topics with padding: the columns of every table."""
        return self.num_groups * self.group_size

    @property
    def radices(self) -> list[int]:
        """How many children a node has, from the level above the groups up to the root."""
        fours, twos = divmod((self.num_groups // _WIDEST_RADIX).bit_length() - 1, 2)
        return [4] * fours + [2] * twos + [_WIDEST_RADIX]

    def pad(self, table: np.ndarray) -> np.ndarray:
        """`table` as float32, with zeros for the padding topics of its last axis."""
        padded = np.zeros((*table.shape[:-1], self.width), np.float32)
        padded[..., : self.num_topics] = table
        return padded


def draw_topics(
    tree: Tree,
    weigh: Weigh,
    bits: UInt32[Array, " tokens"],
    stage: Stage = lambda compute: compute(),
) -> UInt32[Array, " tokens"]:
    """A topic for each token, in proportion to `weigh`, from the top 24 of its random `bits`."""
    token = lax.iota(np.uint32, len(bits))

    def read_rows(table: Array, rows: Array | None) -> Array:
        table = table.reshape(-1, tree.width)
        return (table if rows is None else take(table, rows)).astype(np.float32)

    def read_topic(topic: Array, table: Array, rows: Array | None) -> Array:
        cells = topic if rows is None else rows * tree.width + topic
        return take(table.ravel(), cells).astype(np.float32)

    # Up the tree. A level is flat, token after token, so each sum is one long vectorised loop.
    groups = stage(lambda: _total(jnp.split(unfused(weigh(read_rows)), tree.group_size, axis=1)))
    levels = [lax.optimization_barrier(groups.ravel())]
    for radix in tree.radices[:-1]:
        levels.append(stage(functools.partial(_sum_siblings, levels[-1], radix)))

    def leave_root() -> tuple[Array, Array]:
        children = _siblings(levels[-1], tree.radices[-1])
        uniform = (bits >> 8).astype(np.int32).astype(np.float32) * np.float32(2**-24)
        child, point = _locate(unfused(uniform * _total(children)), children[:-1])
        return token * len(children) + child, point

    def descend(node: Array, point: Array, level: Array, radix: int) -> tuple[Array, Array]:
        child, point = _locate(point, [take(level, node * radix + i) for i in range(radix - 1)])
        return node * radix + child, point

    node, point = stage(leave_root)
    for level, radix in zip(levels[-2::-1], tree.radices[-2::-1], strict=True):
        node, point = stage(functools.partial(descend, node, point, level, radix))

    # Weighing one group again costs less than storing every weight.
    group = node - token * tree.num_groups
    members = [group + i * tree.num_groups for i in range(tree.group_size - 1)]
    member, _ = _locate(point, [unfused(weigh(functools.partial(read_topic, k))) for k in members])
    # Rounding can carry the point just past the last real topic.
    return jnp.minimum(group + member * tree.num_groups, np.uint32(tree.num_topics - 1))


def unfused(product: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """Clear a product's last bit, so that no compiler can fuse it into the sum that follows."""
    bits = lax.bitcast_convert_type(product, np.int32)
    return lax.bitcast_convert_type(bits & np.int32(-2), np.float32)


def reciprocal(value: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """1 / value to about 2e-7, by Newton's method: a GPU's own division rounds differently."""
    # Negating the exponent field gives a first guess within an eighth.
    bits = np.int32(0x7EF311C7) - lax.bitcast_convert_type(value, np.int32)
    guess = lax.bitcast_convert_type(bits, np.float32)
    for _ in range(3):
        guess = guess * (np.float32(2) - unfused(value * guess))
    return guess


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(lax.add, terms)


def _siblings(level: Array, radix: int) -> list[Array]:
    """The first child of every node, then the second child of every node, and so on."""
    families = level.reshape(-1, radix)
    return [lax.index_in_dim(families, i, axis=1, keepdims=False) for i in range(radix)]


def _sum_siblings(level: Array, radix: int) -> Array:
    return _total(_siblings(level, radix))


def _locate(point: Array, weights: Sequence[Array]) -> tuple[Array, Array]:
    """How many whole `weights` lie below `point`, and what is left of it after them."""
    count, passed = lax.full_like(point, 0, np.uint32), lax.full_like(point, 0)
    for running in itertools.accumulate(weights, lax.add):
        below = lax.le(running, point)
        count = lax.add(count, lax.convert_element_type(below, np.uint32))
        passed = lax.select(below, running, passed)
    return count, point - passed
