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
import numpy as np
import pandas as pd
import psutil
import pytest

import jaxsample as js
from jaxsample import experiments
from jaxsample.cli import main
from jaxsample.core.archive import fingerprint
from jaxsample.experiments import measures, reports, worker
from jaxsample.experiments.experiment_file import Plot
from jaxsample.experiments.manifest import Manifest, Run

CONFIGS = Path(__file__).parents[2] / "configs"
OLD_MANIFEST = Path(__file__).parent / "from_0_1_0" / "manifest.json"
TRIAL = """
    seeds = [3, 4]
    model = "clinic.bif"
    method = "importance"
    evidence = {xray = "yes", dysp = "yes"}
    [grid]
    num_draws = [100, 1000]
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command beside `trial/trial.toml`, and gives its status or error, and its output."""

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        return ended.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    Path("trial").mkdir()
    Path("trial/trial.toml").write_text(TRIAL)
    js.save(js.load("asia"), "trial/clinic.bif")
    return run


@pytest.fixture
def asked(monkeypatch):
    """Cells run in this process, where they share kernels. Lists the sizes and seeds measured."""
    asked = []

    def ask(request, **_):
        if request["task"] == "measure":
            asked.append((request["cell"].get("num_draws"), request["seeds"]))
        return json.loads(json.dumps(worker._answer(**json.loads(json.dumps(request)))))

    monkeypatch.setattr(worker, "_ask", ask)
    return asked


def results(name="trial"):
    return pd.read_csv(f"results/{name}/results.csv", dtype={"digest": str})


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


def test_compile_time_counts_each_moment_once():
    with measures.stopwatch() as seconds:
        for span in [(10, 14), (11, 12), (13, 15), (20, 21)]:
            jax.monitoring.record_event_time_span("/jax/core/compile/any", *span)
        jax.monitoring.record_event_time_span("/jax/other", 30, time.time())
    assert seconds["compile"] == 6


def test_a_plot_shows_each_cells_median_and_keeps_names_as_text():
    errors = {("$a_$", 10): [0.4, 0.1, 0.2], ("$a_$", 1000): [0.01], ("b", 10): [0.3]}
    runs = [
        Run.model_construct(
            settings={"model": model, "num_draws": count},
            seed=seed,
            digest="",
            measures={"error": error},
        )
        for (model, count), values in errors.items()
        for seed, error in enumerate(values)
    ]
    figure = reports.draw(runs, Plot(x="num_draws", y="error", by=["model"]), "$x_$")
    (axes,) = figure.axes
    lines = [bars.lines[0].get_xydata().tolist() for bars in axes.containers]
    assert lines == [[[10, 0.2], [1000, 0.01]], [[10, 0.3]]]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["10", "1,000"]
    figure.draw_without_rendering()  # as mathematics, these names would be a syntax error
    reports.draw(runs, Plot(x="model", y="error"), "").draw_without_rendering()
    for run in runs:
        run.measures["graph_score"] = -1000 * run.measures["error"]
    low, high = reports.draw(runs, Plot(x="model", y="graph_score"), "").axes[0].get_ylim()
    assert low <= -400 < -10 <= high
    with pytest.raises(js.JaxsampleError, match="No run has"):
        reports.draw(runs, Plot(x="num_draws", y="perplexity"), "")


def measured(command, text):
    """The table of an experiment whose runs are then verified."""
    Path("trial/trial.toml").write_text(text)
    assert command("run trial/trial.toml")[0] == command("verify results/trial")[0] == 0
    return results()


def test_a_query_and_a_prediction_are_scored_against_the_model(command, asked):
    text = """
        model = "sprinkler"
        evidence = {}
        num_cases = 2000
        target = "Rain"
        [grid]
        method = ["query", "predict"]
        missing = [0, 0.999]
    """
    query, seeing, blind = measured(command, text).itertuples()
    assert (query.error, query.log_evidence, query.total_draws) == pytest.approx((0, 0, 0))
    assert (seeing.accuracy, blind.accuracy) == pytest.approx((0.8996, 0.5), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lines", "best"),
    [
        ("ring.txt", "5 5\n1 2 1\n2 3 2\n3 4 3\n4 5 4\n5 1 5", 14),
        ("a.qubo", "0 0 -1\n1 1 -2\n0 1 5", -2),
    ],
)
def test_an_edge_list_is_measured_by_its_own_objective(command, asked, name, lines, best):
    Path("trial", name).write_text(lines)
    table = measured(command, f'model = "{name}"\n[grid]\nmethod = ["anneal", "most_probable"]')
    assert table.best_objective.tolist() == pytest.approx([best, best])
    assert (table.mean_objective[0], table.gap[1]) == pytest.approx((best, 0))


