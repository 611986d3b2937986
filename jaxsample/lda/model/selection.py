"""Choosing the number of topics."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.model.evaluation import split_documents
from jaxsample.lda.model.topic_model import TopicModel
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
    `fit_options` are passed on to `fit`. With `num_chains` of 2 or more, each score is the mean
    over the chains, with its standard deviation beside it. `agreement` is then the mean over the
    topics of `TopicModel.stability`, with theirs.
    """
    listed = list(candidates) if isinstance(candidates, Iterable) else []
    if not listed:
        raise ArgumentError(f"candidates must list numbers of topics, not be {candidates!r}.")
    sizes = sorted({require_count("num_topics", size, least=1) for size in listed})
    training, test = split_documents(key, corpus, held_out)

    def scores(num_topics: int) -> dict[str, float]:
        model = fit(key, training, num_topics, **fit_options)
        values = [_scores(key, model.chain(n), test) for n in range(len(model.state.chains))]
        if len(values) == 1:
            return values[0]
        columns = {
            **dict(pd.DataFrame(values).items()),
            "agreement": model.stability()["agreement"],
        }
        return {
            f"{name}{ending}": statistic
            for name, column in columns.items()
            for ending, statistic in (("", column.mean()), ("_sd", column.std()))
        }

    # The largest goes first, so that one too large for memory is refused before any wait.
    rows = [scores(size) for size in reversed(sizes)]
    return pd.DataFrame(rows[::-1], pd.Index(sizes, name="num_topics"))


def _scores(key: Any, model: TopicModel, test: Corpus) -> dict[str, float]:
    perplexity = model.perplexity(key, test).value
    return {"perplexity": perplexity, "coherence": float(model.coherence().mean())}
