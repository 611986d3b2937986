"""Infer the topic proportions of new documents, with the topics held fixed ("folding in").

A token of word w in document d takes topic k in proportion to (n_dk + alpha_k) phi_kw, and the
answer is the mean of E[proportions | assignments] over the sweeps after a burn-in. A document's
steps and random bits come from its own words alone, so its neighbours cannot change its answer.
One of up to 32 tokens has a token a step, which is exact.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Float64
from scipy.sparse import csr_array

from jaxsample.core.bits import NUM_COUNTERS, host_key, random_bits
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.sampler.blocks import STEPS_PER_SWEEP, sweep_work
from jaxsample.lda.sampler.draw import Read, Stage, Stream, draw_topics
from jaxsample.lda.sampler.steps import TILE, Counts, Steps, TokenBatch, Tokens, natively, run_steps
from jaxsample.lda.sampler.tables import CountTable, TopicGroups
from jaxsample.lda.training.arguments import MOST_SWEEPS, require_prior
from jaxsample.runtime.devices import alone
from jaxsample.runtime.shards import fetch, place
from jaxsample.runtime.workers import in_order, mesh_for_steps, progress_bar
from jaxsample.runtime.xla import compiled

_SHORTEST_DOCUMENT = 16  # shorter ones count as this long, which bounds the rows of a batch
_LEAST_PROBABILITY = 2.0**-100
_SCALE = 2.0**56  # with the floor above, this keeps every weight a normal float32


def infer_counts(
    key: Any,
    counts: csr_array,
    topic_word: Float[np.ndarray, "topics words"],
    alpha: Float[np.ndarray, " topics"],
    *,
    num_sweeps: int = 100,
    burn_in: int | None = None,
) -> Float64[np.ndarray, "documents topics"]:
    """The posterior mean of each document's proportions. The default burn-in is a fifth."""
    stream = Stream.of(host_key(key), NUM_COUNTERS - 1)
    num_sweeps = require_count("num_sweeps", num_sweeps, least=1, most=MOST_SWEEPS)
    burn_in = require_count("burn_in", num_sweeps // 5 if burn_in is None else burn_in)
    if burn_in >= num_sweeps:
        raise ArgumentError(f"burn_in is {burn_in}, but there are only {num_sweeps} sweeps.")
    (num_documents, _), groups = counts.shape, TopicGroups(len(topic_word))
    alpha = require_prior("alpha", alpha, groups.num_topics)
    require_memory(
        8 * num_documents * groups.num_topics + 8 * topic_word.shape[1] * groups.width,
        f"The proportions of {num_documents:,} documents",
        "Infer them in batches.",
    )

    word_topic = groups.pad(topic_word.T)
    np.maximum(word_topic, _LEAST_PROBABILITY, out=word_topic)
    word_topic *= _SCALE
    lengths = counts.sum(axis=1)
    device = mesh_for_steps(
        sweep_work(lengths.sum(), groups.num_topics) / STEPS_PER_SWEEP
    ).local_devices[0]
    model = place(alone(device), (groups.pad(alpha), word_topic))
    tiled, num_lanes = _tiling(device)
    capacity = STEPS_PER_SWEEP * num_lanes * 3 // 4  # leaves room for uneven steps
    proportions = np.empty((num_documents, groups.num_topics))
    sweeps = np.array([burn_in, num_sweeps], np.uint32)

    def infer(batch: slice) -> int:
        tokens = _in_steps(counts[batch], num_lanes)
        topics = stream.first_topics(tokens.numbers, groups.num_topics)
        longest = 2**16 - 1 if lengths[batch].max() < 2**16 else 2**31 - 1  # few compiled shapes
        table = CountTable.zeros(capacity // _SHORTEST_DOCUMENT + 1, longest, groups, np)
        filled = np.arange(topics.shape[-1]) < tokens.sizes[..., None]
        cells, additions = table.changes(tokens.documents, topics, filled)
        np.add.at(table.packed, cells.ravel(), additions.ravel())
        arguments = stream, tokens, topics, table, *model, sweeps
        sums = fetch(alone(device), _fold_in(*arguments, tiled=tiled))
        sums = sums.reshape(len(sums), -1)
        mean = sums[: batch.stop - batch.start, : groups.num_topics].astype(np.float64)
        mean = mean / (num_sweeps - burn_in) + alpha
        proportions[batch] = mean / mean.sum(axis=1, keepdims=True)
        return len(mean)

    with progress_bar("Inferring", num_documents, "documents") as bar:
        for done in in_order(infer, _batches(lengths, capacity), device):
            bar.update(done)
    return proportions


def _tiling(device: Any) -> tuple[bool, int]:
    """Whether to use the tiled sweep, and the lanes of a step. Neither changes a draw."""
    return (True, 8 * TILE) if device.platform == "cpu" else (False, 1024 * TILE)


def _batches(lengths: np.ndarray, capacity: int) -> list[slice]:
    """Runs of documents. Without its last document, a run has under `capacity` tokens."""
    lengths = np.maximum(lengths, _SHORTEST_DOCUMENT)
    batch = (lengths.cumsum() - lengths) // capacity
    edges = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(lengths)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _in_steps(counts: csr_array, num_lanes: int) -> Tokens:
    """Tokens, numbered for their random bits. A hash of a document picks its first step."""
    lengths = counts.sum(axis=1)
    fixed = np.uint32(0), np.uint32(0)
    hashes = random_bits(fixed, counts.indices.astype(np.uint32), counts.data.astype(np.uint32))
    hashes = np.diff(np.append(np.uint32(0), hashes.cumsum(dtype=np.uint32))[counts.indptr])
    offsets = hashes - (lengths.cumsum() - lengths).astype(np.uint32)
    numbers = np.arange(lengths.sum(), dtype=np.uint32) + offsets.repeat(lengths)

    step = (numbers % STEPS_PER_SWEEP).astype(np.uint8)
    sizes = np.bincount(step, minlength=STEPS_PER_SWEEP).astype(np.uint32)
    while num_lanes < sizes.max():  # doubling keeps the number of compiled shapes small
        num_lanes *= 2
    order, filled = np.argsort(step, kind="stable"), np.arange(num_lanes) < sizes[:, None]
    fields = np.zeros((3, STEPS_PER_SWEEP, num_lanes), np.uint32)
    documents, words = np.arange(len(lengths)).repeat(lengths), counts.indices.repeat(counts.data)
    columns: list[np.ndarray] = [documents, words, numbers]
    for field, values in zip(fields, columns, strict=True):
        field[filled] = values[order]
    return Tokens(fields[None, 0], fields[None, 1], sizes[None], fields[None, 2])


def fold_in(
    stream: Stream,
    tokens: Tokens,
    topics: Array,
    documents: CountTable,
    alpha: Array,
    word_topic: Array,
    sweeps: Array,
    *,
    tiled: bool,
) -> Array:
    """Each document's topic counts, summed over the sweeps after `sweeps[0]` up to `sweeps[1]`.

    They have the shape of `CountTable.fields`.
    """
    groups = documents.groups

    def sweep(number: Array, carry: tuple[Array, Counts, Array]) -> tuple[Array, Counts, Array]:
        def conditional(counts: Counts) -> Callable[[TokenBatch, Stage], Array]:
            def draw(batch: TokenBatch, stage: Stage) -> Array:
                def weigh(read: Read, own: int) -> Array:
                    n_dk = read(counts.documents, batch.documents) - own
                    return (n_dk + read(alpha, None)) * read(word_topic, batch.words)

                uniforms = stage(lambda: stream.uniforms(batch.numbers, number))
                return draw_topics(groups, weigh, batch.topics, uniforms, stage)

            return draw

        steps = Steps(np.uint32(0), STEPS_PER_SWEEP, STEPS_PER_SWEEP, tiled)
        topics, counts = run_steps(conditional, tokens, *carry[:2], steps)
        kept = jnp.where(number > sweeps[0], counts.documents.fields(), 0)
        return topics, counts, carry[2] + kept

    def run(start: tuple[Array, Counts]) -> Any:
        sums = jnp.zeros(documents.fields().shape, np.float32)
        return lax.fori_loop(np.uint32(1), sweeps[1] + 1, sweep, (*start, sums))

    return natively(tiled, run, (topics, Counts(documents)))[2]


_fold_in = compiled(fold_in, static_argnames=["tiled"])
