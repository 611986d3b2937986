"""Files that 0.1.0 wrote open whole, and their paused fits go on.

Each model is two chains of `RUN`, stopped after sweep 35. Each checkpoint is three chains, of which
one is finished, one is at sweep 13 and one has not begun.
"""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from lda_oracles import log_joint, tables_of

import jaxsample as js

FOLDER = Path(__file__).parent / "release_0_1_0"
DOCUMENT, WORD = np.indices((8, 10))
COUNTS = (3 * DOCUMENT + WORD * WORD + DOCUMENT * WORD) % 4 * ((DOCUMENT + WORD) % 3 > 0)
RUN = {"corpus": js.lda.Corpus.from_counts(COUNTS), "num_topics": 3, "num_sweeps": 40}
SAMPLERS = ["exact", "stepped", pytest.param("full", marks=pytest.mark.slow)]


def assert_as_stored(chain, path, number):
    with np.load(path) as stored:
        names = [name for name in stored if name.startswith(f"chain{number}.")]
        assert len(names) == 8
        for name in names:
            assert np.array_equal(getattr(chain, name.partition(".")[2]), stored[name]), name


def assert_finished(model):
    assert model.state.sweep == 40
    for chain in model.state.chains:
        by_document, by_word = tables_of(model.state.counts, chain.assignments, 3)
        assert np.array_equal(chain.doc_topic_counts, by_document)
        assert np.array_equal(chain.topic_word_counts, by_word.T)
        expected = log_joint(model.state.counts, chain.assignments, chain.alpha, chain.beta)
        assert chain.log_joint[-1] == pytest.approx(expected)
        for kept in (chain.doc_topic_sum, chain.topic_word_sum):  # sweeps 32, 34, ... 40
            np.testing.assert_allclose(kept.sum(axis=1), 5, rtol=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_model_opens_whole_and_goes_on(sampler):
    path = FOLDER / f"{sampler}.lda"
    model = js.lda.load(path)
    assert np.array_equal(model.corpus.counts.toarray(), COUNTS)
    assert list(model.vocabulary) == [f"w{number}" for number in range(10)]
    assert list(model.ids) == [f"d{number}" for number in range(8)]
    assert (model.state.sweep, model.state.settings.sampler) == (35, sampler)
    finished = js.lda.resume(model)
    assert_finished(finished)
    for number in range(2):
        assert_as_stored(model.state.chains[number], path, number)
    assert finished.log_joint.loc[:35].equals(model.log_joint)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_call_that_wrote_a_checkpoint_goes_on_from_it(sampler, tmp_path):
    path = FOLDER / f"{sampler}.checkpoint"
    copy = shutil.copy(path, tmp_path)
    model = js.lda.fit(jax.random.key(7), **RUN, sampler=sampler, num_chains=3, checkpoint=copy)
    assert_finished(model)
    assert_as_stored(model.state.chains[0], path, 0)
    with np.load(path) as stored:
        assert list(stored["sweeps"]) == [40, 13, 0]
        assert model.state.chains[1].log_joint[0] == stored["chain1.log_joint"].item()
