"""The names of words and documents, and what else is known about each document."""

import collections
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxsample.core.errors import ArgumentError

Labels: TypeAlias = Iterable[Hashable] | None
Metadata: TypeAlias = "pd.DataFrame | pd.Series[Any] | Mapping[str, Any] | None"


def as_labels(names: Iterable[Hashable], what: str) -> pd.Index:
    """`names` as a flat index that is called `what`."""
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise ArgumentError(
            f"Name the {what}s in order, in a list and not a {type(names).__name__}."
        )
    if isinstance(names, pd.Index):
        return names.to_flat_index().rename(what)
    if isinstance(names, range):
        return pd.RangeIndex.from_range(names, name=what)
    return pd.Index(list(names), name=what, tupleize_cols=False)


def as_vocabulary(words: Iterable[Hashable]) -> pd.Index:
    if isinstance(words, Mapping | str):
        raise ArgumentError(
            f"The vocabulary must list the words in column order, not be a {type(words).__name__}."
        )
    labels = as_labels(words, "word")
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].tolist()[0]
        raise ArgumentError(f"The vocabulary holds {repeated!r} more than once.")
    return labels


def made_unique(names: Iterable[str]) -> list[str]:
    """Repeats get the endings -1, -2 and so on, as gene symbols do in Scanpy."""
    unique = list(names)
    taken = set(unique)
    uses: collections.Counter[str] = collections.Counter()
    for place, name in enumerate(unique):
        while uses[name] and unique[place] in taken:
            unique[place] = f"{name}-{uses[name]}"
            uses[name] += unique[place] in taken
        uses[name] += 1
        taken.add(unique[place])
    return unique


def is_numbered(labels: pd.Index) -> bool:
    """Whether the labels are just the positions, as when none were given."""
    return pd.api.types.is_integer_dtype(labels) and labels.equals(pd.RangeIndex(len(labels)))


def as_metadata(metadata: Metadata, ids: pd.Index) -> pd.DataFrame:
    """A copy with a row for each of `ids`, and with text for the names of its columns."""
    if metadata is None:
        return pd.DataFrame(index=ids)
    if not isinstance(metadata, pd.DataFrame | pd.Series | Mapping):
        raise ArgumentError(
            f"metadata must be a data frame or a dict of columns, not a {type(metadata).__name__}."
        )
    try:
        frame = pd.DataFrame(dict(metadata) if isinstance(metadata, Mapping) else metadata)
    except ValueError as error:
        raise ArgumentError(f"metadata is not a table: {error}.") from None
    names = pd.Index([str(name) for name in frame.columns])
    if not names.is_unique:
        raise ArgumentError(f"metadata has two columns called {names[names.duplicated()][0]!r}.")
    rows = _rows_for(ids, frame.index.to_flat_index())
    return frame.take(rows).set_axis(ids).set_axis(names, axis=1)


def _rows_for(ids: pd.Index, index: pd.Index) -> np.ndarray:
    """Rows are matched by name where they have the documents' names, and otherwise by position."""
    by_position = np.arange(len(ids))
    if index.equals(ids):
        return by_position
    by_name = index.get_indexer(ids) if index.is_unique else np.full(len(ids), -1)
    is_as_long = len(index) == len(ids)
    if (by_name >= 0).all() and not (is_numbered(index) or is_numbered(ids)):
        return by_name
    if (by_name >= 0).all() and (is_as_long or not is_numbered(index)):
        raise ArgumentError(
            f"The {len(index):,} rows of metadata could go with the {len(ids):,} documents by "
            "position or by number. Give it the documents' order and their ids as its index."
        )
    if is_as_long and (is_numbered(ids) or pd.api.types.is_integer_dtype(index)):
        return by_position
    missing = ids[by_name < 0].tolist()[:1]
    detail = f", and not exactly one for {missing[0]!r}" if missing else ""
    raise ArgumentError(f"metadata has {len(index):,} rows for {len(ids):,} documents{detail}.")
