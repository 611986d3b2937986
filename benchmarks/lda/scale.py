"""Memory and time of LDA training on generated corpora of up to 50 million tokens.

Usage: python -m benchmarks.lda.scale [DOCUMENTSxLENGTH:K ...]   (Linux only)

Memory is the rise of the peak resident size during `fit`, in a new process that holds the corpus
and has compiled another fit. The count tables are (documents + words) x K cells of 4 bytes, once.
"""

import functools
import sys
import tempfile
from pathlib import Path

import jax
from scipy import sparse

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, in_new_process, row, timed
from jaxsample.lda import collapsed
from jaxsample.runtime.xla import compiled

NUM_WORDS, NUM_SWEEPS = 50_000, 10
CELLS = ["10000x500:100", "30000x500:100", "100000x500:100", "1000000x8:20", "5x2000000:20"]


def sweep_rate(corpus: js.lda.Corpus, num_topics: int) -> float:
    """Tokens a second in `collapsed.step` on one device, from sweep 20 on."""
    layout = js.lda.lay_out(corpus.counts, num_topics)
    plan = jax.device_put((layout.for_kernels(), collapsed.Priors.of(layout, 0.1, 0.01)))

    @compiled
    def twenty_sweeps(state: collapsed.CollapsedState, plan: tuple) -> collapsed.CollapsedState:
        return jax.lax.scan(lambda s, _: collapsed.step(KEY, s, *plan), state, length=20)[0]

    state = twenty_sweeps(jax.jit(collapsed.init)(KEY, plan[0]), plan)
    seconds = best_time(lambda: jax.block_until_ready(twenty_sweeps(state, plan)), 2)
    return 20 * corpus.num_tokens / seconds


def throughput(topic_counts: tuple[int, ...] = (20, 100, 1024)) -> None:
    """Time default fits, and then sweeps alone, on whatever devices are present."""
    is_cpu = jax.default_backend() == "cpu"
    sample = js.lda.generate(KEY, 200 if is_cpu else 4_000, NUM_WORDS, 100, 500).corpus

    def copies(count: int) -> js.lda.Corpus:
        return js.lda.Corpus.from_counts(
            sparse.vstack([sample.counts] * (1 if is_cpu else count), format="csr")
        )

    heading("LDA, default fits at K=100", "Tokens", "Sweeps", "First call, s", "Next call, s")
    for corpus, num_sweeps in ((sample, 200), (copies(50), 100)):
        fit = functools.partial(js.lda.fit, KEY, corpus, 100, num_sweeps)
        row(f"{corpus.num_tokens:,}", num_sweeps, timed(fit)[0], timed(fit)[0])
    heading("LDA sweeps, G tokens/s", "Tokens", *(f"K={count}" for count in topic_counts))
    for corpus in (sample, copies(16)):
        row(f"{corpus.num_tokens:,}", *(sweep_rate(corpus, k) / 1e9 for k in topic_counts))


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
