"""Schedules, estimates, traces, resuming and the limits of `fit`."""

import jax
import numpy as np
import pytest
from lda_oracles import (
    TINY,
    TINY_ALPHA,
    TINY_BETA,
    assert_same_chains,
    enumerate_posterior,
    log_joint,
    random_counts,
    tables_of,
)
from scipy import sparse, stats

import jaxsample as js
from jaxsample.lda import collapsed
from jaxsample.lda.sampler import blocks
from jaxsample.lda.sampler.blocks import lay_out
from jaxsample.lda.training import placement, transfer
from jaxsample.lda.training.priors import warm_beta
from jaxsample.runtime import tiling
from jaxsample.runtime.xla import cores_as_devices

CORPUS = js.lda.Corpus.from_counts(random_counts(0, 30, 40, 0.5))
FIXED = {"learn_priors": False}


def assert_consistent(model):
    """The counts are those of the assignments, and the estimates are distributions."""
    chain = model.state.chains[0]
    by_document, by_word = tables_of(model.state.counts, chain.assignments, model.num_topics)
    assert np.array_equal(model.doc_topic_counts, by_document)
    assert np.array_equal(model.topic_word_counts, by_word.T)
    assert np.isfinite(chain.log_joint).all()
    for estimate in (model.doc_topic, model.topic_word):
        assert estimate.min() > 0
        np.testing.assert_allclose(estimate.sum(axis=1), 1)


def test_a_small_fit_is_the_pure_exact_sampler(key):
    model = js.lda.fit(key, CORPUS, 4, 5, warm_up=0, **FIXED)
    layout = lay_out(CORPUS.counts, 4, num_steps=None)
    state, priors = jax.jit(collapsed.init)(key, layout), collapsed.Priors.of(layout, 0.1, 0.01)
    for _ in range(5):
        state, info = jax.jit(collapsed.step)(key, state, layout, priors)
    assert model.state.settings.sampler == "exact"
    assert np.array_equal(model.state.chains[0].assignments, layout.collect(state.topics))
    assert np.array_equal(model.doc_topic_counts.sum(axis=0), info.topic_sizes)


@pytest.mark.parametrize("shape", [(190, 210), pytest.param((210, 190), marks=pytest.mark.slow)])
def test_a_fit_on_many_cores_is_the_pure_sampler_on_one(key, monkeypatch, shape):
    monkeypatch.setattr(placement, "num_cores", lambda: 5)
    monkeypatch.setattr(placement, "_LEAST_ROUND", 1)
    counts = random_counts(1, *shape, 0.5)
    corpus, layout = js.lda.Corpus.from_counts(counts), lay_out(counts, 4)
    model = js.lda.fit(key, corpus, 4, 5, sampler="stepped", warm_up=0, **FIXED)
    state, priors = jax.jit(collapsed.init)(key, layout), collapsed.Priors.of(layout, 0.1, 0.01)
    for _ in range(5):
        state, _ = jax.jit(collapsed.step)(key, state, layout, priors)
    assignments = layout.collect(state.topics)
    assert layout.num_parts == cores_as_devices(4).size == 4
    assert np.array_equal(model.state.chains[0].assignments, assignments)
    expected = log_joint(counts, assignments, np.full(4, 0.1), 0.01)
    assert model.state.log_joint[0, -1] == pytest.approx(expected, rel=1e-10)


def test_a_host_other_than_the_first_can_fit_on_its_own_cores(key, monkeypatch):
    """The devices that stand for its cores know of no other host, and so count it as the first."""
    monkeypatch.setattr(placement, "_choose_mesh", lambda *_: cores_as_devices(2))
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert_consistent(js.lda.fit(key, CORPUS, 4, 2, sampler="stepped", **FIXED))


@pytest.mark.slow
def test_a_gpus_tiling_runs_chains_as_one_program_with_the_same_draws(key, monkeypatch):
    def fit(**options):
        return js.lda.fit(key, CORPUS, 4, 12, sampler="stepped", num_chains=4, **options)

    def counted(placed, numbers, *arguments):
        groups.add(tuple(numbers))
        return laid_out(placed, numbers, *arguments)

    tiled, laid_out, groups = fit(), transfer.laid_out, set()
    monkeypatch.setattr(tiling, "CPU", tiling.GPU)
    monkeypatch.setattr(transfer, "laid_out", counted)
    paused = fit(stop_after=10)
    monkeypatch.setattr(placement.Placement, "_fitting_chains", lambda _: 3)
    assert_same_chains(js.lda.resume(paused), tiled)
    assert groups == {(0, 1, 2, 3), (0, 1), (2, 3)}


def test_a_model_keeps_no_padding_topics_in_memory(key):
    chain = js.lda.fit(key, CORPUS, 4, 1).state.chains[0]
    for counts in (chain.doc_topic_counts, chain.topic_word_counts):
        assert (counts if counts.base is None else counts.base).nbytes == counts.nbytes


