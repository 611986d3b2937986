import collections
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from jaxsample import JaxsampleError
from jaxsample.lda import Corpus
from jaxsample.lda.corpus.word_files import read_seeds, read_stop_words


def words_of(text, **options):
    corpus = Corpus.from_texts([text], **options)
    return dict(zip(corpus.vocabulary, corpus.counts.toarray()[0], strict=True))


@pytest.mark.parametrize(
    "word",
    ["naïve", "straße", "москва", "οδός", "हिन्दी", "தமிழ்", "مُحَمَّد", "می\u200cشود", "학교", "東京"],
)
def test_words_of_any_script_stay_whole(word):
    assert words_of(f"«{word}», {unicodedata.normalize('NFD', word)}।") == {word: 2}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The Orbit, the ORBIT; an orbit's", {"orbit": 3}),
        ("ΟΔΌΣ οδός", {"οδός": 2}),
        ("\N{LATIN SMALL LIGATURE FI}sh fi\N{SOFT HYPHEN}sh ❤️fish _fish_", {"fish": 4}),
        ("don't panic, won\N{RIGHT SINGLE QUOTATION MARK}t", {"panic": 1}),
        ("mp3 1993 21st ox", {"mp3": 1}),
        ("<ann@example.org> wrote https://example.org/page @ann", {"wrote": 1, "ann": 1}),
        ("attached M" + "GHI>'" * 12, {"attached": 1}),
        ("half\ud83dpair", {"half": 1, "pair": 1}),
        ("\x1b[1;31merror\x1b[0m again", {"error": 1}),
    ],
)
def test_default_rules(text, words):
    assert words_of(text) == words


def test_remarks_are_no_stop_words_and_a_topics_name_may_vary_in_case(tmp_path):
    (tmp_path / "stop.txt").write_text("# English words\nthe | an article\nc#, of\n")
    assert read_stop_words(str(tmp_path / "stop.txt")) == ["the", "c#", "of"]
    (tmp_path / "seeds.csv").write_text("topic,word\nSpace,orbit\nspace,moon\n")
    assert read_seeds(tmp_path / "seeds.csv") == {"Space": ["orbit", "moon"]}


def test_stop_words_and_length_can_be_chosen():
    assert words_of("Über the ox", stop_words=["ÜBER"], min_length=2) == {"the": 1, "ox": 1}
    assert words_of("a a", stop_words=None, min_length=1) == {"a": 2}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text("abÉж ,-\n\t\xa0"), min_size=1))
def test_counts_match_a_plain_scan_of_each_text(texts):
    corpus = Corpus.from_texts(texts, stop_words=None, min_length=1)
    for row, text in zip(corpus.counts.toarray(), texts, strict=True):
        scanned = "".join(c if c.isalpha() else " " for c in text.lower()).split()
        counted = collections.Counter(dict(zip(corpus.vocabulary, row, strict=True)))
        assert +counted == collections.Counter(scanned)


def test_default_stop_words_and_cut_offs_match_scikit_learn():
    words = ["the", "and", *(f"word{number}" for number in range(400))]
    chances = 1 / np.arange(1, len(words) + 1)
    draws = np.random.RandomState(0).choice(words, (80, 30), p=chances / chances.sum())
    texts = [" ".join(row) for row in draws]
    oracle = CountVectorizer(stop_words="english", min_df=5, max_df=0.5)
    expected = oracle.fit_transform(texts).toarray()
    corpus = Corpus.from_texts(texts)
    assert corpus.vocabulary.tolist() == oracle.get_feature_names_out().tolist()
    np.testing.assert_array_equal(corpus.counts.toarray(), expected)
    assert Corpus.from_texts(texts + [""] * 80).vocabulary.equals(corpus.vocabulary)