@pytest.mark.slow
def test_an_rbms_log_z_is_measured(command, asked):
    text = """
        model = "rbm"
        num_visible = 5
        num_hidden = 3
        disorder = 1
        method = "query"
        tolerance = 0.05
        [grid]
        query_method = ["exact", "tempering"]
    """
    exact, tempered = measured(command, text).itertuples()
    assert abs(exact.log_evidence - 8 * np.log(2)) > 1e-3  # as it would be without weights
    assert 0 < abs(tempered.log_evidence - exact.log_evidence) < 5 * tempered.log_evidence_stderr
    assert 0 < tempered.error < 0.05


@pytest.mark.slow
def test_a_structure_is_learned_from_a_models_cases_or_a_files(command, asked):
    method = 'method = "learn_structure"\n'
    drawn = measured(command, method + 'model = "sprinkler"\n[grid]\nnum_cases = [2, 2000]')
    assert (drawn.wrong_edges[0] > 0, drawn.wrong_edges[1]) == (True, 0)
    js.forward(jax.random.key(0), js.load("sprinkler"), 2000).save("trial/cases.csv")
    read = measured(command, method + 'cases = "cases.csv"')
    assert read.graph_score[0] == pytest.approx(drawn.graph_score[1])


@pytest.mark.slow
def test_a_corpus_file_gives_the_librarys_topics(command, asked):
    Path("trial/counts.ldac").write_text("2 0:3 1:2\n2 1:1 2:4\n1 2:5\n")
    text = 'corpus = "counts.ldac"\nmethod = "lda"\nnum_topics = 2\nnum_sweeps = 5'
    table = measured(command, text + "\nseed_words = {last = [2]}\n[grid]\nnum_chains = [1, 2]")
    corpus = js.lda.read_corpus("trial/counts.ldac")
    one, two = (
        js.lda.fit(jax.random.key(0), corpus, 2, 5, seeds={"last": [2]}, num_chains=count)
        for count in (1, 2)
    )
    assert table.digest[0] == fingerprint(one.topic_word_counts, one.doc_topic_counts)
    assert table.agreement[1] == pytest.approx(two.stability().agreement.mean())


@pytest.mark.slow
def test_a_grid_over_devices_gives_one_digest_and_is_verified_in_new_processes(command):
    text = 'model = "asia"\nmethod = "forward"\nnum_draws = 1000\n[grid]\ndevices = [1, 3]'
    Path("trial/trial.toml").write_text(text)
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU can pose as three devices")
    assert command("run trial/trial.toml")[0] == 0
    assert (results().devices.tolist(), results().digest.nunique()) == ([1, 3], 1)
    assert command("verify results/trial")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(p.stem for p in CONFIGS.glob("*.toml") if "gpu" not in p.stem)
)
def test_a_shipped_config_runs_and_shows_what_it_says(command, name, monkeypatch):
    """The statistical checks have a false-alarm rate under 1e-4."""
    monkeypatch.setattr(worker, "describe_machine", worker._machine)  # one process fewer
    status, shown = command(f"run {shlex.quote(str(CONFIGS / name))}.toml")
    assert (status, "warning" in shown) == (0, False)
    table = results(name)
    assert list(Path("results", name).glob("*.png"))
    assert (table[["compile_seconds", "run_seconds", "peak_memory_mib"]] > 0).all(axis=None)
    if name == "error-against-samples":
        errors = table.groupby(["method", "total_draws"]).error.median().unstack().to_numpy()
        assert (errors[:, -1] < errors[:, 0] / 2).all()
    elif name == "rejection-cost":
        np.testing.assert_allclose(table.tries_per_draw * table.evidence_probability, 1, atol=0.4)
    elif name == "structure-against-cases":
        assert table.wrong_edges.iloc[-1] < table.wrong_edges.iloc[0]
    elif name == "throughput-against-topics":
        perplexity = table.groupby("num_topics").perplexity.median()
        assert perplexity[16] < perplexity[4]
