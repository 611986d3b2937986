"""A fitted topic model: its estimates, its tables, and what it says about new documents."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float64, Int32, Int64

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.core.display import Bar, counted, first_of, html_table, listed
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike
from jaxsample.lda.corpus.alignment import Aligned, Documents, align
from jaxsample.lda.corpus.corpus import Corpus
from jaxsample.lda.corpus.text import Tokenizer
from jaxsample.lda.model import evaluation, ldavis, storage
from jaxsample.lda.sampler.folding import infer_counts
from jaxsample.lda.training.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOPICS_SHOWN, _WORDS_SHOWN = 20, 10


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

    def to_pandas(self) -> pd.DataFrame:
        """A row for each document: `tokens`, `unknown`, then `topic_0`, `topic_1` and so on."""
        table = pd.DataFrame(self.doc_topic, index=self.ids).add_prefix("topic_")
        table.insert(0, "tokens", self.num_tokens)
        table.insert(1, "unknown", self.num_unknown)
        return table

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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TopicModel:
    """What `fit` returns. Topics are numbered from 0, and every array is read-only.

    Chains number their topics independently, so all estimates come from the first; see `chain`.
    """

    state: State
    vocabulary: pd.Index
    ids: pd.Index
    tokenizer: Tokenizer | None = None

    @functools.cached_property
    def topic_word(self) -> Float64[np.ndarray, "topics words"]:
        """P(word | topic), averaged over the kept sweeps."""
        return _read_only(self.state.chains[0].topic_word())

    @functools.cached_property
    def doc_topic(self) -> Float64[np.ndarray, "documents topics"]:
        """P(topic | training document), averaged over the kept sweeps."""
        return _read_only(self.state.chains[0].doc_topic())

    @property
    def topic_word_counts(self) -> Int32[np.ndarray, "topics words"]:
        """How many tokens of each word each topic holds after the last sweep."""
        return _read_only(self.state.chains[0].topic_word_counts)

    @property
    def doc_topic_counts(self) -> Int32[np.ndarray, "documents topics"]:
        """How many tokens of each document each topic holds after the last sweep."""
        return _read_only(self.state.chains[0].doc_topic_counts)

    @property
    def alpha(self) -> Float64[np.ndarray, " topics"]:
        """The prior count of each topic in a document, as given or as learned."""
        return _read_only(self.state.chains[0].alpha)

    @property
    def beta(self) -> float:
        """The prior count of each word in a topic, as given or as learned."""
        return self.state.chains[0].beta

    @property
    def num_topics(self) -> int:
        return self.state.settings.num_topics

    @property
    def corpus(self) -> Corpus:
        """The training documents."""
        return Corpus(self.state.counts, self.vocabulary, self.ids, self.tokenizer)

    @property
    def log_joint(self) -> pd.DataFrame:
        """log p(words, assignments): a row for each traced sweep, a column for each chain."""
        sweeps = pd.Index(self.state.traced_sweeps, name="sweep")
        return pd.DataFrame(self.state.log_joint.T, sweeps).rename_axis(columns="chain")

    def chain(self, number: int) -> Self:
        """The model that one chain found."""
        chains = self.state.chains
        if require_count("The chain's number", number) >= len(chains):
            raise ArgumentError(f"There is no chain {number}: they are 0 to {len(chains) - 1}.")
        state = dataclasses.replace(self.state, chains=(chains[int(number)],))
        return dataclasses.replace(self, state=state)

    def topics(self, num_words: int = 10) -> pd.DataFrame:
        """A row for each topic: its `share` of the tokens, and its likeliest `words` as text."""
        top = self.vocabulary.to_numpy()[self._top_columns(num_words)]
        words = [" ".join(map(str, row)) for row in top]
        return pd.DataFrame({"share": self._shares(), "words": words}).rename_axis("topic")

    def top_words(self, num_words: int = 10) -> pd.DataFrame:
        """The likeliest words of each topic: `topic`, `rank`, `word`, `probability`."""
        top = self._top_columns(num_words)
        return _ranking(self.topic_word, top, self.vocabulary, "word", "probability")

    def top_documents(self, num_documents: int = 10) -> pd.DataFrame:
        """The documents most given to each topic: `topic`, `rank`, `document`, `proportion`."""
        filled = np.flatnonzero(self.corpus.document_lengths)  # the others show only the prior
        count = require_count("num_documents", num_documents, least=1)
        top = filled[_largest(self.doc_topic[filled].T, count)]
        return _ranking(self.doc_topic.T, top, self.ids, "document", "proportion")

    def infer(self, key: Any, documents: Documents, *, num_sweeps: int | None = None) -> Inferred:
        """The proportions of new documents, averaged over Gibbs sweeps with the topics fixed.

        `documents` is a corpus, raw texts, lists of words, or a matrix over the model's columns.
        A document's result is the same alone as among others.
        """
        key, new = host_key(key), self._align(documents)
        doc_topic = self._fold_in(key, new.corpus, num_sweeps)
        lengths = new.corpus.document_lengths
        return Inferred(doc_topic, new.corpus.ids, lengths, new.num_unknown, new.unknown_words)

    def perplexity(
        self, key: Any, documents: Documents, *, num_sweeps: int | None = None
    ) -> Perplexity:
        """Held-out perplexity by document completion, for documents the model has not seen.

        A coin splits each document's known tokens in two. Each half is scored with the
        proportions inferred from the other, so every known token is scored exactly once.
        """
        key, new = host_key(key), self._align(documents, scored=True)
        halves = evaluation.split_tokens(key, new.corpus, 0.5)
        log_likelihood = sum(
            evaluation.log_likelihood(
                self._fold_in(key, seen, num_sweeps), self.topic_word, unseen.counts
            )
            for seen, unseen in (halves, halves[::-1])
        )
        num_tokens = new.corpus.num_tokens
        value = float(np.exp(-log_likelihood / num_tokens))
        return Perplexity(value, num_tokens, int(new.num_unknown.sum()))

    def coherence(
        self, documents: Documents | None = None, *, num_words: int = 10
    ) -> "pd.Series[float]":
        """For each topic, how often its top words share a document: NPMI, from -1 to 1.

        It is counted in `documents`, or else in the training documents.
        """
        top = self._top_columns(require_count("num_words", num_words, least=2))
        if top.shape[1] < 2:
            raise ArgumentError("Coherence compares pairs of words, but the model has only one.")
        corpus = self.corpus if documents is None else self._align(documents, scored=True).corpus
        return pd.Series(evaluation.npmi(top, corpus.counts), name="coherence").rename_axis("topic")

    def plot_topics(self, topics: Sequence[int] | None = None, num_words: int = 10) -> "Figure":
        """Bars for the top words of `topics`, or else of the 20 largest topics."""
        from jaxsample.lda.model import plots

        return plots.plot_topics(self.top_words(num_words), self.topics(1)["share"], topics)

    def plot_trace(self) -> "Figure":
        """Each chain's log joint per token, sweep by sweep."""
        from jaxsample.lda.model import plots

        return plots.plot_trace(self.log_joint / self.corpus.num_tokens, self.state.settings)

    def to_pyldavis(self) -> dict[str, Any]:
        """The arguments for `pyLDAvis.prepare(**...)`, which keep the model's topic numbers."""
        return ldavis.arguments(self.topic_word, self.doc_topic, self.corpus)

    def save(self, path: PathLike) -> None:
        """Write all that `load` and `resume` need, training counts included, to one file."""
        storage.write(path, self.state, self.vocabulary, self.ids, self.tokenizer)

    def __repr__(self) -> str:
        chains = f"{len(self.state.chains)} chains of " if len(self.state.chains) > 1 else ""
        sizes = {"topic": self.num_topics, "document": len(self.ids), "word": len(self.vocabulary)}
        shown = ", ".join(counted(size, noun) for noun, size in sizes.items())
        return f"TopicModel({shown}, {chains}{counted(self.state.sweep, 'sweep')})"

    def _repr_html_(self) -> str:
        shares = self._shares()
        largest = np.argsort(-shares, kind="stable")[:_TOPICS_SHOWN]
        top = self.vocabulary.to_numpy()[_largest(self.topic_word[largest], _WORDS_SHOWN)]
        rows = [
            (str(k), Bar(shares[k] / shares.max()), f"{shares[k]:.1%}", listed(words, _WORDS_SHOWN))
            for k, words in zip(largest, top.tolist(), strict=True)
        ]
        return html_table(
            repr(self),
            ("topic", "", "share", "likeliest words"),
            rows,
            f"Largest first. {first_of(len(rows), self.num_topics, 'topic')}",
        )

    def _shares(self) -> np.ndarray:
        sizes = self.doc_topic_counts.sum(axis=0, dtype=np.int64)
        return sizes / sizes.sum()

    def _top_columns(self, num_words: int) -> np.ndarray:
        return _largest(self.topic_word, require_count("num_words", num_words, least=1))

    def _align(self, documents: Documents, *, scored: bool = False) -> Aligned:
        new = align(documents, self.vocabulary, self.tokenizer)
        if scored and new.corpus.num_tokens == 0:
            raise ArgumentError("There is nothing to score: no word of the documents is known.")
        return new

    def _fold_in(self, key: Any, corpus: Corpus, num_sweeps: int | None) -> np.ndarray:
        options = {} if num_sweeps is None else {"num_sweeps": num_sweeps}
        return infer_counts(key, corpus.counts, self.topic_word, self.alpha, **options)


