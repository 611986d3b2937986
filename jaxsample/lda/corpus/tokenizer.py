"""Raw text into counts of words, with Arrow's Unicode kernels and scikit-learn's stop words."""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool
from scipy import sparse

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import import_extra
from jaxsample.lda.corpus.matrices import count_tokens, is_filled, is_missing, with_columns
from jaxsample.runtime.workers import in_threads

StopWords: TypeAlias = Literal["english"] | Iterable[str] | None
Split: TypeAlias = Callable[[str], Iterable[str]]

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

# Longer than almost any word of the scripts that are written without spaces.
_UNSPACED_RUN = (
    r"(?:[\p{Han}\p{Hiragana}][\p{Katakana}\x{30fc}]*){5,}"
    r"|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{15,}"
)
_MOST_UNSPACED = 0.1

_USUAL_MIN_LENGTH = 3
_BATCH_BYTES = 2**22


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """The rules that cut text into words. A model keeps them, to treat new documents alike.

    By default a word is a letter, then letters, marks and digits of any script, in lower case.
    """

    stop_words: frozenset[str] = frozenset()
    min_length: int = 1
    """Shorter ASCII words are dropped. In Korean or Hindi two characters make a real word."""
    pattern: str | None = None
    """A regular expression that matches a word of the lower-case text."""
    split: Split | None = None
    """The user's own function from a text to its words."""

    @classmethod
    def create(
        cls,
        stop_words: StopWords,
        extra_stop_words: Iterable[str] = (),
        min_length: int | None = None,
        pattern: str | None = None,
        split: Split | None = None,
    ) -> Self:
        _require_one_rule(pattern, split)
        if isinstance(stop_words, str) or not isinstance(stop_words, Iterable | None):
            stop_words = _named_stop_words(stop_words)
        if isinstance(extra_stop_words, str) or not isinstance(extra_stop_words, Iterable):
            raise ArgumentError(f"extra_stop_words must list words, not be {extra_stop_words!r}.")
        listed = [*(() if stop_words is None else stop_words), *extra_stop_words]
        dropped = frozenset(map(_folded, _strings(listed, "Stop word")))
        if min_length is None:
            min_length = _USUAL_MIN_LENGTH if pattern is None and split is None else 1
        return cls(dropped, require_count("min_length", min_length, least=1), pattern, split)

    def count(self, texts: Iterable[str | None]) -> tuple[sparse.csr_array, pd.Index]:
        """How often each text holds each word, and those words in sorted order."""
        strings = _batches(_strings(texts, "Document"))
        if self.split or self.pattern:  # a user's function need not be safe in threads
            batches = list(map(self._count_by_own_rule, strings))
        else:
            batches = list(in_threads(self._count_batch, strings))
        vocabulary = pa.concat_arrays([words for _, words in batches]).unique().sort()

        def widened(counts: sparse.csr_array, words: pa.Array) -> sparse.csr_array:
            columns = pc.index_in(words, vocabulary).to_numpy()
            return with_columns(counts, columns, len(vocabulary))

        counts = sparse.vstack([widened(*batch) for batch in batches], format="csr")
        return counts, pd.Index(vocabulary.to_pandas())

    def keeps(self, words: pd.Index) -> Bool[np.ndarray, " words"]:
        """Which words are long enough, and are no stop word in any case."""
        if not self.stop_words and self.min_length == 1:
            return np.ones(len(words), bool)
        if not all(isinstance(word, str) for word in words):
            raise ArgumentError("Stop words and min_length need words, but these are numbers.")
        return ~np.array(self._is_dropped(_utf8(map(_folded, words))), bool)

    def require_spaces(
        self, counts: sparse.csr_array, words: pd.Index, known: Iterable[Any] = ()
    ) -> None:
        """Refuse text whose "words" are whole clauses, unless they are among the `known` words."""
        if self.split or self.pattern or not len(words):
            return
        spelled = _utf8(words)
        is_run = np.array(pc.match_substring_regex(spelled, _UNSPACED_RUN)) & ~words.isin(known)
        lengths = np.asarray(pc.utf8_length(spelled), float)
        num_unspaced = np.count_nonzero(counts @ (lengths * is_run) > counts @ lengths / 2)
        if num_unspaced:
            message = (
                f"{num_unspaced:,} of {counts.shape[0]:,} documents have no spaces between their "
                f"words, as in {words[is_run][0][:20]!r}. Chinese, Japanese and Thai need a word "
                "segmenter such as jieba, fugashi or PyThaiNLP: pass its function as `tokenizer`, "
                "or use it to put spaces between the words."
            )
            if num_unspaced > _MOST_UNSPACED * is_filled(counts).sum():
                raise ArgumentError(message)
            warnings.warn(message, stacklevel=3)

    def _count_batch(self, texts: list[str]) -> tuple[sparse.csr_array, pa.Array]:
        # Regular expressions are slow and text repeats itself, so they see each distinct
        # space-separated chunk once. A matrix product then joins the two steps.
        texts_by_chunks, chunks = _tally(pc.utf8_split_whitespace(_utf8(map(_folded, texts))))
        prose = pc.replace_substring_regex(chunks, _NOT_PROSE, " ")
        chunks_by_pieces, pieces = _tally(pc.split_pattern_regex(prose, _BETWEEN_WORDS))
        is_word = pc.and_not(pc.match_substring_regex(pieces, r"^\pL"), self._is_dropped(pieces))
        return texts_by_chunks @ chunks_by_pieces[:, np.asarray(is_word)], pieces.filter(is_word)

    def _count_by_own_rule(self, texts: list[str]) -> tuple[sparse.csr_array, pa.Array]:
        counts, words = count_tokens(map(self._own_words, texts))
        counts.sum_duplicates()
        is_word = self.keeps(words) & np.array([bool(word.strip()) for word in words], bool)
        return counts[:, is_word], _utf8(words[is_word])

    def _own_words(self, text: str) -> list[str]:
        if self.split is None:
            return [match[0] for match in re.finditer(self.pattern or "", _folded(text))]
        found = self.split(text) if text else []
        words = list(found) if isinstance(found, Iterable) and not isinstance(found, str) else None
        if words is None or not all(isinstance(word, str) for word in words):
            raise ArgumentError(f"tokenizer must return a list of strings, not {found!r:.60}.")
        return words

    def _is_dropped(self, words: pa.Array) -> pa.Array:
        is_short = pc.less(pc.utf8_length(words), self.min_length)
        is_stop_word = pc.is_in(words, _utf8(self.stop_words))
        return pc.or_(pc.and_(is_short, pc.string_is_ascii(words)), is_stop_word)


