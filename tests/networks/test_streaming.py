"""Chunks of draws, and the files that are written from them."""

import csv
import io
import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsample as js
from jaxsample.models.variables import Variables
from jaxsample.networks import sample as sampling
from jaxsample.results.export import write_draws, write_table
from jaxsample.results.frames import columns_frame

ASIA, SEEN = js.load("asia"), {"xray": "yes", "dysp": "yes"}
REQUESTS = [{}] + [
    {"evidence": SEEN, "method": method} for method in ("auto", "rejection", "importance", "gibbs")
]


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks of 16,384 draws of ASIA."""
    monkeypatch.setattr(sampling, "_BYTES_PER_CHUNK", 24 * 2**14)


def joined(chunks):
    return np.concatenate([chunk.values for chunk in chunks])


@pytest.mark.parametrize("options", REQUESTS)
@pytest.mark.parametrize("sizes", [[333, 333, 333, 1], [500, 500], [1000]])
def test_chunks_of_any_size_are_the_draws_of_sample(key, options, sizes):
    chunks = list(js.stream(key, ASIA, 1000, chunk_size=sizes[0], **options))
    assert list(map(len, chunks)) == sizes
    np.testing.assert_array_equal(joined(chunks), js.sample(key, ASIA, 1000, **options).values)
    assert chunks[0].stderr("xray").any() == (not options)


@pytest.mark.parametrize("method", ["importance", "gibbs"])
def test_a_long_stream_is_made_of_different_runs_from_the_posterior(key, small_chunks, method):
    """At five standard errors, allowing for repeats, the false-alarm rate is about 1e-6."""
    options = {"evidence": SEEN, "method": method}
    runs = list(js.stream(key, ASIA, 40_000, **options))
    assert list(map(len, runs)) == [16_384, 16_384, 7_232]
    assert (runs[0].values != runs[1].values).any()
    values = joined(js.stream(key, ASIA, 40_000, chunk_size=7_000, **options))
    np.testing.assert_array_equal(values, joined(runs))
    lung = values[:, ASIA.variables.index("lung")] == 0
    assert lung.mean() == pytest.approx(0.621253, abs=5 * np.sqrt(2 * 0.25 / 40_000))


@pytest.mark.parametrize("options", REQUESTS)
def test_memory_does_not_follow_the_number_of_draws(key, small_chunks, options):
    js.sample(key, ASIA, 1, **options)  # compiles
    tracemalloc.start()
    try:
        chunks = itertools.islice(js.stream(key, ASIA, 10**8, **options), 10)
        assert sum(map(len, chunks)) == 10 * 2**14
        assert tracemalloc.get_traced_memory()[1] < 2**25  # all the draws would take 800 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chunk_size": 0}, "chunk_size"),
        ({"evidence": {"xrey": "yes"}}, "'xray'"),
        ({"evidence": SEEN, "method": "forward"}, "no evidence"),
    ],
)
def test_bad_arguments_are_refused_before_the_first_chunk(key, options, cause):
    with pytest.raises(js.ArgumentError, match=cause):
        js.stream(key, ASIA, 10, **options)


NAMES = st.text('ab1é ,"\n\r\t;', max_size=3).filter(lambda name: not name.startswith(("\t", "\r")))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(NAMES, st.lists(NAMES, min_size=1, max_size=5, unique=True), min_size=1),
    st.lists(st.sampled_from([1, 300, 3000]), max_size=2),
    st.sampled_from([(".csv", ","), (".tsv", "\t")]),
)
def test_pythons_reader_finds_each_draws_names(tmp_path_factory, states, lengths, dialect):
    domain, rng = Variables.declare(states, states.values()), np.random.default_rng(0)
    chunks = [rng.integers(domain.sizes, size=(n, len(domain))).astype(np.uint8) for n in lengths]
    path = tmp_path_factory.getbasetemp() / f"draws{dialect[0]}"
    write_draws(domain, chunks, path)
    rows = list(csv.reader(io.StringIO(path.read_bytes().decode(), ""), delimiter=dialect[1]))
    named = [list(map(list.__getitem__, states.values(), row)) for c in chunks for row in c]
    assert rows == [list(states), *named]


@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
@pytest.mark.parametrize("count", [0, 1000])
def test_chunks_give_the_table_that_a_whole_frame_would(tmp_path, name, read, count):
    states = [[0, 1], [False, True], [0.5, -1.0], ["=a", 2], range(300), ["x"]]
    domain = Variables.declare("abcdef", states)
    values = np.random.default_rng(0).integers(domain.sizes, size=(count, 6)).astype(domain.dtype)
    write_draws(domain, np.split(values, 4) if count else [], tmp_path / name)
    write_table(columns_frame(domain, values.T), tmp_path / f"whole-{name}")
    pd.testing.assert_frame_equal(read(tmp_path / name), read(tmp_path / f"whole-{name}"))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a" * 245 + ".parquet"], ids=len)
def test_a_stream_that_fails_half_way_harms_no_file(tmp_path, name):
    def chunks():
        yield np.zeros((10, 8), np.uint8)
        raise js.BudgetError("spent")

    (tmp_path / name).write_text("old")
    with pytest.raises(js.BudgetError):
        write_draws(ASIA.domain, chunks(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
