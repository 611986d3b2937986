"""Bulk inference for new documents, beside tomotopy.

Usage: python -m benchmarks.lda.infer [CORPUS:K ...]   (needs tomotopy)

Both sides use tomotopy's default of 100 sweeps, and their own model of the same fifth of the
documents. They see half of the tokens of each other document, and are scored on the rest.
"""

import sys

import jax
import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, heading, row, timed
from benchmarks.lda.fit import FIXED_PRIORS, load
from benchmarks.lda.peers import NUM_SWEEPS, as_documents, train_tomotopy
from jaxsample.lda.model.evaluation import perplexity_of
from jaxsample.runtime.workers import num_cores

INFERENCE_SWEEPS = 100


def compare(name: str, num_topics: int) -> None:
    training, new = js.lda.split_documents(KEY, load(name), 0.8)
    known = np.flatnonzero(training.counts.sum(axis=0))  # tomotopy would drop the other words
    training, new = (js.lda.Corpus.from_counts(part.counts[:, known]) for part in (training, new))
    seen, unseen = js.lda.split_tokens(KEY, new, 0.5)
    rows = np.flatnonzero(seen.document_lengths)
    seen, unseen = js.lda.Corpus.from_counts(seen.counts[rows]), unseen.counts[rows]

    model = js.lda.fit(KEY, training, num_topics, NUM_SWEEPS, **FIXED_PRIORS)
    jax.clear_caches()
    cold, inferred = timed(lambda: model.infer(KEY, seen, num_sweeps=INFERENCE_SWEEPS))
    warm, _ = timed(lambda: model.infer(KEY, seen, num_sweeps=INFERENCE_SWEEPS))

    peer = train_tomotopy(training.counts, num_topics, 1)[1]
    documents = [peer.make_doc(words) for words in as_documents(seen.counts)]
    theirs, (doc_topic, _) = timed(
        lambda: peer.infer(documents, iterations=INFERENCE_SWEEPS, workers=num_cores())
    )
    order = np.argsort(np.array(list(peer.used_vocabs), int))
    topic_word = np.array([peer.get_topic_word_dist(k) for k in range(num_topics)])[:, order]
    scores = (
        perplexity_of(inferred.doc_topic, model.topic_word, unseen),
        perplexity_of(np.array(doc_topic), topic_word, unseen),
    )
    row(
        name, num_topics, f"{seen.num_tokens:,}", cold, warm, theirs, theirs / cold, theirs / warm,
        "{:.0f}, {:.0f}".format(*scores),
    )  # fmt: skip


if __name__ == "__main__":
    heading(
        "LDA inference", "Corpus", "K", "Tokens", "First call, s", "Next call, s", "tomotopy, s",
        "Ratio, first", "Ratio, next", "Perplexity: ours, tomotopy's",
    )  # fmt: skip
    for cell in sys.argv[1:] or ["ap:20", "ap:100", "ap:1000", "20news:20", "20news:100"]:
        compare(cell.split(":")[0], int(cell.split(":")[1]))
