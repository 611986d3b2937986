"""The lasting threads, and the loop over stretches."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from jaxsample.runtime.stretches import stretches
from jaxsample.runtime.workers import in_threads


def both_threads():
    meeting = threading.Barrier(2, timeout=30)
    return set(in_threads(lambda _: (meeting.wait(), threading.current_thread())[1], "ab", 2))


def test_one_map_after_another_starts_no_threads():
    assert both_threads() == both_threads()


def test_a_map_within_a_task_has_threads_of_its_own():
    assert [len(inner) for inner in in_threads(lambda _: both_threads(), range(5), 2)] == [2] * 5


def test_an_interrupt_leaves_no_task_running_or_waiting():
    begun, ended = [], []

    def task(number):
        begun.append(number)
        if number == 3:
            raise KeyboardInterrupt
        threading.Event().wait(0.02)
        ended.append(number)

    with pytest.raises(KeyboardInterrupt):
        list(in_threads(task, range(100), 2))
    assert sorted([*ended, 3]) == sorted(begun)
    assert len(begun) < 10
    assert len(both_threads()) == 2


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "alarm"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    program = """
import os, signal, time
from jaxsample.runtime.workers import in_threads
list(in_threads(time.sleep, [0.05] * 4, 2))
if not os.fork():
    signal.alarm(20)
    os._exit(sum(in_threads(abs, range(5), 2)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ) == b"10\n"


@pytest.mark.parametrize("length", [None, 1, 7])
def test_stretches_cover_the_steps_and_end_at_the_pauses(length):
    cut = list(stretches("Testing", range(3, 60), length, pauses=[20, 0, 3, 5, 99]))
    assert [step for stretch in cut for step in stretch] == list(range(3, 60))
    assert {5, 20} <= {stretch.stop for stretch in cut}
    assert all(0 < len(stretch) <= (length or 60) for stretch in cut)
