"""The tournament that draws one topic. These tests are deterministic."""

import jax
import numpy as np
import pytest

from jaxsample.lda.sampler.draw import draw_topics, reciprocal
from jaxsample.lda.sampler.tables import TopicGroups


def draw(weights, uniforms, old=0):
    """The old topic weighs half as much as `weights` says."""
    groups, rows = TopicGroups(len(weights)), np.zeros(len(uniforms), np.uint32)

    def run(table, rows, uniforms):
        return draw_topics(
            groups, lambda read, own: read(table, rows) / 2**own, rows + old, uniforms
        )

    return np.asarray(jax.jit(run)(groups.pad(weights[None]), rows, uniforms.astype(np.float32)))


@pytest.mark.parametrize("num_topics", [1, 2, 33, 100, 257, 2000])
def test_an_even_grid_of_uniforms_gives_each_topic_its_share(num_topics):
    """The grid is a Fibonacci lattice, which fills any rectangle to within a few points."""
    weights = np.random.default_rng(num_topics).gamma(0.3, size=num_topics) + 1e-12
    uniforms, old = np.arange(17_711)[:, None] * [1, 10_946] / 17_711 % 1, int(weights.argmax())
    drawn = np.bincount(draw(weights, uniforms, old), minlength=num_topics)
    weights[old] /= 2
    assert np.abs(drawn - len(uniforms) * weights / weights.sum()).max() < 4


def test_extreme_uniforms_and_weights_never_give_a_padding_topic():
    weights = 10.0 ** np.random.default_rng(0).uniform(-30, 25, 1000)
    ends = np.append(0, 1 - np.arange(1, 16) / 2**24)
    assert draw(weights, np.stack(np.meshgrid(ends, ends), axis=-1).reshape(-1, 2)).max() < 1000


def test_groups_cover_their_topics_with_little_padding():
    for num_topics in range(1, 5000):
        assert num_topics <= TopicGroups(num_topics).width <= max(num_topics + 7, 1.25 * num_topics)


def test_the_reciprocal_is_accurate_over_the_range_of_the_priors():
    values = np.geomspace(1e-18, 1e19, 10_000, dtype=np.float32)
    error = np.asarray(reciprocal(values), np.float64) * values - 1
    assert np.abs(error).max() < 3e-7
