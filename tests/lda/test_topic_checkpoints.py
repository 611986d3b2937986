"""A fit that is interrupted or killed, or spread over devices, has the bits of a plain one."""

import itertools
import os
import subprocess
import sys
import time

import jax
import pytest
from lda_oracles import assert_same_chains, random_counts
from scipy import sparse

import jaxsample as js
from jaxsample.lda.training import placement, running

CORPUS = js.lda.Corpus.from_counts(random_counts(0, 30, 40, 0.5))
RUN = {"corpus": CORPUS, "num_topics": 4, "num_sweeps": 24, "num_chains": 2}

LONG_RUN = """
import sys, jax, jaxsample as js, scipy.sparse
corpus = js.lda.Corpus.from_counts(scipy.sparse.load_npz("counts.npz"))
js.lda.fit(
    jax.random.key(0), corpus, 600, 24, checkpoint="run/checkpoint", checkpoint_seconds=0.1
).save("model")
"""

SHARED_OUT = """
import jax, numpy as np, scipy.sparse, jaxsample as js
from jaxsample.lda.training import transfer

corpus = js.lda.Corpus.from_counts(scipy.sparse.load_npz("counts.npz"))
js.lda.lay_out.__kwdefaults__.update(num_parts=8)
fetched, results = transfer.fetched, []

def checked(placed, running, chains):
    for array in (running.state.topics, *placed.tokens.tokens[:2]):
        assert {shard.data.shape[-3] for shard in array.addressable_shards} == {parts_held}
    return fetched(placed, running, chains)

transfer.fetched = checked
for size, parts_held in ((1, 8), (3, 4), (9, 1)):
    mesh = jax.sharding.Mesh(jax.devices()[-size:], "any")
    seeds = {"a": range(9), "b": [3, 50]}
    model = js.lda.fit(jax.random.key(0), corpus, 5, 12, sampler="stepped", seeds=seeds, mesh=mesh)
    results.append(vars(model.state.chains[0]))
    np.testing.assert_equal(results[-1], results[0])
"""


def start(script, folder, num_devices):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(num_devices)}
    return subprocess.Popen([sys.executable, "-c", script], cwd=folder, env=environment)


@pytest.fixture
def saved(key, tmp_path):
    js.lda.fit(key, **RUN, stop_after=12, checkpoint=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(("num_done", "cores"), [(0, 1), (2, 1), (7, 1), (12, 1), (5, 2)])
def test_an_interrupted_fit_repeats_no_sweep_and_ends_the_same(
    key, tmp_path, monkeypatch, num_done, cores
):
    unbroken, plan, sweeps = js.lda.fit(key, **RUN), running._TopicChains._plan, []

    def counted(chains, group, stretch):
        if next(calls) == num_done:
            raise KeyboardInterrupt
        sweeps.append(len(stretch))
        return plan(chains, group, stretch)

    calls = itertools.count()
    monkeypatch.setattr(placement, "num_cores", lambda: cores)
    monkeypatch.setattr(running._TopicChains, "_plan", counted)
    with pytest.raises(KeyboardInterrupt):
        js.lda.fit(key, **RUN, checkpoint=tmp_path / "run", checkpoint_seconds=1e-9)
    for _ in range(2):  # the second time there is nothing left to do
        assert_same_chains(js.lda.fit(key, **RUN, checkpoint=tmp_path / "run"), unbroken)
        assert 0 <= sum(sweeps) - 2 * 24 <= 4 * (cores - 1)  # the other core's stretch is lost


def test_a_resumed_model_has_checkpoints_of_its_own(key, saved, tmp_path):
    early = js.lda.fit(key, **RUN, stop_after=5)
    js.lda.resume(early, 15, checkpoint=tmp_path / "later")
    assert_same_chains(js.lda.resume(early, checkpoint=tmp_path / "later"), js.lda.fit(key, **RUN))
    with pytest.raises(js.FileError, match="differs in start "):
        js.lda.resume(early, checkpoint=saved)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("differs in key ", {"key": jax.random.key(1)}),
        ("differs in corpus ", {"corpus": CORPUS.select(slice(None, None, -1))}),
        (r"differs in num_topics \(4 there, 5 here\)", {"num_topics": 5}),
        ("differs in num_sweeps ", {"num_sweeps": 25}),
        ("differs in alpha ", {"alpha": [0.1, 0.1, 0.1, 0.2]}),
        ("differs in beta ", {"beta": 0.02}),
        ("differs in sampler ", {"sampler": "stepped"}),
        ("differs in learn_priors ", {"learn_priors": False}),
        ("differs in num_chains ", {"num_chains": 1}),
        ("already at sweep 12", {"stop_after": 11}),
        ("checkpoint_seconds", {"checkpoint_seconds": -1}),
        ("mesh must be", {"mesh": 2}),
    ],
)
def test_another_run_is_refused_by_name_and_leaves_the_file_alone(key, saved, cause, change):
    before = saved.read_bytes()
    with pytest.raises(js.JaxsampleError, match=cause):
        js.lda.fit(**{"key": key} | RUN | change, checkpoint=saved)
    assert saved.read_bytes() == before


def test_a_truncated_checkpoint_is_refused_and_a_model_is_not_overwritten(key, saved):
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(js.FileError, match="truncated or damaged"):
        js.lda.fit(key, **RUN, checkpoint=saved)
    js.lda.fit(key, **RUN).save(saved)
    with pytest.raises(js.FileError, match="not a checkpoint"):
        js.lda.fit(key, **RUN, checkpoint=saved)


@pytest.mark.slow
def test_any_number_of_devices_hold_a_share_and_draw_the_same(tmp_path):
    sparse.save_npz(tmp_path / "counts.npz", random_counts(0, 43, 61, 1))
    assert start(SHARED_OUT, tmp_path, 9).wait() == 0


@pytest.mark.slow
def test_a_fit_that_is_killed_while_it_writes_resumes_on_other_devices(key, tmp_path):
    counts, folder = random_counts(0, 400, 400, 2), tmp_path / "run"
    assert js.lda.lay_out(counts, 600).num_parts == 8
    sparse.save_npz(tmp_path / "counts.npz", counts)
    folder.mkdir()
    checkpoint = folder / "checkpoint"
    for num_devices in (1, 3):
        before, process = {checkpoint, *folder.iterdir()}, start(LONG_RUN, tmp_path, num_devices)
        while not (checkpoint.exists() and set(folder.iterdir()) - before):  # a file in the making
            assert process.poll() is None
            time.sleep(2e-4)
        process.kill()
        process.wait()
        assert not (tmp_path / "model").exists()
    assert start(LONG_RUN, tmp_path, 2).wait() == 0
    unbroken = js.lda.fit(key, js.lda.Corpus.from_counts(counts), 600, 24)
    assert_same_chains(js.lda.load(tmp_path / "model"), unbroken)
