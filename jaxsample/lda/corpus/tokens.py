"""Lists of tokens, and lists of (word, count) pairs, into counts."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.labels import Labels, as_vocabulary
from jaxsample.lda.corpus.matrices import MAX_WORDS


def count_tokens(
    documents: Iterable[Iterable[Hashable]], vocabulary: Labels = None
) -> tuple[sparse.csr_array, pd.Index]:
    """A matrix with an entry for each token, and the word of each of its columns."""
    tokens, ends = _flattened(documents)
    columns, words = _columns_of(tokens, vocabulary)
    entries = (np.ones(len(columns), np.int32), columns, ends)
    return sparse.csr_array(entries, (len(ends) - 1, len(words))), words


def count_bags(
    bags: Iterable[Any], vocabulary: Labels | Mapping[int, Hashable]
) -> tuple[sparse.csr_array, pd.Index]:
    """The same, with an entry for each pair."""
    pairs, ends = _flattened(bag.items() if isinstance(bag, Mapping) else bag for bag in bags)
    for pair in pairs:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ArgumentError(
                f"A bag holds (word, count) pairs, not {pair!r:.60}. "
                "For lists of tokens use Corpus.from_tokens."
            )
    if isinstance(vocabulary, Mapping):
        if set(vocabulary) != set(range(len(vocabulary))):
            raise ArgumentError("The dictionary must map the numbers 0, 1, 2 and so on to words.")
        vocabulary = [vocabulary[number] for number in range(len(vocabulary))]
    tokens = np.fromiter((pair[0] for pair in pairs), object, len(pairs))
    columns, words = _columns_of(tokens, vocabulary)
    try:
        amounts = np.fromiter((pair[1] for pair in pairs), float, len(pairs))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The second of each pair must be a count: {error}.") from None
    return sparse.csr_array((amounts, columns, ends), (len(ends) - 1, len(words))), words


def is_blank(cell: object) -> bool:
    """Whether it is what pandas leaves in a cell with nothing in it."""
    return cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell)


def _flattened(documents: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """All items end to end, and where each document starts."""
    items: list[Any] = []
    ends = [0]
    for number, document in enumerate(documents):
        if isinstance(document, Iterable) and not isinstance(document, str | bytes | Mapping):
            items.extend(document)
        elif not is_blank(document):
            raise ArgumentError(
                f"Document {number} must be a list of tokens, not {document!r:.60}. For raw text "
                "use Corpus.from_texts, and for words with their counts Corpus.from_bags."
            )
        ends.append(len(items))
    return np.fromiter(items, object, len(items)), np.array(ends)


def _columns_of(tokens: np.ndarray, vocabulary: Labels) -> tuple[np.ndarray, pd.Index]:
    """The column of each token, and the word of each column."""
    kind = pd.api.types.infer_dtype(tokens, skipna=False)
    if kind not in ("string", "integer", "empty"):
        odd = next((t for t in tokens if not isinstance(t, type(tokens[0]))), tokens[0])
        advice = " For (word, count) pairs use Corpus.from_bags." * isinstance(odd, tuple)
        raise ArgumentError(
            f"Tokens must be all strings or all word numbers, but one is {odd!r:.60}.{advice}"
        )
    codes, distinct = pd.factorize(tokens)
    used = pd.Index(distinct.tolist())
    if vocabulary is None:
        if kind != "integer":
            return codes, used
        vocabulary = range(require_count("A word number", max(distinct), most=MAX_WORDS) + 1)
    words = as_vocabulary(vocabulary)
    columns = (pd.RangeIndex(len(words)) if kind == "integer" else words).get_indexer(used)
    if (columns < 0).any():
        raise ArgumentError(
            f"The token {distinct[columns.argmin()]!r} is not in the vocabulary, "
            f"whose {len(words):,} words are numbered from 0."
        )
    return columns[codes], words
