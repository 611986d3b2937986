"""Raw text into counts of words, with Arrow's Unicode kernels and scikit-learn's stop words."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool
from scipy import sparse

from jaxsample.core.checks import require_between, require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.extras import import_extra
from jaxsample.runtime.workers import in_order

StopWords: TypeAlias = Literal["english"] | Iterable[str] | None

# Marks (\pM) are the accents and vowel signs that `\w` would cut a Hindi word at. The two joiners
# are part of the spelling in Persian and the Indic scripts.
_BETWEEN_WORDS = r"(?:[^\pL\pM\pN\x{200c}\x{200d}]\pM*)+"
_NOT_PROSE = "|".join(
    [
        r"\x1b\[[0-9;]*m",  # a terminal's colour code would glue itself to the next word
        r"[!-~]*(?:[!-~]@[!-~]|://)[!-~]*",  # e-mail and web addresses
        r"[!-~]{60,}",  # a line of an encoded attachment
        r"[a-z]+n['\x{2019}]t\b",  # "don't" would leave "don"
    ]
)

_BATCH_BYTES = 2**22

# Fewer documents than this say too little about which words are rare or common.
_ENOUGH_DOCUMENTS = 50
_USUAL_MIN_DOCUMENTS = 5
_USUAL_MAX_SHARE = 0.5


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """The rules that cut text into words. A model keeps them, to treat new documents alike.

    A word is a letter followed by letters, marks and digits of any script, in lower case.
    """

    stop_words: frozenset[str] = frozenset()
    min_length: int = 1
    """Shorter ASCII words are dropped. In Korean or Hindi two characters make a real word."""

    @classmethod
    def create(cls, stop_words: StopWords, min_length: int) -> Self:
        if isinstance(stop_words, str) or not isinstance(stop_words, Iterable | None):
            stop_words = _named_stop_words(stop_words)
        dropped = _folded(() if stop_words is None else stop_words, "Stop word")
        return cls(
            frozenset(map(bytes.decode, dropped)), require_count("min_length", min_length, least=1)
        )

    def count(self, texts: Iterable[str]) -> tuple[sparse.csr_array, pd.Index]:
        """How often each text holds each word, and those words in sorted order."""
        batches = list(in_order(self._count_batch, _batches(_folded(texts, "Document"))))
        vocabulary = pa.concat_arrays([words for _, words in batches]).unique().sort()

        def widened(counts: sparse.csr_array, words: pa.Array) -> sparse.csr_array:
            columns = pc.index_in(words, vocabulary).to_numpy()
            return with_columns(counts, columns, len(vocabulary))

        counts = sparse.vstack([widened(*batch) for batch in batches], format="csr")
        return counts, pd.Index(vocabulary.to_pandas())

    def _count_batch(self, texts: list[bytes]) -> tuple[sparse.csr_array, pa.Array]:
        # Regular expressions are slow and text repeats itself, so they see each distinct
        # space-separated chunk once. A matrix product then joins the two steps.
        texts_by_chunks, chunks = _tally(
            pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        )
        prose = pc.replace_substring_regex(chunks, _NOT_PROSE, " ")
        chunks_by_pieces, pieces = _tally(pc.split_pattern_regex(prose, _BETWEEN_WORDS))
        is_word = self._is_word(pieces)
        return texts_by_chunks @ chunks_by_pieces[:, is_word], pieces.filter(is_word)

    def _is_word(self, pieces: pa.Array) -> Bool[np.ndarray, " pieces"]:
        is_short = pc.less(pc.utf8_length(pieces), self.min_length)
        is_dropped = pc.or_(
            pc.and_(is_short, pc.string_is_ascii(pieces)),
            pc.is_in(pieces, pa.array(self.stop_words, pieces.type)),
        )
        return np.asarray(pc.and_not(pc.match_substring_regex(pieces, r"^\pL"), is_dropped))


def with_columns(counts: sparse.csr_array, columns: np.ndarray, width: int) -> sparse.csr_array:
    """`counts` with its column `j` moved to `columns[j]`, in a matrix that is `width` wide."""
    entries = (counts.data, columns.astype(np.int32)[counts.indices], counts.indptr)
    moved = sparse.csr_array(entries, shape=(counts.shape[0], width), copy=True)
    moved.sort_indices()
    return moved


def within_cut_offs(
    counts: sparse.csr_array, min_documents: int | None, max_share: float | None
) -> Bool[np.ndarray, " words"]:
    """Which words are in at least `min_documents`, and at most `max_share`, of the documents."""
    num_documents = np.count_nonzero(np.diff(counts.indptr))
    enough = num_documents >= _ENOUGH_DOCUMENTS
    if min_documents is None:
        min_documents = _USUAL_MIN_DOCUMENTS if enough else 1
    if max_share is None:
        max_share = _USUAL_MAX_SHARE if enough else 1
    require_count("min_documents", min_documents, least=1)
    if require_between("max_share", max_share) > 1:
        raise ArgumentError(f"max_share is a share of the documents, at most 1, not {max_share}.")

    frequency = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = (frequency >= min_documents) & (frequency <= max_share * num_documents)
    if len(kept) and not kept.any():
        raise ArgumentError(
            f"The cut-offs leave the corpus empty: none of its {len(kept):,} words is in at least "
            f"{min_documents} and at most {max_share:.0%} of its {num_documents:,} documents. "
            "Lower min_documents or raise max_share."
        )
    return kept


def _named_stop_words(name: object) -> frozenset[str]:
    if name != "english":
        raise ArgumentError(f"stop_words must be 'english', a list of words or None, not {name!r}.")
    return import_extra("sklearn.feature_extraction.text", "text").ENGLISH_STOP_WORDS


def _folded(texts: Iterable[str], what: str) -> Iterator[bytes]:
    """`texts` as UTF-8 in lower case, with one spelling for each accent and ligature."""
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ArgumentError(f"{what} {number} must be a string, not {text!r:.60}.")
        unhyphenated = text.replace("\N{SOFT HYPHEN}", "")
        yield unicodedata.normalize("NFKC", unhyphenated).lower().encode(errors="replace")


def _batches(texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Runs of texts that bound the memory in use, and that the cores can share out."""
    batch: list[bytes] = []
    size = 0
    for text in texts:
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    yield batch


def _tally(lists: pa.Array) -> tuple[sparse.csr_array, pa.Array]:
    """A matrix of lists by distinct items, with an entry for each occurrence, and those items."""
    items = lists.flatten().dictionary_encode()
    entries = (np.ones(len(items), np.int32), np.array(items.indices), np.array(lists.offsets))
    return sparse.csr_array(entries, shape=(len(lists), len(items.dictionary))), items.dictionary
