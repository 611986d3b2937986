import collections
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from jaxsample import JaxsampleError
from jaxsample.lda import Corpus, generate, split_documents, split_tokens

DENSE = np.array([[2, 0, 1], [0, 0, 0], [0, 70_000, 2**24 + 1]])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float64,
        np.uint32,
        pd.DataFrame,
        lambda dense: pd.DataFrame(dense).astype("Int64"),
        lambda dense: pd.DataFrame(dense).astype(pd.SparseDtype(int, 0)),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_matrix,
    ],
)
def test_every_kind_of_matrix_gives_the_same_canonical_counts(convert):
    corpus = Corpus.from_counts(convert(DENSE))
    assert isinstance(corpus.counts, sparse.csr_array)
    assert corpus.counts.dtype == np.int32
    assert corpus.counts.data.tolist() == [2, 1, 70_000, 2**24 + 1]
    assert corpus.counts.indices.tolist() == [0, 2, 1, 2]
    assert corpus.document_lengths.tolist() == DENSE.sum(axis=1).tolist()


def test_repeated_entries_add_up_without_overflow_or_touching_the_callers_matrix():
    matrix = sparse.csr_array((np.int8([100, 0, 1, 100]), [2, 1, 0, 2], [0, 4]), shape=(1, 3))
    counts = Corpus.from_counts(matrix).counts
    assert (counts.indices.tolist(), counts.data.tolist()) == ([0, 2], [1, 200])
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 1, 0, 2], [100, 0, 1, 100])


def test_a_data_frame_names_its_words_and_documents():
    corpus = Corpus.from_counts(pd.DataFrame(DENSE, ["z", "y", "z"], ["NA", "b", "a"]))
    assert corpus.ids.tolist() == ["z", "y", "z"]
    assert corpus.vocabulary.tolist() == ["NA", "b", "a"]


def test_a_sparse_binary_matrix_with_long_rows_is_never_made_dense():
    columns = np.tile(np.arange(0, 10**7, 1000), 20)
    ends = np.minimum(np.arange(100_001), 20) * 10_000
    matrix = sparse.csr_array((np.ones(len(columns), bool), columns, ends), (10**5, 10**7))
    tracemalloc.start()
    corpus = Corpus.from_counts(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.num_tokens == 200_000
    assert peak < 10**7


def out_of_range(column):
    return sparse.csr_array(([1], [column], [0, 1]), shape=(1, 3))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1, 0], [0, -2]],), "row 1, column 1 is negative"),
        ((sparse.csc_array([[1, 0.37], [1, 0]]),), "row 0, column 1 is fractional: 0.37.*TF-IDF"),
        (([[1, np.nan]],), "missing"),
        (([[np.inf]],), "infinite"),
        ((np.zeros((0, 4)),), "empty"),
        ((pd.DataFrame(),), "empty"),
        (([1, 2],), "documents by words"),
        (([["a", "b"]],), "numeric"),
        (([[1], [1, 2]],), "from_tokens"),
        (([[2**30, 2**30]],), "2,147,483,648 tokens"),
        ((out_of_range(-1),), "malformed"),
        ((out_of_range(3),), "malformed"),
        (([[1, 2]], ["a"]), "2 words, but 1 names"),
        (([[1, 2]], ["a", "a"]), "'a' more than once"),
        (([[1, 2]], {"b": 1, "a": 0}), "column order"),
        (([[1, 2]], None, ["x", "y"]), "1 documents, but 2 names"),
    ],
)
def test_bad_counts_are_refused_by_cause(arguments, cause):
    with pytest.raises(JaxsampleError, match=cause):
        Corpus.from_counts(*arguments)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "A", "", "0", "nan", "é", "a b"])), min_size=1))
def test_token_lists_are_counted_as_they_are(documents):
    corpus = Corpus.from_tokens(map(iter, documents))
    assert corpus.vocabulary.tolist() == list(dict.fromkeys(w for d in documents for w in d))
    for row, document in zip(corpus.counts.toarray(), documents, strict=True):
        counted = collections.Counter(dict(zip(corpus.vocabulary, row, strict=True)))
        assert +counted == collections.Counter(document)


def test_tokens_follow_a_given_vocabulary_by_word_or_by_number():
    for documents in ([["c", "a", "c"]], [np.array([2, 0, 2])]):
        corpus = Corpus.from_tokens(documents, ["a", "b", "c", "d"])
        assert corpus.counts.toarray().tolist() == [[1, 0, 2, 0]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[0, -1]],), "-1 is not in the vocabulary"),
        (([[0, 2]], ["a", "b"]), "2 is not in the vocabulary"),
        (([["a", "c"]], ["a", "b"]), "'c' is not in the vocabulary"),
        (([[0, 10**12]],), "too large"),
        ((["raw text"],), "from_texts"),
        (([["a", None]],), "None"),
        (([[(0, 1), (1, 2)]],), r"\(0, 1\)"),
        (("corpus.txt",), "read_corpus"),
        (([],), "empty"),
    ],
)
def test_bad_tokens_are_refused_by_cause(arguments, cause):
    with pytest.raises(JaxsampleError, match=cause):
        Corpus.from_tokens(*arguments)


