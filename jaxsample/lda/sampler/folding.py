"""Infer the topic proportions of new documents, with the topics held fixed ("folding in").

A token of word w in document d takes topic k in proportion to (n_dk + alpha_k) phi_kw, and the
answer is the mean of E[proportions | assignments] over the sweeps after a burn-in. A document's
steps and random bits come from its own words alone, so its neighbours cannot change its answer.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Float64

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, host_key, random_bits
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.sampler.collapsed import first_topics
from jaxsample.lda.sampler.draw import Read, Tree
from jaxsample.lda.sampler.layout import step_work
from jaxsample.lda.sampler.steps import TILE, Counts, Tokens, count_tokens, sweep_steps
from jaxsample.lda.training.arguments import MOST_SWEEPS, require_prior
from jaxsample.runtime.devices import alone
from jaxsample.runtime.shards import fetch
from jaxsample.runtime.workers import in_order, mesh_for_steps, progress_bar
from jaxsample.runtime.xla import as_one_kernel, compiled

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NUM_STEPS = 128  # a document up to this long has one token a step, which is exact
_SHORTEST_DOCUMENT = 16  # shorter ones count as this long, which bounds the rows of a batch
_LEAST_PROBABILITY = 2.0**-100
_SCALE = 2.0**56  # with the floor above, this keeps every weight a normal float32


def infer_counts(
    key: Any,
    counts: "csr_array",
    topic_word: Float[np.ndarray, "topics words"],
    alpha: Float[np.ndarray, " topics"],
    *,
    num_sweeps: int = 100,
    burn_in: int | None = None,
) -> Float64[np.ndarray, "documents topics"]:
    """The posterior mean of each document's proportions. The default burn-in is a fifth."""
    seed = np.array(derive(host_key(key), Purpose.LDA, np.uint32(NUM_COUNTERS - 1)))
    num_sweeps = require_count("num_sweeps", num_sweeps, least=1, most=MOST_SWEEPS)
    burn_in = require_count("burn_in", num_sweeps // 5 if burn_in is None else burn_in)
    if burn_in >= num_sweeps:
        raise ArgumentError(f"burn_in is {burn_in}, but there are only {num_sweeps} sweeps.")
    (num_documents, _), tree = counts.shape, Tree(len(topic_word))
    alpha = require_prior("alpha", alpha, tree.num_topics)
    require_memory(
        8 * num_documents * tree.num_topics + 8 * topic_word.shape[1] * tree.width,
        f"The proportions of {num_documents:,} documents",
        "Infer them in batches.",
    )

    word_topic = tree.pad(topic_word.T)
    np.maximum(word_topic, _LEAST_PROBABILITY, out=word_topic)
    word_topic *= _SCALE
    lengths = counts.sum(axis=1)
    device = mesh_for_steps(step_work(lengths.sum(), _NUM_STEPS, tree)).local_devices[0]
    model = jax.device_put((tree.pad(alpha), word_topic), device)
    tiled, num_lanes = _tiling(device)
    capacity = _NUM_STEPS * num_lanes * 3 // 4  # leaves room for uneven steps
    proportions = np.empty((num_documents, tree.num_topics))

    def infer(batch: slice) -> int:
        tokens = _deal(counts[batch], num_lanes)
        rows = capacity // _SHORTEST_DOCUMENT + 1
        sweeps = np.uint32(burn_in), np.uint32(num_sweeps)
        sums = fetch(alone(device), _fold_in(seed, tokens, *model, *sweeps, tree, rows, tiled))
        mean = sums[: batch.stop - batch.start, : tree.num_topics].astype(np.float64)
        mean = mean / (num_sweeps - burn_in) + alpha
        proportions[batch] = mean / mean.sum(axis=1, keepdims=True)
        return len(mean)

    with progress_bar("Inferring", num_documents, "documents") as bar:
        for done in in_order(infer, _batches(lengths, capacity), device):
            bar.update(done)
    return proportions


def _tiling(device: Any) -> tuple[bool, int]:
    """Whether to use the tiled sweep, and the lanes of a step. Neither changes a draw."""
    return (True, 4 * TILE) if device.platform == "cpu" else (False, 1024 * TILE)


def _batches(lengths: np.ndarray, capacity: int) -> list[slice]:
    """Runs of documents. Without its last document, a run has under `capacity` tokens."""
    lengths = np.maximum(lengths, _SHORTEST_DOCUMENT)
    batch = (lengths.cumsum() - lengths) // capacity
    edges = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(lengths)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _deal(counts: "csr_array", num_lanes: int) -> Tokens:
    """Send each document round the steps, from a step that a hash of its counts picks."""
    lengths = counts.sum(axis=1)
    fixed = np.uint32(0), np.uint32(0)
    hashes = random_bits(fixed, counts.indices.astype(np.uint32), counts.data.astype(np.uint32))
    hashes = np.diff(np.append(np.uint32(0), hashes.cumsum(dtype=np.uint32))[counts.indptr])
    offsets = hashes - (lengths.cumsum() - lengths).astype(np.uint32)
    numbers = np.arange(lengths.sum(), dtype=np.uint32) + offsets.repeat(lengths)

    step = (numbers % _NUM_STEPS).astype(np.uint8)
    sizes = np.bincount(step, minlength=_NUM_STEPS).astype(np.uint32)
    while num_lanes < sizes.max():  # doubling keeps the number of compiled shapes small
        num_lanes *= 2
    order, filled = np.argsort(step, kind="stable"), np.arange(num_lanes) < sizes[:, None]
    fields = np.zeros((3, _NUM_STEPS, num_lanes), np.uint32)
    documents, words = np.arange(len(lengths)).repeat(lengths), counts.indices.repeat(counts.data)
    columns: list[np.ndarray] = [documents, words, numbers]
    for field, values in zip(fields, columns, strict=True):
        field[filled] = values[order]
    return Tokens(fields[0], fields[1], fields[2], sizes)


def fold_in(
    seed: Array,
    tokens: Tokens,
    alpha: Array,
    word_topic: Array,
    burn_in: Array,
    num_sweeps: Array,
    tree: Tree,
    num_documents: int,
    tiled: bool,
) -> Array:
    """Each document's topic counts, summed over the sweeps after the burn-in."""

    def conditional(counts: Counts) -> Callable[[Array, Array, Read], Array]:
        def weigh(documents: Array, words: Array, read: Read) -> Array:
            return (read(counts.documents, documents) + read(alpha, None)) * read(word_topic, words)

        return weigh

    def sweep(number: Array, carry: tuple[Array, Counts, Array]) -> tuple[Array, Counts, Array]:
        topics, counts, sums = carry
        topics, counts = sweep_steps(
            (seed[0], seed[1]), number, tokens, topics, counts, conditional, tree, tiled=tiled
        )
        return topics, counts, sums + jnp.where(number > burn_in, counts.documents, 0)

    topics = first_topics((seed[0], seed[1]), tokens.numbers, tree.num_topics)
    counts = count_tokens(tokens, topics, Counts(jnp.zeros((num_documents, tree.width), np.int32)))
    start = topics, counts, jnp.zeros(counts.documents.shape, np.float32)

    def run() -> Array:
        return lax.fori_loop(np.uint32(1), num_sweeps + 1, sweep, start)[2]

    return as_one_kernel(run)() if tiled else run()


_fold_in = compiled(fold_in, static_argnames=["tree", "num_documents", "tiled"])
