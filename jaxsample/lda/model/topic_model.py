"""A fitted topic model: its estimates, its tables, and what it says about new documents."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float64, Int32

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.core.display import Bar, counted, first_of, html_table, listed
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.new_documents import Documents, NewDocuments, in_known_words
from jaxsample.lda.corpus.tokenizer import Split, Tokenizer
from jaxsample.lda.model import evaluation, ldavis, prevalence, stability, storage, tables
from jaxsample.lda.model.inferred import Inferred, Perplexity
from jaxsample.lda.sampler.folding import infer_counts
from jaxsample.lda.training.state import FitState

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOPICS_SHOWN, _WORDS_SHOWN = 20, 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TopicModel:
    """What `fit` returns. Topics are numbered from 0, and every array is read-only.

    Chains number their topics independently, so all estimates come from the first; see `chain`.
    """

    state: FitState
    corpus: Corpus
    """The training documents."""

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
    def topic_names(self) -> tuple[str, ...]:
        """The names that `seeds` gave the first topics. A free topic's is empty."""
        names = self.state.seeds.names if self.state.seeds else ()
        return names + ("",) * (self.num_topics - len(names))

    @property
    def vocabulary(self) -> pd.Index:
        return self.corpus.vocabulary

    @property
    def ids(self) -> pd.Index:
        return self.corpus.ids

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.corpus.tokenizer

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

    def topics(self, num_words: int = 10, *, relevance: float = 1.0) -> pd.DataFrame:
        """A row for each topic: its `share` of the tokens, and its top `words` as text.

        With seeds it also has a `name`, and with several chains their `agreement` on it.
        """
        top = self.vocabulary.to_numpy()[self._top_columns(num_words, relevance)]
        return self._summary().assign(words=[" ".join(map(str, row)) for row in top])

    def top_words(self, num_words: int = 10, *, relevance: float = 1.0) -> pd.DataFrame:
        """The top words of each topic: `topic`, `rank`, `word`, `probability`.

        A `relevance` of 1 ranks by that probability, and 0 by its ratio to the word's share of the
        corpus. About 0.6 brings out the words that set a topic apart.
        """
        top = self._top_columns(num_words, relevance)
        return tables.ranking(self.topic_word, top, self.vocabulary, "word", "probability")

    def top_documents(self, num_documents: int = 10) -> pd.DataFrame:
        """The documents most given to each topic: `topic`, `rank`, `document`, `proportion`."""
        filled = np.flatnonzero(self.corpus.document_lengths)  # the others show only the prior
        count = require_count("num_documents", num_documents, least=1)
        top = filled[tables.largest(self.doc_topic[filled].T, count)]
        return tables.ranking(self.doc_topic.T, top, self.ids, "document", "proportion")

    def to_pandas(self) -> pd.DataFrame:
        """A row for each training document: its metadata, its `tokens`, and its `doc_topic`."""
        sizes = {"tokens": self.corpus.document_lengths}
        return tables.documents(self.corpus.metadata, sizes, self.doc_topic, self.topic_names)

    def token_topics(self) -> pd.DataFrame:
        """A row for each token: its `document`, its `word`, and its `topic` after the last sweep.

        A corpus keeps no order of words, so a document's tokens follow the vocabulary.
        """
        return tables.tokens(self.corpus, self.state.chains[0].assignments)

    def prevalence(self, by: Any, *, bins: int | None = None, level: float = 0.95) -> pd.DataFrame:
        """For each group of documents and each topic, the `mean` proportion, `low` and `high`.

        Args:
            by: A column of the metadata, or a value for each document.
            bins: Cut numbers or dates into so many ranges with equally many documents.
            level: The confidence of the intervals, which take the topics as given.
        """
        table = prevalence.prevalence(self.doc_topic, self.corpus, by, bins, level)
        if any(self.topic_names):
            table.insert(2, "name", np.array(self.topic_names, object)[table["topic"]])
        return table

    def stability(self) -> pd.DataFrame:
        """A row for each topic: how well the other chains found it too.

        Each chain's topics are matched one to one with the first's. `agreement` is the mean over
        those chains, from 0 (as by chance) to 1 (the same tokens), `worst` is the least, and
        `in_chain_1` and so on are the numbers of the matches.
        """
        return self._stability.copy()

    def infer(self, key: Any, documents: Documents, *, num_sweeps: int | None = None) -> Inferred:
        """The proportions of new documents, averaged over Gibbs sweeps with the topics fixed.

        `documents` is a corpus, raw texts, lists of words, or a matrix over the model's columns.
        A document's result is the same alone as among others.
        """
        key, new = host_key(key), self._in_own_words(documents)
        doc_topic = self._fold_in(key, new.corpus, num_sweeps)
        return Inferred(
            doc_topic,
            new.corpus.ids,
            new.corpus.document_lengths,
            new.num_unknown,
            new.unknown_words,
            new.corpus.metadata,
            self.topic_names,
        )

    def perplexity(
        self, key: Any, documents: Documents, *, num_sweeps: int | None = None
    ) -> Perplexity:
        """Held-out perplexity by document completion, for documents the model has not seen.

        A coin splits each document's known tokens in two. Each half is scored with the
        proportions inferred from the other, so every known token is scored exactly once.
        """
        key, new = host_key(key), self._in_own_words(documents, scored=True)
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
        corpus = (
            self.corpus if documents is None else self._in_own_words(documents, scored=True).corpus
        )
        return pd.Series(evaluation.npmi(top, corpus.counts), name="coherence").rename_axis("topic")

    def plot_topics(
        self, topics: Sequence[int] | None = None, num_words: int = 10, *, relevance: float = 1.0
    ) -> "Figure":
        """Bars for the top words of `topics`, or else of the seeded and the largest, 20 in all."""
        from jaxsample.lda.model import plots

        top_words = self.top_words(num_words, relevance=relevance)
        return plots.plot_topics(top_words, self._summary(), topics)

    def plot_prevalence(
        self,
        by: Any,
        topics: Sequence[int] | None = None,
        *,
        bins: int | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """`prevalence`, with a panel for each topic that `plot_topics` would show."""
        from jaxsample.lda.model import plots

        table = self.prevalence(by, bins=bins, level=level)
        return plots.plot_prevalence(table, self.topics(3, relevance=0.6), topics, level)

    def plot_trace(self) -> "Figure":
        """Each chain's log joint per token, sweep by sweep."""
        from jaxsample.lda.model import plots

        return plots.plot_trace(self.log_joint / self.corpus.num_tokens, self.state.settings)

    def to_pyldavis(self) -> dict[str, Any]:
        """The arguments for `pyLDAvis.prepare(**...)`, which keep the model's topic numbers."""
        return ldavis.arguments(self.topic_word, self.doc_topic, self.corpus)

    def save(self, path: PathLike) -> None:
        """Write all that `load` and `resume` need, training counts included, to one file."""
        storage.write(path, self.state, self.corpus)

    def __repr__(self) -> str:
        chains = f"{len(self.state.chains)} chains of " if len(self.state.chains) > 1 else ""
        sizes = {"topic": self.num_topics, "document": len(self.ids), "word": len(self.vocabulary)}
        shown = ", ".join(counted(size, noun) for noun, size in sizes.items())
        return f"TopicModel({shown}, {chains}{counted(self.state.sweep, 'sweep')})"

    def _repr_html_(self) -> str:
        shown = self._summary().nlargest(_TOPICS_SHOWN, "share")
        columns = tables.largest(self.topic_word[shown.index], _WORDS_SHOWN)
        cells = {
            "topic": [f"{topic} {self.topic_names[topic]}".strip() for topic in shown.index],
            "": [Bar(share) for share in shown["share"] / shown["share"].max()],
            "share": [f"{share:.1%}" for share in shown["share"]],
            "agreement": [f"{score:.2f}" for score in shown.get("agreement", ())],
            "likeliest words": [listed(self.vocabulary[c].tolist(), _WORDS_SHOWN) for c in columns],
        }
        cells = {title: column for title, column in cells.items() if column}
        note = f"Largest first. {first_of(len(shown), self.num_topics, 'topic')}"
        return html_table(repr(self), tuple(cells), list(zip(*cells.values(), strict=True)), note)

    def _summary(self) -> pd.DataFrame:
        sizes = self.doc_topic_counts.sum(axis=0, dtype=np.int64)
        table = pd.DataFrame({"share": sizes / sizes.sum()}).rename_axis("topic")
        if any(self.topic_names):
            table.insert(0, "name", list(self.topic_names))
        if len(self.state.chains) > 1:
            table["agreement"] = self._stability["agreement"]
        return table

    @functools.cached_property
    def _stability(self) -> pd.DataFrame:
        return stability.stability(self.state.chains, self.corpus.counts)

    def _top_columns(self, num_words: int, relevance: float = 1.0) -> np.ndarray:
        scores = tables.word_scores(self.topic_word, self.corpus, relevance)
        return tables.largest(scores, require_count("num_words", num_words, least=1))

    def _in_own_words(self, documents: Documents, *, scored: bool = False) -> NewDocuments:
        new = in_known_words(documents, self.vocabulary, self.tokenizer)
        if scored and new.corpus.num_tokens == 0:
            raise ArgumentError("There is nothing to score: no word of the documents is known.")
        return new

    def _fold_in(self, key: Any, corpus: Corpus, num_sweeps: int | None) -> np.ndarray:
        options = {} if num_sweeps is None else {"num_sweeps": num_sweeps}
        return infer_counts(key, corpus.counts, self.topic_word, self.alpha, **options)


def load(path: PathLike, *, tokenizer: Split | None = None) -> TopicModel:
    """The model that `TopicModel.save` wrote. Loading never runs code from the file.

    So a `tokenizer` function of your own is not in it: give it again to `infer` from raw text.
    """
    return TopicModel(*storage.read(path, tokenizer))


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
