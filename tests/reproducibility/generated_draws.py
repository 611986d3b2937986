"""Generated inputs, down to the last bit of their floats. They are made on the host."""

import jax
import numpy as np

import jaxsample as js


def key():
    return jax.random.key(2026)


def as_words(*arrays):
    return np.concatenate([np.asarray(a, np.float64).ravel().view(np.uint32) for a in arrays])


def model(net):
    return as_words(*(part for stack in net.stacks for part in (stack.scopes, stack.values)))


def planted():
    lengths, alpha = np.arange(400) % 450, np.linspace(0.01, 3, 12)
    return js.lda.generate(key(), 400, 700, 12, lengths, alpha=alpha)


def corpus_and_truth():
    corpus, topic_word, doc_topic = planted()
    return as_words(corpus.counts.toarray(), topic_word, doc_topic)


def splits():
    corpus = planted().corpus
    parts = *js.lda.split_tokens(key(), corpus), *js.lda.split_documents(key(), corpus)
    return as_words(*(part.counts.toarray() for part in parts))


RUNS = {
    "random network": lambda: model(js.random_dag(key(), 30, num_states=19, window=9)),
    "Ising grid": lambda: model(js.ising_grid(9, 0.4, 0.1, disorder=3.0, key=key())),
    "Potts grid": lambda: model(js.potts_grid(7, 3, 0.4, [0.1, 0, 7], disorder=1.0, key=key())),
    "planted corpus": corpus_and_truth,
    "held-out splits": splits,
}

DIGESTS = {
    "random network": "ec93324ba754bd17",
    "Ising grid": "8962c5288dc97f0c",
    "Potts grid": "e885db0570183350",
    "planted corpus": "efb956a56c2806b7",
    "held-out splits": "e27adbfa71fc9efa",
}

KERNELS = {}
