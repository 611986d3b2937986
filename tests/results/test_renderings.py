"""What models, draws and answers look like in a terminal and in a notebook."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsample as js
from jaxsample.core.display import html_table, shortened

OUR_TAGS = {"div", "b", "table", "thead", "tbody", "tr", "th", "td", "small", "span", "br"}


def parsed(page):
    root = ElementTree.fromstring(page.replace("<br>", "<br/>"))
    assert {element.tag for element in root.iter()} <= OUR_TAGS
    # MathJax looks for its marks within one run of text.
    assert all(len(text) == 1 for text in root.itertext() if "$" in text or "\\" in text)
    return root


def table_of(thing):
    rows = parsed(thing._repr_html_()).iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.text(st.sampled_from("<>&\"'$\\(/b; é"), max_size=12))
def test_any_text_stays_text(text):
    assert "".join(parsed(html_table(text, [text], [[text]], text)).itertext()) == 4 * text


def test_a_name_is_shown_on_one_short_line_that_keeps_its_end():
    assert shortened("a\x1b[2J\nb") == "a\\x1b[2J\\nb"
    assert [shortened("abcdefgh", most) for most in (5, 6, 8)] == ["ab…gh", "abc…gh", "abcdefgh"]


def test_a_network_lists_states_and_parents(pair):
    assert repr(pair) == "<BayesNet of 2 variables and 6 table entries: $a^$ <b>, =b/c>"
    assert table_of(pair) == [
        ["variable", "states", "parents"],
        ["$a^$ <b>", "$\\x$, NA", ""],
        ["=b/c", "01, <script>", "$a^$ <b>"],
    ]


def test_a_large_network_shows_its_start_and_says_so():
    grid = js.ising_grid(15, periodic=False)
    assert repr(grid).endswith("s0_5 and 219 more>")
    assert table_of(grid)[2] == ["s0_1", "-1, 1", "s0_0, s0_2, s1_1"]
    assert "The first 12 of 225 variables." in grid._repr_html_()


def test_draws_show_their_first_rows_and_their_verdict(draws):
    header, *rows = table_of(draws)
    first = draws.to_pandas().head(5)
    assert header == list(first.columns)
    assert [row[:2] for row in rows] == first.iloc[:, :2].to_numpy().tolist()
    assert draws.verdict.message in repr(draws)
    assert draws.verdict.message in draws._repr_html_()


def test_no_draws_are_a_header_alone(key, pair):
    assert table_of(js.sample(key, pair, 0)) == [list(pair.variables)]


def test_what_cannot_be_trusted_says_so_first(key, pair, stuck):
    assert repr(stuck).startswith("<UNRELIABLE Samples")
    rough = js.query(key, pair, method="forward", max_draws=100, allow_partial=True)
    for thing in (stuck, rough):
        assert next(parsed(thing._repr_html_()).itertext()).startswith("UNRELIABLE")


def test_an_answer_shows_the_posterior_and_the_evidence(key, pair):
    answer = js.query(key, pair, evidence={"=b/c": "01"})
    assert table_of(answer)[1:] == [
        ["$a^$ <b>", "$\\x$", "0.903226", ""],
        ["", "NA", "0.096774", ""],
    ]
    assert "given =b/c=01" in answer._repr_html_()


def test_an_answer_keeps_the_likeliest_of_many_states_and_shows_none_as_0(key):
    row = np.full(1000, 1e-9)
    row[700] += 1 - row.sum()
    answer = js.query(key, js.BayesNet([js.Node("x", range(1000), row)]))
    lines = [line.split() for line in repr(answer).splitlines()]
    assert lines[0] == ["x", "0", "1.00e-09"]
    assert lines[11:13] == [["700", "0.999999"], ["...", "and", "988", "less", "likely"]]
    assert len(list(answer.lines())) == 1002


@pytest.mark.parametrize("label", ["<i>", 7])
def test_answers_for_cases_show_each_case(key, pair, label):
    answers = js.query_cases(key, pair, pd.DataFrame({"=b/c": ["01"]}, [label]), "$a^$ <b>")
    assert table_of(answers)[1] == [str(label), "ok", "0.9032", "0.09677"]


def test_every_result_says_what_it_rests_on(key, pair, runs, stuck):
    dense = js.HybridNet([js.Gaussian("x"), js.Gaussian("y", slopes={"x": 1})])
    for basis, result in [
        ("exact", js.query(key, pair)),
        ("bounded", js.query(key, pair, method="forward")),
        ("bounded", runs["resampled"]),
        ("unbounded", js.importance(key, dense, 500, evidence={"y": 1}, proposal="prior")),
        ("chains", stuck),
    ]:
        assert result.basis == basis
        assert all(f"basis: {basis}" in text for text in (repr(result), result._repr_html_()))
