"""Options that mean the same in every function, and work that is done once."""

import warnings

import numpy as np
import pytest
from network_models import binary
from network_oracles import Z

import jaxsample as js
from jaxsample.networks.independent import search

NET = binary(a=("", 0.3), b=("a", [0.2, 0.8]), c=("ab", [[0.1, 0.5], [0.6, 0.9]])).net
OPTIONS = {"evidence": {"c": 1}, "do": {"b": 1}}
TRUTH = 0.3 * 0.9 / (0.3 * 0.9 + 0.7 * 0.5)
"""P(a = 1 | do(b = 1), c = 1). Merely seeing b = 1 would give 0.755."""


@pytest.mark.parametrize(
    "run",
    [
        lambda key: js.query(key, NET, **OPTIONS),
        lambda key: js.sample(key, NET, 4000, **OPTIONS),
        lambda key: next(js.stream(key, NET, 4000, **OPTIONS)),
        lambda key: js.rejection(key, NET, 4000, **OPTIONS),
        lambda key: js.importance(key, NET, 4000, **OPTIONS),
        lambda key: js.gibbs(key, NET, 60, **OPTIONS),
    ],
    ids=["query", "sample", "stream", "rejection", "importance", "gibbs"],
)
def test_do_goes_wherever_evidence_does(key, run):
    found = run(key)
    assert found.marginal("a")[1] == pytest.approx(TRUTH, abs=Z * found.stderr("a")[1] + 1e-9)


@pytest.mark.parametrize("plan", [js.plan_rejection, js.plan_importance, js.plan_gibbs])
def test_a_plan_with_do_is_that_of_the_intervened_network(plan):
    import jax

    own, expected = plan(NET, **OPTIONS), plan(NET.intervene({"b": 1}), {"c": 1})
    assert jax.tree.all(jax.tree.map(np.array_equal, own, expected))


def test_a_markov_network_has_no_interventions(key):
    with pytest.raises(js.ArgumentError, match="do= needs a Bayesian network"):
        js.query(key, js.ising_grid(3), do={"x0": 1})


def test_query_rejects_from_the_proposal_that_is_named(key):
    options = {"evidence": {"c": 1}, "method": "rejection"}
    assert "From the prior" in js.query(key, NET, **options).verdict.message
    assert "From the posterior" in js.query(key, NET, proposal="exact", **options).verdict.message


@pytest.mark.parametrize(
    "options", [{"proposal": "prior"}, {"updates": "single-site", "method": "importance"}]
)
def test_an_option_that_the_method_would_ignore_is_refused(key, options):
    with pytest.raises(js.ArgumentError, match="needs method="):
        js.query(key, NET, **options)


def test_sample_leaves_the_warning_filters_alone(key, monkeypatch):
    """They belong to all threads, so even a change that is undone can outlive the call."""
    import jaxsample.networks.sample as module

    chains, filters = module.GibbsChains, []

    def watched(*arguments):
        filters.append(list(warnings.filters))
        return chains(*arguments)

    monkeypatch.setattr(module, "GibbsChains", watched)
    before = list(warnings.filters)
    js.sample(key, NET, 10, method="gibbs", **OPTIONS)
    assert filters == [before]


@pytest.mark.slow
def test_the_search_for_a_proposal_serves_the_chains_too(key, monkeypatch):
    pilot, tried = search._try, []
    monkeypatch.setattr(search, "_try", lambda *given: tried.append(1) or pilot(*given))
    glass = js.ising_grid(8, 0.0, disorder=6, key=key)
    answer = js.query(key, glass, memory_budget=2**10, max_draws=2**12, allow_partial=True)
    assert (answer.method, "global proposals" in answer.verdict.message) == ("gibbs", True)
    assert tried == [1]