def test_averaged_estimates_are_the_enumerated_posterior_means(key):
    """The tolerance is over five standard errors, a false alarm in about a million runs."""
    corpus = js.lda.Corpus.from_counts(TINY)
    options = {"warm_up": 0, "burn_in": 20, "thin": 2, "trace_every": 10**6, **FIXED}
    model = js.lda.fit(key, corpus, 2, 4000, alpha=TINY_ALPHA, beta=TINY_BETA, **options)
    doc_topic = topic_word = 0
    for state, probability in zip(*enumerate_posterior(TINY, TINY_ALPHA, TINY_BETA), strict=True):
        by_document, by_word = tables_of(TINY, state, 2)
        theta, phi = by_document + TINY_ALPHA, by_word.T + TINY_BETA
        doc_topic += probability * theta / theta.sum(axis=1, keepdims=True)
        topic_word += probability * phi / phi.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.doc_topic, doc_topic, atol=0.045)
    np.testing.assert_allclose(model.topic_word, topic_word, atol=0.045)


def test_exactly_the_thinned_sweeps_after_the_burn_in_are_averaged_and_traced(key):
    alpha = np.array([0.1, 0.2, 0.3, 0.4])
    options = {"alpha": alpha, "warm_up": 3, "burn_in": 5, "thin": 3, "trace_every": 4, **FIXED}
    model = js.lda.fit(key, CORPUS, 4, 14, **options)
    after = {n: js.lda.fit(key, CORPUS, 4, 14, stop_after=n, **options) for n in (4, 8, 11, 12, 14)}
    kept = [after[n] for n in (8, 11, 14)]
    for estimate, weights in (
        (model.doc_topic, [m.doc_topic_counts + alpha for m in kept]),
        (model.topic_word, [m.topic_word_counts + 0.01 for m in kept]),
    ):
        expected = np.mean(weights / np.sum(weights, axis=2, keepdims=True), axis=0)
        np.testing.assert_allclose(estimate, expected, rtol=1e-5)

    traced = [after[n].state.chains[0].assignments for n in (4, 8, 12)]
    expected = [log_joint(CORPUS.counts, assignments, alpha, 0.01) for assignments in traced]
    assert list(model.state.traced_sweeps) == [4, 8, 12]
    np.testing.assert_allclose(model.state.log_joint[0], expected, rtol=1e-10)
    assert_consistent(after[4])  # nothing is kept yet, so its last sweep stands in


@pytest.mark.parametrize(
    "sampler", ["exact", "stepped", pytest.param("full", marks=pytest.mark.slow)]
)
def test_a_resumed_run_is_the_unbroken_run(key, sampler):
    def fit(**options):
        return js.lda.fit(key, CORPUS, 4, 40, sampler=sampler, num_chains=2, **options)

    whole, early = fit(), fit(stop_after=13)
    assert_same_chains(js.lda.resume(js.lda.resume(early, 35)), whole)
    assert_same_chains(early, fit(stop_after=13))
    assert_consistent(whole)
    assert not np.array_equal(*(chain.assignments for chain in whole.state.chains))


def test_a_run_can_go_on_past_its_plan_but_not_back(key):
    schedule = {"warm_up": 4, "burn_in": 6, "thin": 2, "trace_every": 5, **FIXED}
    short = js.lda.fit(key, CORPUS, 4, 10, **schedule)
    assert_same_chains(js.lda.resume(short, 20), js.lda.fit(key, CORPUS, 4, 20, **schedule))
    with pytest.raises(js.JaxsampleError, match="already done"):
        js.lda.resume(short, 5)


def test_the_first_chain_does_not_depend_on_the_others_but_does_on_the_key(key):
    alone, among, other = (
        js.lda.fit(key, CORPUS, 4, 5, num_chains=num_chains).state.chains[0].assignments
        for key, num_chains in ((key, 1), (jax.random.key_data(key), 3), (jax.random.key(1), 1))
    )
    assert np.array_equal(alone, among)
    assert not np.array_equal(alone, other)


def test_the_warm_up_falls_to_the_target_and_never_below():
    betas = warm_beta(0.01, np.arange(1, 23), 20, mean_count=1.0).tolist()
    assert (np.diff(betas[:20]) < 0).all()
    assert betas[18] > betas[0] / 2
    assert betas[19:] == [0.01] * 3
    assert warm_beta(5.0, np.array(1), 20, mean_count=1.0) == 5.0


def test_planted_topics_are_recovered(key):
    planted = js.lda.generate(key, 600, 300, 5, 100, beta=0.05)
    model = js.lda.fit(key, planted.corpus, 5, 100, beta=0.05, **FIXED)
    distances = np.abs(planted.topic_word[:, None] - model.topic_word).sum(axis=2) / 2
    assert model.state.settings.sampler == "stepped"
    assert distances.min(axis=1).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("num_documents", "length"), [(1500, 50), (15_000, 4)])
