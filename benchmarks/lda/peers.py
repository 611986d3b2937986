"""The peers of the LDA benchmark, each on all cores with fixed priors.

Only their sampling is timed: not loading the corpus, starting Java, or writing the result.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import timed
from jaxsample.runtime.workers import num_cores

ALPHA, BETA, NUM_SWEEPS = 0.1, 0.01, 200


class Run(NamedTuple):
    seconds: float
    doc_topic_counts: np.ndarray
    topic_word_counts: np.ndarray


def as_documents(counts: sparse.csr_array) -> list[list[str]]:
    """Each document as a list of its words' column numbers."""
    words = np.repeat(counts.indices, counts.data).astype(str)
    return [document.tolist() for document in np.split(words, counts.sum(axis=1).cumsum()[:-1])]


def train_tomotopy(counts: sparse.csr_array, num_topics: int, seed: int) -> tuple[float, Any]:
    import tomotopy

    model = tomotopy.LDAModel(k=num_topics, alpha=ALPHA, eta=BETA, seed=seed)
    model.optim_interval = 0
    for document in filter(None, as_documents(counts)):
        model.add_doc(document)
    with warnings.catch_warnings(action="ignore"):  # that several workers do not repeat a run
        return timed(lambda: model.train(NUM_SWEEPS, workers=num_cores()))[0], model


def run_tomotopy(counts: sparse.csr_array, num_topics: int, seed: int) -> Run:
    seconds, model = train_tomotopy(counts, num_topics, seed)
    topics = np.concatenate([document.topics for document in model.docs])
    return _counted(seconds, counts, num_topics, topics)


def run_mallet(counts: sparse.csr_array, num_topics: int, seed: int) -> Run:
    if not shutil.which("mallet"):
        sys.exit("This benchmark needs `mallet` on the PATH; conda-forge has it.")
    with tempfile.TemporaryDirectory() as folder:
        text, corpus, state = (Path(folder, name) for name in ("text", "corpus", "state.gz"))
        text.write_text("".join(f"id label {' '.join(words)}\n" for words in as_documents(counts)))
        read = f"mallet import-file --keep-sequence --token-regex [0-9]+ --input {text}"
        subprocess.run([*read.split(), "--output", corpus], check=True)
        train = (
            f"mallet train-topics --input {corpus} --output-state {state} --random-seed {seed} "
            f"--num-topics {num_topics} --alpha {ALPHA * num_topics} --beta {BETA} "
            f"--num-iterations {NUM_SWEEPS} --num-threads {num_cores()} "
            "--optimize-interval 0 --show-topics-interval 0"
        )
        with subprocess.Popen(train.split(), stderr=subprocess.PIPE, text=True) as process:
            logged = {line.split(":")[0]: time.perf_counter() for line in process.stderr}
        topics = pd.read_csv(state, sep=" ", skiprows=3, header=None, usecols=[5])[5].to_numpy()
    return _counted(logged["Total time"] - logged["total tokens"], counts, num_topics, topics)


PEERS = {"tomotopy": run_tomotopy, "MALLET": run_mallet}


def _counted(seconds: float, counts: sparse.csr_array, num_topics: int, topics: np.ndarray) -> Run:
    """A run, from each token's topic in corpus order."""
    ones = np.ones(len(topics), np.int32)
    by_document, by_word = (
        sparse.coo_array((ones, (rows.repeat(counts.data), topics)), (size, num_topics)).toarray()
        for rows, size in zip(counts.tocoo().coords, counts.shape, strict=True)
    )
    return Run(seconds, by_document, by_word.T)
