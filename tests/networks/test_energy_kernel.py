"""The Gibbs kernel on energy models, against enumeration and closed forms."""

import os
import subprocess
import sys

import digests
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from energy_oracles import MODELS, every_state, ising, law
from network_oracles import Z, fits

import jaxsample as js
from jaxsample.kernels import gibbs
from jaxsample.networks.energy import kernel
from jaxsample.networks.energy.weights import cost
from jaxsample.runtime import tiling
from jaxsample.runtime.shards import num_bytes

KEY = jax.random.key(0)
BETAS, EACH = np.array([1.0, 0.4, 0.0, -0.6], np.float32), 4096
CHAINS = np.arange(len(BETAS) * EACH)


@jax.jit
def draws(model, start, beta, clamped):
    def sweep(state, _):
        return gibbs.step(KEY, model, state, beta=beta, clamped=clamped)[0], None

    state = jax.lax.scan(sweep, gibbs.init(KEY, model, CHAINS, start=start), length=80)[0]
    return state.values


def settings(start=0, beta=1.0, clamped=False):
    shape = len(CHAINS), 6
    return np.full(shape, start), np.full(len(CHAINS), beta, np.float32), np.full(shape, clamped)


@pytest.mark.parametrize("name", MODELS)
def test_each_chain_samples_at_its_own_temperature(name):
    for seed in range(3):
        model, logs = MODELS[name](seed)
        found = np.split(np.asarray(draws(model, *settings(beta=BETAS.repeat(EACH)))), len(BETAS))
        assert all(fits(part, law(logs, beta)) for part, beta in zip(found, BETAS, strict=True))
        assert not fits(found[0], law(logs, 0.7))


@pytest.mark.parametrize("name", MODELS)
def test_each_chain_has_its_own_clamps(name):
    (model, logs), odd = MODELS[name](), CHAINS[:, None] % 2 == 1
    mask = np.where(odd, np.arange(6) == 5, np.arange(6) == 1)
    found = np.asarray(draws(model, *settings(start=1 * mask, clamped=mask)))
    for part, variable in (found[0::2], 1), (found[1::2], 5):
        assert fits(part, law(np.where(np.indices(logs.shape)[variable] == 1, logs, -np.inf)))


@pytest.mark.parametrize("name", MODELS)
def test_what_is_out_of_range_fails_under_jit(name):
    model, (start, beta, clamped) = MODELS[name]()[0], settings()
    beta[:3], start[3, 0] = [np.nan, np.inf, 1e9], 2
    found = np.asarray(draws(model, start, beta, clamped))
    assert (found[:4] == 255).all()
    assert found[4:].max() < 5
    leaves, structure = jax.tree.flatten(model)
    for number in range(len(leaves)):
        for wrong in np.nan, np.inf, -1e12:
            spoilt = [leaf.copy() for leaf in leaves]
            spoilt[number].flat[-1] = wrong
            assert (draws(structure.unflatten(spoilt), *settings()) == 255).all()


def test_what_is_out_of_range_is_an_error_outside_jit():
    model = ising()[0]
    state = gibbs.init(KEY, model, np.arange(3))
    faults = {
        "out of range": lambda: gibbs.step(KEY, model, state, beta=np.nan),
        r"beta must have shape \(3,\)": lambda: gibbs.step(KEY, model, state, beta=np.ones(6)),
        "mask of booleans": lambda: gibbs.step(KEY, model, state, clamped=np.arange(6)),
        "same structure": lambda: gibbs.step(KEY, js.Ising([[0, 5]], 1.0), state),
        "the code -1": lambda: gibbs.init(KEY, model, np.arange(3), start=[-1] * 6),
        "js.plan_gibbs": lambda: gibbs.init(KEY, model.to_network(), np.arange(3)),
    }
    for message, fault in faults.items():
        with pytest.raises(js.ArgumentError, match=message):
            fault()


@pytest.mark.parametrize("name", ["Ising", "RBM"])
def test_an_energy_of_a_thousand_leaves_the_small_ones_their_say(name):
    model, logs = MODELS[name]()
    leaves, structure = jax.tree.flatten(model)
    leaves[0] = leaves[0].copy()
    leaves[0].flat[0] = -1000.0
    model = structure.unflatten(leaves)
    truth = model.log_weight(every_state(logs.shape)).reshape(logs.shape)
    start = np.random.default_rng(0).choice(64, len(CHAINS), p=law(truth).ravel())
    assert fits(draws(model, *settings(start=every_state(logs.shape)[start])), law(truth))


