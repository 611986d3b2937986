"""Seeded property tests of how a corpus is dealt into blocks and steps."""

import numpy as np
import pytest
from lda_oracles import random_counts, tokens_of
from scipy import sparse

from jaxsample.lda.sampler.draw import Tree
from jaxsample.lda.sampler.layout import STEPS_PER_SWEEP, _parts_to_try, lay_out


def places(layout):
    """The phase, part and step of each token, in corpus order."""
    grids = np.indices(layout.tokens.numbers.shape)[:3]
    return [layout.collect(grid) for grid in grids]


@pytest.mark.parametrize("seed", range(12))
def test_every_token_is_placed_once_and_concurrent_blocks_share_nothing(seed):
    random = np.random.default_rng(seed)
    counts = random_counts(seed, *random.integers(1, 200, 2), 10 ** random.uniform(-2, 1))
    num_parts, num_steps = 2 ** random.integers(5), random.integers(1, 200)
    layout = lay_out(counts, 1000, num_steps=num_steps, num_parts=num_parts)
    documents, words = tokens_of(counts)
    filled = np.arange(layout.tokens.numbers.shape[-1]) < layout.tokens.sizes[..., None]
    assert np.array_equal(np.sort(layout.tokens.numbers[filled]), np.arange(counts.sum()))

    phase, part, _ = places(layout)
    assert np.array_equal(part, layout.documents.part[documents])
    assert np.array_equal((part + phase) % num_parts, layout.words.part[words])
    assert np.array_equal(layout.collect(layout.tokens.documents), layout.documents.row[documents])
    assert np.array_equal(layout.collect(layout.tokens.words), layout.words.row[words])
    for deal in (layout.documents, layout.words):
        assert len(set(zip(*deal, strict=True))) == len(deal.row)
        assert deal.row.max() < layout.table_shape(deal)[1]

    assignments = random.integers(1000, size=counts.sum())
    assert np.array_equal(layout.collect(layout.spread(assignments)), assignments)


@pytest.mark.parametrize("shape", [(30, 500), (500, 30)])
def test_a_step_takes_an_even_share_of_each_row_of_the_larger_table(shape):
    counts = random_counts(0, *shape, 10)
    layout = lay_out(counts, 1000, num_parts=4)
    rows = tokens_of(counts)[np.argmax(shape)]
    (row, *_), together = np.unique([rows, *places(layout)], axis=1, return_counts=True)
    assert (together <= 2 * np.bincount(rows)[row] / STEPS_PER_SWEEP + 1).all()


def test_the_exact_layout_has_one_token_a_step_in_corpus_order():
    counts = random_counts(0, 30, 50, 1)
    numbers = lay_out(counts, 5, num_steps=None).tokens.numbers
    assert np.array_equal(numbers, np.arange(counts.sum()).reshape(1, 1, -1, 1))


def test_a_lopsided_corpus_gets_fewer_parts_instead_of_more_padding():
    even = np.full((64, 64), 250, np.int32)
    lopsided = np.ones((64, 64), np.int32)
    lopsided[0] = 16_000
    assert lay_out(sparse.csr_array(even), 1000).num_parts >= 4
    assert lay_out(sparse.csr_array(lopsided), 1000).tokens.words.size < 1.3 * lopsided.sum()


@pytest.mark.parametrize(
    ("num_tokens", "num_rows", "num_parts"),
    [(400_000, 10_000, 2), (2 * 10**6, 20_000, 4), (5 * 10**7, 10**5, 16), (10**9, 10**8, 16)],
)
def test_the_number_of_parts_is_what_the_manual_says(num_tokens, num_rows, num_parts):
    assert _parts_to_try(num_tokens, num_rows, Tree(100))[0] == num_parts
