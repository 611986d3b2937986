import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
from format_oracles import ABC, networks, quick
from hypothesis import given
from hypothesis import strategies as st

from jaxsample.core.errors import JaxsampleError
from jaxsample.formats import (
    FileWarning,
    cases_from_frame,
    load_cases,
    load_evidence,
    save_evidence,
)
from jaxsample.models.markov import MarkovNet

pytestmark = pytest.mark.filterwarnings("error::jaxsample.formats.FileWarning")

NET = MarkovNet(
    {
        "smoke": ["yes", "no"],
        "CO2": ["<7.5", ">=7.5", "a, b"],
        "odd": ["NA", "None", "TRUE", "01", "1", "=x", "-y", "'-y"],
        "spin": [1, 0, -1],
        "flag": [True, False],
        "cased": ["low", "LOW"],
    },
    [],
)
NUMBERED = MarkovNet({name: ["0", "1", "2"] for name in "012"}, [])


def cells(frame):
    return {name: [None if pd.isna(c) else c for c in frame[name].tolist()] for name in frame}


@pytest.mark.parametrize(
    "text",
    [
        "smoke=yes\nCO2=>=7.5\n",
        "# ward 3, bed 2\n\n smoke = YES \r\n# again\nco2 = >=7.5\nspin=\n",
        "smoke,yes\nCO2,>=7.5",
        "\ufeffvariable;state\r\nsmoke;yes\r\n;\r\nCO2;>=7.5\r\n",
        'Findings, 3 May\n\n"Variable"\t"State"\n"smoke"\t"yes"\n"CO2"\t">=7.5"\n',
        "Findings\nsmoke,yes,\nCO2,>=7.5,\nodd,,\n",
        "CO2,smoke\n>=7.5,yes\n",
        "id CO2  smoke spin\n17 >=7.5 yes  *\n",
        "yes,smoke\n>=7.5,CO2\n",
        "State;Remark;Variable\nyes;daily;smoke\n>=7.5;;CO2\nNA;;spin",
        "Ward 3;;\n;;\nsmoke;odd;co2\nYes;;>=7.5\n;;\n",
        '{"smoke": "Yes", "CO2": ">=7.5", "odd": null}',
    ],
)
def test_evidence_as_people_save_it(file_of, text):
    assert load_evidence(file_of(".txt", text), NET) == {"smoke": "yes", "CO2": ">=7.5"}


def test_json_evidence_may_be_typed_a_choice_or_soft(file_of):
    text = '{"spin": 0, "flag": false, "odd": ["na", "01"], "smoke": {"YES": 0.4, "no": 0.6}}'
    found = load_evidence(file_of(".json", text), NET)
    assert found == {
        "spin": 0,
        "flag": False,
        "odd": {"NA", "01"},
        "smoke": {"yes": 0.4, "no": 0.6},
    }
    assert found["flag"] is False


@pytest.mark.parametrize("text", ["2 1 2 0 1", "1\n2 1 2 0 1\n", "2\n1 2\n0 1\n", "1 2 1 2 0 1"])
def test_uai_evidence_with_and_without_a_count_of_sets(file_of, text):
    assert load_evidence(file_of(".uai.evid", text), ABC) == {"b": "b2", "a": "a1"}


def test_uai_evidence_may_be_empty_or_hold_many_cases(file_of):
    assert load_evidence(file_of(".evid", "0"), ABC) == {}
    assert load_evidence(file_of(".evid", "1\n0"), ABC) == {}
    assert load_evidence(file_of(".evid", "1\n1 0"), ABC) == {"b": "b0"}
    with pytest.warns(FileWarning, match="line 2: .*ignored"):
        assert load_evidence(file_of(".evid", "0\n2 0"), ABC) == {}
    many = file_of(".evid", "2\n1 0 1\n2 2 0 0 0\n")
    assert cells(load_cases(many, ABC)) == {"a": ["a1", "a0"], "c": [None, "c0"]}
    with pytest.raises(JaxsampleError, match="one case, but found 2"):
        load_evidence(many, ABC)


def test_the_lines_tell_several_sets_from_one_of_as_many_numbers(file_of):
    for text in ("2\n1 0 1\n0\n", "c two sets\n2\n1\n0 1\n0"):
        assert cells(load_cases(file_of(".evid", text), ABC)) == {"a": ["a1", None]}
    assert load_evidence(file_of(".evid", "2\n1 0 1 0"), ABC) == {"b": "b0"}
    with pytest.raises(JaxsampleError, match="findings or sets"):
        load_cases(file_of(".evid", "2\n1\n0\n1\n0"), ABC)


