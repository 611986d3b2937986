"""The model file. Version 2 added metadata, seeds and the user's own rules for text."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxsample.core.archive import ArchiveFormat
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import as_labels
from jaxsample.lda.corpus.tokenizer import Split, Tokenizer
from jaxsample.lda.training.state import FitState

MODEL = ArchiveFormat("jaxsample-lda", version=2, content="topic model")


def write(path: PathLike, state: FitState, corpus: Corpus) -> None:
    rules = corpus.tokenizer
    header = {
        "vocabulary": corpus.vocabulary.tolist(),
        "ids": corpus.ids.tolist(),
        "is_pruned": corpus.is_pruned,
        "tokenizer": rules
        and {
            "stop_words": sorted(rules.stop_words),
            "min_length": rules.min_length,
            "pattern": rules.pattern,
            "function": None if rules.split is None else _name_of(rules.split),
        },
    }
    arrays = state.to_arrays()
    if len(corpus.metadata.columns):
        arrays["metadata"] = _packed(_storable(corpus.metadata))
    MODEL.write(path, header, arrays)


def read(path: PathLike, split: Split | None) -> tuple[FitState, Corpus]:
    with MODEL.read(path) as (header, arrays):
        header = _from_version_1(header) if header["version"] == 1 else header
        state = FitState.from_arrays(arrays)
        vocabulary = as_labels(map(_as_label, header["vocabulary"]), "word")
        ids = as_labels(map(_as_label, header["ids"]), "document")
        counts = state.counts
        if counts.shape != (len(ids), len(vocabulary)) or counts.data.min() < 1 or not state.chains:
            raise ValueError("its corpus does not match its names")
        metadata = _unpacked(arrays["metadata"], ids) if "metadata" in arrays else pd.DataFrame()
        rules = header["tokenizer"] and _tokenizer(**header["tokenizer"])
        corpus = Corpus(counts, vocabulary, ids, rules, metadata, header["is_pruned"])
    return state, corpus if split is None else _with_function(corpus, split, path)


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    rules = header["tokenizer"]
    return header | {
        "is_pruned": False,
        "tokenizer": rules and rules | {"pattern": None, "function": None},
    }


@dataclasses.dataclass(frozen=True)
class _AbsentFunction:
    """Stands for the user's tokenizer, of which a file holds only the name."""

    name: str

    def __call__(self, text: str) -> NoReturn:
        raise ArgumentError(
            f"This model's text was cut by your own function {self.name}, and a file holds no "
            "code. In Python, give it again with load(path, tokenizer=...). Or give the documents "
            "as lists of tokens."
        )


def _name_of(split: Split) -> str:
    if isinstance(split, _AbsentFunction):
        return split.name
    return getattr(split, "__qualname__", type(split).__qualname__)


def _tokenizer(
    stop_words: list[str], min_length: int, pattern: str | None, function: str | None
) -> Tokenizer:
    split = None if function is None else _AbsentFunction(function)
    return Tokenizer.create(stop_words, (), min_length, pattern, split)


def _with_function(corpus: Corpus, split: Split, path: PathLike) -> Corpus:
    rules = corpus.tokenizer or Tokenizer()
    if corpus.tokenizer and rules.split is None:
        raise ArgumentError(f"{path} holds all of its rules for text, and takes no tokenizer.")
    rules = Tokenizer.create(rules.stop_words, (), rules.min_length, split=split)
    return dataclasses.replace(corpus, tokenizer=rules)


def _storable(metadata: pd.DataFrame) -> pd.DataFrame:
    """A column that would not come back from Arrow, such as one of mixed types, becomes text."""
    frame = metadata.copy(deep=False)
    for name, column in metadata.items():
        try:
            _unpacked(_packed(column.to_frame()), metadata.index)
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            cells = column if column.dtype == "category" else column.astype(object)
            frame[name] = cells.map(_as_text, na_action="ignore").array
    return frame


def _packed(metadata: pd.DataFrame) -> np.ndarray:
    """As an Arrow stream, which keeps the types."""
    table = pa.Table.from_pandas(metadata.reset_index(drop=True), preserve_index=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _unpacked(stored: np.ndarray, ids: pd.Index) -> pd.DataFrame:
    table = pa.ipc.open_stream(stored.tobytes()).read_all()
    table.validate(full=True)
    return table.to_pandas(integer_object_nulls=True).set_axis(ids)


def _as_text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _as_label(value: Any) -> Hashable:
    return tuple(map(_as_label, value)) if isinstance(value, list) else value
