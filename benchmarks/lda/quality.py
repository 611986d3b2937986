"""What the stepped sweep changes, and what the warm-up and learned priors gain.

Usage: python -m benchmarks.lda.quality {steps,defaults} [CORPUS:K ...]
       python -m benchmarks.lda.quality planted [DOCUMENTSxLENGTH:K ...]

The corpora "6" and "2" are the first third of KOS, cut into documents of so many tokens.
"""

import sys

import jax
import numpy as np
from scipy import optimize, sparse

import jaxsample as js
from benchmarks.harness import KEY, heading, row
from benchmarks.lda.fit import FIXED_PRIORS, load, score
from jaxsample.lda.model.evaluation import perplexity_of

NUM_SWEEPS, NUM_SEEDS = 100, 20


def reshaped(name: str) -> js.lda.Corpus:
    if not name.isdigit():
        return load(name)
    cells = load("kos").counts[:1143].tocoo()
    documents, words = (index.repeat(cells.data) for index in cells.coords)
    words = words[np.lexsort((np.random.RandomState(0).rand(len(words)), documents))]
    documents = np.arange(len(words)) // int(name)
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
    cells = (
        f"{side[figure].mean():.{digits}f} ± {side[figure].std(ddof=1):.{digits}f}"
        for figure, digits in enumerate((3, 0))
        for side in (exact, stepped)
    )
    row(name, num_topics, *cells)


def compare_defaults(name: str, num_topics: int) -> None:
    corpus, held_out = js.lda.split_tokens(KEY, reshaped(name))

    def averaged(**options: object) -> float:
        model = js.lda.fit(KEY, corpus, num_topics, **options)
        return perplexity_of(model.doc_topic, model.topic_word, held_out.counts)

    fixed = {"learn_priors": False}
    row(name, num_topics, averaged(warm_up=0, **fixed), averaged(**fixed), averaged())


def compare_planted(shape: str, num_topics: int) -> None:
    """A topic is found if the one matched with it lies within a Hellinger distance of 0.4."""
    num_documents, length = map(int, shape.split("x"))
    truth = {"alpha": 0.02, "beta": 0.01}
    planted = js.lda.generate(KEY, num_documents, 2000, num_topics, length, **truth)

    def found(**options: object) -> str:
        model = js.lda.fit(KEY, planted.corpus, num_topics, num_chains=3, **options)
        counts = []
        for chain in model.state.chains:
            squares = 1 - np.sqrt(planted.topic_word) @ np.sqrt(chain.topic_word()).T
            counts.append((squares[optimize.linear_sum_assignment(squares)] < 0.4**2).sum())
        return ", ".join(map(str, counts))

    row(shape, num_topics, found(warm_up=0, learn_priors=False, **truth), found())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["steps", *cells]:
            compare, usual = compare_steps, "kos:20 ap:100 6:20 2:20"
            heading(
                "Stepped against exact", "Corpus", "K", "Log joint a token: exact", "Stepped",
                "Perplexity: exact", "Stepped",
            )  # fmt: skip
        case ["defaults", *cells]:
            compare, usual = compare_defaults, "kos:20 ap:100 6:20"
            heading("Held-out perplexity", "Corpus", "K", "Plain", "Warm-up", "And learned priors")
        case ["planted", *cells]:
            compare, usual = compare_planted, "3000x50:100 15000x4:50 400x300:30"
            heading("Planted topics found", "Documents", "K", "Plain, true priors", "Defaults")
        case _:
            sys.exit(__doc__)
    for cell in cells or usual.split():
        compare(cell.split(":")[0], int(cell.split(":")[1]))
