"""LDA as a scikit-learn transformer. Importing this module imports scikit-learn."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float64

from jaxsample.core.checks import require_count
from jaxsample.core.imports import import_extra
from jaxsample.lda.corpus.documents import Corpus
from jaxsample.lda.training.fitting import fit

if TYPE_CHECKING:
    from sklearn import base, utils
    from sklearn.utils import validation
else:
    base, utils, validation = (
        import_extra(f"sklearn.{name}", "text") for name in ("base", "utils", "utils.validation")
    )


class LatentDirichletAllocation(
    base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.BaseEstimator
):
    """`fit` and `TopicModel.infer`, under the names of scikit-learn's own estimator.

    Args:
        n_components: The number of topics.
        doc_topic_prior: Alpha, the prior count of each topic in a document, or None for 1/K.
        topic_word_prior: Beta, the prior count of each word in a topic, or None for 1/K.
        learn_priors: Whether the priors are only where learning starts.
        max_iter: The sweeps of a fit. All of them are run.
        max_doc_update_iter: The sweeps over each document that is transformed or scored.
        random_state: With a number, results repeat on any hardware.

    Attributes:
        components_: P(word | topic), topics by words. Rows sum to 1.
        model_: The `TopicModel`, whose words are the column numbers.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        doc_topic_prior: Any = 0.1,
        topic_word_prior: float | None = 0.01,
        learn_priors: bool = True,
        max_iter: int = 200,
        max_doc_update_iter: int = 100,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.learn_priors = learn_priors
        self.max_iter = max_iter
        self.max_doc_update_iter = max_doc_update_iter
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the topics to a matrix of whole counts, documents by words."""
        key = utils.check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        self.model_ = fit(
            key,
            self._corpus(X, reset=True),
            self.n_components,
            self.max_iter,
            alpha=self._prior(self.doc_topic_prior),
            beta=self._prior(self.topic_word_prior),
            learn_priors=self.learn_priors,
        )
        self.components_, self.n_iter_ = self.model_.topic_word, self.model_.state.sweep
        self._n_features_out = self.model_.num_topics
        return self

    def transform(self, X: Any) -> Float64[np.ndarray, "documents topics"]:
        """The proportions of each document. A row's do not depend on the other rows."""
        corpus, model = self._corpus(X), self.model_
        return model.infer(model.state.key, corpus, num_sweeps=self.max_doc_update_iter).doc_topic

    def perplexity(self, X: Any) -> float:
        """Held-out perplexity by document completion, as `TopicModel.perplexity`."""
        corpus, model = self._corpus(X), self.model_
        return model.perplexity(model.state.key, corpus, num_sweeps=self.max_doc_update_iter).value

    def score(self, X: Any, y: None = None) -> float:
        """The held-out log likelihood of a token, which a grid search maximises."""
        return -float(np.log(self.perplexity(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _prior(self, given: Any) -> Any:
        """None means 1 / n_components, as it does in scikit-learn."""
        return (
            1 / require_count("n_components", self.n_components, least=1)
            if given is None
            else given
        )

    def _corpus(self, counts: Any, *, reset: bool = False) -> Corpus:
        if not reset:
            validation.check_is_fitted(self, "model_")
        counts = validation.validate_data(
            self, counts, reset=reset, accept_sparse="csr", ensure_non_negative=True
        )
        return Corpus.from_counts(counts)