def load(path: PathLike) -> TopicModel:
    """The model that `TopicModel.save` wrote. Loading never runs code from the file."""
    return TopicModel(*storage.read(path))


def require_model(model: object) -> None:
    if not isinstance(model, TopicModel):
        raise ArgumentError(
            f"model must be a TopicModel, not {type(model).__name__}. Read a saved one with load."
        )


def _read_only(array: np.ndarray) -> np.ndarray:
    """A view through which nobody can change the state that a resumed run starts from."""
    view = array.view()
    view.flags.writeable = False
    return view


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's largest scores. Of equals the first wins, on every machine."""
    count = min(count, scores.shape[1])

    def of_row(row: np.ndarray) -> np.ndarray:
        candidates = np.flatnonzero(row <= np.partition(row, count - 1)[count - 1])
        return candidates[np.argsort(row[candidates], kind="stable")[:count]]

    # Most scores tie at the bottom, and NumPy then selects three times faster from the front.
    return np.stack([of_row(-row) for row in scores])


def _ranking(
    scores: np.ndarray, top: np.ndarray, labels: pd.Index, item: str, score: str
) -> pd.DataFrame:
    topic, rank = np.indices(top.shape).reshape(2, -1)
    picked = top.ravel()
    columns = {"topic": topic, "rank": rank + 1, item: labels[picked], score: scores[topic, picked]}
    return pd.DataFrame(columns)
