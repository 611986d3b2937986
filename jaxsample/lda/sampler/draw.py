"""Draw one topic for each token, with the same result on every device.

A cumulative sum over the topics is slow on a CPU and has no fixed order on a GPU. So a draw is a
tournament, which reads each weight once. Each group of topics adds up its weights and draws its
own winner, whose number travels in the last bits of the sum. A second uniform number then walks
down a tree of these sums to one group, or lets the token stay.

Only float additions and multiplications occur, in the order written, which all devices round alike.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, UInt32

from jaxsample.core.bits import Purpose, Word, key_words, threefry4
from jaxsample.core.floats import unfused
from jaxsample.core.indexing import take
from jaxsample.lda.sampler.tables import CountTable, TopicGroups

Read: TypeAlias = Callable[[CountTable | Array, Array | None], Array]
"""`read(table, rows)` gives each token's row of a table, as floats, at the topics being weighed.

A table of floats has `TopicGroups.width` columns. With `rows=None` it is one row for all.
"""

Weigh: TypeAlias = Callable[[Read, int], Array]
"""`weigh(read, own)` is the unnormalised probability of a topic, and 0 for a padding topic.

`own` is 1 if the topic is the token's present one, whose counts include the token, and else 0.
"""

Stage: TypeAlias = Callable[[Callable[[], Any]], Any]
"""Calls a function of no arguments, and decides whether its result is stored or fused."""

_ROOT_RADIX = 8  # LLVM has no shuffles for a longer stride


class Stream(NamedTuple):
    """A chain's random numbers, for NumPy or JAX arrays. Each token has its own in each sweep."""

    key: UInt32[Any, " 2"]
    chain: Word

    @classmethod
    def of(cls, key: Any, chain: Word) -> Self:
        return cls(key_words(key), np.uint32(chain) if isinstance(chain, int) else chain)

    def bits(self, tokens: Word, sweep: Word) -> list[Word]:
        # With the purpose in the counter, no second generator is compiled to derive a seed.
        seed = self.key[0], self.key[1]
        return threefry4(seed, tokens, sweep, self.chain, np.uint32(Purpose.LDA))[:2]

    def first_topics(self, tokens: Word, num_topics: int) -> Word:
        """Those of sweep 0."""
        return self.bits(tokens, np.uint32(0))[0] % np.uint32(num_topics)

    def uniforms(self, tokens: UInt32[Array, " tokens"], sweep: Word) -> Float32[Array, "tokens 2"]:
        """Numbers in [0, 1) of 24 bits. Stacking the two words would run the generator twice."""
        first, second = (word[:, None] for word in self.bits(tokens, sweep))
        bits = jnp.where(lax.iota(np.uint32, 2) == 0, first, second)
        return (bits >> 8).astype(np.int32).astype(np.float32) * np.float32(2**-24)