def test_batches_do_not_change_the_counts(monkeypatch):
    texts = ["zebra yak", "", "of the", "ant zebra zebra", "über yak"]
    whole = Corpus.from_texts(texts)
    monkeypatch.setattr("jaxsample.lda.corpus.tokenizer._BATCH_BYTES", 1)
    batched = Corpus.from_texts(texts)
    assert batched.vocabulary.tolist() == ["ant", "yak", "zebra", "über"]
    np.testing.assert_array_equal(batched.counts.toarray(), whole.counts.toarray())


def test_a_document_that_filtering_empties_keeps_its_row_and_id():
    corpus = Corpus.from_texts(pd.Series(["rockets", "of the", "hockey"], ["c", "b", "a"]))
    assert corpus.document_lengths.tolist() == [1, 0, 1]
    assert corpus.ids.tolist() == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        ([], {}, "empty"),
        ("one text", {}, "list of documents"),
        (["fine", 3.5], {}, "Document 1 must be a string, not 3.5"),
        (["rockets", "hockey"], {"min_documents": 2}, "cut-offs leave the corpus empty"),
        (["rockets"], {"max_share": 50}, "at most 1"),
        (["rockets"], {"min_documents": 0.1}, "min_documents"),
        (["rockets"], {"stop_words": "german"}, "a list of words"),
    ],
)
def test_bad_text_is_refused_by_cause(texts, options, cause):
    with pytest.raises(JaxsampleError, match=cause):
        Corpus.from_texts(texts, **options)


def test_without_scikit_learn_only_its_stop_words_are_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.feature_extraction.text", None)
    assert words_of("the rocket", stop_words=["the"]) == {"rocket": 1}
    with pytest.raises(JaxsampleError, match="`text` extra"):
        words_of("the rocket")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_blank_cells_are_empty_documents(dtype):
    texts = pd.Series(["rockets", None, np.nan, "hockey"], dtype=dtype)
    assert Corpus.from_texts(texts).document_lengths.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "spaced",
    ["火箭 今天 进入 了 轨道", "ロケット は 今日 軌道 に 乗っ た", "จรวด เข้าสู่ วงโคจร แล้ว วันนี้"],
)
def test_text_without_spaces_is_refused_until_it_is_segmented(spaced):
    words, unspaced = spaced.split(), spaced.replace(" ", "")
    with pytest.raises(JaxsampleError, match=r"no spaces.*tokenizer"):
        Corpus.from_texts([unspaced, "rockets"])
    with pytest.warns(UserWarning, match="1 of 21 documents have no spaces"):
        Corpus.from_texts([unspaced, *["rockets"] * 20])
    assert (
        words_of(spaced) == words_of(unspaced, tokenizer=lambda _: words) == dict.fromkeys(words, 1)
    )


def test_emptying_many_documents_is_reported():
    with pytest.warns(UserWarning, match="No word is left of 20 of the 62 documents"):
        Corpus.from_texts(["rockets", "hockey", "EU AI"] * 20 + ["", None])


def test_own_rules_and_extra_stop_words():
    text = "The C# of R, said C#"
    assert words_of(text, tokenizer=str.split, extra_stop_words=["SAID"]) == {"C#": 2, "R,": 1}
    assert words_of(text, token_pattern=r"(\w)\w*#?") == {"c#": 2, "r": 1, "said": 1}


def test_token_lists_and_counts_take_the_cut_offs_of_raw_text():
    words = np.array(["the", "ox", *(f"word{number}" for number in range(40))])
    lists = words[np.random.RandomState(0).geometric(0.2, (30, 12)).clip(max=42) - 1].tolist()
    rules = {"min_length": 3, "min_documents": 3, "max_share": 0.7, "stop_words": "english"}
    expected = Corpus.from_texts(map(" ".join, lists), extra_stop_words=["word7"], **rules)
    corpus = Corpus.from_tokens(lists, sorted(words), extra_stop_words=["Word7"], **rules)
    assert corpus.vocabulary.tolist() == expected.vocabulary.tolist()
    assert 3 < corpus.num_words < 15
    np.testing.assert_array_equal(corpus.counts.toarray(), expected.counts.toarray())
