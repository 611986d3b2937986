"""How the chain driver cuts a long run, so that the host has a look now and then."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from jaxsample.runtime.hosts import Hosts
from jaxsample.runtime.workers import progress_bar

_SECONDS = 0.2
_FIRST, _LONGEST = 16, 2**20  # a float32 counts this many steps exactly


def stretches(
    doing: str,
    steps: range,
    length: int | None = None,
    pauses: Iterable[int] = (),
    hosts: Hosts | None = None,
) -> Iterator[range]:
    """Cut `steps` into stretches, between which the host shows progress and hears Ctrl-C.

    One ends at each of the `pauses`. Without a `length` they go by the clock, that of the slowest
    of the `hosts`. A step's bits follow from its number, so no cut changes a draw.
    """
    done, most = steps.start, length or _FIRST
    with progress_bar(doing, len(steps), "steps") as bar:
        for end in sorted({*(pause for pause in pauses if pause in steps), steps.stop}):
            while done < end:
                began, stretch = time.perf_counter(), range(done, end)[: min(most, _LONGEST)]
                yield stretch
                done = stretch.stop
                bar.update(len(stretch))
                if length is None:
                    pace = np.array(len(stretch) / (time.perf_counter() - began), np.float32)
                    most = max(1, int(_SECONDS * (hosts.gather(pace) if hosts else pace).min()))
