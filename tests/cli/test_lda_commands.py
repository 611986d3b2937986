import io

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxsample import JaxsampleError, lda
from jaxsample.cli.lda import app
from jaxsample.core.outputs import protecting_inputs

TEXTS = ["The rocket left orbit; rocket, orbit!", "A puck, a goal, a puck and a goal."] * 4


def run(*arguments):
    with protecting_inputs():
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"name": list("abcdefgh"), "body": TEXTS}).to_csv("posts.csv", index=False)
    (tmp_path / "stop.txt").write_text("The\nleft\nand\n")
    run(*FIT, "-o", "posts.lda")


FIT = (
    *("fit", "posts.csv", "-k", 2, "--sweeps", 30, "--seed", 7, "--column", "body"),
    *("--id-column", "name", "--stop-words", "stop.txt", "--alpha", 0.2, "--fixed-priors"),
)


def test_fit_saves_and_prints_what_python_would():
    corpus = lda.Corpus.from_texts(TEXTS, stop_words=["the", "left", "and"])
    expected = lda.fit(jax.random.key(7), corpus, 2, 30, alpha=0.2, learn_priors=False)
    np.testing.assert_equal(lda.load("posts.lda").state.to_arrays(), expected.state.to_arrays())
    result = run(*FIT)
    assert table_of(result)["words"].tolist() == expected.topics()["words"].tolist()
    assert "8 documents, 4 words, 32 tokens" in result.stderr


def test_topics_lists_words_or_documents():
    words = table_of(run("topics", "posts.lda", "-n", 2))["words"]
    assert sorted(sorted(row.split()) for row in words) == [["goal", "puck"], ["orbit", "rocket"]]
    run("topics", "posts.lda", "--documents", "-n", 4, "-o", "top.parquet")
    documents = pd.read_parquet("top.parquet").groupby("topic")["document"]
    assert sorted("".join(sorted(names)) for _, names in documents) == ["aceg", "bdfh"]


def test_infer_uses_the_models_rules_and_reports_unknown_words(tmp_path):
    (tmp_path / "new.txt").write_text("The ROCKET left Mars\n\npuck\n")
    result = run("infer", "posts.lda", "new.txt", "--seed", 3)
    table = table_of(result)
    counted = table[["document", "tokens", "unknown"]].to_numpy().tolist()
    assert counted == [[1, 1, 1], [2, 0, 0], [3, 1, 0]]
    assert "'mars'" in result.stderr
    expected = lda.load("posts.lda").infer(jax.random.key(3), [["rocket"], [], ["puck"]])
    np.testing.assert_allclose(table[["topic_0", "topic_1"]], expected.doc_topic, rtol=1e-5)


def test_counts_without_a_vocabulary_use_the_models_word_numbers(tmp_path):
    (tmp_path / "new.ldac").write_text("1 0:5\n")
    assert table_of(run("infer", "posts.lda", "new.ldac"))["tokens"].tolist() == [5]
    (tmp_path / "new.ldac").write_text("1 4:5\n")
    with pytest.raises(JaxsampleError, match="word number 4"):
        run("infer", "posts.lda", "new.ldac")


@pytest.mark.parametrize(
    ("output", "cause"),
    [("absent/model", "no folder"), (".", "is a folder"), ("./posts.csv", "the input")],
)
def test_a_bad_output_is_refused_before_any_work(output, cause, monkeypatch):
    monkeypatch.delattr(lda, "fit")
    with pytest.raises(JaxsampleError, match=cause):
        run(*FIT, "-o", output)


@pytest.mark.parametrize(
    ("corpus", "victim", "output"),
    [
        ("posts.csv --column body --stop-words stop.txt", "stop.txt", "-o stop.txt"),
        ("docword.a.txt", "vocab.a.txt", "-o folder/../vocab.a.txt"),
        ("folder", "folder/a.txt", "-o folder/a.txt"),
        ("folder", "folder/a.txt", "-o soft"),
        ("folder", "folder/a.txt", "-o hard"),
        ("soft", "folder/a.txt", "-o ~/folder/a.txt"),
        ("folder", "folder/a.txt", "--checkpoint folder/a.txt"),
    ],
)
def test_nothing_that_was_read_is_replaced(tmp_path, monkeypatch, corpus, victim, output):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "docword.a.txt").write_text("2\n2\n2\n1 1 2\n2 2 1\n")
    (tmp_path / "vocab.a.txt").write_text("aa\nbb\n")
    (tmp_path / "folder").mkdir()
    (document := tmp_path / "folder" / "a.txt").write_text("rocket orbit")
    (tmp_path / "soft").symlink_to(document)
    (tmp_path / "hard").hardlink_to(document)
    before = (tmp_path / victim).read_bytes()
    if "-o" in output:
        monkeypatch.delattr(lda, "fit")  # the refusal comes before the work
    with pytest.raises(JaxsampleError, match=r"it is the input|is not a checkpoint"):
        run("fit", "-k", 2, *corpus.split(), *output.split())
    assert (tmp_path / victim).read_bytes() == before


