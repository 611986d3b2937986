"""Seeded topics: keywords draw a topic towards a theme (after Lu, Ott, Cardie and Tsou 2011).

While it draws, the sampler sees extra tokens of each seed word in its topic. They only steer: no
count, estimate or score includes them.
"""

import functools
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Self, cast

import numpy as np
from scipy.sparse import csr_array

from jaxsample.core.checks import require_between
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.sampler.layout import Seeds

SEED_STRENGTH = 1.0
_MOST_COUNTS = 2**31 - 1


class SeededTopics(NamedTuple):
    """The names of the first topics, and their pseudo-counts. Words are the corpus's columns."""

    names: tuple[str, ...]
    counts: Seeds

    def head_starts(self, counts: csr_array, num_topics: int) -> np.ndarray:
        """For each token, 1 + the seeded topic in which it starts, or 0 for a random one.

        Pseudo-counts of a few rare words cannot decide where their theme forms. So a topic starts
        with the documents that are richest in its seeds, up to half an even share of the tokens.
        """
        lengths = counts.sum(axis=1)
        starts = np.zeros(len(lengths), np.min_scalar_type(len(self.names)))
        for topic in range(len(self.names)):
            found = counts[:, self.counts.words[self.counts.topics == topic]].sum(axis=1)
            holders = np.flatnonzero(found * (starts == 0))
            richest = holders[np.argsort(-found[holders] / lengths[holders], kind="stable")]
            before = lengths[richest].cumsum() - lengths[richest]
            starts[richest[before < lengths.sum() / num_topics / 2]] = topic + 1
        return starts.repeat(lengths)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"names": np.array(self.names), **self.counts._asdict()}
        return {f"seeds.{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], num_words: int, num_topics: int
    ) -> Self | None:
        """The inverse of `to_arrays`. The kernels check no index, so a misfit is a ValueError."""
        if "seeds.names" not in arrays:
            return None
        names = tuple(arrays["seeds.names"].tolist())
        columns = np.stack([arrays[f"seeds.{name}"] for name in Seeds._fields])
        ends = [[num_words], [min(len(names), num_topics)], [_MOST_COUNTS]]
        if not ((columns >= 0) & (columns < ends)).all():
            raise ValueError("a seed is out of range")
        return cls(names, _as_seeds(*columns))


def seed_topics(
    seeds: Mapping[str, Iterable[Hashable]], strength: float, corpus: Corpus, num_topics: int
) -> SeededTopics | None:
    """Give each seed word `strength` times its own number of tokens, rounded up."""
    if not isinstance(seeds, Mapping) or not all(isinstance(name, str) for name in seeds):
        raise ArgumentError(
            'seeds must map names of topics to their words, as in {"space": ["orbit", "moon"]}, '
            f"not be {seeds!r:.60}."
        )
    strength = require_between("seed_strength", strength)
    if len(seeds) > num_topics:
        raise ArgumentError(f"seeds names {len(seeds)} topics, but num_topics is {num_topics}.")
    if not seeds:
        return None
    frequencies = corpus.counts.T @ np.ones(corpus.num_documents, np.int32)
    by_topic = list(map(functools.partial(_columns, corpus, frequencies), seeds, seeds.values()))
    words = np.concatenate(by_topic)
    amounts = np.ceil(strength * frequencies[words])
    if amounts.sum() + frequencies.sum() > _MOST_COUNTS:
        raise ArgumentError(
            f"seed_strength is {strength:g}, too large: the seeds and the tokens together may "
            f"count {_MOST_COUNTS:,} at most."
        )
    topics = np.arange(len(seeds)).repeat([len(columns) for columns in by_topic])
    return SeededTopics(tuple(seeds), _as_seeds(words, topics, amounts))


def _columns(
    corpus: Corpus, frequencies: np.ndarray, name: str, words: Iterable[Hashable]
) -> np.ndarray:
    """The columns of a topic's seed words, each once."""
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise ArgumentError(f"The seeds of {name!r} must be a list of words, not {words!r}.")
    words = list(words)
    columns = np.array([_column(word, corpus) for word in words], np.int64)
    is_known = (columns >= 0) & (frequencies[columns] > 0)
    unknown = ", ".join(repr(words[place]) for place in np.flatnonzero(~is_known))
    if not is_known.any():
        raise ArgumentError(f"The corpus has none of the seed words of {name!r}: [{unknown}].")
    if not is_known.all():
        message = f"The corpus lacks these seed words of {name!r}, which are left out: {unknown}."
        warnings.warn(message, stacklevel=4)
    return np.unique(columns[is_known])


def _column(word: Hashable, corpus: Corpus) -> int:
    """A word's column, or -1. For raw text, "NASA" is spelled as the tokeniser would spell it."""
    if not isinstance(word, Hashable):
        raise ArgumentError(f"A seed must be one word, not {word!r}.")
    if corpus.tokenizer and isinstance(word, str) and word not in corpus.vocabulary:
        spellings = corpus.tokenizer.count([word])[1]
        word = spellings[0] if len(spellings) == 1 else word
    return cast(int, corpus.vocabulary.get_loc(word)) if word in corpus.vocabulary else -1


def _as_seeds(words: np.ndarray, topics: np.ndarray, amounts: np.ndarray) -> Seeds:
    return Seeds(words.astype(np.uint32), topics.astype(np.uint32), amounts.astype(np.int32))