def test_saved_evidence_is_by_position(tmp_path):
    save_evidence({"c": "c0", "b": "b2"}, ABC, tmp_path / "abc.evid")
    assert (tmp_path / "abc.evid").read_text() == "2 1 2 2 0\n"
    with pytest.raises(JaxsampleError, match="cannot hold the finding on 'b'"):
        save_evidence({"b": {"b0", "b1"}}, ABC, tmp_path / "abc.evid")


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".txt", "smokr=yes\nspin=1", "line 1: 'smokr' is not a variable.*first: 'smoke'"),
        (".txt", "Title\nsmokr,yes\nspin,1", "line 2: 'smokr' is not a variable"),
        (".csv", "variable,state\nsmokr,yes\nspin,1", "line 2: 'smokr' is not a variable"),
        (".txt", "smokr=yes", "line 1: .*'smokr' is not a variable.*first: 'smoke'"),
        (".txt", "smoke yes\nspin=1", "line 1: .*'smoke yes'"),
        (".txt", "spin=1\nsmoke=yse", "line 2: 'yse' is not a state of 'smoke'.*first: 'yes'"),
        (".txt", "spin=1\nsmoke", "line 2: Expected a variable and its state"),
        (".txt", "spin=1\nspin=0", "line 2: 'spin' is given twice"),
        (".txt", "", "Expected the name of a variable"),
        (".csv", "smoke,spin\nyes,1\nno,0", "one case, but found 2"),
        (".csv", "smoke,spin\nyes,2", "line 2: '2' is not a state of 'spin'"),
        (".csv", "smoke,spni\nyes,1", "'spni' is not a variable.*first: 'spin'"),
        (".csv", "smoke=yes".encode("utf-16"), "UTF-8"),
        (".json", '{"smoke": "yes",\n}', r"line \d: Expected JSON"),
        (".json", '{"spin": 1, "spin": 0}', "'spin' is given twice"),
        (".json", '{"spin": 1, "Spin": 0}', "one variable twice"),
        (".json", '{"spin": true}', "True is not a state"),
        (".json", '{"smoke": [0, 1]}', "soft evidence"),
        (".json", '{"smoke": {"yes": 1}}', "No weight"),
        pytest.param(
            ".json", f'{{"flag": {{"true": {10**400}, "false": 1}}}}', "finite", id="huge"
        ),
        (".json", '["smoke"]', "JSON object"),
        pytest.param(".json", "[" * 200_000, "nested too deeply", id="deep"),
        (".evid", "1 0 2", "line 1: Expected a state of variable 0 from 0 to 1"),
        (".evid", "1 6 0", "Expected a variable from 0 to 5"),
        (".evid", "2 0 1 1", "the end of the file"),
        (".evid", "2 0 1 0 0", "given twice"),
    ],
)
def test_bad_evidence_is_named(file_of, suffix, text, message):
    with pytest.raises(JaxsampleError, match=rf"file\{suffix}.*{message}"):
        load_evidence(file_of(suffix, text), NET)


def test_a_table_that_reads_both_ways_is_refused(file_of):
    with pytest.raises(JaxsampleError, match="VAR=STATE"):
        load_evidence(file_of(".csv", "0,1\n2,0"), NUMBERED)
    for text in ("0=1\n2=0", "variable,state\n0,1\n2,0", "state,variable\n1,0\n0,2"):
        assert load_evidence(file_of(".csv", text), NUMBERED) == {"0": "1", "2": "0"}


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".csv", 'smoke,CO2\nyes,"a, b"\n,<7.5\nno,\n'),
        (".csv", "\ufeffCO2;smoke\r\na, b;yes\r\n<7.5;\r\n;no"),
        (".tsv", "Ward 3, May\n\n Smoke \tco2\t\nYES \t A,  B\t\n\n \t<7.5\t\nno\t\n  \n"),
        (".csv", 'sep=,\r,smoke,CO2\r, "yes","a, b"\r,,<7.5\r,no,\r'),
        (".txt", 'On smoke and more\nsmoke   CO2\n yes\t"a, b"\n?  <7.5\nno NA\n'),
        (".cas", '// ~->[CASE-1]->~\nsmoke\tCO2\nyes\t\t"a, b" // first\n*\t\t<7.5\nno\t*\n'),
        (".csv.gz", gzip.compress(b"smoke|CO2\nyes|a, b\n|<7.5\nno|\n")),
    ],
    ids=range(7),
)
def test_cases_as_people_save_them(file_of, suffix, text):
    frame = load_cases(file_of(suffix, text), NET)
    assert list(cells(frame).items()) == [
        ("smoke", ["yes", None, "no"]),
        ("CO2", ["a, b", "<7.5", None]),
    ]
    assert tuple(frame["CO2"].cat.categories) == NET.states("CO2")


