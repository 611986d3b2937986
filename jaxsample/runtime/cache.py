"""The one bounded cache of plans and compiled programs.

JAX keeps every program for as long as its function lives, so a loop over thousands of models would
fill memory. Here each program has a function of its own, and goes when its entry does.
"""

import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax

from jaxsample.runtime.devices import flat_mesh, is_chosen
from jaxsample.runtime.tiling import current_tiling

Value = TypeVar("Value")
Planner = TypeVar("Planner", bound=Callable[..., Any])

MOST_ENTRIES = 64
MOST_BYTES = 2**31
"""Of all plans together. The latest entry stays, however large."""


class _Entry(NamedTuple):
    request: Hashable
    value: Any
    num_bytes: int


_entries: OrderedDict[Hashable, _Entry] = OrderedDict()
_lock = threading.Lock()
_orphans: list[Hashable] = []
"""Names whose model has died while the lock was held. A finaliser must not wait for it."""


def cached(name: Hashable, build: Callable[[], Value], request: Hashable = None) -> Value:
    """The value kept under `name`, built anew if it has gone or was built for another `request`."""
    with _lock:
        if name in _entries and _entries[name].request == request:
            _entries.move_to_end(name)
            return _entries[name].value
        _entries.pop(name, None)  # free the old value before building another
    value = build()
    num_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(value))
    with _lock:
        if name in _entries and _entries[name].request == request:  # another thread was sooner
            return _entries[name].value
        _entries[name] = _Entry(request, value, num_bytes)
        _evict()
    return value


def cached_plan(planner: Planner) -> Planner:
    """Keep the latest `planner(model, *arguments)` of each model, but not beyond its life."""

    @functools.wraps(planner)
    def wrapper(model: Any, *arguments: Hashable) -> Any:
        def build() -> Any:
            with jax.core.eval_context():  # under a user's jit, the plan must not hold tracers
                return planner(model, *arguments)

        name = planner, weakref.ref(model, lambda reference: _forget((planner, reference)))
        return cached(name, build, (arguments, flat_mesh(), is_chosen(), current_tiling()))

    return wrapper  # type: ignore[return-value]


def _forget(name: Hashable) -> None:
    _orphans.append(name)
    if _lock.acquire(blocking=False):
        try:
            _evict()
        finally:
            _lock.release()


def _evict() -> None:
    while _orphans:
        _entries.pop(_orphans.pop(), None)
    while len(_entries) > MOST_ENTRIES:
        _entries.popitem(last=False)
    plans = [name for name, entry in _entries.items() if entry.num_bytes]
    while len(plans) > 1 and sum(_entries[name].num_bytes for name in plans) > MOST_BYTES:
        del _entries[plans.pop(0)]
