"""A model as the arguments of `pyLDAvis.prepare`."""

from typing import Any

import numpy as np
from jaxtyping import Float64
from numpy.typing import ArrayLike

from jaxsample.lda.corpus.documents import Corpus


def arguments(topic_word: np.ndarray, doc_topic: np.ndarray, corpus: Corpus) -> dict[str, Any]:
    return {
        "topic_term_dists": topic_word,
        "doc_topic_dists": doc_topic,
        "doc_lengths": corpus.document_lengths,
        "vocab": list(map(str, corpus.vocabulary)),
        "term_frequency": corpus.counts.sum(axis=0, dtype=np.int64),
        "sort_topics": False,
        "start_index": 0,
        "mds": _map_topics,
    }


def _map_topics(topic_word: ArrayLike) -> Float64[np.ndarray, "topics 2"]:
    """The principal coordinates of the Hellinger distances between topics.

    pyLDAvis's own map turns complex when two topics are alike, as empty ones are, and its page
    can then not be written.
    """
    points = np.sqrt(np.asarray(topic_word))
    points -= points.mean(axis=0)
    variances, directions = np.linalg.eigh(points @ points.T)
    coordinates = (directions * np.sqrt(variances.clip(min=0)))[:, ::-1]
    return np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]  # one topic has only one coordinate
