"""Sparse matrices in files: Matrix Market, 10x Genomics' folders of it, `.npz` and `.h5ad`."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import scipy
from scipy import sparse

from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import FileError
from jaxsample.core.files import PathLike, format_suffix, opened
from jaxsample.core.imports import import_extra
from jaxsample.core.outputs import note_input
from jaxsample.formats.parsing import naming_errors
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import made_unique
from jaxsample.lda.corpus.matrices import MAX_DOCUMENTS
from jaxsample.lda.corpus.text_files import read_words

ROWS = ("documents", "words")
SAY_WHICH = "Say which with `rows`: 'documents' or 'words'."

_GENES = "Gene Expression"
_COMMENTS = re.compile(rb"\A(?:\s*+%.*+)*+")
_OF_NUMBERS = b"0123456789+-.eE \t\n"


class Matrix(NamedTuple):
    entries: Any
    usual_rows: str | None
    """What its rows are if nothing else tells, where the format has a custom."""


def matrix_in(folder: Path, names: list[str]) -> Path | None:
    """The matrix of a 10x folder, among the `names` of its files."""
    found = [name for name in names if format_suffix(name) == ".mtx"]
    if len(found) > 1:
        listed = ", ".join(found[:4])
        raise FileError(f"{folder} holds {len(found)} matrices ({listed}). Name one of them.")
    return folder / found[0] if found else None


def parse_matrix_market(text: str, path: Path) -> Matrix:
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
    return Matrix(entries, "documents" if format_suffix(path) == ".mm" else None)  # gensim's


def read_npz(path: Path) -> Matrix:
    try:
        with opened(path) as file:
            entries = sparse.load_npz(file)
    except (ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise FileError(f"{path} is not a matrix that scipy.sparse.save_npz wrote.") from None
    if entries.ndim != 2:
        raise FileError(f"{path} holds an array of shape {entries.shape}, not a matrix.")
    # scikit-learn and AnnData keep a document a row, in CSR. gensim keeps one a column, in CSC.
    return Matrix(entries, "documents" if entries.format == "csr" else None)


def read_h5ad(path: Path, layer: str | None) -> Corpus:
    anndata = import_extra("anndata", "anndata")
    note_input(path)
    try:
        data = anndata.read_h5ad(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise FileError(f"Cannot read {path} as AnnData: {error}") from None
    with naming_errors(path):
        return Corpus.from_anndata(data, layer)


def named(
    matrix: Matrix, path: Path, vocabulary: PathLike | None, rows: str | None, num_words: int | None
) -> Corpus:
    """The matrix as documents by words, with the names that lie beside it."""
    features, barcodes = _beside(path, "features", "genes"), _beside(path, "barcodes")
    vocabulary = vocabulary or features or vocabulary_beside(path)
    words, kinds = ([], []) if vocabulary is None else _read_features(vocabulary)
    ids = read_words(barcodes) if barcodes else []
    usual = "words" if features and barcodes else matrix.usual_rows
    known = {"documents": len(ids), "words": len(words) or num_words or 0}
    shape = matrix.entries.shape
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
    counts = matrix.entries.T if is_turned else matrix.entries
    if _GENES in kinds and (others := sorted(set(kinds) - {_GENES})):
        genes = [place for place, kind in enumerate(kinds) if kind == _GENES]
        counts, words = counts.tocsc()[:, genes], [words[place] for place in genes]
        warnings.warn(f"Only the genes of {path} are read, not {', '.join(others)}.", stacklevel=4)
    return as_corpus(counts, path, words or None, ids or None)


def as_corpus(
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
    names = (
        f"{start}{kind}{end}" for start in starts for kind in kinds for end in (".tsv", ".txt")
    )
    return _first_file(path, names)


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
