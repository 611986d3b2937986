"""Random bits as a pure function of a key and a counter.

The generator is Threefry (Salmon, Moraes, Dror and Shaw 2011), for two words or for four. It is
written out here for two reasons: JAX promises no stream across versions, and its own lowers to a
loop that the CPU cannot vectorise. The functions take NumPy or JAX arrays and give the same words
for both.
"""

import enum
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float64

from jaxsample.core.errors import ArgumentError

Word: TypeAlias = Any
"""A uint32 array of NumPy or JAX."""

Seed: TypeAlias = tuple[Word, Word]
"""The 64 key bits of the generator."""

NUM_COUNTERS = 2**32
"""How many draws, chains or sweeps one key can number."""

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_ROTATIONS_OF_FOUR = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)
_PARITY, _ZERO = np.uint32(0x1BD11BDA), np.uint32(0)


class Purpose(enum.IntEnum):
    """What a seed is for. Different purposes give independent bits from one key.

    None is 0, which is where `jax.random.split` and `fold_in` take their keys from.
    """

    FORWARD = 1
    ACCEPT = 2
    RESAMPLE = 3
    START = 4
    SWEEP = 5
    GENERATE = 6
    REPLICATE = 7
    LDA = 8
    PROPOSE = 9
    RELABEL = 10
    CASE = 11
    CLUSTER = 12
    ANNEAL = 13
    TEMPER = 14
    STRUCTURE = 15
    JUMP = 20


def threefry(seed: Seed, x0: Word, x1: Word) -> Seed:
    """Encrypt the counter `(x0, x1)`. The words broadcast against each other."""
    with np.errstate(over="ignore"):
        schedule = (*seed, seed[0] ^ seed[1] ^ _PARITY)
        x0, x1 = x0 + schedule[0], x1 + schedule[1]
        for group in range(1, 6):
            for bits in _ROTATIONS[(group - 1) % 2]:
                x0 = x0 + x1
                x1 = _rotated(x1, bits) ^ x0
            x0 = x0 + schedule[group % 3]
            x1 = x1 + (schedule[(group + 1) % 3] + np.uint32(group))
    return x0, x1


def threefry4(seed: Seed, *counter: Word) -> list[Word]:
    """Threefry4x32-13: four words for a counter of up to four, at the cost of one `threefry`."""
    with np.errstate(over="ignore"):
        schedule = (*seed, _ZERO, _ZERO, seed[0] ^ seed[1] ^ _PARITY)
        x = [word + key for word, key in zip((*counter, *[_ZERO] * 3), schedule[:4], strict=False)]
        for number in range(13):
            for a, bits in zip((0, 2), _ROTATIONS_OF_FOUR[number % 8], strict=True):
                b = (a + 1 + 2 * number) % 4
                x[a] = x[a] + x[b]
                x[b] = _rotated(x[b], bits) ^ x[a]
            if number % 4 == 3:
                group = number // 4 + 1
                x = [
                    x[i] + (schedule[(group + i) % 5] + np.uint32(group * (i == 3)))
                    for i in range(4)
                ]
    return x


def _rotated(word: Word, bits: int) -> Word:
    return (word << np.uint32(bits)) | (word >> np.uint32(32 - bits))


def uniform_below(bits: Word, bound: Word) -> Word:
    """The high word of `bits * bound`. JAX cannot shard its own `lax.mulhi`."""
    with jax.enable_x64():
        product = bits.astype(np.uint64) * bound.astype(np.uint64)
        return (product >> np.uint64(32)).astype(np.uint32)


def key_from_seed(seed: int) -> np.ndarray:
    """`jax.random.key(seed)` as a raw key: it starts no device, and has 64 bits in any JAX mode."""
    return np.array(divmod(seed, 2**32), np.uint32)


def key_words(key: Any) -> Word:
    """The two words of a typed or raw JAX key."""
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "shape", None) != (2,) or key.dtype != np.uint32:
        got = f"a {key.dtype} array of shape {key.shape}" if hasattr(key, "dtype") else repr(key)
        raise ArgumentError(
            "The first argument must be one JAX key of 64 bits, such as "
            f"jax.random.key(0, impl='threefry2x32'), not {got}."
        )
    return key


def host_key(key: Any) -> np.ndarray:
    """The words of a key as a NumPy array, which is a raw key again."""
    words = key_words(key)
    if isinstance(words, jax.core.Tracer):
        raise ArgumentError(
            "This function plans and checks on the host, so it cannot run under jit or vmap. "
            "The pure functions in jaxsample.kernels can."
        )
    return np.asarray(words)


def derive(key: Any, purpose: Purpose, step: Word = np.uint32(0)) -> Seed:  # noqa: B008
    """The seed for one purpose at one step, such as one sweep of a chain."""
    words = key_words(key)
    return threefry((words[0], words[1]), np.uint32(purpose), step)


def derive_on_host(key: np.ndarray, purpose: Purpose, number: int = 0) -> np.ndarray:
    """The same as a raw key, for a run of its own."""
    return np.array(derive(key, purpose, np.uint32(number)))


def draw_bits(seed: Seed, draw: Word, stream: Word) -> Word:
    """32 bits for each `draw` (or chain) of each `stream` (a variable). Four draws share a call."""
    return _word_of(threefry4(seed, draw >> np.uint32(2), stream), draw)


def draw_bits_in_fours(seed: Seed, fours: Word, stream: Word) -> Word:
    """The same at a quarter of the cost, for draws `4 * fours + [0, 1, 2, 3]` along a last axis."""
    return side_by_side(threefry4(seed, fours, stream))


def side_by_side(words: Sequence[Word]) -> Word:
    """The four words of a call, along a new last axis.

    XLA would compute each word of a stack on its own, but makes one call for words that are
    selected along a short last axis.
    """
    return _word_of([word[..., None] for word in words], jax.lax.iota(np.uint32, 4))


def _word_of(words: Sequence[Word], number: Word) -> Word:
    where = words[0].__array_namespace__().where
    is_odd, is_high = ((number & np.uint32(bit)) != 0 for bit in (1, 2))
    return where(is_high, where(is_odd, words[3], words[2]), where(is_odd, words[1], words[0]))


def random_bits(seed: Seed, index: Word, stream: Word) -> Word:
    """32 bits for each `index` (a draw or a chain) of each `stream` (a variable)."""
    return threefry(seed, index, stream)[0]


def host_uniforms(seed: Seed, stream: int, shape: tuple[int, ...]) -> Float64[np.ndarray, "..."]:
    """Numbers in (0, 1) for host-side work. Unlike NumPy's, they are fixed across versions."""
    size, block = math.prod(shape), 2**15  # a block's temporaries stay in cache
    bits = np.empty(size, np.uint32)
    for start in range(0, size, block):
        index = np.arange(start, min(start + block, size), dtype=np.uint32)
        bits[start : start + block] = random_bits(seed, index, np.uint32(stream))
    return to_uniforms(bits).reshape(shape)


def host_generator(key: np.ndarray, purpose: Purpose, number: int = 0) -> np.random.RandomState:
    """For gammas and binomials. NumPy keeps the streams of these classes fixed, unlike others."""
    return np.random.RandomState(np.random.PCG64(derive_on_host(key, purpose, number)))


def to_uniforms(bits: np.ndarray) -> Float64[np.ndarray, "..."]:
    return (bits + 0.5) / 2**32
