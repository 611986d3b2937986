import dataclasses
import io
import json
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from jaxsample import JaxsampleError, lda
from jaxsample.lda import Corpus
from jaxsample.lda.model.prevalence import prevalence

matplotlib.use("agg")

TEXTS = ["Rocket orbit rocket C# news news", "Puck goal puck ice news news"] * 6 + [None]
METADATA = pd.DataFrame(
    {
        "desk": pd.Categorical(["$a^$", "sport"] * 6 + ["sport"], ["sport", "$a^$"], ordered=True),
        "day": pd.date_range("2020-01-01", periods=13, tz="Europe/Oslo"),
        "tokens": pd.array([None, *[1, 2, 3] * 4], "Int64"),
    },
    [f"d{number}" for number in range(13)],
)
SEEDS = {"sport": ["puck"], "space": ["ROCKET"]}


def split(text):
    return text.lower().split()


def fitted(**rules):
    corpus = Corpus.from_texts(TEXTS, METADATA.index, metadata=METADATA, **rules)
    return lda.fit(jax.random.key(0), corpus, 2, 40, seeds=SEEDS, num_chains=2, learn_priors=False)


@pytest.fixture(scope="module")
def model():
    return fitted(tokenizer=split)


def test_a_row_for_each_document_has_its_metadata_and_the_fitted_proportions(model):
    table = model.to_pandas()
    assert table.columns.tolist()[2:] == ["tokens-1", "tokens", "topic_0_sport", "topic_1_space"]
    pd.testing.assert_frame_equal(table.iloc[:, :2], METADATA.iloc[:, :2], check_names=False)
    np.testing.assert_array_equal(table.iloc[:, -2:], model.doc_topic)
    assert table.loc["d1", "topic_0_sport"] > 0.6


def test_the_tokens_add_up_to_the_counts(model):
    tokens = model.token_topics()
    for by, counts in (("document", model.doc_topic_counts), ("word", model.topic_word_counts.T)):
        np.testing.assert_array_equal(
            pd.crosstab(tokens[by], tokens["topic"], dropna=False), counts
        )


@pytest.mark.parametrize("weight", [0, 0.6])
def test_relevance_ranks_by_the_papers_formula(model, weight):
    lift = model.topic_word / (model.corpus.counts.sum(axis=0) / model.corpus.num_tokens)
    scores = weight * np.log(model.topic_word) + (1 - weight) * np.log(lift)
    top = model.top_words(99, relevance=weight)
    ranked = scores[top["topic"], model.vocabulary.get_indexer(top["word"])].reshape(2, -1)
    assert (np.diff(ranked) < 1e-12).all()


def test_prevalence_is_the_mean_of_the_documents_with_words(model):
    table = model.prevalence("desk", level=0.9).query("topic == 1").set_index("desk")
    assert table.index.tolist() == ["sport", "$a^$"]
    sport, row = model.doc_topic[1:12:2, 1], table.loc["sport"]
    assert (row["name"], row["documents"], row["mean"]) == ("space", 6, pytest.approx(sport.mean()))
    margin = stats.t(5).ppf(0.95) * stats.sem(sport) / (sport.mean() * (1 - sport.mean()))
    assert np.diff(special.logit([row["low"], row["high"]])) == pytest.approx(2 * margin, abs=1e-6)
    assert model.prevalence("tokens")["documents"].tolist()[::2] == [4, 4, 3, 1]  # the last is NA
    ranges = model.prevalence(np.arange(13), bins=2).query("topic == 0")
    assert ranges.set_index("group")["documents"].to_dict() == {"0 to 5": 6, "6 to 11": 6}
    assert model.prevalence("day", bins=3)["documents"].tolist() == [4] * 6


def test_intervals_cover_the_mean_of_skewed_proportions():
    alpha, groups = np.array([0.1, 0.3, 0.6]), np.arange(100_000) // 100
    doc_topic = np.random.RandomState(0).dirichlet(alpha, len(groups))
    table = prevalence(doc_topic, Corpus.from_counts(np.ones((len(groups), 1))), groups, None, 0.95)
    truth = alpha[table["topic"]]
    assert 0.93 < ((table["low"] < truth) & (truth < table["high"])).mean() < 0.97  # 5 errors


