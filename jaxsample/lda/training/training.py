"""Train LDA on a matrix of counts: run each chain through its schedule, and keep its results."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_count
from jaxsample.lda.sampler.collapsed import chain_seed, first_topics
from jaxsample.lda.training import priors
from jaxsample.lda.training.arguments import MOST_SWEEPS, require_prior, require_room
from jaxsample.lda.training.ledger import Ledger, Saving
from jaxsample.lda.training.likelihood import Census
from jaxsample.lda.training.state import Chain, Settings, State
from jaxsample.lda.training.sweepers import Sweeper, sweepers
from jaxsample.runtime.workers import progress_bar, spans

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELLS_AT_ONCE = 2**16  # temporaries of this size stay in cache


def train(
    key: Any,
    counts: "csr_array",
    settings: Settings,
    alpha: Any,
    beta: float,
    *,
    num_chains: int,
    stop_after: int | None,
    saving: Saving,
) -> State:
    """Start `num_chains` chains on a canonical matrix of documents by words, and run them."""
    key = host_key(key)
    num_chains = require_count("num_chains", num_chains, least=1)
    last = settings.num_sweeps
    if stop_after is not None:
        last = min(last, require_count("stop_after", stop_after, least=1))
    require_room(counts, settings, num_chains)
    alpha = require_prior("alpha", alpha, settings.num_topics)
    beta = float(require_prior("beta", beta))
    chains = (_new_chain(key, c, counts, alpha, beta) for c in range(num_chains))
    return _advance(State(settings, key, 0, counts, tuple(chains)), last, saving)


def resume(state: State, num_sweeps: int | None, saving: Saving) -> State:
    """Run on until `num_sweeps` sweeps are done in all: by default, the number first planned."""
    if num_sweeps is None:
        num_sweeps = max(state.sweep, state.settings.num_sweeps)
    last = require_count(
        "num_sweeps, which includes the sweeps already done,",
        num_sweeps,
        least=state.sweep,
        most=MOST_SWEEPS,
    )
    if last == state.sweep:
        return state
    require_room(state.counts, state.settings, len(state.chains))
    return _advance(state, last, saving)


def _new_chain(
    key: np.ndarray, number: int, counts: "csr_array", alpha: np.ndarray, beta: float
) -> Chain:
    """A chain at sweep 0. Its tables are placeholders that take no memory."""
    (num_documents, num_words), num_topics = counts.shape, len(alpha)
    assignments = np.empty(counts.sum(), np.min_scalar_type(num_topics - 1))
    seed = chain_seed(key, number)
    for span in spans(0, len(assignments), _CELLS_AT_ONCE):
        numbers = np.arange(span.start, span.stop, dtype=np.uint32)
        assignments[span.start : span.stop] = first_topics(seed, numbers, num_topics)
    by_word = np.broadcast_to(np.int32(0), (num_topics, num_words))
    by_document = np.broadcast_to(np.int32(0), (num_documents, num_topics))
    sums = by_word.view(np.float32), by_document.view(np.float32)
    return Chain(assignments, by_word, by_document, alpha, beta, *sums, np.empty(0))


def _advance(state: State, last: int, saving: Saving) -> State:
    ledger = Ledger(state, last, saving)
    remaining = sum(last - done for done in ledger.sweeps)
    with (
        sweepers(state.counts, state.settings) as start,
        progress_bar("LDA", remaining, "sweeps") as bar,
    ):
        for number, done in enumerate(ledger.sweeps):
            if done == last:
                continue
            chain = ledger.chains[number]
            run = _Run(start(state.key, number, done, chain.assignments), chain, state.settings)
            for sweep in range(done + 1, last + 1):
                run.sweep(sweep)
                bar.update()
                if sweep == last or ledger.is_due():
                    ledger.enter(number, sweep, run.chain())
    return dataclasses.replace(state, sweep=last, chains=tuple(ledger.chains))


class _Run:
    """A chain that is following its schedule."""

    def __init__(self, sweeper: Sweeper, chain: Chain, settings: Settings) -> None:
        self._sweeper, self._settings = sweeper, settings
        self._alpha, self._beta, self._log_joint = chain.alpha, chain.beta, list(chain.log_joint)
        self._doc_topic_sum = chain.doc_topic_sum.copy()
        self._word_topic_sum = chain.topic_word_sum.T.copy()
        self._mean_count = len(chain.assignments) / chain.topic_word_sum.size

    def sweep(self, number: int) -> None:
        settings = self._settings
        beta = priors.warm_beta(self._beta, number, settings.warm_up, self._mean_count)
        self._sweeper.sweep(self._alpha, beta)
        learns = settings.learn_priors and number % priors.LEARN_EVERY == 0
        traces, keeps = number % settings.trace_every == 0, settings.keeps(number)
        if not (learns or traces or keeps):
            return
        doc_topic, word_topic = self._sweeper.counts()
        if learns or traces:
            census = Census.of(doc_topic, word_topic)
        if learns:
            self._alpha, self._beta = priors.learn_priors(census, self._alpha, self._beta)
        if traces:
            self._log_joint.append(census.log_joint(self._alpha, self._beta))
        if keeps:
            betas = np.full(settings.num_topics, self._beta)
            _add_posterior_mean(self._doc_topic_sum, doc_topic, self._alpha, axis=1)
            _add_posterior_mean(self._word_topic_sum, word_topic, betas, axis=0)

    def chain(self) -> Chain:
        """The chain as it stands. Its sums are shared, and change with the next kept sweep."""
        doc_topic, word_topic = self._sweeper.counts()
        return Chain(
            assignments=self._sweeper.assignments(),
            topic_word_counts=word_topic.astype(np.int32).T,
            doc_topic_counts=doc_topic.astype(np.int32),
            alpha=self._alpha,
            beta=self._beta,
            topic_word_sum=self._word_topic_sum.T,
            doc_topic_sum=self._doc_topic_sum,
            log_joint=np.array(self._log_joint, np.float64),
        )


def _add_posterior_mean(
    total: np.ndarray, counts: np.ndarray, prior: np.ndarray, axis: int
) -> None:
    """Add `counts + prior`, normalised along `axis`, without a temporary as large as the table."""
    prior = np.broadcast_to(prior.astype(np.float32), counts.shape)
    prior_sum = prior[0].sum() if axis else len(counts) * prior[0]
    sums = counts.sum(axis, np.uint32, keepdims=True) + prior_sum
    scale = np.broadcast_to((1 / sums).astype(np.float32), counts.shape)
    for span in spans(0, len(counts), max(1, _CELLS_AT_ONCE // counts.shape[1])):
        rows = slice(span.start, span.stop)
        total[rows] += (counts[rows].astype(np.float32) + prior[rows]) * scale[rows]
