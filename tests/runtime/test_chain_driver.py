"""One small kernel gives the same chains wherever its groups put it, and however it is driven."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.devices import alone, using
from jaxsample.runtime.groups import Groups, HostGroups, SpanningGroups, Specs
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.shards import WHOLE
from jaxsample.runtime.thinning import Thinning

KEY, NUM_CHAINS = np.uint32([0, 1]), 6


class Walk(NamedTuple):
    place: Any
    time: Any


def init(key, plan, chains):
    return Walk(chains.astype(np.int32), np.int32(0))


def step(key, stride, walk):
    return Walk((3 * walk.place + stride + walk.time) % 1009, walk.time + 1), None


def place(stride, walk):
    return walk.place


KERNEL = Kernel(init, step, Walk(0, None))
MESH = alone(jax.devices()[0])
GROUPS = {
    "spanning": lambda stretch: SpanningGroups(NUM_CHAINS, 3, stretch, MESH, Specs(*[WHOLE] * 3)),
    "one device": lambda stretch: SpanningGroups(NUM_CHAINS, 3, stretch, MESH),
    "host": lambda stretch: HostGroups(NUM_CHAINS, 4, stretch),
}
THINNINGS = st.builds(Thinning, st.integers(1, 9), st.integers(0, 9), st.integers(1, 4))


def by_hand(strides):
    """The places after each step."""
    places = [np.arange(NUM_CHAINS)]
    for time, stride in enumerate(strides):
        places.append((3 * places[-1] + stride + time) % 1009)
    return np.array(places[1:])


def draws_of(thinning):
    return by_hand([7] * thinning.num_steps)[thinning.step_after(0) - 1 :: thinning.thin]


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(thinning=THINNINGS)
def test_a_run_in_lanes_keeps_the_draws_of_its_thinning(thinning):
    with using(MESH):
        driver = ChainDriver(KEY, KERNEL, np.int32(7), Groups(NUM_CHAINS, lanes=4))
    np.testing.assert_array_equal(driver.run(thinning, keep=place).kept, draws_of(thinning))


@pytest.mark.parametrize("where", GROUPS)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(thinning=THINNINGS, pauses=st.lists(st.integers(0, 40), max_size=3))
def test_following_gives_the_same_draws_however_the_run_is_cut(where, thinning, pauses):
    driver, draws = ChainDriver(KEY, KERNEL, np.int32(7), GROUPS[where](5)), []
    run = driver.follow("Walking", thinning.num_steps, place, thinning=thinning, pauses=pauses)
    for steps, rows in run:
        count = thinning.kept_by(steps.stop) - thinning.kept_by(steps.start)
        draws.extend(np.hstack(rows)[:count])
    np.testing.assert_array_equal(draws, draws_of(thinning))


@pytest.mark.parametrize("where", GROUPS)
def test_each_stretch_takes_its_own_plan(where):
    driver = ChainDriver(KEY, KERNEL, None, GROUPS[where](4))
    run = driver.follow("Walking", 9, place, pauses=[3], replan=lambda _, s: np.int32(s.start))
    ends = {steps.stop: np.hstack(rows)[0] for steps, rows in run}
    assert list(ends) == [3, 7, 9]
    expected = by_hand([0] * 3 + [3] * 4 + [7] * 2)[[2, 6, 8]]
    np.testing.assert_array_equal(list(ends.values()), expected)


@pytest.mark.parametrize("where", GROUPS)
def test_a_state_that_is_not_live_stands_still(where):
    mortal = KERNEL._replace(is_live=lambda walk: walk.time < 3)
    driver = ChainDriver(KEY, mortal, np.int32(7), GROUPS[where](5))
    list(driver.follow("Walking", 9, place, thinning=Thinning(9, 0, 1)))
    places = np.hstack([walk.place for walk in driver.states.values()])
    np.testing.assert_array_equal(places, by_hand([7] * 3)[-1])


def test_a_program_that_was_lowered_early_is_not_lowered_again():
    def listen(event, _, **details):
        lowered.extend([details["fun_name"]] if event.endswith("to_mlir_module_duration") else [])

    def keep(stride, walk):  # a new function, and so a new program
        return walk.place

    driver, lowered = ChainDriver(KEY, KERNEL, np.int32(7), GROUPS["spanning"](4)), []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        driver.lower(driver.plan, keep)
        list(driver.follow("Walking", 1, keep))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert lowered.count("jit(advance)") == 1


def test_a_worker_waits_for_its_group_so_that_groups_run_side_by_side():
    start = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: jax.numpy.sin(x), x))
    groups, numbers = GROUPS["spanning"](1), np.ones(2**16, np.float32)
    for _ in range(2):  # the first also compiles
        assert [own.is_ready() for own in groups.map(lambda _: start(numbers))] == [True, True]
