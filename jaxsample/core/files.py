"""Reading text, and writing files so that a failure never leaves half of one."""

import contextlib
import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from jaxsample.core.errors import ArgumentError, FileError, TooLargeError
from jaxsample.core.outputs import require_unread

PathLike: TypeAlias = str | os.PathLike[str]

_NAME_KEPT = 50
"""Characters of a name that go into its draft's, which must fit in 255 bytes too."""

_drafts: set[Path] = set()


def expanded(path: PathLike) -> Path:
    """With `~` as the home folder. `Path.expanduser` would fail on a name such as `~old.csv`."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"Expected the path of a file, not {path!r:.60}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def format_suffix(path: PathLike) -> str:
    """The suffix that names a file's format, in lower case: `.bif` for `ALARM.BIF.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_parquet(path: PathLike) -> bool:
    return format_suffix(path) in (".parquet", ".pq")


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """A file to read from, which is unpacked on the way if its name ends in `.gz`."""
    path = expanded(path)
    try:
        with gzip.open(path) if _is_packed(path) else path.open("rb") as file:
            yield cast(BinaryIO, file)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"Cannot read {path}: {_reason(error)}.") from None


def read_bytes(path: PathLike, *, max_bytes: int) -> bytes:
    """All of its contents."""
    with opened(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLargeError(f"{path} holds more than the limit of {max_bytes:,} bytes.")
    return data


def read_text(path: PathLike, *, max_bytes: int) -> str:
    """The same, as UTF-8 text."""
    try:
        return read_bytes(path, max_bytes=max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(
            f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8."
        ) from None


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once the block has ended without an error."""
    target = expanded(path)
    require_unread(target)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(target))
        draft = target.with_name(f".{target.name[:_NAME_KEPT]}.{uuid.uuid4().hex[:8]}.part")
        _drafts.add(draft)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            _drafts.discard(draft)
    except BrokenPipeError:  # the reader has seen enough, which is nothing to mend
        raise
    except OSError as error:
        raise FileError(f"Cannot write {path}: {_reason(error)}.") from None
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise FileError(f"Cannot write {path}: {near!a} is not valid Unicode.") from None


@contextlib.contextmanager
def created(path: PathLike) -> Iterator[BinaryIO]:
    """The same for contents that are packed on the way if the name ends in `.gz`."""
    with atomic_write(path) as file:
        if _is_packed(path):
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield file


def remove_drafts() -> None:
    """Remove the unfinished files of a process that is about to end without unwinding."""
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)


def _is_packed(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