def test_a_cell_is_a_name_and_never_a_position_a_formula_or_a_missing_value(file_of):
    rows = ["NA,0,TRUE", "None,1.0,false", "TRUE,-1,", "01,,", "1,,", "'=x,,", "'-y,,", "-y,,"]
    found = cells(load_cases(file_of(".csv", "\n".join(["odd,spin,flag", *rows])), NET))
    assert found["odd"] == ["NA", "None", "TRUE", "01", "1", "=x", "'-y", "-y"]
    assert (found["spin"][:3], found["flag"][:3]) == ([0, 1, -1], [True, False, None])


@pytest.mark.parametrize("text", ["smoke,spin\nyes,1\n,\nno,0\n\n", "smoke\nyes\n\nno\n\n"])
def test_a_blank_row_is_a_case_with_nothing_observed(file_of, text):
    with pytest.warns(FileWarning, match="line 3: Blank rows"):
        assert cells(load_cases(file_of(".csv", text), NET))["smoke"] == ["yes", None, "no"]


@pytest.mark.parametrize(
    ("text", "others"),
    [
        (
            "id,smoke,smoke notes\n007,yes,NA\n8,no,\n",
            {"id": ["007", "8"], "smoke notes": ["NA", None]},
        ),
        (
            ",smoke,dose,kg\n0,yes,1.50,70\n1,no,2,",
            {"Unnamed: 0": [0, 1], "dose": ["1.50", "2"], "kg": [70, None]},
        ),
        ('"smoke"  "n"\n"1" "yes" 0.5\n"2" "no" 2\n', {"Unnamed: 0": [1, 2], "n": [0.5, 2]}),
        ("n,smoke,n\na,yes,b\nc,no,d\n,,\n,,", {"n": ["a", "c"], "n_": ["b", "d"]}),
    ],
)
def test_other_columns_are_carried_as_they_were_written(file_of, text, others):
    found = cells(load_cases(file_of(".csv", text), NET))
    assert list(found.items()) == [*others.items(), ("smoke", ["yes", "no"])]


@pytest.mark.parametrize("state", ["None", "NA", "null", "nan", ""])
def test_a_state_that_pandas_took_for_missing_is_never_lost_quietly(file_of, state):
    net = MarkovNet({"harm": [state, "mild"], "a\nb": ["x"]}, [])
    path = file_of(".csv", f'harm,"a\nb"\n"{state}",x\nmild,x\n,x\n')
    expected = {"harm": [state, "mild", None], "a\nb": ["x"] * 3}
    assert cells(load_cases(path, net)) == expected
    assert cells(cases_from_frame(load_cases(path, net)[1:], net))["harm"] == ["mild", None]
    for dtype in (None, "category", "string"):
        with pytest.raises(JaxsampleError, match=f"'harm' .* {state!r}.*keep_default_na"):
            cases_from_frame(pd.read_csv(path, dtype=dtype), net)
    kept = cases_from_frame(pd.read_csv(path, keep_default_na=False), net)
    assert cells(kept)["harm"][:2] == [state, "mild"]


def test_a_lost_state_is_noticed_whatever_became_of_its_blanks(file_of):
    net = MarkovNet({"harm": ["None", "mild"], "a": ["x"]}, [])
    path = file_of(".csv", "harm,a\n" + "None,x\nmild,x\n" * 10)
    for lost in pd.read_csv(path, engine="pyarrow"), pd.read_csv(path).astype(str):
        with pytest.raises(JaxsampleError, match="never its state 'None'"):
            cases_from_frame(lost, net)


def test_a_lost_state_is_noticed_in_the_files_that_pandas_then_writes(tmp_path):
    net = MarkovNet({"harm": ["None", "mild"], "a": ["x"]}, [])
    lost = pd.DataFrame({"harm": [np.nan, "mild"] * 10, "a": "x"})
    lost.to_parquet(parquet := tmp_path / "lost.parquet")
    with pytest.raises(JaxsampleError, match=r"'harm' .* 'None'.*keep_default_na"):
        load_cases(parquet, net)
    lost.to_csv(tmp_path / "lost.csv")
    with pytest.warns(FileWarning, match="never its state 'None'"):
        load_cases(tmp_path / "lost.csv", net)
    for sound in lost.fillna("?"), lost.astype({"harm": pd.CategoricalDtype(net.states("harm"))}):
        sound.to_parquet(parquet)
        assert cells(load_cases(parquet, net))["harm"] == [None, "mild"] * 10


def test_ids_are_carried_even_under_a_name_like_a_variables():
    net = MarkovNet({"cause": ["x", "y"], "sign": ["x", "y"]}, [])
    frame = pd.DataFrame({"sign": ["x", "y", "x"], "case": [4, 5, 6]})
    assert cells(cases_from_frame(frame, net)) == {"case": [4, 5, 6], "sign": ["x", "y", "x"]}


