"""The reader of tables, against the `csv` module as a writer, and with no model at hand."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from format_oracles import ABC, quick
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsample.continuous.filter.observations import Observations
from jaxsample.core.errors import FileError, TooLargeError
from jaxsample.formats import delimited, load_cases, load_table, stream_cases, tables
from jaxsample.formats.parsing import FileWarning
from jaxsample.models.variables import Variables

CELLS = st.text('ab é,;\t"\n', max_size=4) | st.sampled_from(["x", "y"])


def rows_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@settings(quick, max_examples=120)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.sampled_from([16, 2**20]),
)
def test_any_cells_come_back_with_their_lines(tmp_path_factory, rows, separator, quoting, block):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    for row in ["pqr", *rows]:
        lines.append(1 + text.getvalue().count("\n"))
        writer.writerow(row)
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_LENGTH", block)
        found = tables.concatenated(b.frame for b in tables.read_parts(path, "pqr".__contains__))
    assert [tuple(cell or "" for cell in row) for row in rows_of(found)] == rows
    assert found.index.tolist() == lines[1:]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_batches_add_up_to_the_whole_table(tmp_path, monkeypatch, suffix):
    frame = pd.DataFrame({"id": range(60), "b": ["b2"] * 20 + [None] * 30 + ["b0"] * 10})
    path = tmp_path / f"cases{suffix}"
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    whole = load_cases(path, ABC)
    assert rows_of(whole) == rows_of(frame)
    monkeypatch.setattr(delimited, "_BLOCK_LENGTH", 40)
    monkeypatch.setattr(tables, "_CELLS_PER_BATCH", 20)
    assert len(list(stream_cases(path, ABC))) > 5
    pd.testing.assert_frame_equal(load_cases(path, ABC), whole)
    assert rows_of(load_table(path)) == rows_of(frame)


def test_a_fault_in_a_late_batch_has_its_line(file_of, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_LENGTH", 40)
    text = "a,note\n" + "a0,\n" * 30 + 'a1,"two\nlines"\n\n' + "a0,\n" * 30 + "a2,\n"
    with pytest.raises(FileError, match="line 65: 'a2' is not a state"):
        load_cases(file_of(".csv", text), ABC)


def test_an_endless_row_is_refused(file_of, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_LENGTH", 40)
    monkeypatch.setattr(delimited, "MAX_ROW_LENGTH", 100)
    with pytest.raises(TooLargeError, match="limit of 100"):
        load_table(file_of(".csv", "a" * 200))


@pytest.mark.parametrize(
    "text",
    [
        "zip,age,harm\n007,10,None\n12,9,NA\n12,?,mild\n",
        "Survey, 2020;;\n;;\nzip;age;harm\n007;10;None\n12;9;\n12;; mild \n",
        "A survey of some harms in 2020\nzip\tage\tharm\n007\t10\tNone\n12\t9\t*\n12\t\tmild",
        'zip  age harm\n007  10  "None"\n12   9   NA\n12   NA  mild\n',
    ],
)
def test_a_table_needs_no_model(file_of, text):
    table = load_table(file_of(".txt", text))
    assert table.columns.tolist() == ["zip", "age", "harm"]
    assert rows_of(table) == [["007", 10, "None"], ["12", 9, None], ["12", None, "mild"]]
    assert table["age"].cat.categories.tolist() == [9, 10]


def test_a_decimal_comma_is_read_unless_it_could_part_thousands(file_of):
    assert rows_of(load_table(file_of(".csv", "a;b\n1,5;1,500\n2;2"))) == [[1.5, "1,500"], [2, "2"]]


@pytest.mark.parametrize(("line", "heading"), [(2, ",m/s"), (2, "(kind),1/h"), (3, "sky, wind")])
def test_units_and_repeats_of_the_header_are_no_cases(file_of, line, heading):
    lines = ["sky,wind", "caf\u00e9,2", "cafe\u0301,3.5", "dull,2"]
    lines.insert(line - 1, heading)
    with pytest.warns(FileWarning, match=f"line {line}: .* left out"):
        table = load_table(file_of(".csv", "\n".join(lines)))
    assert rows_of(table) == [["caf\u00e9", 2], ["caf\u00e9", 3.5], ["dull", 2]]
    assert len(table["sky"].cat.categories) == 2


@pytest.mark.parametrize("first", ["fine,<1", "dull,none", "fine,NA"])
def test_an_odd_first_case_is_not_taken_for_units(file_of, first):
    assert len(load_table(file_of(".csv", f"sky,wind\n{first}\ndull,2\nwet,3\nwet,2"))) == 4


def test_one_column_of_phrases_is_not_split(file_of):
    table = load_table(file_of(".csv", "wind\nlight breeze\nno wind\ncalm, mostly\nfull gale\n"))
    assert table["wind"].tolist() == ["light breeze", "no wind", "calm, mostly", "full gale"]


@pytest.mark.parametrize(("text", "cause"), [("\n", "empty"), ("a,a\n1,2", "two columns")])
def test_a_table_without_a_model_is_refused_by_cause(file_of, text, cause):
    with pytest.raises(FileError, match=cause):
        load_table(file_of(".csv", text))


def test_a_sequence_may_come_from_a_table(file_of):
    domain = Variables(("level", "regime"), ((), ("calm", "wild")))
    table = load_table(file_of(".csv", "day;level;regime\nMo;1,5;wild\nTu;NA;calm\nWe;2;?"))
    typed = {"level": ["1.5", "NA", "2"], "regime": ["wild", "calm", "?"]}
    for series in (table.set_index("day"), typed):
        found = Observations(domain, series).rows(range(3))
        np.testing.assert_array_equal(found, [[1.5, 1], [np.nan, 0], [2, np.nan]])