def test_selected_documents_keep_their_ids():
    corpus = Corpus.from_counts(DENSE, ids=["a", "b", "c"])
    assert corpus.select([2, 0]).ids.tolist() == ["c", "a"]
    assert corpus.select(0).counts.toarray().tolist() == [[2, 0, 1]]
    for rows in (3, slice(0)):
        with pytest.raises(JaxsampleError, match="select"):
            corpus.select(rows)


def test_generated_tokens_follow_the_planted_topics_and_proportions(key):
    corpus, topic_word, doc_topic = generate(key, 200, 30, 3, 2_000, alpha=0.5, beta=2.0)
    expected = 2_000 * doc_topic @ topic_word
    chi_square = ((corpus.counts.toarray() - expected) ** 2 / expected).sum()
    freedom = 200 * 29
    assert abs(chi_square - freedom) < 5 * np.sqrt(2 * freedom)  # false alarm: under 1e-5


def test_generated_proportions_have_the_moments_of_their_dirichlet(key):
    alpha = np.array([0.05, 0.5, 2.0])
    doc_topic = generate(key, 20_000, 2, 3, 1, alpha=alpha).doc_topic
    total = alpha.sum()
    for power, exact in ((1, alpha / total), (2, alpha * (alpha + 1) / (total * (total + 1)))):
        values = doc_topic**power
        assert (abs(values.mean(0) - exact) < 5 * values.std(0) / np.sqrt(len(values))).all()


def test_the_generator_keeps_lengths_repeats_itself_and_survives_tiny_priors(key):
    first, again = (generate(key, 3, 50, 4, [5, 0, 9], alpha=1e-6, beta=1e-6) for _ in range(2))
    assert first.corpus.document_lengths.tolist() == [5, 0, 9]
    assert (first.corpus.counts != again.corpus.counts).nnz == 0
    np.testing.assert_allclose(first.topic_word.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_topics": 0}, "num_topics"),
        ({"alpha": [0.1, 0.0]}, "alpha"),
        ({"alpha": [0.1] * 3}, "or 2 of them"),
        ({"beta": -1}, "beta"),
        ({"document_length": 2.5}, "document_length"),
        ({"document_length": 10**9}, "too large"),
        ({"num_topics": 10**6, "num_words": 10**8}, "memory"),
    ],
)
def test_the_generator_refuses_by_cause(key, changes, cause):
    with pytest.raises(JaxsampleError, match=cause):
        generate(key, **({"num_documents": 5, "num_words": 9, "num_topics": 2} | changes))


def test_splitting_tokens_thins_each_count_binomially(key):
    corpus = Corpus.from_counts(np.full((100, 100), 10))
    kept, held = split_tokens(key, corpus, 0.3)
    assert (kept.counts + held.counts != corpus.counts).nnz == 0
    assert kept.counts.data.min() > 0 < held.counts.data.min()
    assert held.counts.toarray().mean() == pytest.approx(3, abs=0.08)  # 5 standard errors
    assert held.counts.toarray().var() == pytest.approx(2.1, abs=0.15)


def test_splitting_documents_keeps_order_and_holds_out_no_empty_one(key):
    corpus = Corpus.from_counts(np.arange(40)[:, None] * (np.arange(40)[:, None] % 2))
    training, test = split_documents(key, corpus, 0.25)
    assert test.document_lengths.tolist() == sorted(test.ids)
    assert test.num_documents == 5
    assert sorted([*training.ids, *test.ids]) == list(range(40))


def test_metadata_follows_names_or_else_positions_and_never_guesses():
    def years(ids, index):
        metadata = pd.DataFrame({"year": [1, 2, 3]}, index)
        return Corpus.from_counts(DENSE, ids=ids, metadata=metadata).metadata["year"].tolist()

    assert years([*"cab"], [*"abc"]) == [3, 1, 2]
    assert years([*"cab"], None) == years(None, [*"abc"]) == years([*"cab"], [4, 8, 9]) == [1, 2, 3]
    with pytest.raises(JaxsampleError, match="not exactly one for 'x'"):
        years([*"cax"], [*"abc"])
    with pytest.raises(JaxsampleError, match="by position or by number"):
        years([2, 0, 1], None)