def test_the_intervals_of_pandas_cut_are_states(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "age": pd.cut([50, 3, np.nan], [0, 18, 99])})
    net = MarkovNet({"age": frame["age"].cat.categories}, [])
    frame.to_csv(tmp_path / "cut.csv", index=False)
    for cases in (cases_from_frame(frame, net), load_cases(tmp_path / "cut.csv", net)):
        assert cells(cases)["age"] == ["(18, 99]", "(0, 18]", None]


def test_a_header_alone_holds_no_cases(file_of):
    assert load_cases(file_of(".csv", "smoke,spin\n"), NET).shape == (0, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nsmoke,spni\nyes,1", "line 2: 'spni' is not a variable.*first: 'spin'"),
        ("smoke,spin\nyes,1\n\nnoo,1", "line 4: 'noo' is not a state of 'smoke'.*first: 'no'"),
        ("smoke,spin\nNone,1", "line 2: .*A missing cell is blank"),
        ("smoke,spin\n{yes no},1", "line 2: .*uncertain findings"),
        ("id,smoking,spin\n1,no,1", "line 1: 'smoking' is not a variable.*'smoke'"),
        ("id,CO 2,spin\n1,,1", "line 1: 'CO 2' is not a variable.*'CO2'"),
        ("cased\nLow", "line 2: 'Low' is ambiguous.*'low' or 'LOW'"),
        ("odd\n1.0", "line 2: '1.0' is ambiguous.*'01' or '1'"),
        ("smoke,Smoke\nyes,no", "line 1: .*one variable twice"),
        ("smoke,spin\nyes,1\nno", "line 3: Expected 2 cells, but found 1"),
        ("smoke,spin\nyes,1,0", "line 2: Column 3 holds '0'"),
        ('smoke,spin\n"yes,1\nno,0', "line 2: "),
        ("yes,1\nno,0", "line 1: No column names a variable"),
        pytest.param("smoke\n" + "y" * 200_000, "line 2: .*not a state", id="long cell"),
        ("smoke\nyés".encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_cases_are_named(file_of, text, message):
    with pytest.raises(JaxsampleError, match=rf"file\.csv.*{message}"):
        load_cases(file_of(".csv", text), NET)


def test_a_users_frame_is_matched_by_name_and_keeps_its_index():
    columns = {"Spin": [0.0, np.nan, -1.0], "odd": [True, None, "NA"], "smoke": [" No", "", "yes"]}
    frame = cases_from_frame(pd.DataFrame(columns, index=[7, 8, 9]), NET)
    assert frame.index.tolist() == [7, 8, 9]
    assert cells(frame) == {
        "smoke": ["no", None, "yes"],
        "odd": ["TRUE", None, "NA"],
        "spin": [0, None, -1],
    }


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"smoke": ["yes", 0]}, index=["ann", "bo"]), "row bo: 0 is not a state"),
        (pd.DataFrame({"flag": [1]}), "1 is not a state of 'flag'"),
        (pd.DataFrame({"smoke": [["yes"]]}), "one state"),
        (pd.DataFrame({"smok": ["yes"]}), "first: 'smoke'"),
        ({"smoke": ["yes"]}, "DataFrame"),
    ],
)
def test_a_bad_frame_is_named(frame, message):
    with pytest.raises(JaxsampleError, match=message):
        cases_from_frame(frame, NET)


def test_parquet_may_be_typed_gzipped_or_broken(file_of):
    frame = pd.DataFrame({"spin": pd.array([-1, None], "Int8"), "flag": [False, True]})
    data = frame.to_parquet(compression="gzip")
    for suffix, content in [(".parquet.gz", data), (".parquet.gz", gzip.compress(data))]:
        found = cells(load_cases(file_of(suffix, content), NET))
        assert found == {"spin": [-1, None], "flag": [False, True]}
    with pytest.raises(JaxsampleError, match="as Parquet"):
        load_cases(file_of(".parquet", data[:-9]), NET)


NAMES = st.sampled_from(
    ["NA", "na", "None", "TRUE", "01", "1", "=x", "a,b", "a;b", '"q"', " é", "é"]
)


@pytest.mark.parametrize("separator", [",", ";", "\t", None])
@quick
@given(net=networks(NAMES, NAMES), seed=st.integers(0, 99))
def test_cases_that_pandas_saved_come_back(tmp_path_factory, separator, net, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp()
    codes = {name: random.integers(-1, len(net.states(name)), 5) for name in net.variables}
    frame = pd.DataFrame({v: pd.Categorical.from_codes(codes[v], net.states(v)) for v in codes})
    if separator:
        frame.to_csv(path := folder / "cases.csv", sep=separator, index=False)
    else:
        frame.to_parquet(path := folder / "cases.parquet")
    with warnings.catch_warnings(action="ignore", category=FileWarning):
        pd.testing.assert_frame_equal(load_cases(path, net), frame)
