"""How much of the host's memory this process may still take."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, for Linux's cgroups 2 and 1: the limit, the use, and what the kernel can drop."""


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
