import contextlib
import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from jaxsample import JaxsampleError
from jaxsample.lda import read_corpus

COUNTS = [[2, 0, 1], [0, 0, 0], [0, 3, 0]]
WORDS = ["café", "null", "rocket"]
UCI = "3\n3\n3\n1 1 2\n1 3 1\n3 2 3\n"
LDAC = "2 2:1 0:2\n0\n1 1:3\n"
LINES = "Café, café\frocket\n\nnull null null\n"
TABLE = 'id,text\n007,"Café, ""café""\nrocket"\nNA,\nc,null null null\n'


@pytest.mark.parametrize(
    "resave",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda t: t.replace("\n", "\r")[:-1]],
    ids=["clean", "windows", "cr-unfinished"],
)
@pytest.mark.parametrize(
    ("name", "text", "vocabulary"),
    [
        ("docword.x.txt.gz", UCI, "vocab.x.txt"),
        ("x.txt", UCI.replace(" ", "\t").replace("\n", " \n\n"), "x.vocab.txt"),
        ("x.LDAC", LDAC, "x.tokens.gz"),
        ("x.dat", LDAC + "\n", "x.dat.vocab"),
        ("x.txt.gz", LINES + "\n \n", None),
        ("x.csv.gz", TABLE, None),
    ],
)
def test_every_format_gives_the_same_corpus(write, name, text, vocabulary, resave):
    if vocabulary:
        write(vocabulary, resave("\n".join(WORDS) + "\n"))
    corpus = read_corpus(write(name, resave(text)))
    assert corpus.counts.toarray().tolist() == COUNTS
    assert corpus.vocabulary.tolist() == WORDS
    assert corpus.ids.tolist() == (["007", "NA", "c"] if "csv" in name else [1, 2, 3])


@pytest.mark.parametrize(
    "text",
    [
        "ID;Text\na;red, red\nb;blue\n",
        "id\ttext\na\tred, red\nb\tblue\n",
        'Survey of 2020\n\n id , text \na, "red, red"\n,\n\nb,blue\n,\n',
        'sep=;\n"text";"id";\n"red; red";"a";\n"blue";"b";\n',
    ],
)
def test_tables_as_spreadsheets_save_them(write, text):
    corpus = read_corpus(write("x.csv", text))
    assert corpus.counts.toarray().tolist() == [[0, 2], [1, 0]]
    assert corpus.ids.tolist() == ["a", "b"]


def test_named_columns_and_a_very_long_field(write):
    limit = csv.field_size_limit()
    path = write("x.txt", f"name,text,body\nlong,ignored,{'rockets ' * 20_000}\n")
    corpus = read_corpus(path, column="body", id_column="name")
    assert (corpus.ids.tolist(), corpus.num_tokens) == (["long"], 20_000)
    assert csv.field_size_limit() == limit


