"""Choosing the number of topics."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.corpus import Corpus
from jaxsample.lda.model.evaluation import split_documents
from jaxsample.lda.training.fitting import fit


def sweep_num_topics(
    key: Any,
    corpus: Corpus,
    candidates: Iterable[int],
    *,
    held_out: float = 0.1,
    **fit_options: Any,
) -> pd.DataFrame:
    """Fit a model for each number of topics, and report its `perplexity` and mean `coherence`.

    Every model trains on the same documents and is scored on the same `held_out` share of them.
    `fit_options` are passed on to `fit`.
    """
    listed = list(candidates) if isinstance(candidates, Iterable) else []
    if not listed:
        raise ArgumentError(f"candidates must list numbers of topics, not be {candidates!r}.")
    sizes = sorted({require_count("num_topics", size, least=1) for size in listed})
    training, test = split_documents(key, corpus, held_out)

    def scores(num_topics: int) -> dict[str, float]:
        model = fit(key, training, num_topics, **fit_options)
        return {
            "perplexity": model.perplexity(key, test).value,
            "coherence": float(model.coherence().mean()),
        }

    # The largest goes first, so that one too large for memory is refused before any wait.
    rows = [scores(size) for size in reversed(sizes)]
    return pd.DataFrame(rows[::-1], pd.Index(sizes, name="num_topics"))
