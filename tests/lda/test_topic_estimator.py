"""The estimator inside the real scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import jaxsample as js

THEMES = np.array([[f"{theme}{n}" for n in range(6)] for theme in ("star", "puck", "vote")])
LABELS = np.arange(60) % 3
TEXTS = [" ".join(np.random.default_rng(n).choice(THEMES[k], 20)) for n, k in enumerate(LABELS)]
COUNTS = CountVectorizer().fit_transform(TEXTS)


def estimator(**options):
    quick = {"n_components": 3, "max_iter": 40, "learn_priors": False, "random_state": 0}
    return js.lda.LatentDirichletAllocation(**quick | options)


def test_a_pipeline_finds_the_themes_and_classifies_by_them():
    pipeline = make_pipeline(CountVectorizer(), estimator(), LogisticRegression())
    assert pipeline.fit(TEXTS[:45], LABELS[:45]).score(TEXTS[45:], LABELS[45:]) == 1
    top = pipeline[0].get_feature_names_out()[np.argsort(-pipeline[1].components_)[:, :6]]
    assert sorted(map(sorted, top.tolist())) == sorted(THEMES.tolist())
    np.testing.assert_allclose(pipeline[1].components_.sum(axis=1), 1)


def test_a_grid_search_finds_the_planted_number_of_topics():
    grid = {"latentdirichletallocation__n_components": [1, 2, 3]}
    search = GridSearchCV(make_pipeline(CountVectorizer(), estimator()), grid, cv=2).fit(TEXTS)
    assert search.best_estimator_[-1].n_components == 3
    assert np.exp(-search.cv_results_["mean_test_score"][0]) == pytest.approx(18, rel=0.05)


def test_results_follow_the_seed_and_survive_cloning_and_pickling():
    fitted = estimator().fit(COUNTS)
    proportions = fitted.transform(COUNTS)
    assert np.array_equal(clone(fitted).fit_transform(COUNTS.toarray()), proportions)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).transform(COUNTS[:1]), proportions[:1])
    assert not np.array_equal(estimator(random_state=1).fit_transform(COUNTS), proportions)
    frame = fitted.set_output(transform="pandas").transform(COUNTS)
    assert list(frame) == [f"latentdirichletallocation{k}" for k in range(3)]


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        estimator().transform(COUNTS)
    with pytest.raises(ValueError, match="TF-IDF"):
        make_pipeline(TfidfVectorizer(), estimator()).fit(TEXTS)
    with pytest.raises(ValueError, match="expecting 18 features"):
        estimator().fit(COUNTS).transform(COUNTS[:, 1:])


class OnCounts(js.lda.LatentDirichletAllocation):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True  # so that the checks make up whole numbers
        return tags


@pytest.mark.slow
def test_scikit_learns_own_checks_pass():
    results = check_estimator(OnCounts(2, max_iter=3), on_fail=None, on_skip=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failures == {}


def test_priors_of_none_are_scikit_learns():
    priors = {"doc_topic_prior": None, "topic_word_prior": None, "learn_priors": False}
    model = js.lda.LatentDirichletAllocation(2, max_iter=1, **priors).fit(np.eye(3)).model_
    assert (model.alpha.tolist(), model.beta) == ([0.5, 0.5], 0.5)
