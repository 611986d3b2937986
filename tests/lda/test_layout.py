"""Seeded property tests of how a corpus is cut into blocks and steps."""

import tracemalloc

import numpy as np
import pytest
from lda_oracles import random_counts, tables_of, tokens_of
from scipy import sparse

import jaxsample as js
from jaxsample.lda.sampler.blocks import _parts_to_try, lay_out
from jaxsample.lda.sampler.layout import gray


def places(layout):
    """The part and the step of each token, in corpus order."""
    return [layout.collect(grid) for grid in np.indices(layout.numbers.shape)[:2]]


@pytest.mark.parametrize("seed", range(12))
def test_every_token_is_placed_once_and_concurrent_blocks_share_nothing(seed):
    random = np.random.default_rng(seed)
    counts = random_counts(seed, *random.integers(1, 200, 2), 10 ** random.uniform(-2, 1))
    num_parts, num_steps, num_devices = 2 ** int(random.integers(5)), *random.integers(1, [200, 7])
    layout = lay_out(
        counts, 1000, num_steps=int(num_steps), num_parts=num_parts, num_devices=int(num_devices)
    )
    documents, words = tokens_of(counts)
    filled = np.arange(layout.numbers.shape[-1]) < layout.tokens.sizes[..., None]
    assert np.array_equal(np.sort(layout.numbers[filled]), np.arange(counts.sum()))

    part, step = places(layout)
    phase = step // (layout.numbers.shape[1] // num_parts)
    parts = layout.documents.part[documents], layout.words.part[words]
    assert np.array_equal(part, parts[np.argmax(counts.shape)])
    assert np.array_equal(gray(phase), parts[0] ^ parts[1])

    assignments = random.integers(1000, size=counts.sum())
    topics = layout.spread(assignments)
    assert np.array_equal(layout.collect(topics), assignments)
    partitions, expected = (layout.documents, layout.words), tables_of(counts, assignments, 1000)
    for table, partition, dense in zip(layout.count(topics), partitions, expected, strict=True):
        assert np.array_equal(table.unpack()[partition.rows(), :1000], dense)


@pytest.mark.parametrize("shape", [(30, 500), (500, 30)])
def test_a_step_takes_an_even_share_of_each_row_of_the_larger_table(shape):
    counts = random_counts(0, *shape, 10)
    layout = lay_out(counts, 1000, num_parts=1)
    rows = tokens_of(counts)[np.argmax(shape)]
    (row, _), together = np.unique([rows, places(layout)[1]], axis=1, return_counts=True)
    assert (together <= -(-np.bincount(rows)[row] // 32)).all()


@pytest.mark.parametrize(
    ("lengths", "num_steps"), [([6] * 90, 128), ([50] * 9, 32), ([2] * 99 + [300], 32)]
)
def test_steps_are_narrower_if_the_usual_token_is_in_a_short_document(lengths, num_steps):
    counts = sparse.csr_array(np.array(lengths, np.int32)[:, None])
    assert lay_out(counts, 5).numbers.shape[1] == num_steps


def test_the_exact_layout_has_one_token_a_step_in_corpus_order():
    counts = random_counts(0, 30, 50, 1)
    numbers = lay_out(counts, 5, num_steps=None).numbers
    assert np.array_equal(numbers, np.arange(counts.sum()).reshape(1, -1, 1))


def test_a_corpus_of_one_block_is_laid_out_and_counted_in_pieces(monkeypatch):
    monkeypatch.setattr("jaxsample.runtime.workers.num_cores", lambda: 1)  # each holds a piece
    counts = sparse.csr_array(np.full((1, 1000), 2000, np.int32))
    tracemalloc.start()
    layout = lay_out(counts, 5)
    _, words = layout.count(np.ones(layout.numbers.shape, np.uint8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * counts.sum()  # all at once it takes 55 bytes a token
    assert np.array_equal(words.unpack()[:, 1], counts.data)
    assert np.array_equal(layout.collect(layout.numbers % 251), np.arange(counts.sum()) % 251)


def test_a_lopsided_corpus_gets_fewer_parts_instead_of_more_padding():
    even = np.full((64, 64), 250, np.int32)
    lopsided = np.ones((64, 64), np.int32)
    lopsided[0] = 16_000
    assert lay_out(sparse.csr_array(even), 1000).num_parts == 16
    assert lay_out(sparse.csr_array(lopsided), 1000).tokens.words.size < 1.3 * lopsided.sum()


@pytest.mark.parametrize(
    ("num_tokens", "num_parts"), [(70_000, 8), (300_000, 16), (34 * 10**6, 32), (10**9, 64)]
)
def test_the_number_of_parts_is_what_the_manual_says(num_tokens, num_parts):
    assert _parts_to_try(num_tokens, most_frequent=1)[0] == num_parts


def test_parts_must_pair_up():
    with pytest.raises(js.JaxsampleError, match="power of two"):
        lay_out(random_counts(0, 30, 50, 1), 5, num_parts=3)
