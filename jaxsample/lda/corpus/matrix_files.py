"""Sparse counts in files: UCI, LDA-C, Matrix Market, 10x Genomics' folders, `.npz` and `.h5ad`."""

import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import scipy
from scipy import sparse

from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, format_suffix, opened
from jaxsample.core.imports import import_extra
from jaxsample.core.outputs import note_input
from jaxsample.formats.parsing import doubt_of_thousands, naming_errors
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import made_unique
from jaxsample.lda.corpus.matrices import MAX_DOCUMENTS, MAX_WORDS
from jaxsample.lda.corpus.text_files import as_stream, read_words

ROWS = ("documents", "words")
SAY_WHICH = "Say which with `rows`: 'documents' or 'words'."

_GENES = "Gene Expression"
_COMMENTS = re.compile(rb"\A(?:\s*+%.*+)*+")
_OF_NUMBERS = b"0123456789+-.eE \t\n"
# Counts may be any number here, so that the corpus can say what is wrong with TF-IDF weights.
_COUNT = r"-?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+"
_UCI_HEADER = re.compile(r"\s*+(\d{1,18})\s++(\d{1,18})\s++(\d{1,18})[ \t]*+(?:[\r\n]|\Z)", re.A)
_UCI_LINE = re.compile(rf"-?\d++\s++-?\d++\s++{_COUNT}", re.A)
_LDAC_LINE = re.compile(rf"\d++(?:\s++-?\d++:{_COUNT})*+", re.A)
_LAST_OF_LINE = r"(?<!\S)(\S++)[ \t\r]*+$"
_ENTRY = np.dtype([("document", np.int64), ("word", np.int64), ("count", np.float64)])


def matrix_in(folder: Path, names: list[str]) -> Path | None:
    """The matrix of a 10x folder, among the `names` of its files."""
    found = [name for name in names if format_suffix(name) == ".mtx"]
    if len(found) > 1:
        listed = ", ".join(found[:4])
        raise FileError(f"{folder} holds {len(found)} matrices ({listed}). Name one of them.")
    return folder / found[0] if found else None


