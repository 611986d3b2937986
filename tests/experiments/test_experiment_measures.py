"""What an experiment measures of each method, and how it plots that."""

import shlex
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from trial_experiment import results

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.experiments import measures, reports, worker
from jaxsample.experiments.experiment_file import Plot
from jaxsample.experiments.manifest import Run

CONFIGS = Path(__file__).parents[2] / "configs"


def measured(command, text):
    """The table of an experiment whose runs are then verified."""
    Path("trial/trial.toml").write_text(text)
    assert command("run trial/trial.toml")[0] == command("verify results/trial")[0] == 0
    return results()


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


def test_an_intervention_reaches_the_draws_and_their_exact_answer(command, asked):
    text = """
        model = "sprinkler"
        do = { Sprinkler = "True" }
        evidence = { WetGrass = "True" }
        num_draws = 4000
        [grid]
        method = ["importance", "query"]
    """
    table = measured(command, text)
    assert (table.error < 0.04).all()
    assert table.evidence_probability.tolist() == pytest.approx([(0.99 + 0.9) / 2] * 2)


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
