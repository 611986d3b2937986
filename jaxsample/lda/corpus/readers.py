"""Read a corpus from a file or a folder, whatever its format."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from jaxsample.core.checks import require_choice
from jaxsample.core.errors import ArgumentError, FileError
from jaxsample.core.files import PathLike, expanded
from jaxsample.formats.parsing import naming_errors
from jaxsample.lda.corpus import count_tables, detection, matrix_files, table_files, text_files
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.new_documents import as_corpus
from jaxsample.lda.corpus.text_files import Texts, read_words
from jaxsample.lda.corpus.tokenizer import Split, StopWords
from jaxsample.lda.model.topic_model import TopicModel, require_model

Rows = Literal["documents", "words"]

_FORMATS_OF_OPTIONS = {
    "vocabulary": ("uci", "ldac", "mtx", "npz"),
    "column": ("csv", "parquet", "jsonl"),
    "id_column": ("csv", "parquet", "jsonl", "counts"),
    "metadata_columns": ("csv", "parquet", "counts"),
    "rows": ("csv", "parquet", "counts", "mtx", "npz"),
    "layer": ("h5ad",),
}


def read_corpus(
    path: PathLike,
    *,
    format: str | None = None,
    vocabulary: PathLike | None = None,
    column: str | None = None,
    id_column: str | None = None,
    metadata_columns: Sequence[str] = (),
    rows: Rows | None = None,
    layer: str | None = None,
    metadata: PathLike | None = None,
    tokenizer: Split | None = None,
    token_pattern: str | None = None,
    stop_words: StopWords | Literal["auto"] = "auto",
    extra_stop_words: Iterable[str] = (),
    min_length: int | None = None,
    min_documents: int | None = None,
    max_share: float | None = None,
) -> Corpus:
    """Read training documents from a file, gzipped or not, or from a folder.

    Args:
        format: One of `FORMATS`. By default it follows from the file's name and first lines.
        vocabulary: For counts that come without words, a file with a word a line. By default the
            one with the matching name beside `path`, if there is one.
        column: For a table, the column that holds the documents. The default is "text".
        id_column: For a table, the column that names them. The default is "id", if there is one.
        metadata_columns: For a table of counts, the columns whose numbers are not counts.
        rows: What the rows of a matrix are, where its names do not tell.
        layer: For AnnData, the layer that holds the counts.
        metadata: A table of more columns, with the documents' ids in one of them.

    The other arguments are those of `Corpus.from_texts`. Counts lose no word by default, and take
    those of `Corpus.prune`.
    """
    source = _Source(expanded(path), vocabulary, column, id_column, metadata_columns, rows, layer)
    found = source.read(format)
    rules: dict[str, Any] = {
        "extra_stop_words": extra_stop_words,
        "min_length": min_length,
        "min_documents": min_documents,
        "max_share": max_share,
    }
    if not (isinstance(stop_words, str) and stop_words == "auto"):
        rules["stop_words"] = stop_words
    if isinstance(found, Texts):
        rules |= {"tokenizer": tokenizer, "token_pattern": token_pattern}
        corpus = Corpus.from_texts(found.documents, metadata=found.metadata, **rules)
    elif tokenizer is None and token_pattern is None:
        corpus = found.prune(**rules)
    else:
        raise ArgumentError(f"{path} holds counts or tokens, and a tokenizer is for raw text.")
    return _with_file(corpus, metadata)


def read_documents(
    path: PathLike,
    model: TopicModel,
    *,
    format: str | None = None,
    vocabulary: PathLike | None = None,
    column: str | None = None,
    id_column: str | None = None,
    metadata_columns: Sequence[str] = (),
    rows: Rows | None = None,
    layer: str | None = None,
    metadata: PathLike | None = None,
) -> Corpus:
    """Read new documents for `model.infer` or `model.perplexity`, as `read_corpus` would.

    Raw text is cut by the model's rules, and no cut-off applies. Counts that come with no
    vocabulary file are taken to number the model's words.
    """
    require_model(model)
    options = (vocabulary, column, id_column, metadata_columns, rows, layer)
    found = _Source(expanded(path), *options, training=model.corpus).read(format)
    if isinstance(found, Texts):
        corpus = as_corpus(found.documents, model.vocabulary, model.tokenizer)
        found = corpus.with_metadata(found.metadata)
    return _with_file(found, metadata)


def _with_file(corpus: Corpus, metadata: PathLike | None) -> Corpus:
    if metadata is None:
        return corpus
    return corpus.with_metadata(table_files.with_columns_of(expanded(metadata), corpus.metadata))


@dataclasses.dataclass(frozen=True)
class _Source:
    """A path, and what the caller has said about it."""

    path: Path
    vocabulary: PathLike | None
    column: str | None
    id_column: str | None
    metadata_columns: Sequence[str]
    rows: Rows | None
    layer: str | None
    training: Corpus | None = None
    """What a model was fitted to, if these are new documents for it."""

    @functools.cached_property
    def text(self) -> str:
        return text_files.read_whole(self.path)

    def read(self, format: str | None) -> Corpus | Texts:
        path = self.path
        if format == "folder" or (path.is_dir() and format in (None, "mtx")):
            names = text_files.files_in(path)
            if format != "folder" and (matrix := matrix_files.matrix_in(path, names)):
                return dataclasses.replace(self, path=matrix).read("mtx")
            self._require_options_of("folder")
            return text_files.read_folder(path, names, only_prose=format != "folder")
        self._require_options_of(format := format or self._format())
        match format:
            case "lines":
                return text_files.parse_lines(self.text)
            case "mallet":
                return text_files.parse_mallet(self.text, path)
            case "uci" | "ldac":
                return self._numbered_counts(format)
            case "mtx" | "npz":
                return self._matrix(format)
            case "h5ad":
                return matrix_files.read_h5ad(path, self.layer)
        return self._table(format)

    def _format(self) -> str:
        if format := detection.format_by_name(self.path):
            return format
        is_pipe = self.path.exists() and not self.path.is_file()  # it can be read only once
        names_columns = self.column or self.id_column or self.metadata_columns
        if is_pipe and names_columns:
            return "csv"
        start = self.text[: 16 * detection.START] if is_pipe else detection.read_start(self.path)
        if names_columns:
            return "jsonl" if start.lstrip().startswith(("{", "[")) else "csv"
        return detection.format_by_content(self.path, start)

    def _require_options_of(self, format: str) -> None:
        require_choice("format", format, detection.FORMATS)
        if self.rows is not None:
            require_choice("rows", self.rows, matrix_files.ROWS)
        if isinstance(self.metadata_columns, str):
            raise ArgumentError("metadata_columns must be a list of names, not one name.")
        for option, formats in _FORMATS_OF_OPTIONS.items():
            if getattr(self, option) and format not in formats:
                raise ArgumentError(
                    f"{self.path} is read as {format!r}, but `{option}` is for "
                    f"{', '.join(formats)}."
                )

    def _table(self, format: str) -> Corpus | Texts:
        path, column = self.path, self.column or "text"
        are_counts = format == "counts" or bool(self.rows or self.metadata_columns)
        if are_counts and self.column:
            raise ArgumentError("`column` is for texts; `rows` and `metadata_columns` for counts.")
        if format == "jsonl":
            table = table_files.parse_json(self.text, path)
        else:
            names = [] if are_counts else [column, self.id_column or "id"]
            first = next(rest := table_files.read_rows(path, names, parquet=format == "parquet"))
            parts = itertools.chain([first], rest)
            if are_counts or (not self.column and count_tables.holds_counts(first.frame)):
                options = (self.id_column, self.metadata_columns, self.rows)
                return count_tables.read_counts(parts, *options)
            table = table_files.joined(parts)
        texts = table_files.texts_in(table, column, self.id_column)
        if all(isinstance(document, str) for document in texts.documents.dropna()):
            return texts
        with naming_errors(path):
            return Corpus.from_tokens(texts.documents, metadata=texts.metadata)

    def _matrix(self, format: str) -> Corpus:
        if format == "npz":
            matrix = matrix_files.read_npz(self.path)
        else:
            matrix = matrix_files.parse_matrix_market(self.text, self.path)
        known = self.training
        num_words = known.num_words if known and not known.is_pruned else None
        return matrix_files.with_names(matrix, self.path, self.vocabulary, self.rows, num_words)

    def _numbered_counts(self, format: str) -> Corpus:
        path, known = self.path, self.training
        vocabulary = self.vocabulary or matrix_files.vocabulary_beside(path)
        words = None if vocabulary is None else read_words(vocabulary)
        if format == "uci":
            counts = matrix_files.parse_uci(self.text, path)
            if words is not None and len(words) != counts.shape[1]:
                raise FileError(
                    f"The header of {path} promises {counts.shape[1]:,} words, "
                    f"but {vocabulary} lists {len(words):,}."
                )
            return matrix_files.corpus_of(counts, path, words)
        num_words = None if words is None else len(words)
        if words is None and known and not known.is_pruned:
            num_words = known.num_words
        elif words is None and known:
            raise FileError(
                f"The model dropped some words, so the word numbers of {path} may be those before "
                "or after. Give the file that lists its words as `vocabulary`."
            )
        bags = matrix_files.parse_ldac(self.text, path, num_words)
        return matrix_files.corpus_of(bags, path, words)