def test_the_defaults_find_as_many_topics_as_plain_gibbs_with_the_true_priors(
    key, num_documents, length
):
    planted = js.lda.generate(key, num_documents, 2000, 50, length, alpha=0.02, beta=0.01)

    def num_found(**options):
        model = js.lda.fit(key, planted.corpus, 50, num_chains=2, **options)
        topics = np.stack([chain.topic_word() for chain in model.state.chains])
        overlaps = np.sqrt(topics) @ np.sqrt(planted.topic_word).T
        return (overlaps.max(axis=1) > 0.84).sum()  # a Hellinger distance under 0.4

    plain = num_found(alpha=0.02, warm_up=0, **FIXED)
    assert min(num_found(), num_found(alpha=5)) >= max(90, plain)


@pytest.mark.parametrize(
    ("dense", "num_topics"),
    [([[1]], 1), ([[1]], 3), ([[0, 700], [0, 0]], 2), ([[2], [1], [900]], 2000)],
)
def test_degenerate_shapes(key, dense, num_topics):
    corpus = js.lda.Corpus.from_counts(np.array(dense))
    assert_consistent(js.lda.fit(key, corpus, num_topics, 10, sampler="stepped"))


@pytest.mark.parametrize("prior", collapsed.PRIOR_RANGE)
def test_the_most_extreme_priors_still_draw_by_their_weights(key, prior):
    """A lone token of an unseen word weighs all topics alike, unless the weights leave float32."""
    corpus = js.lda.Corpus.from_counts(sparse.eye_array(300, dtype=np.int32))
    model = js.lda.fit(key, corpus, 3, 3, alpha=prior, beta=prior, warm_up=0, **FIXED)
    assert_consistent(model)
    assert model.doc_topic_counts.sum(axis=0).min() > 50


@pytest.mark.slow
def test_a_thousand_topics_over_a_large_vocabulary_with_tiny_priors(key):
    words = np.random.default_rng(0).integers(100_000, size=2000)
    cells = sparse.coo_array((np.ones(2000), (np.arange(2000) % 20, words)), shape=(20, 100_000))
    corpus = js.lda.Corpus.from_counts(cells)
    model = js.lda.fit(key, corpus, 1000, 1, alpha=1e-12, beta=1e-12, **FIXED)
    assert model.state.chains[0].assignments.max() < 1000
    assert np.array_equal(model.doc_topic_counts.sum(axis=1), np.full(20, 100))
    assert np.isfinite(model.state.log_joint).all()


@pytest.mark.parametrize("count", [255, 256, 2**16, 2**24 + 3])
def test_counts_do_not_overflow_or_round(key, count):
    model = js.lda.fit(key, js.lda.Corpus.from_counts(np.array([[count]])), 1, 1, sampler="stepped")
    assert model.doc_topic_counts.item() == model.topic_word_counts.item() == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "colapsed"}, "valid sampler"),
        ({"num_sweeps": 0}, "num_sweeps"),
        ({"warm_up": 200}, "warm_up is 200"),
        ({"burn_in": 300}, "burn_in is 300"),
        ({"warm_up": 50, "burn_in": 10}, "during the warm-up"),
        ({"thin": 0}, "thin"),
        ({"num_chains": 0}, "num_chains"),
        ({"num_chains": 10**9}, "memory"),
        ({"alpha": [0.1, 0.2]}, "one a topic"),
        ({"alpha": [0.1, [0.2, 0.3]]}, "unequal lengths"),
        ({"alpha": "auto"}, "alpha must be a positive number"),
        ({"beta": 1e-30}, "between 1e-18"),
        ({"beta": float("nan")}, "beta must be positive"),
        ({"learn_priors": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(key, options, message):
    with pytest.raises(js.JaxsampleError, match=message):
        js.lda.fit(key, CORPUS, 4, **options)


@pytest.mark.slow
def test_steps_match_the_exact_sampler_on_real_text(key, shared_data):
    """Two samples of 12 chains, by Welch's test: a false alarm in a thousand runs.

    The test is sharp enough to tell the exact sampler from one of two steps a sweep.
    """
    corpus = js.lda.read_corpus(shared_data / "corpora" / "reuters.ldac.gz")

    def final(sampler):
        model = js.lda.fit(key, corpus, 20, 20, sampler=sampler, num_chains=12, warm_up=0, **FIXED)
        return model.state.log_joint[:, -1] / corpus.num_tokens

    exact = final("exact")
    assert stats.ttest_ind(final("stepped"), exact, equal_var=False).pvalue > 1e-3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "STEPS_PER_SWEEP", 2)
        patch.setitem(lay_out.__kwdefaults__, "num_parts", 1)
        assert stats.ttest_ind(final("stepped"), exact, equal_var=False).pvalue < 1e-3
