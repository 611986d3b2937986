import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsample.core.errors import JaxsampleError
from jaxsample.models.bayes import BayesNet, Node
from jaxsample.models.variables import Variables


def code(states, state):
    return Variables.declare(["x"], [states]).code(0, state)


@pytest.mark.parametrize(
    ("states", "state"),
    [
        (["1.0", "3.0"], "3"),
        (["1", "3"], 3.0),
        ([1, 3], "3"),
        (["3", 3], 3),
        (["03", "3"], 3),
        (["False", "True"], True),
        (["FALSE", "TRUE"], np.True_),
        (["(0, 5]", "(5, 9]"], pd.Interval(5.0, 9.0)),
        (pd.cut([1, 7], [0, 5, 9]).categories, pd.Interval(5, 9)),
    ],
)
def test_a_state_is_found_as_a_file_would_spell_it(states, state):
    assert code(states, state) == 1


@pytest.mark.parametrize(
    ("states", "state"),
    [(["0", "1"], True), ([False, True], 1), (["01", "1"], 1.0), (["None"], None)],
)
def test_a_state_is_never_guessed(states, state):
    with pytest.raises(JaxsampleError, match="not a state"):
        code(states, state)


def root(row):
    return BayesNet([Node("x", range(len(row)), row)]).table("x")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(2, 12), st.sampled_from([".2f", ".3f", ".2g", ".3g"]))
def test_a_row_rounded_to_any_digits_is_rescaled(seed, size, digits):
    exact = np.random.default_rng(seed).dirichlet(np.ones(size))
    row = np.array([float(format(entry, digits)) for entry in exact])
    np.testing.assert_allclose(root(row), row / row.sum())


def test_float32_noise_below_zero_is_zero():
    assert root([0.5, 0.5, -1.19e-7]).tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    "row", [[0.2, 0.3, 0.4], [0.5, 0.49], [0.333, 0.333, 0.33], [0.33, 0.33, 0.32], [1.001, -0.001]]
)
def test_a_slip_is_not_taken_for_rounding(row):
    with pytest.raises(JaxsampleError, match="The probabilities of 'x'"):
        root(row)
