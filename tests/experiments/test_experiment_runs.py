"""`jaxsample run` and `jaxsample verify`."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import pandas as pd
import psutil
import pytest
from trial_experiment import TRIAL, results

import jaxsample as js
from jaxsample import experiments
from jaxsample.core.archive import fingerprint
from jaxsample.experiments import worker
from jaxsample.experiments.manifest import Manifest

OLD_MANIFEST = Path(__file__).parent / "from_0_1_0" / "manifest.json"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def test_the_table_and_the_manifest_describe_the_librarys_own_draws(command, asked):
    assert command("run trial/trial.toml")[0] == 0
    table, manifest = results(), json.loads(Path("results/trial/manifest.json").read_text())
    assert table[["num_draws", "seed"]].values.tolist() == [
        [100, 3],
        [100, 4],
        [1000, 3],
        [1000, 4],
    ]
    net, seen = js.load("trial/clinic.bif"), {"xray": "yes", "dysp": "yes"}
    draws = js.importance(jax.random.key(4), net, 1000, evidence=seen)
    assert table.digest[3] == manifest["runs"][3]["digest"] == fingerprint(draws.values.T)

    exact = {"asia": 0.013984, "tub": 0.113933, "smoke": 0.78561, "lung": 0.621253}
    exact |= {"bronc": 0.681869, "either": 0.728725}
    worst = max(abs(draws.marginal(name)["yes"] - chance) for name, chance in exact.items())
    assert table.error[3] == pytest.approx(worst, abs=1e-5)
    assert table.evidence_probability[3] == pytest.approx(0.070670, abs=1e-6)
    assert table.values_per_second[3] * table.run_seconds[3] == pytest.approx(6000)

    sha256 = hashlib.sha256(Path("trial/clinic.bif").read_bytes()).hexdigest()
    assert manifest["runs"][0]["inputs"]["sha256"] == sha256
    assert manifest["versions"]["jax"] == jax.__version__
    assert manifest["hardware"]["device"] == jax.devices()[0].device_kind
    assert Path("results/trial/run_seconds-against-num_draws.png").read_bytes()[1:4] == b"PNG"


def test_a_rerun_does_only_what_is_new(command, asked, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)

    def rerun():
        asked.clear()
        status, shown = command("run trial/trial.toml")
        assert (status, "`plot` extra" in shown) == (0, True)
        return asked

    assert rerun() == [(100, [3, 4]), (1000, [3, 4])]
    first = results()
    assert rerun() == []
    edit("trial/trial.toml", "[100, 1000]", "[100, 500]")
    edit("trial/trial.toml", "[3, 4]", "[4, 5]")
    assert rerun() == [(100, [5]), (500, [4, 5])]
    assert results().seed.tolist() == [4, 5, 4, 5]
    Path("trial/trial.toml").write_text(TRIAL)
    assert rerun() == []
    pd.testing.assert_frame_equal(results(), first)
    edit("trial/clinic.bif", "0.5, 0.5", "0.4, 0.6")
    assert rerun() == [(100, [3, 4]), (1000, [3, 4])]


def test_finished_cells_outlast_a_failure_and_an_interrupt(command, asked, monkeypatch):
    edit("trial/trial.toml", "[100, 1000]", "[1e15, 100, 1000]")
    measure = worker.measure

    def interrupted(cell, *more):
        if cell["num_draws"] == 1000:
            raise KeyboardInterrupt
        return measure(cell, *more)

    monkeypatch.setattr(worker, "measure", interrupted)
    assert command("run trial/trial.toml")[0] == 130
    monkeypatch.setattr(worker, "measure", measure)
    status, shown = command("run trial/trial.toml")
    assert "1 of 3 cells failed" in status
    assert "GiB of memory" in shown
    assert [size for size, _ in asked] == [1e15, 100, 1e15, 1000]
    assert len(results()) == 4


def test_an_experiment_in_which_nothing_works_still_ends_with_a_message(command, asked):
    edit("trial/trial.toml", "[100, 1000]", "[1e15]")
    assert "1 of 1 cells failed" in command("run trial/trial.toml")[0]
    assert "no finished run" in command("verify results/trial")[0]
    assert "Cannot make the folder" in command("run trial/trial.toml -o trial/clinic.bif")[0]


def test_verify_tells_identical_draws_from_others(command, asked):
    command("run trial/trial.toml")
    status, shown = command("verify results/trial")
    assert (status, "identical in all 4 runs" in shown) == (0, True)

    edit("results/trial/manifest.json", results().digest[3], "0" * 16)
    status, shown = command("verify results/trial/manifest.json")
    assert "not identical in 1 of 4" in status
    assert "num_draws=100: identical\nnum_draws=1000: DIFFERENT for seeds [4]\n" in shown

    shutil.move("trial", "moved")
    assert "There is no file" in command("verify results/trial")[0]
    edit("moved/clinic.bif", "0.5, 0.5", "0.1, 0.9")
    status, shown = command("verify results/trial --inputs moved")
    assert "not identical in 4 of 4" in status
    assert "its input is not the recorded one" in shown


def test_a_manifest_that_is_damaged_or_from_elsewhere_is_kept(command, asked):
    command("run trial/trial.toml")
    path = Path("results/trial/manifest.json")
    good = path.read_text()
    damaged = [good[:200], "[]", good.replace('"version": 1', '"version": 2')]
    damaged += [good.replace('"num_draws"', '"checkpoint"'), good.replace('"importance"', '"save"')]
    for text in damaged:
        path.write_text(text)
        for line in ("run trial/trial.toml", "verify results/trial"):
            assert "is not a manifest, or is damaged" in command(line)[0]
        assert path.read_text() == text
    path.write_text(good.replace(f'"jax": "{jax.__version__}"', '"jax": "0.0"'))
    assert "differ in jax (0.0 there" in command("run trial/trial.toml")[0]
    assert command("verify results/trial")[0] == 0


def test_a_manifest_of_the_first_release_opens_whole(tmp_path):
    Manifest.read(OLD_MANIFEST).write(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == OLD_MANIFEST.read_text()


@pytest.mark.slow
def test_the_first_releases_planted_corpus_is_said_to_be_no_longer_made(command, asked):
    status, shown = command(f"verify {shlex.quote(str(OLD_MANIFEST))}")
    assert (status, shown.splitlines()[-2].endswith("no longer made by this release")) == (0, True)


def test_draws_of_another_release_are_no_failure_unless_their_file_has_changed(command, asked):
    command("run trial/trial.toml")
    edit("results/trial/manifest.json", f'"jaxsample": "{js.__version__}"', '"jaxsample": "0.1.0"')
    assert "identical in all 4 runs" in command("verify results/trial")[1]
    edit("results/trial/manifest.json", results().digest[3], "0" * 16)
    status, shown = command("verify results/trial")
    assert (status, "DIFFERENT" in shown, "identical in" in shown) == (0, False, False)
    assert shown.endswith("1 of these 4 runs. To verify them, install jaxsample 0.1.0.\n")
    edit("trial/clinic.bif", "0.5, 0.5", "0.1, 0.9")
    assert "its input is not the recorded one" in command("verify results/trial")[1]


@pytest.mark.parametrize(
    ("corpus", "name", "cause"),
    [
        ("results.csv", "results.csv", "it is the input"),
        ("manifest.json", "manifest.json", "it is the input"),
        ("link.csv", "run_seconds-against-seed.png", "it is the input"),
        (".", "a.txt", "would become documents"),
    ],
)
def test_results_never_replace_or_join_an_input(command, asked, corpus, name, cause):
    (folder := Path("texts")).mkdir()
    (folder / name).write_text("text\nrocket orbit\n")
    if corpus == "link.csv":
        (folder / corpus).symlink_to(name)
    how = "" if corpus == "." else 'format = "csv"'
    Path("e.toml").write_text(f'corpus = "texts/{corpus}"\nmethod = "lda"\nnum_topics = 2\n{how}')
    assert cause in command("run e.toml -o texts")[0]
    assert ((folder / name).read_text(), asked) == ("text\nrocket orbit\n", [])


def test_a_folder_takes_one_experiment_at_a_time(command, asked):
    first = experiments.run(Path("trial/trial.toml"), Path("results/trial"))
    next(first)
    assert "Another experiment is running" in command("run trial/trial.toml")[0]
    first.close()
    assert command("run trial/trial.toml")[0] == 0


@pytest.mark.slow
def test_a_killed_experiment_leaves_no_lock_and_no_cell_running(command, asked):
    endless = (
        'model = "asia"\nmethod = "gibbs"\nnum_draws = 1e3\nthin = 1e6\nupdates = "single-site"'
    )
    Path("endless.toml").write_text(endless)
    line = [sys.executable, "-m", "jaxsample", "run", "endless.toml", "-o", "results/trial"]
    with subprocess.Popen(line) as running:
        workers = {}  # the first describes the machine
        while len(workers) < 2 and running.poll() is None:
            workers |= {child.pid: child for child in psutil.Process(running.pid).children()}
            time.sleep(0.05)
        running.kill()
    _, alive = psutil.wait_procs(workers.values(), timeout=60)
    for survivor in alive:
        survivor.kill()
    assert (len(workers), alive) == (2, [])
    assert command("run trial/trial.toml")[0] == 0


@pytest.mark.slow
def test_a_grid_over_devices_gives_one_digest_and_is_verified_in_new_processes(command):
    text = 'model = "asia"\nmethod = "forward"\nnum_draws = 1000\n[grid]\ndevices = [1, 3]'
    Path("trial/trial.toml").write_text(text)
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU can pose as three devices")
    assert command("run trial/trial.toml")[0] == 0
    assert (results().devices.tolist(), results().digest.nunique()) == ([1, 3], 1)
    assert command("verify results/trial")[0] == 0
