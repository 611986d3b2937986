"""Memory and time of LDA training on generated corpora of up to 50 million tokens.

Usage: python -m benchmarks.lda.scale [DOCUMENTSxLENGTH:K ...]   (Linux only)

Memory is the rise of the peak resident size during `fit`, in a new process that holds the corpus
and has compiled another fit. The count tables are (documents + words) x K cells of 4 bytes, once.
"""

import sys
import tempfile
from pathlib import Path

import jax
from scipy import sparse

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, in_new_process, row, timed
from jaxsample.lda.training.sweepers import sweepers

NUM_WORDS, NUM_SWEEPS = 50_000, 10
CELLS = ["10000x500:100", "30000x500:100", "100000x500:100", "1000000x8:20", "5x2000000:20"]


def throughput(topic_counts: tuple[int, ...] = (100, 1024)) -> None:
    """Time a default fit, and then its sweeps alone, on whatever devices are present."""
    num_documents = 2_000 if jax.default_backend() == "cpu" else 40_000  # enough to fill a GPU
    corpus = js.lda.generate(KEY, num_documents, NUM_WORDS, 100, 500).corpus

    def measure_fit(num_topics: int) -> tuple[float, float]:
        seconds, state = timed(lambda: js.lda.fit(KEY, corpus, num_topics, 100).state)
        chain = state.chains[0]
        with sweepers(state.counts, state.settings) as start:
            sweeper = start(state.key, 0, state.sweep, chain.assignments)
            sweep = best_time(lambda: sweeper.sweep(chain.alpha, chain.beta))
        return corpus.num_tokens / sweep / 1e6, seconds

    heading("LDA", "Tokens", "K", "M tokens/s in a sweep", "A first fit of 100 sweeps, s")
    for num_topics in topic_counts:
        row(f"{corpus.num_tokens:,}", num_topics, *measure_fit(num_topics))


def measure(num_documents: int, length: int, num_topics: int) -> None:
    counts = js.lda.generate(KEY, num_documents, NUM_WORDS, num_topics, length).corpus.counts
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := Path(folder, "counts.npz"), counts, compressed=False)
        program = f"""if True:
            import time, psutil, scipy.sparse
            corpus = js.lda.Corpus.from_counts(scipy.sparse.load_npz({str(path)!r}))
            js.lda.fit(key, js.lda.Corpus.from_counts([[1]]), 2, 1)
            with open("/proc/self/clear_refs", "w") as peak:
                peak.write("5")  # forget the peak so far
            before, start = psutil.Process().memory_info().rss, time.perf_counter()
            js.lda.fit(key, corpus, {num_topics}, {NUM_SWEEPS}, learn_priors=False)
            print(before, time.perf_counter() - start)"""
        _, peak, printed = in_new_process(program)
    before, seconds = map(float, printed.split())
    num_tokens, tables = num_documents * length, 4 * (num_documents + NUM_WORDS) * num_topics
    rise = peak * 2**30 - before
    row(
        f"{num_documents:,}", f"{num_tokens / 1e6:g} M", num_topics, seconds,
        seconds / num_tokens / NUM_SWEEPS * 1e9, rise / 2**20, tables / 2**20,
        (rise - tables) / num_tokens,
    )  # fmt: skip


if __name__ == "__main__":
    heading(
        f"LDA at scale, {NUM_SWEEPS} sweeps", "Documents", "Tokens", "K", "Seconds",
        "ns a token and sweep", "Peak MiB", "Count tables, MiB", "Bytes a token beyond them",
    )  # fmt: skip
    for cell in sys.argv[1:] or CELLS:
        measure(*map(int, cell.replace("x", ":").split(":")))
