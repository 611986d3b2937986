"""The `sample`, `query` and `info` commands."""

import io
import json
import math
import shlex
from pathlib import Path
from typing import NamedTuple

import jax
import pandas as pd
import pytest
from network_models import Model, web

import jaxsample as js
from jaxsample.cli import main
from jaxsample.cli.commands import app
from jaxsample.core.files import atomic_write
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS
from jaxsample.results.weights import WeightSums

ASIA, SEEN = js.load("asia"), "-e xray=yes -e dysp=yes"


class Outcome(NamedTuple):
    status: object
    """0, another exit status, or the message with which the command failed."""
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(command))
        return Outcome(ended.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


def test_the_version_is_printed(run):
    assert run("--version") == (0, f"jaxsample {js.__version__}\n", "")


def test_sample_writes_the_librarys_draws_for_the_seed(run):
    result = run(f"sample asia -n 500 {SEEN} --seed 7")
    draws = js.sample(jax.random.key(7), ASIA, 500, evidence={"xray": "yes", "dysp": "yes"})
    assert (result.status, result.err) == (0, "method: exact\n")
    assert result.table.to_dict("list") == draws.to_pandas().to_dict("list")


def test_a_fresh_seed_is_printed_and_repeats_the_run(run):
    first, second = (run("sample asia -n 200") for _ in range(2))
    assert first.out != second.out
    assert run(f"sample asia -n 200 --seed {first.err.removeprefix('seed:')}").out == first.out


@pytest.mark.parametrize("method", ["exact", "importance", "gibbs"])
@pytest.mark.parametrize("count", [0, 1, 101])
def test_sample_writes_n_rows_whatever_the_method(run, method, count):
    table = run(f"sample asia -n {count} {SEEN} --method {method} --seed 0").table
    assert (tuple(table), len(table)) == (ASIA.variables, count)
    assert (table.xray == "yes").all()


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv.gz", pd.read_csv), ("a.tsv", pd.read_table), ("a.parquet", pd.read_parquet)],
)
def test_a_file_holds_what_standard_output_would(run, name, read):
    assert run(f"sample asia -n 50 --seed 1 -o {name}") == (0, "", "")
    assert read(name).to_dict("list") == run("sample asia -n 50 --seed 1").table.to_dict("list")


def test_awkward_names_survive_the_command_line_and_csv(run):
    states = {"a=b": [">=7.5", "NA"], "c": ['say "x", y', "None"]}
    model = Model(states, [(["a=b"], [0.5, 0.5]), (["a=b", "c"], [[1, 0], [0, 1]])])
    js.save(model.net, "odd.xmlbif")
    for cause, effect in zip(*states.values(), strict=True):
        table = run(f"sample odd.xmlbif -n 1 -e 'a=b={cause}'").table
        assert table.to_dict("records") == [{"a=b": cause, "c": effect}]


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv.gz", "rows.parquet"])
def test_rows_that_are_written_can_be_read_back_as_cases(run, name):
    states = ["NA", "None", "TRUE", "true", "01", "1", "=1+1", "-2", "-x", "@é"]
    net = js.BayesNet([js.Node("=v", states, [0.1] * 10), js.Node("NA", states, [0.1] * 10)])
    js.save(net, "odd.xmlbif")
    run(f"sample odd.xmlbif -n 200 --seed 0 -o {name}")
    expected = js.forward(jax.random.key(0), net, 200).to_pandas()
    assert js.load_cases(name, net).to_dict("list") == expected.to_dict("list")
    again = run(f"sample odd.xmlbif -n 1 --cases {name}").table
    assert again.iloc[:, :2].equals(run("sample odd.xmlbif -n 200 --seed 0").table)
    assert list(again)[:2] == ["'=v", "NA"]
    assert set(again["NA"]) == {*states[:6], "'=1+1", "-2", "'-x", "'@é"}