def test_a_model_can_be_carried_on_in_place():
    run("resume", "posts.lda", "--sweeps", "4e1", "-o", "posts.lda")
    assert lda.load("posts.lda").state.sweep == 40


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--checkpoint a -o ./a", "two outputs"), ("--checkpoint-seconds 5", "needs --checkpoint")],
)
def test_an_option_that_would_come_to_nothing_is_refused(options, cause):
    with pytest.raises(JaxsampleError, match=cause):
        run(*FIT, *options.split())


def test_a_checkpoint_carries_a_fit_on_and_refuses_another_seed():
    run(*FIT, "--checkpoint", "run", "--stop-after", 12)
    run(*FIT, "--checkpoint", "run", "--checkpoint-seconds", 5, "-o", "carried.lda")
    carried, whole = (lda.load(name).state.to_arrays() for name in ("carried.lda", "posts.lda"))
    np.testing.assert_equal(carried, whole)
    with pytest.raises(JaxsampleError, match="differs in key"):
        run(*FIT, "--checkpoint", "run", "--seed", 8)


def test_a_command_without_a_seed_carries_on_with_its_checkpoints():
    unseeded, seed = [word for word in FIT if word not in ("--seed", 7)], 2**40 + 5
    run(*unseeded, "--seed", seed, "--checkpoint", "run", "--stop-after", 12)
    assert f"seed: {seed}\n" in run(*unseeded, "--checkpoint", "run", "-o", "carried.lda").stderr
    run(*unseeded, "--seed", seed, "-o", "whole.lda")
    carried, whole = (lda.load(name).state.to_arrays() for name in ("carried.lda", "whole.lda"))
    np.testing.assert_equal(carried, whole)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("seeds.txt", "# themes\nice: Puck, goal zamboni\n\nspace = ['rocket']\n"),
        ("seeds.json", '{"ice": ["Puck", "goal", "zamboni"], "space": ["rocket"]}'),
        ("seeds.csv", "Word,Topic\nPuck,ice\nrocket,space\ngoal zamboni,ice\n"),
    ],
)
def test_seeds_come_from_a_file_and_unknown_ones_are_reported(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="'zamboni'"):
        table = table_of(run(*FIT, "--seeds", name, "--chains", 2))
    assert table.columns.tolist() == ["topic", "name", "share", "agreement", "words"]
    assert table["name"].tolist() == ["ice", "space"]
    assert set(table["words"][0].split()[:2]) == {"puck", "goal"}


def test_results_come_as_tables_beside_the_metadata(tmp_path):
    pd.DataFrame({"name": list("hgfedcba"), "year": [2, 1] * 4}).to_csv("years.csv", index=False)
    run(*FIT, "--metadata", "years.csv", "-o", "years.lda")
    model, table = lda.load("years.lda"), table_of(run("documents", "years.lda"))
    assert table.iloc[1, :3].to_dict() == {"document": "b", "year": 2, "tokens": 4}
    np.testing.assert_allclose(table[["topic_0", "topic_1"]], model.doc_topic)
    assert len(table_of(run("tokens", "years.lda"))) == 32
    by_year = table_of(run("prevalence", "years.lda", "--by", "year", "--plot", "years.svg"))
    np.testing.assert_allclose(by_year["mean"][:2], model.doc_topic[::2].mean(axis=0))
    assert "<svg" in (tmp_path / "years.svg").read_text()


@pytest.mark.slow
def test_choose_compares_numbers_of_topics():
    table = table_of(run("choose", *FIT[1:], "-k", "1,", "--held-out", 0.25)).set_index(
        "num_topics"
    )
    assert table["perplexity"].idxmin() == 2
    assert {"perplexity_sd", "coherence_sd", "agreement"} < set(table)