def test_a_folder_is_read_in_sorted_order_without_hidden_files(write, tmp_path):
    files = {"b/1": "", "c.txt.gz": "null " * 3, "a.txt": "café café rocket", ".git/x": "hidden"}
    for name, text in files.items():
        write(name, text)
    corpus = read_corpus(tmp_path)
    assert corpus.counts.toarray().tolist() == COUNTS
    assert corpus.ids.tolist() == ["a.txt", "b/1", "c.txt.gz"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.uci", UCI.replace("3\n1 1", "4\n1 1"), "promises 4 entries, but the file holds 3"),
        ("x.uci", "2" + UCI[1:], "document number 3, but its header allows only 1 to 2"),
        ("x.uci", UCI.replace("1 3 1", "1 4 1"), "word number 4, but its header"),
        ("x.uci", UCI.replace("1 3 1", "1 0 1"), "word number 0"),
        ("x.uci", UCI.replace("1 3 1", "1 3"), "Line 5 .*'1 3'"),
        ("x.uci", UCI.replace("1 3 1", "1 3 0.25"), "fractional"),
        ("x.uci", "3\n3\n2\n1 1 2\n1 1 -1\n", "negative"),
        ("x.uci", "3\n4\n0\n", "promises 4 words, but .*x.vocab lists 3"),
        ("x.uci", "1" + "0" * 14 + UCI[1:], "too large"),
        ("x.uci", "A title\n" + UCI, "UCI header"),
        ("x.ldac", LDAC.replace("1 1:3", "2 1:3"), "document 3 .* promises 2 words"),
        ("x.ldac", LDAC.replace("1:3", "3:3"), "word number 3, but the vocabulary"),
        ("x.ldac", LDAC.replace("1:3", "-1:3"), "word number -1"),
        ("x.ldac", LDAC.replace("1:3", "1:"), "Line 3"),
        ("x.ldac", LDAC.replace("1:3", "1:0.5"), "TF-IDF"),
        ("x.ldac", "", "empty"),
        ("x.txt", "", "empty"),
        ("x.csv", "\n", "empty"),
        ("x.csv", "id,text\n", "empty"),
        ("x.csv", "id;body\n1;red\n", "'text' is not a column.*'body'"),
        ("x.csv", "kind,body\ntext,red\ntext,blue\n", "'text' is not a column"),
        ("x.csv", "id,text\n1,red, blue\n", "line 2.*double quotes"),
        ("x.csv", 'id,text\n1,"red\n2,blue\n', "line 2: .* end of data"),
        ("x.csv", "Title\nid,text\n1,red\nblue\n", "line 4: Expected 2 cells"),
        ("x.csv", "text,text\nred,blue\n", "2 columns called 'text'"),
    ],
)
def test_bad_files_are_refused_by_cause(write, name, text, cause):
    write("x.vocab", "\n".join(WORDS))
    with pytest.raises(JaxsampleError, match=cause):
        read_corpus(write(name, text))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (UCI, {"token_pattern": "a"}, "for raw text"),
        (UCI, {"format": "docword"}, "not a valid format"),
        (UCI, {"format": "uci", "column": "text"}, "`column` is for csv"),
        (LINES, {"vocabulary": "words.txt"}, "`vocabulary` is for uci"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(write, text, options, cause):
    with pytest.raises(JaxsampleError, match=cause):
        read_corpus(write("x.txt", text), **options)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(arrays(int, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 3)))
def test_written_counts_are_read_back(tmp_path_factory, counts):
    counts[0, -1] = 1  # LDA-C states no number of words
    cells = [f"{d + 1} {w + 1} {counts[d, w]}" for d, w in np.argwhere(counts)]
    uci = [*map(str, counts.shape), str(len(cells)), *reversed(cells)]
    pairs = [[f"{w}:{row[w]}" for w in np.flatnonzero(row)] for row in counts]
    ldac = [" ".join([str(len(row)), *row]) for row in pairs]
    path = tmp_path_factory.getbasetemp() / "written"
    for lines in (uci, ldac):
        path.write_text("\n".join(lines))
        np.testing.assert_array_equal(read_corpus(path).counts.toarray(), counts)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from([("uci", UCI), ("ldac", LDAC), ("csv", TABLE)]),
    st.integers(0, len(TABLE)),
    st.text('019 :.-e,"\n\r\0é', max_size=4),
)
def test_a_slip_of_the_keyboard_never_escapes_as_another_error(tmp_path_factory, file, at, slip):
    path = tmp_path_factory.getbasetemp() / f"slipped.{file[0]}"
    at %= len(file[1])
    path.write_bytes((file[1][:at] + slip + file[1][at + 1 :]).encode())
    with contextlib.suppress(JaxsampleError):
        assert read_corpus(path).num_documents > 0


@pytest.mark.parametrize(
    ("name", "size", "first_word"),
    [
        ("reuters.ldac.gz", (395, 4_258, 84_010), "church"),
        ("ap.ldac.gz", (2_246, 10_473, 435_838), "i"),
        ("docword.kos.txt.gz", (3_430, 6_906, 467_714), "aarp"),
    ],
)
def test_public_counts_have_their_published_sizes(shared_data, name, size, first_word):
    corpus = read_corpus(shared_data / "corpora" / name)
    assert (corpus.num_documents, corpus.num_words, corpus.num_tokens) == size
    assert corpus.vocabulary[0] == first_word


def test_newsgroups_load_with_content_words_on_top(shared_data):
    corpus = read_corpus(shared_data / "corpora" / "20newsgroups.csv.gz")
    assert (corpus.num_documents, corpus.ids[0]) == (19_997, "49960")
    commonest = set(corpus.vocabulary[np.argsort(-corpus.counts.sum(axis=0))[:40]])
    assert {"god", "government", "windows"} <= commonest
    assert not {"the", "edu", "com", "don", "max"} & commonest