def draw_topics(
    groups: TopicGroups,
    weigh: Weigh,
    old: UInt32[Array, " tokens"],
    uniforms: Float32[Array, "tokens 2"],
    stage: Stage = lambda compute: compute(),
) -> UInt32[Array, " tokens"]:
    """A new topic for each token, in proportion to `weigh`."""
    last_bits = np.uint32(2 ** (groups.size - 1).bit_length() - 1)
    entrants = stage(lambda: _play_groups(groups, weigh, old, uniforms[:, 0], last_bits))
    entrants = lax.optimization_barrier(entrants.ravel())
    stay = stage(lambda: unfused(weigh(functools.partial(_read_one, groups, old), 1)))

    # Up the tree. A level is flat, token after token, so each sum is one long vectorised loop.
    fours, twos = divmod((groups.number // _ROOT_RADIX).bit_length() - 1, 2)
    radices = [4] * fours + [2] * twos
    levels = [entrants]

    def weight(nodes: Array) -> Array:
        return _as_float(nodes & ~last_bits) if nodes.dtype == np.uint32 else nodes

    def sum_siblings(radix: int) -> Array:
        return _total(_siblings(weight(levels[-1]), radix))

    for radix in radices:
        levels.append(stage(functools.partial(sum_siblings, radix)))

    def leave_root() -> tuple[Array, Array]:
        children = _siblings(weight(levels[-1]), _ROOT_RADIX)
        return _locate(unfused(uniforms[:, 1] * _total([*children, stay])), children)

    child, point = stage(leave_root)
    node = lax.iota(np.uint32, len(old)) * _ROOT_RADIX + lax.min(child, np.uint32(_ROOT_RADIX - 1))
    for level, radix in zip(levels[-2::-1], radices[::-1], strict=True):
        children = [weight(take(level, node * radix + i)) for i in range(radix - 1)]
        passed, point = _locate(point, children)
        node = node * radix + passed
    topic = (take(entrants, node) & last_bits) * groups.number + lax.rem(
        node, np.uint32(groups.number)
    )
    # Rounding can carry the point just past the last real topic.
    return lax.select(child == _ROOT_RADIX, old, lax.min(topic, np.uint32(groups.num_topics - 1)))


def reciprocal(value: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """1 / value to about 2e-7, by Newton's method: a GPU's own division rounds differently."""
    # Negating the exponent field gives a first guess within an eighth.
    guess = _as_float(np.uint32(0x7EF311C7) - _as_bits(value))
    for _ in range(3):
        guess = guess * (np.float32(2) - unfused(value * guess))
    return guess


def _play_groups(
    groups: TopicGroups, weigh: Weigh, old: Array, uniform: Array, last_bits: np.uint32
) -> UInt32[Array, "tokens groups"]:
    """Each group's weight without the token's old topic, with its winner in the last bits."""
    shape = len(old), groups.number
    own = lax.broadcast_in_dim(old, shape, [0]) - lax.broadcasted_iota(np.uint32, shape, 1)

    def weight(member: int) -> Array:
        weights = unfused(weigh(functools.partial(_read_members, groups, member), 0))
        is_own = lax.eq(own, np.uint32(member * groups.number))
        return lax.select(is_own, lax.full_like(weights, 0), weights)

    weights = [weight(member) for member in range(groups.size)]
    total = _total(weights)
    winner, _ = _locate(unfused(uniform[:, None] * total), weights[:-1])
    return _as_bits(total) & ~last_bits | winner


def _read_members(groups: TopicGroups, member: int, table: CountTable | Array, rows: Any) -> Array:
    if isinstance(table, CountTable):
        return table.members(rows, member)
    table = table.reshape(-1, groups.width)
    whole = table if rows is None else take(table, rows)
    return lax.slice_in_dim(whole, member * groups.number, (member + 1) * groups.number, axis=1)


def _read_one(groups: TopicGroups, topics: Array, table: CountTable | Array, rows: Any) -> Array:
    if isinstance(table, CountTable):
        return table.at(rows, topics)
    return take(table.ravel(), topics if rows is None else rows * groups.width + topics)


def _as_bits(value: Array) -> Array:
    return lax.bitcast_convert_type(value, np.uint32)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.float32)


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(lax.add, terms)


def _siblings(level: Array, radix: int) -> list[Array]:
    """The first child of every node, then the second child of every node, and so on."""
    families = level.reshape(-1, radix)
    return [lax.index_in_dim(families, i, axis=1, keepdims=False) for i in range(radix)]


def _locate(point: Array, weights: Sequence[Array]) -> tuple[Array, Array]:
    """How many whole `weights` lie below `point`, and what is left of it after them."""
    count, passed = lax.full_like(point, 0, np.uint32), lax.full_like(point, 0)
    for number, running in enumerate(itertools.accumulate(weights, lax.add), start=1):
        below = lax.le(running, point)
        count = lax.select(below, lax.full_like(count, number), count)
        passed = lax.select(below, running, passed)
    return count, point - passed
