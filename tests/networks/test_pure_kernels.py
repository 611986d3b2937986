"""The pure functions under JAX's transformations give the draws of the conveniences."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from network_models import FINDINGS, tangle, web
from numpy.testing import assert_array_equal

import jaxsample as js
from jaxsample import kernels
from jaxsample.runtime import tiling

pytestmark = pytest.mark.newest_jax

NET = tangle().net
SINGLE = {"evidence": FINDINGS, "updates": "single-site"}


@pytest.fixture(scope="module")
def keys():
    return jax.random.split(jax.random.key(3), 2)


def stacked(plans):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *plans)


@contextlib.contextmanager
def compilations():
    found = []

    def note(event, _, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_the_univariate_draw_maps_over_keys_and_distributions(keys):
    rows = [[0.2, 0.3, 0.5], [0.6, 0.4, 0.0]]
    draw = jax.vmap(kernels.categorical.sample, (0, 0, None))
    found = jax.jit(draw)(keys, js.thresholds(rows), np.arange(100))
    traced = jax.vmap(lambda key: js.inverse_cdf(key, rows[0], 100))(keys)
    assert_array_equal(found, [js.inverse_cdf(*pair, 100) for pair in zip(keys, rows, strict=True)])
    assert_array_equal(traced[0], found[0])


def test_forward_maps_over_keys_and_stacked_plans_for_any_draw_numbers(keys):
    nets, numbers = [NET, tangle(1).net], np.array([[0, 1, 2], [299_999, 1, 70_000]])
    plans = stacked(map(js.plan_forward, nets))
    found = jax.jit(jax.vmap(kernels.forward.sample, (0, 0, None)))(keys, plans, numbers)
    for key, net, values in zip(keys, nets, found, strict=True):
        assert_array_equal(values, js.forward(key, net, 300_000).values[numbers], strict=True)


def test_forward_scans_one_draw_at_a_time_and_a_plan_made_while_tracing_leaks_nothing(key):
    def next_draw(number, _):
        return number + 1, kernels.forward.sample(key, js.plan_forward(net), number)

    net = tangle().net
    _, found = jax.lax.scan(next_draw, 0, length=50)
    assert_array_equal(found, js.forward(key, net, 50).values)


def test_importance_maps_over_stacked_mini_bucket_plans(keys):
    nets = [web(seed).net for seed in (0, 1)]
    plans, bounds = zip(
        *(js.plan_importance(n, FINDINGS, memory_budget=1) for n in nets), strict=True
    )
    found = jax.jit(jax.vmap(kernels.importance.sample, (0, 0, None)))(
        keys, stacked(plans), np.arange(200)
    )
    for number, (key, net) in enumerate(zip(keys, nets, strict=True)):
        draws = js.importance(key, net, 200, evidence=FINDINGS, memory_budget=1)
        assert_array_equal(found.values[number], draws.values)
        logs = np.asarray(found.log_weights)[number] + bounds[number]
        np.testing.assert_allclose(logs, draws.log_weights, atol=1e-5)


def test_rejection_maps_over_keys_and_reports_a_spent_budget(keys):
    def draw(key, budget):
        return kernels.rejection.sample(key, *plans, 300, budget, 256)

    plans = js.plan_rejection(NET, FINDINGS)
    found = jax.jit(jax.vmap(draw))(keys, np.array([10**6, 500], np.uint32))
    values, accepted, proposed = jax.device_get(found)
    full = js.rejection(keys[0], NET, 300, evidence=FINDINGS)
    assert (accepted[0], proposed[0], proposed[1]) == (300, full.num_proposed, 500)
    assert_array_equal(values[0], full.values)
    short = js.rejection(keys[1], NET, accepted[1], evidence=FINDINGS, max_draws=500)
    assert_array_equal(values[1, : accepted[1]], short.values)
    with pytest.raises(js.BudgetError):
        js.rejection(keys[1], NET, accepted[1] + 1, evidence=FINDINGS, max_draws=500)


@pytest.mark.parametrize(
    ("model", "options"), [(tangle, {"updates": "single-site"}), (web, {"memory_budget": 1})]
)
@pytest.mark.slow
def test_gibbs_scans_over_sweeps_and_maps_over_chains_keys_and_plans(keys, model, options):
    def chain(key, plan, number):
        def sweep(state, _):
            return kernels.gibbs.step(key, plan, state)

        state, infos = jax.lax.scan(sweep, kernels.gibbs.init(key, plan, number), length=20)
        return state.started, infos.values

    nets, numbers = [model(seed).net for seed in (0, 1)], np.array([0, 5, 63])
    plans = stacked(js.plan_gibbs(net, FINDINGS, **options) for net in nets)
    run = jax.vmap(jax.vmap(chain, (None, None, 0)), (0, 0, None))
    started, found = jax.device_get(jax.jit(run)(keys, plans, numbers))
    assert started.all()
    for key, net, values in zip(keys, nets, found, strict=True):
        draws = js.gibbs(key, net, 20, evidence=FINDINGS, burn_in=0, **options)
        assert_array_equal(values, draws.values[numbers])


def test_burn_in_and_thinning_pick_the_right_sweeps_across_chunks(key):
    every = js.gibbs(key, NET, 60_000, burn_in=0, **SINGLE).values
    for count, burn_in, thin in [
        (1, 0, 1),
        (5, 3, 4),
        (19_990, 17, 3),
        (2, 59_000, 7),
        (2, 0, 29_999),
    ]:
        draws = js.gibbs(key, NET, count, burn_in=burn_in, thin=thin, **SINGLE)
        assert_array_equal(draws.values, every[:, burn_in + thin - 1 :: thin][:, :count])
    assert draws.to_pandas().loc[(63, 1), "d"] == f"d{draws.values[63, 1, 5]}"


def test_a_chain_does_not_depend_on_how_many_others_run(key):
    few, many = (js.gibbs(key, NET, 30, num_chains=count, **SINGLE).values for count in (3, 64))
    assert_array_equal(few, many[:3])
    assert len(np.unique(many, axis=0)) == 64


@pytest.mark.slow
def test_the_tiling_of_an_accelerator_gives_the_same_draws(key, monkeypatch):
    def draw():
        weighted = js.importance(key, net, 3000, evidence=FINDINGS, memory_budget=1)
        chains = js.gibbs(key, net, 20, evidence=FINDINGS, burn_in=0, memory_budget=1)
        return weighted.values, weighted.log_weights, chains.values

    net = web().net
    expected = draw()
    wide = tiling.Tiling(2**14, 2**12, 2**14, lanes=(64, 256), padding=1.0, unroll=True)
    monkeypatch.setattr(tiling, "CPU", wide)
    for found, values in zip(draw(), expected, strict=True):
        assert_array_equal(found, values)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (js.rejection, {}),
        (js.importance, {"proposal": "prior"}),
        (js.sample, {}),
        (js.gibbs, {"updates": "single-site"}),
        (js.query, {"method": "gibbs", "updates": "single-site"}),
        (js.query, {"method": "importance", "proposal": "prior"}),
    ],
)
def test_a_new_key_count_evidence_value_or_table_compiles_nothing(keys, function, options):
    def call(key, net, count, evidence):
        size = {"tolerance": 1 / count} if function is js.query else {"num_draws": count}
        function(key, net, evidence=evidence, **size, **options)

    first, second = keys
    changed = {"e": {"e1", "e2"}, "d": {"d0", "d1"}, "b": {"b0": 3, "b1": 1}, "f": "f0"}
    call(first, NET, 10, FINDINGS)
    with compilations() as found:
        call(second, NET, 150, changed)
        call(second, tangle(2).net, 33, changed)
        assert not found
        jax.jit(lambda: 1)()
        assert len(found) == 1


def test_many_chunks_compile_nothing_that_one_did_not(key):
    net = js.random_dag(key, 11)
    js.forward(key, net, 10)
    with compilations() as found:
        js.forward(key, net, 3 * 2**20)
    assert not found
