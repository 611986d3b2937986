"""Files as other tools write them give the counts that went in, and no others pass for prose."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

from jaxsample import JaxsampleError
from jaxsample.lda import Corpus, read_corpus

COUNTS = np.array([[2, 0, 1], [0, 0, 0], [0, 3, 0], [1, 1, 0]])
WORDS = ["café", "null", "text"]
TEXTS = ["café text café", "", "null null null", "null café"]
TABLE = pd.DataFrame(COUNTS, columns=WORDS)
PROSE = "The rocket left its orbit at dawn.\nThe keeper stopped a puck.\n"
TAGGED = [("The", "DT", "O"), ("rocket", "NN", "O"), ("left", "VBD", "O"), ("Ohio", "NNP", "B-LOC")]
PIPES = "| stage | tons | m |\n|:--|--:|--:|\n| booster | 2290 | 42 |\n| upper | 496 | 25 |\n"


def conll(line, comment=""):
    tokens = "".join(line.format(n, *row) + "\n" for n, row in enumerate(TAGGED, 1))
    return f"{comment}{tokens}\n" * 2


def market(matrix):
    scipy_io.mmwrite(file := io.BytesIO(), sparse.coo_array(matrix))
    return file.getvalue().decode()


def assert_counts(corpus, words=WORDS):
    assert corpus.counts.toarray().tolist() == COUNTS.tolist()
    assert corpus.vocabulary.tolist() == words


@pytest.mark.parametrize(
    ("start", "features", "end"),
    [("", "features", ".gz"), ("hg19/", "genes", ""), ("GSM1_", "features", ".gz")],
)
@pytest.mark.parametrize("cells", [4, 3])  # with 3 the matrix is square
def test_a_10x_folder_has_a_cell_a_document(write, tmp_path, start, features, end, cells):
    write(f"{start}matrix.mtx{end}", market(COUNTS[:cells].T))
    write(f"{start}{features}.tsv{end}", "E1\tTBCE\nE2\tACTB\nE3\tTBCE\n")
    write(f"{start}barcodes.tsv{end}", "".join(f"{base * 4}-1\n" for base in "ACGT"[:cells]))
    corpus = read_corpus(tmp_path)
    assert corpus.counts.toarray().tolist() == COUNTS[:cells].tolist()
    assert corpus.vocabulary.tolist() == ["TBCE", "ACTB", "TBCE-1"]
    assert corpus.ids[1] == "CCCC-1"


def test_antibodies_are_no_genes_and_metadata_joins_by_name(write, tmp_path):
    write("10x/matrix.mtx", market(np.vstack([[900] * 4, COUNTS.T])))
    genes = "".join(f"E\t{word}\tGene Expression\n" for word in WORDS)
    write("10x/features.tsv", "CD3\tCD3\tAntibody Capture\n" + genes)
    write("10x/barcodes.tsv", "a\nb\nc\nd\n")
    cells = write("cells.csv", "age,barcode\n4,d\n9,z\n1,a\n3,c\n")
    with pytest.warns(UserWarning, match="Antibody Capture|no row for 1 doc") as caught:
        corpus = read_corpus(tmp_path / "10x", metadata=cells)
    assert len(caught) == 2
    assert_counts(corpus)
    assert corpus.metadata["age"].fillna(0).tolist() == [1, 0, 3, 4]


@pytest.mark.parametrize("name", ["x.mtx", "x.npz"])
@pytest.mark.parametrize("rows", ["documents", "words"])
def test_a_matrix_is_turned_by_its_vocabulary_or_on_request(write, tmp_path, name, rows):
    matrix = COUNTS if rows == "documents" else COUNTS.T
    write("x.mtx", market(matrix))
    sparse.save_npz(tmp_path / "x.npz", sparse.csc_array(matrix))
    with pytest.raises(JaxsampleError, match="either could be the documents"):
        read_corpus(tmp_path / name)
    assert_counts(read_corpus(tmp_path / name, rows=rows), [0, 1, 2])
    assert_counts(read_corpus(tmp_path / name, vocabulary=write("words", "\n".join(WORDS))))
    with pytest.raises(JaxsampleError, match="words has 2 words"):
        read_corpus(tmp_path / name, vocabulary=write("words", "a\nb"))


def test_gensims_bags_and_files(write):
    bags = [[(word, count) for word, count in enumerate(row) if count] for row in COUNTS]
    assert_counts(Corpus.from_bags(iter(bags), dict(reversed(list(enumerate(WORDS))))))
    dictionary = write("words.txt", "4\n2\ttext\t1\n0\tcafé\t2\n1\tnull\t2\n")
    assert_counts(read_corpus(write("x.mm", market(COUNTS)), vocabulary=dictionary))
    with pytest.raises(JaxsampleError, match="fractional"):
        Corpus.from_bags([[(0, 0.5)]])


def test_anndata_brings_its_names_and_its_observations(tmp_path):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"kind": pd.Categorical(list("TBBT"))}, list("abcd"))
    data = anndata.AnnData(sparse.csr_matrix(COUNTS), obs, pd.DataFrame(index=WORDS))
    assert_counts(corpus := Corpus.from_counts(data))
    pd.testing.assert_frame_equal(corpus.metadata, obs, check_names=False)
    data.layers["umis"], data.X = data.X, data.X.log1p()
    data.write_h5ad(path := tmp_path / "x.h5ad")
    with pytest.raises(JaxsampleError, match=r"fractional.*umis"):
        read_corpus(path)
    assert_counts(read_corpus(path, layer="umis"))


@pytest.mark.parametrize(
    "text",
    [
        TABLE.to_csv(),
        TABLE.to_csv(index=False, sep=";"),
        TABLE.rename(index="doc{}".format).to_csv(),
        TABLE.rename(index="doc{}".format).T.to_csv(),
        TABLE.set_axis(list("abcd")).to_csv(index_label="Document").replace(",0", ","),
        TABLE.set_axis(list("abcd")).T.to_csv(index_label="gene", sep="\t"),
    ],
)
def test_a_table_of_counts_either_way_round(write, text):
    assert_counts(read_corpus(write("x.csv", text)))
    assert_counts(read_corpus(write("x.txt", text)))


@pytest.mark.parametrize(
    ("name", "text"),
    [("x.csv", "doc,red,blue\na,1.000,3.000"), ("x.uci", "1\n2\n2\n1 1 1.000\n1 2 3.000")],
)
def test_counts_that_all_have_decimals_are_no_thousands(write, name, text):
    assert read_corpus(write(name, text)).counts.toarray().tolist() == [[1, 3]]


def test_a_long_header_is_no_first_document(write):
    cells = [f"{number}_{'ACGT' * 100}" for number in range(200)]
    table = pd.DataFrame(np.eye(2, 200, dtype=int), ["Actb", "Cd4"], cells)
    corpus = read_corpus(write("x.txt.gz", table.to_csv(sep="\t")))
    assert (corpus.vocabulary.tolist(), corpus.ids.tolist()) == (["Actb", "Cd4"], cells)


def test_a_table_of_counts_in_blocks_with_metadata(write, monkeypatch):
    monkeypatch.setattr("jaxsample.formats.delimited._BLOCK_LENGTH", 40)
    path = write("x.csv", TABLE.assign(party=list("ddrr"), year=range(2001, 2005)).to_csv())
    assert_counts(corpus := read_corpus(path, metadata_columns=["year"]))
    assert corpus.metadata.to_dict("list") == {"party": [*"ddrr"], "year": [*range(2001, 2005)]}


@pytest.mark.parametrize("name", ["x.csv", "x.ndjson.gz", "x.json", "x.parquet"])
def test_other_columns_keep_their_types(tmp_path, name):
    metadata = pd.DataFrame(
        {
            "year": [1999, 2000, 2001, 2001],
            "likes": pd.array([2**53 + 1, None, 0, 4], "Int64"),
            "score": [0.5, np.nan, 1.0, 2.0],
            "reply": [True, False, False, True],
            "country": ["NA", "DE", "US", "US"],
            "zip": ["007", "010", "100", "200"],
            "day": ["2020-01-01"] * 4,
        }
    )
    frame, path = (
        metadata.assign(text=[text or None for text in TEXTS], id=[*"abcd"]),
        tmp_path / name,
    )
    if "json" in name:
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        listed = json.dumps(rows, indent=1).encode()
        path.write_bytes(gzip.compress(lines) if name.endswith(".gz") else listed)
    else:
        (frame.to_csv if "csv" in name else frame.to_parquet)(path, index=False)
    assert_counts(corpus := read_corpus(path))
    assert corpus.metadata.index.tolist() == [*"abcd"]
    assert corpus.metadata.to_dict("list").keys() == set(metadata)
    pd.testing.assert_frame_equal(
        corpus.metadata.iloc[:, :4], metadata.iloc[:, :4].set_axis(corpus.ids)
    )
    assert (
        corpus.metadata.iloc[:, 4:].to_numpy().tolist() == metadata.iloc[:, 4:].to_numpy().tolist()
    )
    assert corpus.select([3, 0]).metadata["year"].to_dict() == {"d": 2001, "a": 1999}


def test_parquet_holds_tokens_or_counts_and_an_index(tmp_path):
    tokens = pd.DataFrame({"text": [["C#", "R"], [], None]}, ["x", "y", "z"])
    tokens.to_parquet(path := tmp_path / "x.parquet")
    corpus = read_corpus(path)
    assert (corpus.vocabulary.tolist(), corpus.ids.tolist()) == (["C#", "R"], ["x", "y", "z"])
    TABLE.to_parquet(path)
    assert_counts(read_corpus(path))


@pytest.mark.parametrize("name", ["x.tsv.gz", "x.txt", "x.mallet"])
def test_mallets_ids_and_labels_are_no_words(write, name):
    lines = "".join(f'post{n}\tphysics\t"{text}\n' for n, text in enumerate(TEXTS))
    corpus = read_corpus(write(name, lines))
    assert_counts(corpus)
    assert corpus.metadata["label"].to_dict() == {f"post{n}": "physics" for n in range(4)}
    spaced = write("x.txt", lines.replace("\t", " "))
    with pytest.raises(JaxsampleError, match="MALLET"):
        read_corpus(spaced)
    assert_counts(read_corpus(spaced, format="mallet"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.txt", "- id: 1\n  text: The rocket left.\n", "YAML"),
        ("x.txt", "TY  - JOUR\nAB  - The rocket left.\nER  -\n", "RIS"),
        ("x.txt", "FN Clarivate Analytics Web of Science\nVR 1.0\nPT J\n", "Web of Science"),
        ("x.txt", "1\n00:00:01,000 --> 00:00:02,000\nThe rocket left.\n", "subtitles"),
        ("x.txt", "__label__space The rocket left.\n", "fastText"),
        ("x.txt", "first rocket 2\nfirst orbit 1\n" * 4, "words and counts"),
        ("x.txt", conll("{1} {3}"), "CoNLL"),
        ("x.txt", conll("{1}\t{2}"), "CoNLL"),
        ("x.txt", "-DOCSTART- -X- -X- O\n\n" + conll("{1} {2} I-NP {3}"), "CoNLL"),
        ("x", conll("{0}\t{1}\t{1}\t{2}\t_\t_\t0\tdep\t_\t_", "# newdoc\n# sent\n"), "CoNLL"),
        ("x.md", PIPES, "Markdown table"),
        ("x.md", "# Stages\r\n\r\n" + PIPES.replace("\n", "\r\n"), "Markdown table"),
        ("x.txt", "name | remark\n--- | ---\nAnn | The rocket left.", "Markdown table"),
        ("x.xyz", PROSE, "a .xyz file"),
        ("x.py.gz", PROSE, "a .py file"),
        ("x.txt", '{\n  "text": "red"\n}', "JSON"),
        ("x", '[["red", "blue"], ["green"]]', "JSON"),
        ("x.txt", "<?xml version='1.0'?>\n<text>red</text>", "XML"),
        ("x.txt", "<DOC>\n<TEXT>red</TEXT>\n</DOC>", "XML"),
        ("x.txt", "{\\rtf1\\ansi red}", "RTF"),
        ("x", "PK\3\4\0\0red", "binary"),
        ("x.txt", "0.5,1.5,2\n3,4,5\n", "numbers"),
        ("x.txt", "1 0 2 0\n3 4 0 0\n", "numbers"),
        ("x.txt", "spam free:2 cash:1\nham lunch:1 noon:3\n", "numbers"),
        ("x.txt", "variable rain {\n  type discrete [2] {yes, no};\n}\n", "source code"),
        ("x.txt", "import os\nname = os.name\nprint(name)\n", "source code"),
        ("x.txt", "ham\tsee you at noon\nspam\twin free cash\n", "table"),
        ("x.txt", "name,body\nann,the rocket left\n", "'text' is not a column"),
    ],
)
def test_what_is_not_prose_is_refused_alone_and_in_a_folder(write, name, text, cause):
    path = write(f"folder/{name}", text)
    with pytest.raises(JaxsampleError, match=cause):
        read_corpus(path)
    write("folder/a.txt", PROSE)
    with pytest.raises(JaxsampleError, match=name):
        read_corpus(path.parent)
    if cause != "binary":
        assert read_corpus(path, format="lines").num_documents
        assert read_corpus(path.parent, format="folder").num_documents == 2


@pytest.mark.parametrize(
    "text",
    [
        "[Applause] Thank you all.\n" + PROSE,
        "- Note: it rained.\n- Later: it did not.\n" + PROSE,
        "{sic} he wrote.\n" + PROSE,
        "<unk> shares rose\n" + PROSE,
        "Apples, pears, figs\nNuts, plums, 12 dates\n",
        "\tAn indented line;\n\tand another;\n\tand a last.\n",
        f"# Launch\n\n{PROSE}\n{PIPES}",
        f"{PIPES.replace('stage', 'text')}\n{PROSE}",
        "Launch\n---\nIt flew | it fell\n" + PROSE,
        "The NASA rocket left early\nThe ESA probe came late\n" * 3,
        "BIG NEWS\nNO WAR\n" * 3,
        "w12 w7 w7\nw3 w12 w9\n",
        "1. First we met.\n2. Then we ate.\n3. Later we slept.\n4. Now we work.\n",
        "From: ann@example.org\nLines: 2\n\n" + PROSE,
    ],
)
def test_prose_that_only_starts_oddly_is_prose(write, text):
    assert read_corpus(write("notes.2020", text)).num_documents == text.count("\n")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.mm", market(COUNTS).replace("1 1 2", "1 1 2.5"), "fractional"),
        ("x.mm", market(COUNTS)[:-6], "Matrix Market"),
        ("x.mm", market(COUNTS).replace("4 3 5", "4 3 5000000000"), "too short"),
        ("x.npz", "red", "save_npz"),
        ("x.parquet", "red", "as Parquet"),
        ("x.jsonl", '{"text": "red"}\n{"text": 3}\n', "row 1"),
        ("x.jsonl", '{"body": "red"}\n', "'text' is not a column.*'body'"),
        ("x.csv", TABLE.set_axis(list("abcd")).to_csv(), "either could be the documents"),
        ("x.csv", "red,blue,Total\n1,2,3\n0,4,4\n", "sums of the other"),
        ("x.csv", "red,blue\n1,NA\n0,4\n", "'blue' holds 'NA'"),
        ("x.csv", 'doc,red,blue\na,1,"1,200"\nb,0,4\n', "'blue' holds '1,200'"),
        ("x.mm", market(COUNTS).replace("1 1 2", "1 1 2,500"), "Matrix Market"),
        ("x.csv", "doc;red;blue\na;1.000;7\nb;0;4\n", "1.000 may be 1 or 1000"),
        ("x.mm", market(COUNTS).replace("1 1 2", "1 1 2.000"), "may be 2 or 2000"),
        ("x.ldac", "2 0:12.000 1:3\n", "may be 12 or 12000"),
        ("x.uci", "1\n2\n2\n1 1 1.000\n1 2 3\n", "may be 1 or 1000"),
        ("x.json", '["red", "blue"]', "JSON"),
        ("x.csv", "body,year,likes\nthe rocket left its orbit,2001,4\n", "'text' is not a column"),
    ],
)
def test_faults_are_named(write, name, text, cause):
    with pytest.raises(JaxsampleError, match=cause):
        read_corpus(write(name, text))


@pytest.mark.parametrize(("title", "column"), [("text", None), ("body", "body")])
def test_a_markdown_table_has_a_document_a_row(write, title, column):
    rows = "".join(f"| d{n} | {text} | {2000 + n} |\n" for n, text in enumerate(TEXTS))
    path = write("x.md", f"| id | {title} | year |\n|---|:---|---:|\n{rows}")
    assert_counts(corpus := read_corpus(path, column=column))
    assert corpus.metadata["year"].to_dict() == {f"d{n}": 2000 + n for n in range(4)}


def test_mallets_own_sample(shared_data):
    corpus = read_corpus(shared_data / "wild" / "mallet_training.tsv.gz")
    assert (corpus.num_documents, corpus.metadata["label"].iloc[0]) == (200, "physics")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("007 8", ["007", "8"]),
        ("1.200 950", ["1.200", "950"]),
        ("1.1 1.10", ["1.1", "1.10"]),
        ("+441234567890 +15551234567", ["+441234567890", "+15551234567"]),
        ("0.250 1.200", [0.25, 1.2]),
        ("1.50 2.25", [1.5, 2.25]),
        ("3.141 2.718", [3.141, 2.718]),
        ("+1 -1", [1, -1]),
    ],
)
def test_metadata_is_numbers_only_where_that_loses_nothing(write, cells, expected):
    rows = "".join(f"rocket orbit,{cell}\n" for cell in cells.split())
    assert read_corpus(write("x.csv", f"text,x\n{rows}")).metadata["x"].tolist() == expected


def test_json_keeps_every_digit_of_a_hash(write):
    hashes = [2**64 - 1, 2**64 - 2]
    rows = (json.dumps({"id": n, "text": "orbit", "of": n, "mass": 1e30}) for n in hashes)
    corpus = read_corpus(write("x.jsonl", "\n".join(rows)))
    assert corpus.ids.tolist() == hashes
    assert corpus.metadata.to_dict("list") == {"of": hashes, "mass": [1e30] * 2}


def test_a_wide_table_of_counts_in_joined_blocks(write, monkeypatch):
    monkeypatch.setattr("jaxsample.formats.delimited._BLOCK_LENGTH", 40)
    monkeypatch.setattr("jaxsample.formats.delimited._COLUMNS_PER_BLOCK", 2)
    counts = np.tile(COUNTS, (30, 1))
    table = pd.DataFrame(counts, [f"a\n{n}" for n in range(120)], WORDS).rename_axis("doc")
    corpus = read_corpus(write("x.csv", table.to_csv()))
    assert corpus.counts.toarray().tolist() == counts.tolist()
    assert corpus.ids.tolist() == table.index.tolist()
