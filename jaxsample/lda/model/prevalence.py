"""How much groups of documents give to each topic."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float64
from pandas.api import types
from scipy import sparse, special

from jaxsample.core.checks import require_between, require_count
from jaxsample.core.errors import ArgumentError, unknown_name
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.labels import as_metadata
from jaxsample.lda.corpus.matrices import is_filled

_USUAL_BINS = 10
_COLUMNS = ("topic", "name", "documents", "mean", "low", "high")


def prevalence(
    doc_topic: Float64[np.ndarray, "documents topics"],
    corpus: Corpus,
    by: Any,
    bins: int | None,
    level: float,
) -> pd.DataFrame:
    """The mean proportion of each topic in each group, with an interval from the group's spread.

    That is Student's interval on the logit scale, which suits the skew of proportions.
    """
    tail = (1 + require_between("level", level, 0, 1)) / 2
    filled = np.flatnonzero(is_filled(corpus.counts))  # the others show only the prior
    column = _binned(_column(corpus, by).iloc[filled], bins)
    try:
        codes, groups = pd.factorize(column, sort=True, use_na_sentinel=False)
    except TypeError:
        raise ArgumentError(f"Cannot group by {column.name!r}: it holds lists.") from None
    sizes = np.bincount(codes)[:, None]
    members = sparse.csr_array((np.ones(len(codes)), (codes, filled)), (len(sizes), len(doc_topic)))
    mean = members @ doc_topic / sizes
    with np.errstate(divide="ignore", invalid="ignore"):  # one document has no spread
        variance = (members @ doc_topic**2 / sizes - mean**2).clip(min=0) / (sizes - 1)
        margin = special.stdtrit(sizes - 1, tail) * np.sqrt(variance)
        margin = np.where(margin == 0, 0, margin / (mean * (1 - mean)))
        low, high = (special.expit(special.logit(mean) + side * margin) for side in (-1, 1))
    group, topic = np.indices(mean.shape).reshape(2, -1)
    title = f"{column.name}_group" if column.name in _COLUMNS else column.name
    estimates = {"mean": mean.ravel(), "low": low.ravel(), "high": high.ravel()}
    labels = {title: groups[group], "topic": topic, "documents": sizes[group, 0]}
    return pd.DataFrame(labels | estimates)


def _column(corpus: Corpus, by: Any) -> "pd.Series[Any]":
    """A column of the metadata, or a value for each document."""
    if isinstance(by, list | tuple) and set(map(str, by)) <= set(corpus.metadata.columns):
        raise ArgumentError(
            f"Group by one column, not by {by!r}. To cross several, give their joined values."
        )
    if types.is_list_like(by):
        name = str(getattr(by, "name", None) or "group")
        ids = corpus.ids if isinstance(by, pd.Series) else pd.RangeIndex(corpus.num_documents)
        return as_metadata({name: by}, ids)[name]
    if corpus.metadata.columns.empty:
        raise ArgumentError(
            f"The documents have no metadata, and so no column {by!r}. Read the corpus with "
            "`metadata`, or give a value for each document."
        )
    if by not in corpus.metadata.columns:
        raise unknown_name("a column of the metadata", by, corpus.metadata.columns.tolist())
    return corpus.metadata[by]


def _binned(column: "pd.Series[Any]", bins: int | None) -> "pd.Series[Any]":
    """Ranges with equally many documents, if asked for, or if few documents share a number."""
    is_number = types.is_numeric_dtype(column) and not types.is_bool_dtype(column)
    is_scale = is_number or types.is_datetime64_any_dtype(column)
    if bins is None:
        if not is_scale or column.nunique() <= max(2 * _USUAL_BINS, len(column) // 3):
            return column
        bins = _USUAL_BINS
    if not is_scale:
        try:
            column = pd.to_datetime(column.astype(object), format="ISO8601")
        except (TypeError, ValueError):
            raise ArgumentError(
                f"bins is for numbers and dates such as 2020-12-31, and {column.name!r} holds "
                "something else."
            ) from None
    bins = require_count("bins", bins, least=1, most=len(column))
    if column.nunique() < 2:
        return column
    ranges = pd.qcut(column, bins, duplicates="drop").cat.remove_unused_categories()
    ends = column.groupby(ranges.array, observed=True).agg(["min", "max"]).astype(str)
    return ranges.cat.rename_categories((ends["min"] + " to " + ends["max"]).tolist())