@pytest.mark.slow
def test_a_chain_in_a_forbidden_state_is_not_valid_until_it_leaves():
    model = js.FactorGraph([2, 2], [([[0, 1]], [[0, -np.inf], [-np.inf, 0]])])
    state = gibbs.init(KEY, model, np.arange(2), start=[0, 1])
    _, info = gibbs.step(KEY, model, state, clamped=np.array([[True, True], [True, False]]))
    assert (info.valid.tolist(), info.values.tolist()) == ([False, True], [[0, 1], [0, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_draws_depend_on_the_chains_number_alone(name, monkeypatch):
    models = [MODELS[name](seed)[0] for seed in (0, 1)]

    def last(model, chains):
        return gibbs.run(KEY, model, gibbs.init(KEY, model, chains), np.array([5]))[1][0]

    expected = np.array([last(model, np.arange(7)) for model in models])[:, [6, 1]]
    monkeypatch.setattr(tiling, "CPU", digests.small_gpu_tiling())
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    mapped = jax.jit(jax.vmap(jax.vmap(last, (None, 0)), (0, None)))
    assert np.array_equal(mapped(stacked, np.array([6, 1])), expected)


@pytest.mark.slow
def test_many_chains_read_small_tables_as_a_few_do():
    random, sizes = np.random.default_rng(0), np.array([2, 3, 4, 2, 1, 2])
    scopes = [[0, 1], [2, 1], [3, 0, 2], [5, 4, 3], [1]]
    model = js.FactorGraph(sizes, [([s], random.normal(size=sizes[s])) for s in scopes])
    many, few = (
        gibbs.run(KEY, model, gibbs.init(KEY, model, np.arange(count)), np.ones(50, int))[1]
        for count in (64, 3)
    )
    assert np.array_equal(many[:, :3], few)


def test_a_gradient_passes_through_a_step_to_a_model_built_from_traced_numbers():
    edges = ising()[0].edges

    def objective(coupling):
        model = js.Ising(edges, coupling)
        _, info = gibbs.step(KEY, model, gibbs.init(KEY, model, jnp.arange(4)), beta=coupling)
        return model.log_weight(info.values).mean(), info.values

    with jax.numpy_rank_promotion("raise"):
        slope, values = jax.jit(jax.grad(objective, has_aux=True))(0.8)
    assert slope == pytest.approx(js.Ising(edges, 1.0).log_weight(np.asarray(values)).mean())


@pytest.mark.parametrize("tiles", [tiling.CPU, tiling.GPU], ids=["CPU", "GPU"])
def test_a_hub_costs_memory_only_for_its_own_couplings(tiles, monkeypatch):
    monkeypatch.setattr(tiling, "CPU", tiles)
    leaves = np.arange(1, 20_001)
    edges = np.concatenate([np.c_[0 * leaves, leaves], np.c_[leaves[1:], leaves[:-1]]])
    assert num_bytes(kernel.prepare(js.Ising(edges, 0.1), 64)) < 40 * len(edges)


@pytest.mark.slow
def test_a_tree_of_uneven_degree_has_its_exact_bond_means():
    random, children = np.random.default_rng(0), np.arange(1, 3000)
    edges = np.c_[children, (children * random.random(len(children)) ** 6).astype(int)]
    model = js.Ising(edges, random.uniform(-0.4, 0.4, len(edges)))
    state = gibbs.init(KEY, model, np.arange(2048))
    values = np.asarray(gibbs.run(KEY, model, state, np.array([60]))[1][0])
    means = 2 * (values[:, edges[:, 0]] == values[:, edges[:, 1]]).mean(axis=0) - 1
    scores = (means - np.tanh(model.couplings)) * np.cosh(model.couplings) * np.sqrt(2048)
    assert abs((scores**2).mean() - 1) < Z * np.sqrt(
        2 / len(edges)
    )  # a tree's bonds are independent


@pytest.mark.parametrize("name", MODELS)
def test_weights_in_fixed_point(name):
    model, logs = MODELS[name]()
    found = jax.jit(cost)(model, every_state(logs.shape).T).to_logs()
    assert found == pytest.approx(logs.ravel(), abs=2e-5)


SHARDED = """
import jax, numpy as np
from energy_oracles import MODELS
from jaxsample.kernels import gibbs

def last(model, chains):
    key = jax.random.key(0)
    return gibbs.step(key, model, gibbs.init(key, model, chains), beta=chains / 8)[1].values

split = jax.P("x")
for make in MODELS.values():
    model, chains = make()[0], np.arange(8)
    expected = jax.jit(last)(model, chains)
    with jax.set_mesh(jax.make_mesh((2,), ("x",))):
        by_hand = jax.shard_map(last, in_specs=(jax.P(), split), out_specs=split)
        found = [jax.jit(f)(model, jax.device_put(chains, split)) for f in (last, by_hand)]
    assert (np.array(found) == np.asarray(expected)).all()
"""


@pytest.mark.slow
def test_chains_may_be_split_over_a_users_mesh():
    variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | variables, check=True)