def parse_matrix_market(text: str, path: Path) -> sparse.coo_array:
    # SciPy reads as far as it understands a number, so it would take 1,200 for 1, and among
    # integers 0.5 for 0.
    data = text.lstrip().replace("integer", "real", 1).encode() + b"\n"
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        *shape, num_entries, layout, _, _ = scipy.io.mminfo(io.BytesIO(data))
        require_count(f"A side of the matrix in {path}", max(shape), most=MAX_DOCUMENTS)
        if layout == "coordinate" and num_entries > len(data):
            raise ValueError(f"it is too short for its {num_entries:,} entries")
        if stray := _COMMENTS.sub(b"", data, 1).translate(None, _OF_NUMBERS):
            raise ValueError(
                f"its entries hold {stray.decode()[0]!r}, which is no part of a number"
            )
        require_memory(32 * num_entries, f"The matrix in {path}", "Use fewer documents.")
        entries = sparse.coo_array(scipy.io.mmread(io.BytesIO(data), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise FileError(f"Cannot read {path} as Matrix Market: {error}") from None
    body = _COMMENTS.sub(b"", data, 1).lstrip().partition(b"\n")[2]
    _refuse_thousands_among(_LAST_OF_LINE, body.decode(), path)
    return entries


def refuse_thousands(counts: Iterable[str], path: PathLike) -> None:
    if doubt := doubt_of_thousands(counts):
        raise FileError(f"In {path}, the count {doubt}")


def _refuse_thousands_among(pattern: str, text: str, path: Path) -> None:
    if ".000" in text:  # any other would be refused as a fraction
        refuse_thousands((count[1] for count in re.finditer(pattern, text, re.MULTILINE)), path)


def read_npz(path: Path) -> Any:
    try:
        with opened(path) as file:
            entries = sparse.load_npz(file)
    except (ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise FileError(f"{path} is not a matrix that scipy.sparse.save_npz wrote.") from None
    if entries.ndim != 2:
        raise FileError(f"{path} holds an array of shape {entries.shape}, not a matrix.")
    return entries


def read_h5ad(path: Path, layer: str | None) -> Corpus:
    anndata = import_extra("anndata", "anndata")
    note_input(path)
    try:
        data = anndata.read_h5ad(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise FileError(f"Cannot read {path} as AnnData: {error}") from None
    with naming_errors(path):
        return Corpus.from_anndata(data, layer)


def with_names(
    matrix: Any, path: Path, vocabulary: PathLike | None, rows: str | None, num_words: int | None
) -> Corpus:
    """The matrix as documents by words, with the names that lie beside it."""
    features, barcodes = _beside(path, "features", "genes"), _beside(path, "barcodes")
    vocabulary = vocabulary or features or vocabulary_beside(path)
    words, kinds = ([], []) if vocabulary is None else _read_features(vocabulary)
    ids = read_words(barcodes) if barcodes else []
    # scikit-learn and AnnData keep a document a row, in CSR, as gensim does in its .mm files.
    by_custom = "documents" if matrix.format == "csr" or format_suffix(path) == ".mm" else None
    usual = "words" if features and barcodes else by_custom
    known = {"documents": len(ids), "words": len(words) or num_words or 0}
    shape = matrix.shape
    fitting = [
        what
        for what, sizes in zip(ROWS, (shape, shape[::-1]), strict=True)
        if rows in (None, what)
        and all(size in (0, side) for size, side in zip(known.values(), sizes, strict=True))
    ]
    described = f"{path} has {shape[0]:,} rows and {shape[1]:,} columns"
    if not fitting:
        sources = {"documents": barcodes, "words": vocabulary or "the model"}
        sizes = [f"{sources[what]} has {size:,} {what}" for what, size in known.items() if size]
        given = f" with {rows} as its rows" if rows else ""
        raise FileError(f"{described}{given}, but {' and '.join(sizes)}.")
    if len(fitting) > 1 and usual is None:
        raise FileError(f"{described}, and either could be the documents. {SAY_WHICH}")
    is_turned = (usual if len(fitting) > 1 else fitting[0]) == "words"
    counts = matrix.T if is_turned else matrix
    if _GENES in kinds and (others := sorted(set(kinds) - {_GENES})):
        genes = [place for place, kind in enumerate(kinds) if kind == _GENES]
        counts, words = counts.tocsc()[:, genes], [words[place] for place in genes]
        warnings.warn(f"Only the genes of {path} are read, not {', '.join(others)}.", stacklevel=4)
    return corpus_of(counts, path, words or None, ids or None)


def corpus_of(
    counts: Any, path: Path, words: Sequence[Any] | None, ids: Iterable[Any] | None = None
) -> Corpus:
    with naming_errors(path):
        return Corpus.from_counts(counts, words, ids or range(1, counts.shape[0] + 1))


def vocabulary_beside(path: Path) -> Path | None:
    """`vocab.kos.txt` for `docword.kos.txt`; `ap.vocab.txt` or the like for `ap.ldac`."""
    name = re.sub(r"(?i)\.gz$", "", path.name)
    stem = Path(name).stem
    names = [f"{name}.vocab", f"{stem}.vocab", f"{stem}.vocab.txt", f"{stem}.tokens"]
    if name.lower().startswith("docword"):
        names.append("vocab" + name[len("docword") :])
    return _first_file(path, names)


def _beside(path: Path, *kinds: str) -> Path | None:
    """`GSM1_barcodes.tsv` for `GSM1_matrix.mtx`, or `cells.barcodes.txt` for `cells.mtx`."""
    stem = Path(re.sub(r"(?i)\.gz$", "", path.name)).stem
    starts = [stem.removesuffix("matrix"), f"{stem}.", f"{stem}_"]
    return _first_file(path, map("".join, itertools.product(starts, kinds, (".tsv", ".txt"))))


def _first_file(path: Path, names: Iterable[str]) -> Path | None:
    candidates = (path.with_name(name + ending) for name in names for ending in ("", ".gz"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _read_features(path: PathLike) -> tuple[list[str], list[str]]:
    """Words and their kinds: from a plain list, 10x's id, symbol and kind, or gensim's text."""
    rows = [line.split("\t") for line in read_words(path)]
    if all(len(row) == 1 for row in rows):
        return [row[0] for row in rows], []
    if len(rows[0]) == 1 and all(row[0].isdecimal() for row in rows):  # number, word, frequency
        return [row[:2][-1] for row in sorted(rows[1:], key=lambda row: int(row[0]))], []
    symbols = made_unique(row[:2][-1].strip() or row[0] for row in rows)
    return symbols, ["".join(row[2:3]).strip() for row in rows]


def parse_uci(text: str, path: Path) -> sparse.coo_array:
    """The numbers of documents, words and entries, then `document word count` lines, from 1."""
    header = _UCI_HEADER.match(text)
    if header is None:
        raise FileError(
            f"{path} does not start with a UCI header: three lines that give the numbers of "
            f"documents, words and entries. It starts with {text[:40]!r}."
        )
    num_documents, num_words, num_entries = map(int, header.groups())
    require_count(f"The number of words in {path}", num_words, most=MAX_WORDS)
    require_count(f"The number of documents in {path}", num_documents, most=MAX_DOCUMENTS)

    body = text[header.end() :].strip()
    _refuse_thousands_among(_LAST_OF_LINE, body, path)
    try:
        lines = as_stream(body, newline=None)
        entries = np.loadtxt(lines, _ENTRY, comments=None, ndmin=1) if body else np.empty(0, _ENTRY)
    except ValueError:
        _refuse_line(text, header.end(), _UCI_LINE, path, "`document word count`")
    documents, words, counts = entries["document"], entries["word"], entries["count"]
    if len(counts) != num_entries:
        raise FileError(
            f"The header of {path} promises {num_entries:,} entries, but the file holds "
            f"{len(counts):,}. It may be cut short."
        )
    _require_within(documents, range(1, num_documents + 1), path, "document", "its header")
    _require_within(words, range(1, num_words + 1), path, "word", "its header")
    cells = ((documents - 1).astype(np.int32), (words - 1).astype(np.int32))
    return sparse.coo_array((counts, cells), shape=(num_documents, num_words))


def parse_ldac(text: str, path: Path, num_words: int | None) -> sparse.csr_array:
    """A document a line: how many pairs follow, then `word:count` pairs, with words from 0."""
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if not all(map(_LDAC_LINE.fullmatch, lines)):
        _refuse_line(text, 0, _LDAC_LINE, path, "`N word:count word:count ...`")
    _refuse_thousands_among(r":(\S+)", text, path)
    numbers = np.fromstring(" ".join(lines).replace(":", " "), sep=" ")
    num_pairs = np.array([line.count(":") for line in lines], np.int64)
    ends = np.concatenate([[0], np.cumsum(num_pairs)])
    heads = 2 * ends[:-1] + np.arange(len(lines))
    if (wrong := np.flatnonzero(numbers[heads] != num_pairs)).size:
        raise FileError(
            f"The header of document {wrong[0] + 1:,} in {path} promises "
            f"{numbers[heads[wrong[0]]]:,.0f} words, but its line holds {num_pairs[wrong[0]]:,}."
        )
    words, counts = np.delete(numbers, heads).reshape(-1, 2).T
    if num_words is None:
        num_words = int(np.clip(words.max(initial=-1) + 1, 0, MAX_WORDS))
    _require_within(words, range(num_words), path, "word", "the vocabulary")
    return sparse.csr_array((counts, words.astype(np.int32), ends), shape=(len(lines), num_words))


def _require_within(numbers: np.ndarray, valid: range, path: Path, what: str, source: str) -> None:
    outside = (numbers < valid.start) | (numbers >= valid.stop)
    if outside.any():
        raise FileError(
            f"{path} uses {what} number {numbers[outside.argmax()]:.0f}, but {source} allows "
            f"only {valid.start} to {valid.stop - 1}."
        )


def _refuse_line(text: str, start: int, valid: re.Pattern[str], path: Path, form: str) -> NoReturn:
    """Name the first line from the offset `start` on that is neither blank nor valid."""
    lines = enumerate(map(str.strip, text[start:].splitlines()), len(text[:start].splitlines()) + 1)
    for number, line in lines:
        if line and not valid.fullmatch(line):
            raise FileError(f"Line {number:,} of {path} is not {form}: {line[:60]!r}.")
    raise FileError(f"{path} holds a number that is too large for {form}.")
