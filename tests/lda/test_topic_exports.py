import io
import json
import subprocess
import sys

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

from jaxsample import JaxsampleError, lda
from jaxsample.lda import Corpus

matplotlib.use("agg")

WORDS = ["$a^$", "$5 or $6", "_under", "=1+1", "naïve", "nan", "0"]
DOCUMENTS = [WORDS[:2] * 9, [], WORDS[2:] * 4]
FIXED = {"alpha": 0.01, "beta": 0.01, "learn_priors": False}


@pytest.fixture(scope="module")
def model():
    """It has an empty document, and more topics than it can fill."""
    corpus = Corpus.from_tokens(DOCUMENTS, [*WORDS, "unused"], ["007", ("a", 1), 7])
    return lda.fit(jax.random.key(0), corpus, 12, 30, num_chains=2, **FIXED)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")


def assert_same_state(left, right):
    np.testing.assert_equal(left.state.to_arrays(), right.state.to_arrays())


def rewrite(path, changes, **header_changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | header_changes
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays | changes)


def test_a_saved_model_comes_back_whole(model, saved):
    loaded = lda.load(saved)
    assert_same_state(loaded, model)
    assert loaded.vocabulary.tolist() == [*WORDS, "unused"]
    assert loaded.ids.tolist() == ["007", ("a", 1), 7]
    pd.testing.assert_frame_equal(loaded.top_words(), model.top_words())


@pytest.mark.slow
def test_a_run_saved_half_way_and_finished_elsewhere_is_the_unbroken_run(key, tmp_path):
    texts = ["rocket orbit moon " * 3, "puck goal hockey rocket", "goal moon über"] * 4
    corpus = Corpus.from_texts(texts, stop_words=["Über"])
    path = tmp_path / "model"
    lda.fit(key, corpus, 3, 100, learn_priors=True, stop_after=50).save(path)
    assert lda.load(path).state.sweep == 50
    command = [sys.executable, "-m", "jaxsample", "lda", "resume", path, "-o", path]
    subprocess.run(command, check=True, capture_output=True)
    finished = lda.load(path)
    assert_same_state(finished, lda.fit(key, corpus, 3, 100, learn_priors=True))
    assert finished.tokenizer == corpus.tokenizer


def test_a_file_cut_anywhere_is_a_clear_error(saved):
    whole = saved.read_bytes()
    for size in [0, 2, *range(4, len(whole), 211), len(whole) - 1]:
        saved.write_bytes(whole[:size])
        with pytest.raises(JaxsampleError, match="truncated or damaged"):
            lda.load(saved)


def test_a_changed_byte_is_an_error_or_changes_nothing(model, saved):
    whole = saved.read_bytes()
    for place in range(0, len(whole), 67):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = lda.load(saved)
        except JaxsampleError:
            continue
        assert_same_state(loaded, model)


@pytest.mark.parametrize(
    ("changes", "header", "cause"),
    [
        ({}, {"version": 3}, "version 3"),
        ({}, {"format": "other"}, "not a topic model"),
        ({}, {"vocabulary": ["a"]}, "does not match"),
        ({"chain1.assignments": np.full(38, 12)}, {}, "no valid topic"),
        ({"chain0.alpha": np.ones(3)}, {}, "alpha has the wrong shape"),
        ({"chain0.beta": np.array(0.0)}, {}, "prior"),
        ({"key": np.array([print], object)}, {}, "pickle"),
    ],
)
def test_a_file_that_is_no_valid_model_is_refused(saved, changes, header, cause):
    rewrite(saved, changes, **header)
    with pytest.raises(JaxsampleError, match=cause):
        lda.load(saved)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(JaxsampleError, match="No such file"):
        lda.load(tmp_path / "absent")
    with pytest.raises(JaxsampleError, match="not a topic model"):
        lda.load(__file__)


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(JaxsampleError, match="No space left"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyldavis_takes_empty_documents_and_topics_and_keeps_the_topic_numbers(model):
    pyldavis = pytest.importorskip("pyLDAvis")
    sizes = model.topic_word_counts.sum(axis=1)
    assert (sizes == 0).any()
    prepared = pyldavis.prepare(**model.to_pyldavis(), n_jobs=1, lambda_step=0.5)
    assert prepared.topic_order == list(range(12))
    for topic in np.flatnonzero(sizes):
        shown = prepared.sorted_terms(topic).set_index("Term")["logprob"][model.vocabulary]
        np.testing.assert_allclose(shown, np.log(model.topic_word[topic]), atol=1e-4)
    places = prepared.topic_coordinates[["x", "y"]].to_numpy()
    unused = np.ptp(model.topic_word, axis=1) < 1e-6  # empty in every kept sweep
    assert unused.sum() > 1
    assert np.ptp(places[unused], axis=0).max() < 0.2 * np.ptp(places[sizes > 0], axis=0).max()
    json.loads(prepared.to_json(), parse_constant=pytest.fail)  # no NaN reaches the browser


@pytest.mark.usefixtures("_close_figures")
def test_topic_bars_show_the_top_words_as_plain_text(model):
    figure = model.plot_topics([7, 2], num_words=8)
    figure.savefig(io.BytesIO())  # "$a^$" would fail here as mathematics
    for topic, axes in zip([7, 2], figure.axes, strict=True):
        top = model.top_words(8).query(f"topic == {topic}")
        assert axes.get_title("left").startswith(f"Topic {topic} ")
        assert [label.get_text() for label in axes.get_yticklabels()] == top["word"].tolist()
        assert [bar.get_width() for bar in axes.patches] == top["probability"].tolist()
    with pytest.raises(JaxsampleError, match="no topic 12"):
        model.plot_topics([12])


@pytest.mark.usefixtures("_close_figures")
def test_the_trace_has_a_line_for_each_chain(model):
    lines = model.plot_trace().axes[0].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], model.state.log_joint / 38)
    np.testing.assert_array_equal(lines[0].get_xdata(), model.state.traced_sweeps)


def test_notebooks_show_documents_and_topics_and_keep_words_as_text(key):
    documents = [["<b>", "$x$", "<b>"], [], *[["plain"]] * 6]
    corpus = lda.Corpus.from_tokens(documents, ids=["<i>", *"abcdefg"])
    model = lda.fit(key, corpus, 25, 1, learn_priors=False)
    for shown in (corpus, model):
        page = shown._repr_html_()
        assert repr(shown) in page
        assert "&lt;b&gt;" in page
        assert "$x$" not in page
        assert "<i>" not in page
    assert "first 5 of 8 documents" in corpus._repr_html_()
    assert "Commonest in all: plain, &lt;b&gt;" in corpus._repr_html_()
    assert "first 20 of 25 topics" in model._repr_html_()
    assert repr(model) == "TopicModel(25 topics, 8 documents, 3 words, 1 sweep)"
    assert "0 words" in lda.Corpus.from_tokens([[]])._repr_html_()
