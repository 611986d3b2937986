"""Run compiled chunks of work from Python, on every core, with a progress bar.

Chunks are short, so Ctrl-C takes effect between two of them. Since every draw is a function of
its own index, how the work is cut and shared out cannot change a result.
"""

import collections
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsample.runtime.devices import (
    alone,
    cpu_device,
    current_device,
    flat_mesh,
    has_cpu,
    is_chosen,
    is_x64,
    own_settings,
)

if TYPE_CHECKING:
    from tqdm import tqdm

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_LOOKUPS_PER_LAUNCH = 10_000
"""A core makes about so many table lookups while a GPU launches one turn of a loop."""
_MOST_RIVAL_CORES = 8
_MOST_FEEDERS = 4
_BYTES_PER_COPIER = 2**22

_idle_pools = collections.defaultdict[int, list[ThreadPoolExecutor]](list)
"""By size. Starting threads costs more than a small job, so they are kept. A pool serves one map at
a time, so that a map within a task never waits for its own caller."""
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_idle_pools.clear)


def num_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def num_workers() -> int:
    """How many chunks to keep running. On an accelerator, one computes while others are fetched."""
    return num_cores() if current_device().platform == "cpu" else _MOST_FEEDERS


def mesh_for_steps(lookups: float) -> Mesh:
    """Where to run a long loop with so many table lookups in each turn.

    Short turns would starve an accelerator, and the CPU makes the same draws.
    """
    is_free = not is_chosen() and current_device().platform != "cpu" and has_cpu()
    is_short = lookups < _LOOKUPS_PER_LAUNCH * min(num_cores(), _MOST_RIVAL_CORES)
    return alone(cpu_device()) if is_free and is_short else flat_mesh()


def in_order(
    task: Callable[[Chunk], Result],
    chunks: Iterable[Chunk],
    device: Any = None,
    *,
    is_quick: bool = False,
) -> Iterator[Result]:
    """`in_threads` on all of a device's workers, with that device as JAX's default.

    XLA's own threads do not help our kernels, but compiled calls release the interpreter lock,
    so Python threads scale. `task` must wait for its result, as `np.asarray` does.
    """
    with jax.default_device(device := device or current_device()):
        workers, x64 = num_workers(), is_x64()

    def work(chunk: Chunk) -> Result:
        # These settings are local to a thread, and a kernel is compiled anew for each value.
        with own_settings(), jax.default_device(device), jax.enable_x64(x64):
            return task(chunk)

    return in_threads(work, chunks, 1 if is_quick else workers)


def in_threads(
    task: Callable[[Chunk], Result], chunks: Iterable[Chunk], count: int | None = None
) -> Iterator[Result]:
    """`map(task, chunks)` on `count` threads or all cores, never far ahead of the consumer."""
    chunks, count = iter(chunks), count or num_cores()
    first = list(itertools.islice(chunks, 2 * count))
    if len(first) < 2 or count == 1:
        yield from map(task, itertools.chain(first, chunks))
        return
    try:
        pool = _idle_pools[count].pop()
    except IndexError:
        pool = ThreadPoolExecutor(count, thread_name_prefix="jaxsample")
    try:
        running = collections.deque(pool.submit(task, chunk) for chunk in first)
        while running:
            result = running.popleft().result()
            running.extend(pool.submit(task, chunk) for chunk in itertools.islice(chunks, 1))
            yield result
    except BaseException:  # such as Ctrl-C, or a consumer that has seen enough
        pool.shutdown(cancel_futures=True)
        raise
    _idle_pools[count].append(pool)


def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = source`. An accelerator outruns one core's copying, and leaves many idle."""
    count = min(num_cores(), target.nbytes // _BYTES_PER_COPIER)
    if count < 2 or current_device().platform == "cpu":
        target[...] = source
        return
    axis = 0 if len(target) >= count else 1  # cores that share no page do not wait for its fault
    pairs = zip(*(np.array_split(array, count, axis) for array in (target, source)), strict=True)
    list(in_threads(lambda pair: np.copyto(pair[0], pair[1], "unsafe"), pairs))


def spans(start: int, stop: int, size: int) -> Iterator[range]:
    """Cut `range(start, stop)` into consecutive ranges of at most `size`."""
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


def doubling(first: int, stop: int) -> Iterator[range]:
    """Cut `range(stop)` into stages: one of size `first`, then each as long as all before it."""
    start = 0
    while start < stop:
        yield (stage := range(start, min(max(first, 2 * start), stop)))
        start = stage.stop


def progress_bar(description: str, total: int | None, unit: str) -> "tqdm":
    """A bar that appears after a second, and only on a terminal or in a notebook."""
    from tqdm import tqdm  # not tqdm.auto, which warns in a notebook that has no widgets

    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        delay=1.0,
        leave=False,
        disable=False if _in_notebook() else None,
    )


def _in_notebook() -> bool:
    """A kernel's stderr is not a terminal, so tqdm's own test would hide its text bar there."""
    return type(sys.stderr).__module__.startswith("ipykernel")
