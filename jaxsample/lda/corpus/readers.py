"""Read a corpus from a file or a folder, whatever its format."""

import re
from pathlib import Path

import pandas as pd
from scipy import sparse

from jaxsample.core.checks import require_choice
from jaxsample.core.errors import ArgumentError, FileError
from jaxsample.core.files import PathLike, expanded, format_suffix, read_text
from jaxsample.lda.corpus import count_files, text_files
from jaxsample.lda.corpus.corpus import Corpus
from jaxsample.lda.corpus.text import StopWords
from jaxsample.lda.model.model import TopicModel, require_model

FORMATS = ("lines", "csv", "folder", "uci", "ldac")

_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "csv",
    ".uci": "uci",
    ".ldac": "ldac",
    ".lda-c": "ldac",
}
_UNSUPPORTED_SUFFIXES = (".json", ".jsonl", ".mm", ".mtx", ".npz", ".parquet", ".xlsx", ".xml")


def read_corpus(
    path: PathLike,
    *,
    format: str | None = None,
    vocabulary: PathLike | None = None,
    column: str | None = None,
    id_column: str | None = None,
    stop_words: StopWords = "english",
    min_length: int = 3,
    min_documents: int | None = None,
    max_share: float | None = None,
) -> Corpus:
    """Read training documents from a UTF-8 file, gzipped or not, or from a folder.

    Args:
        format: One of `FORMATS`. By default it follows from the file's name and first lines.
        vocabulary: For UCI and LDA-C, a file with a word a line. By default the one with the
            matching name beside `path`, if there is one.
        column: For a table, the column that holds the documents. The default is "text".
        id_column: For a table, the column that names them. The default is "id", if there is one.

    The other arguments apply to raw text, and are those of `Corpus.from_texts`.
    """
    documents = _read(path, format, vocabulary, column, id_column, num_words=None)
    if isinstance(documents, Corpus):
        if (stop_words, min_length, min_documents, max_share) != ("english", 3, None, None):
            raise ArgumentError(f"{path} holds counts; stop words and cut-offs are for raw text.")
        return documents
    return Corpus.from_texts(
        documents,
        stop_words=stop_words,
        min_length=min_length,
        min_documents=min_documents,
        max_share=max_share,
    )


def read_documents(
    path: PathLike,
    model: TopicModel,
    *,
    format: str | None = None,
    vocabulary: PathLike | None = None,
    column: str | None = None,
    id_column: str | None = None,
) -> "Corpus | pd.Series[str]":
    """Read new documents for `model.infer` or `model.perplexity`, as `read_corpus` would.

    Raw text is left as it is, for the model to cut by its own rules. Counts that come with no
    vocabulary file are taken to number the model's words.
    """
    require_model(model)
    return _read(path, format, vocabulary, column, id_column, num_words=len(model.vocabulary))


def read_words(path: PathLike) -> list[str]:
    """The words of a vocabulary or stop-word file: one a line, blank lines aside."""
    lines = text_files.split_lines(read_text(path, max_bytes=text_files.MAX_BYTES))
    return [word for word in map(str.strip, lines) if word]


def read_stop_words(choice: str) -> StopWords:
    """The stop words that a setting names: "english", "none", or a file."""
    named: dict[str, StopWords] = {"english": "english", "none": None}
    return named[choice.lower()] if choice.lower() in named else read_words(choice)


def _read(
    location: PathLike,
    format: str | None,
    vocabulary: PathLike | None,
    column: str | None,
    id_column: str | None,
    num_words: int | None,
) -> "Corpus | pd.Series[str]":
    path = expanded(location)
    names_columns = column is not None or id_column is not None
    format = format or _format_by_name(path) or ("csv" if names_columns else None)
    if format is not None:
        require_choice("format", format, FORMATS)
    text = "" if format in ("folder", "csv") else read_text(path, max_bytes=text_files.MAX_BYTES)
    format = format or _format_by_content(text)
    if names_columns and format != "csv":
        raise ArgumentError(f"{path} is read as {format!r}, which has no columns to name.")
    if format in ("uci", "ldac"):
        return _counted(text, path, format, vocabulary or _vocabulary_beside(path), num_words)
    if vocabulary is not None:
        raise ArgumentError(f"{path} is read as raw text; a vocabulary file is for UCI and LDA-C.")
    if format == "csv":
        return text_files.read_column(path, column or "text", id_column)
    return text_files.read_folder(path) if format == "folder" else text_files.parse_lines(text)


def _format_by_name(path: Path) -> str | None:
    if path.is_dir():
        return "folder"
    if (suffix := format_suffix(path)) in _UNSUPPORTED_SUFFIXES:  # they would pass for lines
        raise FileError(
            f"Cannot read a corpus from a {suffix} file such as {path}. The formats are a document "
            "a line, a CSV table, a folder of text files, UCI docword and LDA-C."
        )
    return "uci" if path.name.lower().startswith("docword") else _BY_SUFFIX.get(suffix)


def _format_by_content(text: str) -> str:
    """Both formats of counts are often saved as `.txt` or `.dat`, and prose is never all digits."""
    start = text[:10_000].strip()
    if not re.fullmatch(r"\d[-+\d\s:.eE]*", start):
        return "lines"
    return "ldac" if ":" in start else "uci"


def _vocabulary_beside(path: Path) -> Path | None:
    """`vocab.kos.txt` for `docword.kos.txt`; `ap.vocab.txt` or the like for `ap.ldac`."""
    name = re.sub(r"(?i)\.gz$", "", path.name)
    stem = Path(name).stem
    names = [f"{name}.vocab", f"{stem}.vocab", f"{stem}.vocab.txt", f"{stem}.tokens"]
    if name.lower().startswith("docword"):
        names.append("vocab" + name[len("docword") :])
    candidates = (path.with_name(name + ending) for name in names for ending in ("", ".gz"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _counted(
    text: str, path: Path, format: str, vocabulary: PathLike | None, num_words: int | None
) -> Corpus:
    words = None if vocabulary is None else read_words(vocabulary)
    counts: sparse.coo_array | sparse.csr_array
    if format == "uci":
        counts = count_files.parse_uci(text, path)
        if words is not None and len(words) != counts.shape[1]:
            raise FileError(
                f"The header of {path} promises {counts.shape[1]:,} words, "
                f"but {vocabulary} lists {len(words):,}."
            )
    else:
        counts = count_files.parse_ldac(text, path, num_words if words is None else len(words))
    try:
        return Corpus.from_counts(counts, words, ids=range(1, counts.shape[0] + 1))
    except ArgumentError as error:
        raise FileError(f"{path}: {error}") from None
