"""The model file."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from jaxsample.core.archive import ArchiveFormat
from jaxsample.core.files import PathLike
from jaxsample.lda.corpus.corpus import as_labels
from jaxsample.lda.corpus.text import Tokenizer
from jaxsample.lda.training.state import State

MODEL = ArchiveFormat("jaxsample-lda", version=1, content="topic model")


def write(
    path: PathLike, state: State, vocabulary: pd.Index, ids: pd.Index, tokenizer: Tokenizer | None
) -> None:
    header = {
        "vocabulary": vocabulary.tolist(),
        "ids": ids.tolist(),
        "tokenizer": tokenizer
        and {"stop_words": sorted(tokenizer.stop_words), "min_length": tokenizer.min_length},
    }
    MODEL.write(path, header, state.to_arrays())


def read(path: PathLike) -> tuple[State, pd.Index, pd.Index, Tokenizer | None]:
    with MODEL.read(path) as (header, arrays):
        state = State.from_arrays(arrays)
        vocabulary = as_labels(map(_as_label, header["vocabulary"]), "word")
        ids = as_labels(map(_as_label, header["ids"]), "document")
        counts = state.counts
        if counts.shape != (len(ids), len(vocabulary)) or counts.data.min() < 1 or not state.chains:
            raise ValueError("its corpus does not match its names")
        rules = header["tokenizer"]
        return state, vocabulary, ids, rules and Tokenizer.create(**rules)


def _as_label(value: Any) -> Hashable:
    return tuple(map(_as_label, value)) if isinstance(value, list) else value
