"""What the stepped sweep changes, and what the warm-up and learned priors gain.

Usage: python -m benchmarks.lda.quality {steps,defaults} [CORPUS:K ...]

The corpus "short" is KOS with about 6 tokens left in each document; "long" is KOS joined into 5.
"""

import sys

import jax
import numpy as np
from scipy import sparse

import jaxsample as js
from benchmarks.harness import KEY, heading, row
from benchmarks.lda.fit import FIXED_PRIORS, load, score
from jaxsample.lda.model.evaluation import perplexity_of

NUM_SWEEPS, NUM_SEEDS = 50, 6


def reshaped(name: str) -> js.lda.Corpus:
    if name not in ("short", "long"):
        return load(name)
    cells = load("kos").counts.tocoo()
    documents, words = (index.repeat(cells.data) for index in cells.coords)
    if name == "short":
        documents = 24 * documents + np.random.RandomState(0).randint(24, size=len(words))
    else:
        documents = documents * 5 // cells.shape[0]
    return js.lda.Corpus.from_counts(sparse.coo_array((np.ones_like(words), (documents, words))))


def compare_steps(name: str, num_topics: int) -> None:
    corpus, held_out = js.lda.split_tokens(KEY, reshaped(name))
    options = {"warm_up": 0, "thin": NUM_SWEEPS, "trace_every": NUM_SWEEPS, **FIXED_PRIORS}

    def outcome(sampler: str, seed: int) -> tuple[float, float]:
        key = jax.random.key(seed)
        model = js.lda.fit(key, corpus, num_topics, NUM_SWEEPS, sampler=sampler, **options)
        return model.state.log_joint.item() / corpus.num_tokens, score(model, held_out)

    exact, stepped = (
        np.transpose([outcome(sampler, seed) for seed in range(NUM_SEEDS)])
        for sampler in ("exact", "stepped")
    )
    cells = []
    for theirs, ours, digits in zip(exact, stepped, (3, 0), strict=True):
        cells.append(
            f"{theirs.mean():.{digits}f} ({theirs.min():.{digits}f} to {theirs.max():.{digits}f})"
        )
        cells.append(f"{ours.mean():.{digits}f}")
    row(name, num_topics, *cells)


def compare_defaults(name: str, num_topics: int) -> None:
    corpus, held_out = js.lda.split_tokens(KEY, reshaped(name))

    def averaged(**options: object) -> float:
        model = js.lda.fit(KEY, corpus, num_topics, **options)
        return perplexity_of(model.doc_topic, model.topic_word, held_out.counts)

    fixed = {"learn_priors": False}
    row(name, num_topics, averaged(warm_up=0, **fixed), averaged(**fixed), averaged())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["steps", *cells]:
            compare = compare_steps
            heading(
                "Stepped against exact", "Corpus", "K", "Log joint a token: exact", "Stepped",
                "Perplexity: exact", "Stepped",
            )  # fmt: skip
        case ["defaults", *cells]:
            compare = compare_defaults
            heading("Held-out perplexity", "Corpus", "K", "Plain", "Warm-up", "And learned priors")
        case _:
            sys.exit(__doc__)
    for cell in cells or ["kos:20", "ap:100", "short:20", "long:20"]:
        compare(cell.split(":")[0], int(cell.split(":")[1]))
