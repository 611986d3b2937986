"""The tree draw of one topic. These tests are deterministic."""

import jax
import numpy as np
import pytest

from jaxsample.lda.sampler.draw import Tree, draw_topics, reciprocal


def draw(weights, bits):
    tree = Tree(len(weights))

    def run(table, rows, bits):
        return draw_topics(tree, lambda read: read(table, rows), bits)

    return np.asarray(jax.jit(run)(tree.pad(weights[None]), np.zeros_like(bits), bits))


@pytest.mark.parametrize("num_topics", [1, 2, 33, 100, 257, 2000])
def test_evenly_spaced_bits_give_each_topic_its_share(num_topics):
    weights = np.random.default_rng(num_topics).gamma(0.3, size=num_topics) + 1e-12
    bits = np.arange(2**13, dtype=np.uint32) << 19
    bits[-1] = 2**32 - 1
    drawn = np.bincount(draw(weights, bits), minlength=num_topics)
    assert np.abs(drawn - len(bits) * weights / weights.sum()).max() < 2


def test_extreme_bits_and_weights_never_give_a_padding_topic():
    weights = 10.0 ** np.random.default_rng(0).uniform(-30, 25, 1000)
    bits = np.append(np.uint32(0), ~(np.arange(255, dtype=np.uint32) << 8))
    drawn = draw(weights, bits)
    assert drawn[0] == 0
    assert drawn.max() < 1000


def test_every_tree_covers_its_topics_with_little_padding():
    for num_topics in range(1, 5000):
        tree = Tree(num_topics)
        assert np.prod(tree.radices) == tree.num_groups
        assert num_topics <= tree.width <= max(num_topics + 31, 1.25 * num_topics)


def test_the_reciprocal_is_accurate_over_the_range_of_the_priors():
    values = np.geomspace(1e-18, 1e19, 10_000, dtype=np.float32)
    error = np.asarray(reciprocal(values), np.float64) * values - 1
    assert np.abs(error).max() < 3e-7
