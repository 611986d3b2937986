"""Small runs of the collapsed LDA samplers, the digests of their draws, and their kernels."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh

import jaxsample as js
from jaxsample.core.bits import random_bits
from jaxsample.lda import collapsed
from jaxsample.lda.sampler import folding, sharded
from jaxsample.lda.sampler.draw import Tree
from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.shards import WHOLE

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
    """Large enough for four parts, so that up to four devices have work."""
    documents = corpus(403, 381)
    assert js.lda.lay_out(documents.counts, 500).num_parts == 4
    return draws_of(js.lda.fit(key(), documents, 500, 3, learn_priors=False))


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
    "exact sampler with learned priors": "e04ac40d71bcefa1",
    "stepped sampler": "91634db4fdcf0c0c",
    "new documents": "317035617b245acd",
}


def sweep_arguments():
    layout = js.lda.lay_out(corpus(21, 33).counts, 300, num_parts=2)
    state = jax.eval_shape(collapsed.init, key(), layout)
    return state, layout, collapsed.Priors.of(layout, 0.1, 0.01)


def sharded_kernel():
    state, layout, priors = sweep_arguments()
    mesh = Mesh(jax.devices()[:1], (AXIS,))
    share = functools.partial(sharded.sweep_share, tree=layout.tree, tiled=False)
    sweep = jax.shard_map(share, mesh=mesh, in_specs=WHOLE, out_specs=WHOLE, check_vma=False)
    return sweep, (SEED, np.uint32(1), priors, layout.tokens, state.topics, state.counts)


def folding_kernel():
    tree = Tree(300)
    fold_in = functools.partial(folding.fold_in, tree=tree, num_documents=21, tiled=False)
    tokens = folding._deal(corpus(21, 33).counts, 32)
    model = tree.pad(np.ones(300)), tree.pad(np.ones((33, 300)))
    return fold_in, (SEED, tokens, *model, np.uint32(2), np.uint32(10))


KERNELS = {
    "start": lambda: (collapsed.init, (key(), sweep_arguments()[1])),
    "sweep": lambda: (collapsed.step, (key(), *sweep_arguments())),
    "sweep on a mesh": sharded_kernel,
    "new documents": folding_kernel,
}
