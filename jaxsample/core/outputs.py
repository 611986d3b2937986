"""Check outputs before the work, and keep them from replacing what a command has read.

Reads are seen through the interpreter's `open` audit event (PEP 578), so no reader has to report
them, and `atomic_write` asks here before it writes. Files are compared by device and inode, which
sees through links and other spellings of a path. Outside `protecting_inputs` nothing is recorded:
a program may well load a file and save over it.
"""

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxsample.core.errors import FileError


@dataclass
class _Files:
    """What one command reads and writes."""

    read: dict[tuple[int, int], Any] = field(default_factory=dict)
    reserved: set[Path] = field(default_factory=set)
    updated: set[Path] = field(default_factory=set)
    to_replace: dict[tuple[int, int], Path] = field(default_factory=dict)


_commands: list[_Files] = []


@contextlib.contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within the block, no file that the process has read can be written."""
    _listen()
    _commands.append(_Files())
    try:
        yield
    finally:
        _commands.pop()


def reserve(path: Path, *, updated: bool = False) -> None:
    """Declare an output, so that reading it fails at once and not when the work is done.

    An `updated` file, such as a checkpoint, is read in order to be rewritten.
    """
    target = Path(os.path.realpath(path))
    if _commands:
        files = _commands[-1]
        if target in files.reserved:
            raise FileError(f"Cannot write {path}: it is named for two outputs.")
        files.reserved.add(target)
        if not updated and (identity := _identity(path)):
            files.to_replace[identity] = path
    if updated:
        for files in _commands:
            files.updated.add(target)
    require_writable(path)


def note_input(path: Any) -> None:
    """Record a read. Only native code, which opens files by itself, needs to call this."""
    if identity := _identity(path):
        for files in _commands:
            if identity in files.to_replace:
                raise _clash(files.to_replace[identity], path)
            files.read[identity] = path


def require_writable(path: Path) -> None:
    """Refuse an output before a long run, not after it."""
    target = Path(os.path.realpath(path))
    faults = {
        "it is a folder": target.is_dir(),
        f"there is no folder {target.parent}": not target.parent.is_dir(),
        "permission denied": not os.access(path if path.exists() else target.parent, os.W_OK),
    }
    for fault, applies in faults.items():
        if applies:
            raise FileError(f"Cannot write {path}: {fault}.")
    require_unread(path)


def require_unread(path: Path) -> None:
    identity = _identity(path)
    for files in _commands:
        if identity in files.read and Path(os.path.realpath(path)) not in files.updated:
            source = files.read[identity]
            if _identity(source) == identity:  # or else it is gone, and its inode was reused
                raise _clash(path, source)


def _clash(output: Path, source: Any) -> FileError:
    name = Path(os.fsdecode(source))
    also = "" if name == output else f" {name}"
    return FileError(f"Cannot write {output}: it is the input{also}. Name another output.")


def _identity(path: Any) -> tuple[int, int] | None:
    """None unless it is a regular file: a terminal, say, can be both read and written."""
    try:
        status = os.stat(path)  # noqa: PTH116 - it may be bytes
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


@functools.cache  # a hook cannot be removed, so it is added once
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _commands:
            path, _, flags = arguments
            if not (isinstance(path, int) or flags & (os.O_WRONLY | os.O_RDWR)):
                note_input(path)

    sys.addaudithook(on_event)
