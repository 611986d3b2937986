"""What every reader needs: text, numbers, and errors that know their line."""

import contextlib
import contextvars
import re
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float64

from jaxsample.core.errors import ArgumentError, FileError, JaxsampleError
from jaxsample.core.files import PathLike, read_bytes

_BLOCK = re.compile(r".{1,65536}\S*", re.DOTALL)
_UNDECODED = re.compile("[\udc80-\udcff]")
_THOUSANDS, _SMALL = re.compile(r"-?[1-9]\d{0,2}\.\d{3}"), re.compile(r"-?\d{1,3}")
_DOUBTS_SHOWN = 10

_doubts: contextvars.ContextVar[list[str]] = contextvars.ContextVar("doubts")


class ParseError(FileError):
    """A fault at one line of a file. `naming_file` adds the file's name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")

    @classmethod
    def expected(cls, line: int, what: str, found: str) -> "ParseError":
        """An empty `found` stands for the end of the file."""
        shown = repr(found[:40]) if found else "the end of the file"
        return cls(line, f"Expected {what}, but found {shown}.")


class FileWarning(UserWarning):
    """A file was read or written, but only by mending, assuming or dropping something."""


def warn(line: int, message: str) -> None:
    """Note a doubt about a line, for `naming_file` to report if the file is read after all."""
    _doubts.get().append(f"line {line}: {message}")


def read_lines(path: PathLike, *, max_bytes: int) -> str:
    """The text of a file, with every line ending in a line feed.

    A byte that is not UTF-8 does no harm in a comment, so it is left for `undecoded`.
    """
    text = read_bytes(path, max_bytes=max_bytes).decode("utf-8-sig", "surrogateescape")
    with naming_errors(path):
        require_text(text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_text(text: str) -> None:
    if "\0" in text:
        raise FileError("It holds zero bytes, so it is binary or UTF-16. Save it as UTF-8 text.")


def undecoded(text: str) -> str | None:
    """What to say of a name or a cell in which `read_lines` left a byte undecoded."""
    if text.isascii() or not (byte := _UNDECODED.search(text)):
        return None
    near = text[max(0, byte.start() - 20) : byte.end() + 20].encode(errors="replace").decode()
    return f"{near!r} holds a byte that is not UTF-8. Save the file as UTF-8."


@contextlib.contextmanager
def at_line(line: int, preface: str = "") -> Iterator[None]:
    """Blame an unknown name on a line."""
    try:
        yield
    except ArgumentError as error:
        raise ParseError(line, f"{preface}{error}") from None


@contextlib.contextmanager
def naming_errors(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of any error that its content causes."""
    try:
        yield
    except ParseError as error:
        raise FileError(f"{path}, {error}") from None
    except JaxsampleError as error:
        raise type(error)(f"{path}: {error}") from None


@contextlib.contextmanager
def naming_file(path: PathLike) -> Iterator[None]:
    """The same, and give the doubts that `warn` notes meanwhile as one warning."""
    doubts: list[str] = []
    outer = _doubts.set(doubts)
    try:
        with naming_errors(path):
            yield
    finally:
        _doubts.reset(outer)
    if doubts:
        shown = [f"{path}, {doubt}" for doubt in doubts[:_DOUBTS_SHOWN]]
        if len(doubts) > len(shown):
            shown.append(f"There are {len(doubts) - len(shown):,} more.")
        warnings.warn("\n".join(shown), FileWarning, stacklevel=4)


def parse_numbers(text: str, line: int) -> Float64[np.ndarray, " number"]:
    """The numbers, separated by white space, in a text that starts at `line`."""
    try:
        if len(text) < 2**16:
            return np.array(text.split(), np.float64)
        # A word takes far more memory as a string than as a float, so split a block at a time.
        return np.concatenate([np.array(b[0].split(), np.float64) for b in _BLOCK.finditer(text)])
    except ValueError:
        word = next(word for word in re.finditer(r"\S+", text) if not is_number(word[0]))
        line += text.count("\n", 0, word.start())
        raise ParseError.expected(line, "a number", word[0]) from None


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def doubt_of_thousands(numbers: Iterable[str]) -> str | None:
    """What to say if `1.200` may be twelve hundred: whole numbers stand beside it, and no other."""
    spellings = set(map(str.strip, numbers)) - {""}
    grouped = {number for number in spellings if _THOUSANDS.fullmatch(number)}
    if not grouped or grouped == spellings or not all(map(_SMALL.fullmatch, spellings - grouped)):
        return None
    first = min(grouped)
    return (
        f"{first} may be {float(first):g} or {first.replace('.', '')}. Write thousands without a "
        "separator, or else give every number a decimal point."
    )