def test_an_output_never_replaces_an_input(run, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("lung\nyes\n")
    assert "it is the input" in run("query asia --cases cases.csv -o cases.csv").status
    assert cases.read_text() == "lung\nyes\n"


def test_a_command_that_declares_nothing_still_cannot_replace_what_it_read(run, monkeypatch):
    def copy(source: Path, target: Path):
        text = source.read_bytes()
        with atomic_write(target) as file:
            file.write(text.upper())

    monkeypatch.setattr(app, "registered_commands", [])
    app.command()(copy)
    Path("a").write_text("kept")
    assert (run("copy a b").status, run("copy b c").status, run("copy a b").status) == (0, 0, 0)
    assert "it is the input" in run("copy a a").status
    assert Path("a").read_text() == "kept"


@pytest.mark.parametrize("count", ["1e3", "1E+03", "0.1e4", "1000.0", "1_000", "1,000"])
def test_a_count_can_be_spelt_in_the_usual_ways(run, count):
    assert len(run(f"sample asia -n {count} --seed 0").table) == 1000


@pytest.mark.parametrize("count", ["1.5", "1e-3", "1.000", "1,5", "inf", "1e999999999", "''"])
def test_anything_else_is_no_count(run, count):
    result = run(f"sample asia -n {count} --seed 0")
    assert (result.status, result.out, "--num-draws" in result.err) == (2, "", True)


def test_a_seed_is_printed_only_for_an_answer_that_rests_on_draws(run):
    Path("cases.csv").write_text("xray\nyes\n")
    assert run(f"query asia {SEEN}").err == run("query asia --cases cases.csv").err == ""
    drawn = run("query asia --method forward")
    assert run(f"query asia --method forward --seed {drawn.err.split()[1]}").out == drawn.out
    assert run("query asia --method forward --max-draws 100").err.startswith("seed: ")


def test_max_draws_holds_for_each_case(run):
    Path("cases.csv").write_text("xray\nyes\n")
    command = "query asia --cases cases.csv --memory-budget 100 --seed 0"
    assert run(command).table.status.tolist() == ["ok"]
    assert run(f"{command} --max-draws 50").table.status.tolist() == ["unreliable"]


def test_several_evidence_files_all_count(run):
    Path("a.json").write_text('{"xray": "yes"}')
    Path("b.json").write_text('{"dysp": "yes"}')
    assert "0.621253" in run("query asia --evidence-file a.json --evidence-file b.json").out


def test_untrusted_draws_fail_unless_they_are_allowed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(WeightSums, "verdict", js.Verdict(False, "Too few."))
    command = f"sample asia -n 50 {SEEN} --method importance --max-draws 50 --seed 0"
    assert "--allow-partial" in run(f"{command} -o rows.csv").status
    assert list(tmp_path.iterdir()) == []
    allowed = run(f"{command} --allow-partial")
    assert (allowed.status, len(allowed.table), allowed.err.count("warning:")) == (0, 50, 1)


def test_rows_that_are_mostly_repeats_come_with_a_warning(run):
    result = run(f"sample asia -n 50 {SEEN} --method importance --max-draws 5 --seed 0")
    assert result.err.startswith("warning: 50 rows are worth only 5 independent draws")


def test_the_help_states_the_librarys_methods_and_budget(run):
    shown = " ".join(run("query --help").out.split())
    assert f"{', '.join(METHODS[:-1])} or {METHODS[-1]}." in shown
    assert f"[default: {MEMORY_BUDGET / 2**30:g}G]" in shown


def test_query_prints_json_text_or_a_table(run, tmp_path):
    (tmp_path / "seen.json").write_text('{"xray": "yes"}')
    command = "query asia -t lung --evidence-file seen.json -e dysp=yes --seed 0"
    answer = json.loads(run(f"{command} --json").out)
    assert answer["method"] == "exact"
    assert answer["marginals"] == {"lung": pytest.approx({"yes": 0.6213, "no": 0.3787}, abs=1e-4)}
    assert answer["stderr"] == {"lung": {"yes": 0, "no": 0}}
    assert run(command).out.split()[:3] == ["lung", "yes", "0.621253"]
    run(f"{command} -o answer.csv")
    assert pd.read_csv("answer.csv").probability[0] == pytest.approx(0.621253, abs=1e-6)


def test_explain_gives_one_case_or_a_table(run, tmp_path):
    best = json.loads(run("explain asia -e xray=yes --do smoke=yes --json").out)
    assert (best["method"], best["states"]["lung"]) == ("exact", "yes")
    assert best["log_weight"] == pytest.approx(math.log(0.99 * 0.99 * 0.1 * 0.6 * 0.98 * 0.9))
    assert run("explain asia -t bronc -e dysp=yes").out.split()[:2] == ["bronc", "yes"]
    (tmp_path / "cases.csv").write_text("xray,smoke\nyes,yes\nno,\n")
    run("explain asia --cases cases.csv -t lung -o best.csv")
    assert pd.read_csv("best.csv")["lung"].tolist() == ["yes", "no"]
    run("explain asia -o best.csv")
    assert pd.read_csv("best.csv")["lung"].tolist() == ["no"]


def test_an_intervention_leaves_its_causes_alone(run):
    marginals = json.loads(run("query asia --do lung=yes --json").out)["marginals"]
    assert (marginals["smoke"]["yes"], marginals["xray"]["yes"]) == pytest.approx((0.5, 0.98))


@pytest.mark.filterwarnings("ignore::jaxsample.FileWarning")
def test_a_uai_model_is_named_by_numbers(run):
    js.save(web().net, "web.uai")
    marginals = json.loads(run("query web.uai -t 0 -e 7=1 --json").out)["marginals"]
    expected = web().posterior({"f": "f1"}).table("e")
    assert marginals == {"0": pytest.approx(dict(zip("012", expected, strict=True)))}


def test_an_untrusted_answer_fails_unless_it_is_allowed(run):
    command = "query asia --method forward --max-draws 100 --json --seed 0"
    refused, allowed = run(command), run(f"{command} --allow-partial")
    assert "above the tolerance" in refused.status
    assert (refused.out, allowed.status, json.loads(allowed.out)["reliable"]) == ("", 0, False)
    assert allowed.err.startswith("warning:")


@pytest.mark.filterwarnings("ignore::jaxsample.FileWarning")
@pytest.mark.parametrize("command", ["query asia -t lung", "sample asia -n 1"])
def test_an_impossible_case_fails_the_command_but_spoils_no_other_row(run, tmp_path, command):
    (tmp_path / "cases.csv").write_text("lung,either\n,yes\nyes,no\n,\n")
    result = run(f"{command} --cases cases.csv")
    assert result.table.status.tolist() == ["ok", "impossible", "ok"]
    assert "1 of 3 cases" in result.status
    assert run(f"{command} --cases cases.csv --allow-partial").status == 0


def test_an_intervention_overrules_a_column_of_cases(run):
    Path("cases.csv").write_text("lung,either\nno,\nno,yes\nno,no\n")
    result = run("query asia --cases cases.csv --do lung=yes -t xray")
    assert result.table["xray=yes"][:2].astype(float).tolist() == pytest.approx([0.98, 0.98])
    assert "1 of 3 cases" in result.status
    assert "after the intervention on lung" in result.status


@pytest.mark.parametrize("source", ["csv", "labels", "range"])
def test_cases_in_pieces_give_the_librarys_results_beside_their_ids(run, monkeypatch, source):
    key = jax.random.key(3)
    cases = js.forward(key, ASIA, 30).to_pandas()[["xray", "smoke", "lung"]]
    cases.insert(0, "visit", pd.array([*range(29), None], "Int64"))
    cases.insert(1, "note", [None] * 20 + [f"n,{n}" for n in range(10)])
    if source == "csv":
        cases.to_csv(path := "cases.csv", index=False)
    else:
        labels = pd.Index(list("abc") * 10) if source == "labels" else pd.RangeIndex(100, 160, 2)
        (cases := cases.set_axis(labels.rename("who"))).to_parquet(path := "cases.parquet")
    monkeypatch.setattr("jaxsample.cli.cases._CELLS_PER_PIECE", 130)
    monkeypatch.setattr("jaxsample.formats.tables._CELLS_PER_BATCH", 60)
    for command, whole in [
        ("query", js.query_cases(key, ASIA, cases).to_pandas()),
        ("sample -n 2", js.impute(key, ASIA, cases, 2)),
        ("explain", js.most_probable(key, ASIA, cases=cases)),
        ("predict -t lung", js.predict(key, ASIA, cases, "lung", probability=True)),
    ]:
        whole = whole.reset_index(drop=source == "csv").astype(object)
        for output, read in [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]:
            assert run(f"{command} asia --cases {path} --seed 3 -o {output}").status == 0
            found = read(output).astype(object)
            assert found.columns.tolist() == whole.columns.tolist()
            for name in whole:
                mine, theirs = (t[name].dropna().to_dict() for t in (found, whole))
                assert mine == pytest.approx(theirs), name


def test_info_lists_states_and_parents(run):
    assert "dysp yes, no | bronc, either" in " ".join(run("info asia").out.split())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("query missing.bif", "missing.bif"),
        ("query aisa", "asia"),
        ("query asia -e xray", "VAR=STATE"),
        ("query asia -e xrey=yes", "first: 'xray'"),
        ("query asia -e xray=yes -e xray=no", "both"),
        ("query asia -e lung=yes -e either=no", "proved impossible"),
        ("predict asia --cases cases.csv -t lung -t tub", "one --target"),
        ("query asia --method magic", "'exact'"),
        ("query asia --method exact --memory-budget 16", "memory.budget"),
        ("query asia --memory-budget lots", "500M"),
        ("query asia --json -o a.csv", "cannot be combined"),
        ("learn asia c.csv -o a.bif --confidence 0.9", "--intervals"),
        ("query asia --seed -1", "--seed"),
        ("sample asia -n -5", "whole number"),
        ("sample asia -n 100000000000000", "too large"),
        ("sample asia -n 5 --method forward -e xray=yes", "no evidence"),
        ("sample asia -n 5 --method rejection -e lung=yes -e either=no", "proved impossible"),
        ("sample asia -n 5 -o a.xlsx", "format"),
        ("sample asia -n 5 -o missing/a.csv", "Cannot write"),
    ],
)
def test_a_mistake_is_one_message_and_no_output(run, tmp_path, command, cause):
    result = run(command)
    assert result.status.startswith("error: ")
    assert pd.Series(result.status).str.contains(cause).item()
    assert (result.out, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.slow
def test_anneal_reports_the_objective_of_an_edge_list(run, tmp_path):
    (tmp_path / "ring.txt").write_text("5 5\n1 2 1\n2 3 2\n3 4 3\n4 5 4\n5 1 5\n")
    (tmp_path / "pair.qubo").write_text("0 0 -1\n1 1 -2\n0 1 5\n")
    assert json.loads(run("anneal ring.txt --seed 0 --json").out)["cut"] == 14
    (tmp_path / "ring.csv").write_text("source,target\n0,1\n1,2\n2,3\n3,4\n4,0\n")
    assert json.loads(run("anneal ring.csv --seed 0 --json").out)["cut"] == 4
    assert run("anneal pair.qubo --seed 0 -o best.csv").out.splitlines()[1] == "qubo: -2"
    assert pd.read_csv("best.csv")["qubo"].tolist() == [-2] * 16


def test_evidence_against_an_intervention_is_refused_in_its_name(key):
    cause = "smoke='yes' is impossible after the intervention"
    with pytest.raises(SystemExit, match=cause):
        main(["query", "asia", "-e", "smoke=yes", "--do", "smoke=no"])
    with pytest.raises(js.ImpossibleEvidenceError, match=cause):
        js.query(key, js.load("asia"), evidence={"smoke": "yes"}, do={"smoke": "no"})
