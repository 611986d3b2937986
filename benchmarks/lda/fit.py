"""LDA training beside tomotopy and MALLET: the time to equal held-out perplexity or log joint.

Usage: python -m benchmarks.lda.fit [CORPUS:K[:SWEEPS...] ...] [--peers NAME ...]
[--python PATH ...] [--log-joint]   (needs tomotopy and mallet)

Each peer runs 200 sweeps. Our fit is timed in a new process, compile included, at each length in
turn until it scores as well as the faster peer or takes longer. Both sides are scored from their
last sweep's counts, on a held-out tenth of each document's tokens.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import jaxsample as js
from benchmarks.harness import DATA, KEY, heading, output_of, row
from benchmarks.lda.peers import ALPHA, BETA, NUM_SWEEPS, PEERS, Run
from jaxsample.lda.model.evaluation import perplexity_of
from jaxsample.lda.training.likelihood import Census, Tally

CORPORA = {
    "ap": "ap.ldac.gz",
    "kos": "docword.kos.txt.gz",
    "nips": "docword.nips.txt.gz",
    "20news": "20newsgroups.csv.gz",
    "sotu": "sotu.txt.gz",
}
CELLS = [f"{name}:{k}" for name in ("ap", "kos", "nips", "20news") for k in (20, 100, 1000)]
FIXED_PRIORS = {"alpha": ALPHA, "beta": BETA, "learn_priors": False}
LENGTHS = [60, 80, 100, 140, 200, 300, 400]


def load(name: str) -> js.lda.Corpus:
    path = DATA / "corpora" / CORPORA[name]
    if not path.exists():
        sys.exit("This benchmark needs the public data files: set JAXSAMPLE_DATA to their folder.")
    return js.lda.read_corpus(path, **({"column": "text"} if ".csv" in path.name else {}))


def score(fitted: Run | js.lda.TopicModel, held_out: js.lda.Corpus) -> float:
    """Held-out perplexity from the counts of the last sweep."""
    weights = fitted.doc_topic_counts + ALPHA, fitted.topic_word_counts + BETA
    return perplexity_of(*(w / w.sum(axis=1, keepdims=True) for w in weights), held_out.counts)


def run_ours(
    python: str, counts: sparse.csr_array, num_topics: int, num_sweeps: int
) -> tuple[Run, float]:
    """The first call of `fit` in a new process, and how much of its time was compiling."""
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(source := Path(folder, "counts.npz"), counts, compressed=False)
        saved = Path(folder, "model")
        program = f"""if True:
            import time, jax, jaxsample as js, scipy.sparse
            corpus = js.lda.Corpus.from_counts(scipy.sparse.load_npz({str(source)!r}))
            key, spans = jax.random.key(1), []
            jax.monitoring.register_event_time_span_listener(lambda *span, **_: spans.append(span))
            start = time.perf_counter()
            model = js.lda.fit(key, corpus, {num_topics}, {num_sweeps}, **{FIXED_PRIORS})
            _, starts, ends = zip(*spans)  # of tracing, lowering and compiling the one kernel
            print(time.perf_counter() - start, max(ends) - min(starts))
            model.save({str(saved)!r})"""
        seconds, compiling = map(float, output_of(python, "-c", program).split())
        model = js.lda.load(saved)
    return Run(seconds, model.doc_topic_counts, model.topic_word_counts), compiling


def compare(cell: str, peers: list[str], pythons: list[str], by_log_joint: bool) -> None:
    name, *numbers = cell.split(":")
    num_topics, *lengths = map(int, numbers)
    corpus, held_out = js.lda.split_tokens(KEY, load(name))

    def log_joint(run: Run) -> float:
        tables = run.doc_topic_counts, run.topic_word_counts.T, corpus.document_lengths[:, None]
        census = Census.of(*map(Tally.of, tables), corpus.num_words)
        return census.log_joint(np.full(num_topics, ALPHA), BETA) / corpus.num_tokens

    def described(run: Run) -> str:
        return f"{run.seconds:.2f} s, {score(run, held_out):.0f}, {log_joint(run):.3f}"

    def loss(run: Run) -> float:
        return -log_joint(run) if by_log_joint else score(run, held_out)

    runs = {peer: PEERS[peer](corpus.counts, num_topics, 1) for peer in peers}
    rival = min(runs.values(), key=lambda run: run.seconds)
    for num_sweeps in lengths or LENGTHS:
        ours, compiling = run_ours(sys.executable, corpus.counts, num_topics, num_sweeps)
        reached = loss(ours) <= loss(rival)
        if reached or ours.seconds > rival.seconds:
            break
    others = [run_ours(python, corpus.counts, num_topics, num_sweeps)[0] for python in pythons]
    sweeps_per_second = np.array(
        [num_sweeps / (ours.seconds - compiling), NUM_SWEEPS / rival.seconds]
    )
    row(
        name,
        num_topics,
        *(described(runs[peer]) if peer in runs else "not run" for peer in PEERS),
        described(ours),
        num_sweeps,
        f"{compiling:.2f}",
        ", ".join(f"{rival.seconds / r.seconds:.1f}" for r in [ours, *others])
        if reached
        else "missed",
        "{:.1f}, {:.1f}".format(*sweeps_per_second * corpus.num_tokens / 1e6),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", default=CELLS, metavar="CORPUS:K[:SWEEPS...]")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--python", nargs="+", default=[], help="more interpreters to time fit in")
    parser.add_argument("--log-joint", action="store_true", help="match that, not the perplexity")
    options = parser.parse_args()
    heading(
        "LDA training: time, perplexity, log joint a token", "Corpus", "K", *PEERS, "jaxsample",
        "Our sweeps", "Compile, s", "Ratio", "M tokens/s: ours, faster peer's",
    )  # fmt: skip
    for cell in options.cells:
        compare(cell, options.peers, options.python, options.log_joint)


if __name__ == "__main__":
    main()
