"""Raw documents in files: one a line, or one a file."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxsample.core.errors import FileError, TooLargeError
from jaxsample.core.files import PathLike, read_text
from jaxsample.formats.parsing import naming_errors, require_text
from jaxsample.lda.corpus import detection

_MAX_BYTES = 2**31 - 1
"""The most text that one corpus may hold, once unpacked."""

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_MALLET_TABS = re.compile(r"([^\t]*)\t([^\t]*)\t?(.*)")
_MALLET_SPACES = re.compile(r"\s*([^\s,]*)[\s,]*([^\s,]*)[\s,]*(.*)")


class Texts(NamedTuple):
    """Documents that are not counted yet: strings, or lists of tokens, with ids as the index."""

    documents: "pd.Series[Any]"
    metadata: pd.DataFrame | None = None


def read_whole(path: PathLike) -> str:
    text = read_text(path, max_bytes=_MAX_BYTES)
    with naming_errors(path):
        require_text(text)
    return text


def read_words(path: PathLike) -> list[str]:
    """The words of a vocabulary or stop-word file: one a line, blank lines aside."""
    return [word for word in map(str.strip, split_lines(read_whole(path))) if word]


def split_lines(text: str) -> list[str]:
    """The lines up to the last that is not blank. Unlike `splitlines`, a form feed ends none."""
    return [line.removesuffix("\n") for line in as_stream(text.rstrip(), newline=None)]


def as_stream(text: str, newline: str | None) -> io.TextIOWrapper:
    """`io.StringIO(text)`, at one byte a character instead of four."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=newline)


def parse_lines(text: str) -> Texts:
    """A document a line, named by its line number. A blank line between two is an empty one."""
    lines = split_lines(text)
    return Texts(pd.Series(lines, index=range(1, len(lines) + 1), dtype=object))


def parse_mallet(text: str, path: Path) -> Texts:
    """An id, a label and a text on each line. MALLET quotes nothing, so this is not a table."""
    pattern = _MALLET_TABS if re.match(r"\s*+[^\r\n\t]*\t", text) else _MALLET_SPACES
    rows = []
    for number, line in enumerate(split_lines(text), 1):
        if not line.strip():
            continue
        if not (row := pattern.match(line)):
            raise FileError(
                f"Line {number:,} of {path} is not an id, a label and a text: {line[:60]!r}."
            )
        rows.append((row[1].strip(' "'), row[2].strip(' "'), row[3]))
    table = pd.DataFrame(rows, columns=["id", "label", "text"]).set_index("id")
    return Texts(table["text"], table[["label"]])


def files_in(folder: Path) -> list[str]:
    """The sorted paths of its files, from within. Hidden files are skipped."""
    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder.")

    def is_hidden(name: str) -> bool:
        return name.startswith(".") or name.lower() in _SYSTEM_FILES

    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not any(map(is_hidden, path.parts)))


def read_folder(folder: Path, names: list[str], *, only_prose: bool) -> Texts:
    """A document a file, named by its path. Its subfolder, if any has one, is its metadata."""
    if only_prose:
        detection.require_prose_names(folder, names)
    texts, size = {}, 0
    for name in names:
        texts[name] = read_whole(folder / name)
        if (size := size + len(texts[name])) > _MAX_BYTES:
            raise TooLargeError(f"{folder} holds more than the limit of {_MAX_BYTES:,} characters.")
    if only_prose:
        detection.require_prose(folder, texts)
    parents = [name.rpartition("/")[0] or None for name in names]
    metadata = pd.DataFrame({"folder": parents}, names) if any(parents) else None
    return Texts(pd.Series(texts, dtype=object), metadata)
