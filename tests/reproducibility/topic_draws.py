"""Small runs of the collapsed LDA samplers, the digests of their draws, and their kernels."""

import functools

import jax
import numpy as np
from jax.tree_util import Partial

import jaxsample as js
from jaxsample.core.bits import random_bits
from jaxsample.lda import collapsed
from jaxsample.lda.sampler import folding
from jaxsample.lda.sampler.draw import Stream
from jaxsample.lda.sampler.tables import CountTable, TopicGroups
from jaxsample.lda.training import kernel
from jaxsample.lda.training.running import KERNEL
from jaxsample.runtime.devices import alone
from jaxsample.runtime.groups import SpanningGroups
from jaxsample.runtime.kernel import Gaps

SEED = np.array([2026, 1], np.uint32)


def key():
    return jax.random.key(2026)


@functools.cache
def corpus(num_documents, num_words):
    """Two tokens a cell on average, from integers alone."""
    documents, words = np.indices((num_documents, num_words), np.uint32)
    counts = random_bits(tuple(SEED), documents, words) % 3
    return js.lda.Corpus.from_counts(counts * np.where((documents + words) % 4, 1, 5))


@functools.cache
def small_model():
    return js.lda.fit(key(), corpus(21, 33), 7, 24, num_chains=2)


def draws_of(model):
    """Every chain's assignments and counts."""
    names = "assignments", "topic_word_counts", "doc_topic_counts"
    parts = [getattr(chain, name).ravel() for chain in model.state.chains for name in names]
    return np.concatenate(parts).astype(np.int32)


def stepped():
    """Large enough for 16 parts, so that up to 16 devices have work."""
    documents = corpus(403, 381)
    assert js.lda.lay_out(documents.counts, 500).num_parts == 16
    options = {"seeds": {"first": [0, 7]}, "learn_priors": False, "num_chains": 2}
    model = js.lda.fit(key(), documents, 500, 3, **options)
    estimates = model.state.chains[0].doc_topic_sum.view(np.int32)
    return np.append(draws_of(model), estimates)


def inferred():
    """The counts behind the proportions, summed over the 8 kept sweeps."""
    model, new = small_model(), corpus(150, 33)
    proportions = model.infer(key(), new, num_sweeps=10).doc_topic
    means = proportions * (new.document_lengths[:, None] + model.alpha.sum()) - model.alpha
    return np.rint(8 * means).astype(np.int32)


RUNS = {
    "exact sampler with learned priors": lambda: draws_of(small_model()),
    "stepped sampler": stepped,
    "new documents": inferred,
}

DIGESTS = {
    "exact sampler with learned priors": "028f6a3f210071bb",
    "stepped sampler": "e9d19492982a390f",
    "new documents": "aa79a24fc159c81f",
}


def sweep_arguments():
    layout = js.lda.lay_out(corpus(21, 33).counts, 300, num_parts=2)
    state = jax.eval_shape(collapsed.init, key(), layout)
    return state, layout, collapsed.Priors.of(layout, 0.1, 0.01)


def fit_kernel():
    state, layout, priors = sweep_arguments()
    sums = (jax.eval_shape(lambda t: 0.0 * t.unpack(), t) for t in (state.documents, state.words))
    own = kernel.StretchPriors(priors, priors.beta[None], np.float32(30))
    chains = np.uint32(0), own, kernel.Running(state, *sums)
    *chains, running = jax.tree.map(lambda x: np.zeros((2, *x.shape), x.dtype), chains)
    plan = kernel.StretchPlan(layout.for_kernels(), None, np.uint32(0), np.ones(1, bool), *chains)
    observers = Partial(kernel.histograms), Partial(lambda info: None)
    arguments, mesh = (SEED, plan, running, Gaps.of([1], 1), *observers), alone(jax.devices()[0])
    program = SpanningGroups(2, 2, 1, mesh, kernel.SPECS).program(KERNEL)
    traced = program.trace(mesh, *arguments)
    return jax.extend.core.jaxpr_as_fun(traced.jaxpr), jax.tree.leaves(arguments)


def folding_kernel():
    groups = TopicGroups(300)
    tokens = folding._in_steps(corpus(21, 33).counts, 32)
    start = tokens.numbers % 300, CountTable.zeros(21, 999, groups, np)
    model = groups.pad(np.ones(300)), groups.pad(np.ones((33, 300)))
    arguments = Stream.of(SEED, 0), tokens, *start, *model, np.uint32([2, 10])
    return functools.partial(folding.fold_in, tiled=False), arguments


KERNELS = {
    "start": lambda: (collapsed.init, (key(), sweep_arguments()[1])),
    "sweep": lambda: (collapsed.step, (key(), *sweep_arguments())),
    "a stretch of a fit": fit_kernel,
    "new documents": folding_kernel,
}
