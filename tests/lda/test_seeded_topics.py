"""Seeds steer the first topics, and are counted nowhere."""

import numpy as np
import pytest
from lda_oracles import assert_same_chains, log_joint, random_counts, tables_of

import jaxsample as js

CORPUS = js.lda.Corpus.from_counts(random_counts(0, 30, 40, 0.5), [f"w{n}" for n in range(40)])
COMMON = list(CORPUS.vocabulary[np.argsort(-CORPUS.counts.sum(axis=0))[:3]])
SEEDS = {"first": COMMON[:2], "second": COMMON[1:]}


def test_seeded_topics_come_first_in_the_order_given(key):
    planted = js.lda.generate(key, 600, 300, 6, 100, beta=0.05)
    wanted = [4, 1, 5]
    is_own = planted.topic_word > 0.9 * planted.topic_word.sum(axis=0)
    seeds = {f"like {k}": np.argsort(-planted.topic_word[k] * is_own[k])[3:5] for k in wanted}
    for chain in js.lda.fit(key, planted.corpus, 6, 100, seeds=seeds, num_chains=3).state.chains:
        distances = np.abs(chain.topic_word()[:3] - planted.topic_word[wanted]).sum(axis=1) / 2
        assert distances.max() < 0.1


def test_strong_seeds_hold_their_words_but_are_in_no_count_estimate_or_score(key):
    options = {"seed_strength": 1000, "burn_in": 19, "trace_every": 20}
    model = js.lda.fit(key, CORPUS, 4, 20, seeds=SEEDS, learn_priors=False, **options)
    assignments = model.state.chains[0].assignments
    by_document, by_word = tables_of(CORPUS.counts, assignments, 4)
    assert np.array_equal(model.topic_word_counts, by_word.T)
    assert np.array_equal(model.doc_topic_counts, by_document)
    means = (by_word + 0.01) / (by_word + 0.01).sum(axis=0)
    np.testing.assert_allclose(model.topic_word, means.T, rtol=1e-5)
    expected = log_joint(CORPUS.counts, assignments, model.alpha, model.beta)
    assert model.state.log_joint.item() == pytest.approx(expected)
    seeded = by_word[CORPUS.vocabulary.get_indexer(COMMON)]
    assert seeded[:, :2].sum() > 0.95 * seeded.sum()


def test_seeds_last_through_a_save_and_tell_one_checkpoint_from_another(key, tmp_path):
    def fit(seeds=SEEDS, **options):
        return js.lda.fit(key, CORPUS, 4, 20, seeds=seeds, seed_strength=1000, **options)

    fit(stop_after=7, checkpoint=tmp_path / "run").save(tmp_path / "model")
    resumed = js.lda.resume(js.lda.load(tmp_path / "model"))
    assert resumed.state.seeds.names == ("first", "second")
    assert_same_chains(resumed, fit())
    for other in (None, {"first": COMMON}):
        with pytest.raises(js.FileError, match="differs in seeds"):
            fit(other, checkpoint=tmp_path / "run")


def test_seed_words_are_spelled_as_the_text_was_and_unknown_ones_are_reported(key):
    corpus = js.lda.Corpus.from_texts(["NASA launched a rocket", "the rocket reached orbit"])
    with pytest.warns(UserWarning, match="'space', which are left out: 'moon', 'the'") as caught:
        model = js.lda.fit(key, corpus, 2, 1, seeds={"space": ["NASA", "moon", "nasa", "the"]})
    assert caught[0].filename == __file__
    assert list(corpus.vocabulary[model.state.seeds.counts.words]) == ["nasa"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [COMMON]}, "must map names"),
        ({"seeds": {"a": "w0"}}, "list of words"),
        ({"seeds": {"a": [COMMON]}}, "one word"),
        ({"seeds": {"a": []}}, "none of the seed words of 'a'"),
        ({"seeds": {"a": ["moon"]}}, "none of the seed words of 'a'.*moon"),
        ({"seeds": dict.fromkeys("abcde", COMMON)}, "5 topics, but num_topics is 4"),
        ({"seeds": SEEDS, "seed_strength": 0}, "seed_strength must be"),
        ({"seeds": SEEDS, "seed_strength": 1e9}, "too large"),
    ],
)
def test_bad_seeds_are_named(key, options, message):
    with pytest.raises(js.JaxsampleError, match=message):
        js.lda.fit(key, CORPUS, 4, **options)
