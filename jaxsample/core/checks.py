"""Checks of arguments and of free memory, made on the host before any work starts."""

import contextlib
import math
import numbers
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jaxsample.core.errors import ArgumentError, TooLargeError, unknown_name

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, for Linux's cgroups 2 and 1: the limit, the use, and what the kernel can drop."""


def require_count(name: str, value: Any, *, least: int = 0, most: int | None = None) -> int:
    """`value` as an int, if it is a whole number in range. `1e6` counts as whole."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or isinstance(value, bool) or count < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and count > most:
        raise TooLargeError(f"{name} is {count:,}, too large: the limit is {most:,}.")
    return count


def require_between(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """`value` as a float, if it lies strictly between `low` and `high`."""
    if not (isinstance(value, numbers.Real) and low < float(value) < high):
        ceiling = f" and below {high}" if high < math.inf else ""
        raise ArgumentError(f"{name} must be a finite number above {low}{ceiling}, not {value!r}.")
    return float(value)


def require_array(name: str, value: Any, wanted: str) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise ArgumentError(f"{name} must be {wanted}, not lists of unequal lengths.") from None


def require_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise unknown_name(f"a valid {name}", value, choices)


def require_memory(num_bytes: float, what: str, advice: str) -> None:
    """Refuse work that would not fit in the memory that is free now."""
    if num_bytes >= 2**26:  # less is not worth a system call
        require_fit(num_bytes, free_memory(), "memory", what, advice)


def require_fit(num_bytes: float, free: float, where: str, what: str, advice: str) -> None:
    if num_bytes > free:
        raise TooLargeError(
            f"{what} would need {num_bytes / 2**30:,.1f} GiB of {where}, "
            f"and {free / 2**30:,.1f} GiB is free. {advice}"
        )


def free_memory() -> float:
    """In bytes. A container or a batch job may allow far less than the machine has."""
    return min(psutil.virtual_memory().available, min(_room_in_groups(), default=math.inf))


def _room_in_groups() -> Iterator[int]:
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        for group in (Path(own), *Path(own).parents) if controller in _GROUP_FILES else ():
            folder = _GROUPS / controller / group.relative_to("/")
            limit, used, droppable = _GROUP_FILES[controller]
            with contextlib.suppress(OSError, ValueError):  # not mounted, or no limit: "max"
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield max(0, room + int(figures.get(droppable, 0)))
