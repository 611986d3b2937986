"""Latent Dirichlet allocation by Gibbs sampling."""

from typing import Any

from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.corpus.generator import Generated, generate
from jaxsample.lda.corpus.readers import read_corpus, read_documents
from jaxsample.lda.model.evaluation import split_documents, split_tokens
from jaxsample.lda.model.inferred import Inferred, Perplexity
from jaxsample.lda.model.selection import sweep_num_topics
from jaxsample.lda.model.topic_model import TopicModel, load
from jaxsample.lda.sampler import collapsed, full
from jaxsample.lda.sampler.blocks import lay_out
from jaxsample.lda.training.fitting import fit, resume

__all__ = [
    "Corpus",
    "Generated",
    "Inferred",
    "Perplexity",
    "TopicModel",
    "collapsed",
    "fit",
    "full",
    "generate",
    "lay_out",
    "load",
    "read_corpus",
    "read_documents",
    "resume",
    "split_documents",
    "split_tokens",
    "sweep_num_topics",
]


def __getattr__(name: str) -> Any:
    """`LatentDirichletAllocation` needs scikit-learn, so it is loaded only when it is asked for."""
    if name != "LatentDirichletAllocation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jaxsample.lda.model.estimator import LatentDirichletAllocation

    return LatentDirichletAllocation