def test_planted_topics_are_stable_and_topics_of_noise_are_not(key):
    planted = lda.generate(key, 200, 60, 5, 40, beta=0.05).corpus
    run = {"num_sweeps": 100}
    noise = Corpus.from_counts(np.random.RandomState(0).multinomial(40, [1 / 60] * 60, 200))
    real, spurious = (lda.fit(key, corpus, 5, num_chains=3, **run) for corpus in (planted, noise))
    assert real.stability()["agreement"].min() > 0.85
    assert spurious.stability()["agreement"].max() < 0.4
    assert real.topics()["agreement"].equals(real.stability()["agreement"])
    matched = real.chain(2).topic_word[real.stability()["in_chain_2"]]
    assert abs(matched - real.topic_word).sum(axis=1).max() < 0.2
    scores = lda.sweep_num_topics(key, planted, [5], num_chains=2, **run).loc[5]
    assert scores["agreement"] > 0.85
    assert 0 < scores["perplexity_sd"] < 0.1 * scores["perplexity"]


def test_a_renumbered_chain_agrees_fully(model):
    chain = model.state.chains[0]
    turned = dataclasses.replace(
        chain, topic_word_sum=chain.topic_word_sum[::-1], doc_topic_sum=chain.doc_topic_sum[:, ::-1]
    )
    state = dataclasses.replace(model.state, chains=(chain, turned))
    table = dataclasses.replace(model, state=state).stability()
    np.testing.assert_allclose(table, [[1, 1, 1], [1, 1, 0]])


@pytest.mark.parametrize("by", ["desk", "day", "tokens"])
def test_plots_show_names_and_agreement(model, by):
    figure = model.plot_prevalence(by, [1])
    figure.savefig(io.BytesIO())  # "$a^$" would fail here as mathematics
    (axes,) = figure.axes
    assert "space" in axes.get_title("left")
    assert f"agreement {model.stability()['agreement'][1]:.2f}" in axes.get_title("left")
    means = model.prevalence(by).query("topic == 1").dropna(subset=by)["mean"]
    np.testing.assert_array_equal(axes.lines[0].get_data()[by != "desk"], means)
    matplotlib.pyplot.close(figure)


def test_a_file_holds_all_but_the_users_function(model, key, tmp_path):
    model.save(path := tmp_path / "model")
    lda.load(path).save(path)
    loaded = lda.load(path)
    pd.testing.assert_frame_equal(loaded.to_pandas(), model.to_pandas())
    pd.testing.assert_frame_equal(loaded.topics(), model.topics())
    with pytest.raises(JaxsampleError, match="your own function split"):
        loaded.infer(key, ["C# rocket"])
    assert loaded.infer(key, [["c#", "rocket"]]).num_tokens == 2
    assert lda.load(path, tokenizer=split).infer(key, ["C# rocket"]).num_tokens == 2
    fitted(token_pattern=r"\S+").save(path)
    assert lda.load(path).infer(key, ["C# rocket"]).num_tokens == 2


def test_metadata_that_arrow_cannot_hold_comes_back_as_text(model, tmp_path):
    odd = {"mixed": [1, "a", None, *[2] * 10], "range": pd.cut(range(13), [-1, 5, 20])}
    dataclasses.replace(model, corpus=model.corpus.with_metadata(odd)).save(tmp_path / "model")
    metadata = lda.load(tmp_path / "model").corpus.metadata
    assert metadata.iloc[:2].to_numpy().tolist() == [["1", "(-1, 5]"], ["a", "(-1, 5]"]]


def test_a_file_of_version_1_keeps_its_rules_for_text(key, tmp_path):
    old = lda.load(Path(__file__).parent / "release_0_1_0" / "text.lda")
    assert old.to_pandas().columns.tolist() == ["tokens", "topic_0", "topic_1"]
    old.save(path := tmp_path / "new")
    with np.load(path) as arrays:
        assert json.loads(arrays["header"].tobytes())["version"] == 2
    for model in (old, lda.load(path)):
        inferred = model.infer(key, ["The ROCKET, an ox and a zebra"])
        assert (inferred.num_tokens, inferred.unknown_words.to_dict()) == (1, {"zebra": 1})


def test_a_pruned_model_does_not_mistake_the_old_word_numbers(key, write):
    corpus = lda.read_corpus(
        path := write("x.ldac", "2 0:1 2:3\n2 1:1 2:1\n1 1:2\n"), min_documents=2
    )
    model = lda.fit(key, corpus, 2, 4)
    assert model.infer(key, lda.read_corpus(path)).num_tokens.tolist() == [3, 2, 2]
    with pytest.raises(JaxsampleError, match="dropped some words"):
        lda.read_documents(path, model)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.chain(0).stability(), "2 or more"),
        (lambda model: model.prevalence("dsek"), "'desk'"),
        (lambda model: model.prevalence([1, 2]), "2 rows for 13"),
        (lambda model: model.prevalence("desk", bins=2), "numbers and dates"),
        (lambda model: model.topics(relevance=2), "from 0 to 1"),
    ],
)
def test_refusals(model, call, cause):
    with pytest.raises(JaxsampleError, match=cause):
        call(model)