def _require_one_rule(pattern: Any, split: Any) -> None:
    if split is not None and not callable(split):
        raise ArgumentError(
            f"tokenizer must be a function from a text to its words, not {split!r:.60}. "
            "A regular expression goes in token_pattern."
        )
    if pattern is None:
        return
    if split is not None:
        raise ArgumentError("Give a tokenizer or a token_pattern, not both.")
    if not (isinstance(pattern, str) and pattern):
        raise ArgumentError(f"token_pattern must be a regular expression as text, not {pattern!r}.")
    try:
        re.compile(pattern)
    except re.error as error:
        raise ArgumentError(f"token_pattern is not a regular expression: {error}.") from None


def _named_stop_words(name: object) -> frozenset[str]:
    if name != "english":
        raise ArgumentError(f"stop_words must be 'english', a list of words or None, not {name!r}.")
    needed_by = "Unless you give stop words of your own, or none, raw text"
    return import_extra("sklearn.feature_extraction.text", "text", needed_by).ENGLISH_STOP_WORDS


def _strings(texts: Iterable[Any], what: str) -> Iterator[str]:
    for number, text in enumerate(texts):
        if not (isinstance(text, str) or is_missing(text)):
            raise ArgumentError(f"{what} {number} must be a string, not {text!r:.60}.")
        yield text if isinstance(text, str) else ""


def _folded(text: str) -> str:
    """In lower case, with one spelling for each accent and ligature."""
    return unicodedata.normalize("NFKC", text.replace("\N{SOFT HYPHEN}", "")).lower()


def _utf8(texts: Iterable[str]) -> pa.Array:
    return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Runs of texts that bound the memory in use, and that the cores can share out."""
    batch: list[str] = []
    size = 0
    for text in texts:
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text) + 1
    yield batch


def _tally(lists: pa.Array) -> tuple[sparse.csr_array, pa.Array]:
    """A matrix of lists by distinct items, with an entry for each occurrence, and those items."""
    items = lists.flatten().dictionary_encode()
    entries = (np.ones(len(items), np.int32), np.array(items.indices), np.array(lists.offsets))
    return sparse.csr_array(entries, shape=(len(lists), len(items.dictionary))), items.dictionary
