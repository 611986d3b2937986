"""What a model says about new documents."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float64, Int64

from jaxsample.lda.model import tables


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inferred:
    """The topic proportions of new documents, in their order."""

    doc_topic: Float64[np.ndarray, "documents topics"]
    """E[proportions | known words]. With no known word, that is the normalised prior."""
    ids: pd.Index
    num_tokens: Int64[np.ndarray, " documents"]
    """How many of each document's tokens the model knows."""
    num_unknown: Int64[np.ndarray, " documents"]
    """How many it does not know. They have no effect on the proportions."""
    unknown_words: "pd.Series[int]"
    """How often each unknown word was met, commonest first."""
    metadata: pd.DataFrame
    topic_names: Sequence[str]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each document: its metadata, `tokens`, `unknown`, and its proportions."""
        sizes = {"tokens": self.num_tokens, "unknown": self.num_unknown}
        return tables.documents(self.metadata, sizes, self.doc_topic, self.topic_names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.doc_topic, dtype, copy=copy)

    def __repr__(self) -> str:
        commonest = ", ".join(map(repr, self.unknown_words.index[:5].tolist()))
        return (
            f"Inferred({len(self.ids):,} documents, {self.num_tokens.sum():,} known tokens, "
            f"{self.num_unknown.sum():,} unknown{commonest and ', such as '}{commonest})"
        )


@dataclasses.dataclass(frozen=True)
class Perplexity:
    """A held-out perplexity, with how many tokens it scored and how many it could not."""

    value: float
    num_tokens: int
    num_unknown: int

    def __float__(self) -> float:
        return self.value
