"""Variables and states from the cells of a table."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsample as js
from jaxsample.learning.coding import code_cases

ROWS = np.arange(60)
LUNG = js.BayesNet([js.Node("lung", ["yes", "no"], [0.5, 0.5])])


def test_a_frame_and_its_file_give_the_same_states_codes_and_weights(tmp_path):
    frame = pd.DataFrame(
        {
            "patient_id": [7, 3, 9, 4],
            "smoke": ["yes ", "no", "?", "yes"],
            "stage": [10, None, 2, 2],
            "remark": [None] * 4,
            "NumCases": [1, 2, 0, 1.5],
        }
    )
    frame.to_csv(tmp_path / "cases.csv", index=False)
    for cases in frame, tmp_path / "cases.csv":
        coded = code_cases(cases)
        assert coded.domain.names == ("smoke", "stage")
        assert repr(coded.domain.states) == "(('no', 'yes'), (2, 10))"
        assert coded.codes.tolist() == [[1, 0, -1, 1], [1, -1, 0, 0]]
        assert coded.weights.tolist() == [1, 2, 0, 1.5]
        assert coded.others.columns.tolist() == ["patient_id", "remark", "NumCases"]


@pytest.mark.filterwarnings("error")
def test_a_column_that_may_have_lost_a_state_to_pandas_is_named(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("harm,age\n" + "None,old\nmild,NA\nNone,young\nNA,old\nsevere,old\n" * 5)
    assert code_cases(path).domain.states[0] == ("None", "mild", "severe")
    code_cases(pd.read_csv(path, keep_default_na=False))
    pd.read_csv(path).to_parquet(tmp_path / "cases.parquet")
    for lost in pd.read_csv(path), tmp_path / "cases.parquet":
        with pytest.warns(js.FileWarning, match="'harm' is 60% blank"):
            code_cases(lost)


def test_saved_draws_keep_a_state_that_looks_missing(key, tmp_path):
    draws = js.forward(key, js.BayesNet([js.Node("region", ["NA", "EU"], [0.7, 0.3])]), 50)
    draws.save(tmp_path / "draws.parquet")
    coded = code_cases(tmp_path / "draws.parquet")
    assert coded.domain.states == (("NA", "EU"),)
    assert (draws.values == coded.codes.T).all()


@pytest.mark.parametrize("title", [" NumCases ", "Num cases", "num_cases"])
def test_the_column_of_weights_is_found_however_it_is_spelt(tmp_path, title):
    (path := tmp_path / "cases.csv").write_text(f"lung,xray,{title}\nyes,no,30\nno,no,1.5\n")
    assert code_cases(path).weights.tolist() == [30, 1.5]
    fit = js.learn(jax.random.key(0), LUNG, path)
    assert fit.mean().table("lung") == pytest.approx(np.array([31, 2.5]) / 33.5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("yes,no,1.200\nno,no,30", "may be 1.2 or 1200"),
        ("yes,no,1.234\nno,no,30", "may be 1.234 or 1234"),
        ("yes,no,12\nno,no,30\nTotal,,42", "last row holds the sum|'Total' is not a state"),
    ],
)
def test_doubtful_weights_are_refused(tmp_path, rows, cause):
    (path := tmp_path / "cases.csv").write_text(f"lung,xray,NumCases\n{rows}")
    for structure in LUNG, [("lung", "xray")]:
        with pytest.raises(js.JaxsampleError, match=cause):
            js.learn(jax.random.key(0), structure, path)


def test_declared_categories_keep_their_order_and_their_unseen_states():
    frame = pd.DataFrame({"size": pd.Categorical(["big", "NA"], ["small", "big", "NA"])})
    frame["band"] = pd.cut([1, 3], [0, 2, 4])
    assert code_cases(frame).domain.states == (("small", "big", "NA"), ("(0, 2]", "(2, 4]"))


@pytest.mark.parametrize(
    "ids",
    [
        ROWS[::-1] + 1001,
        [f"p{row}" for row in ROWS],
        [f"09:{max(row, 1):02}" for row in ROWS],
        [("", "no", f"I waited {row} minutes")[row % 3] for row in ROWS],
    ],
)
def test_ids_times_and_remarks_are_no_variables(ids):
    assert code_cases(pd.DataFrame({"who": ids, "odd": ROWS % 2})).domain.names == ("odd",)


@pytest.mark.parametrize(
    ("columns", "variables", "message"),
    [
        ({"x": []}, None, "is empty"),
        ({"income": ROWS**2}, None, "60 distinct numbers.*qcut"),
        ({"height": ROWS[:12] + 0.5}, None, "12 distinct numbers"),
        ({"town": [f"t{row % 300}" for row in range(900)]}, None, "300 distinct values"),
        ({"id": ROWS}, None, "No column is a variable"),
        ({"id": ROWS}, ["id"], "60 distinct numbers"),
        ({"x": [None]}, ["x"], "no filled cell"),
        ({"smoke": [1]}, ["smokes"], "not a column.*'smoke'"),
    ],
)
def test_what_cannot_be_a_variable_is_refused_by_name(columns, variables, message):
    with pytest.raises(js.ArgumentError, match=message):
        code_cases(pd.DataFrame(columns), variables)


def test_states_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(js.FileWarning, match="'Yes' and 'yes'"):
        code_cases(pd.DataFrame({"smoke": ["yes", "Yes", "no"]}))


def test_a_state_that_pandas_read_as_a_blank_is_counted(tmp_path):
    (path := tmp_path / "survey.csv").write_text("age,pain\nold,None\nold,Mild\nyoung,None\n")
    key, arcs = jax.random.key(0), [("age", "pain")]
    assert "at random: pain (2)." in str(js.learn(key, arcs, pd.read_csv(path)).verdict)
    fit = js.learn(key, arcs, path)
    assert "Blanks" not in str(fit.verdict)
    assert fit.table("pain").columns.tolist() == ["Mild", "None"]
