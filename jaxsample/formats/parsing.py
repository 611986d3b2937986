"""What every reader needs: errors that know their line, numbers, and a cursor over text."""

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
_NEXT_WORD = re.compile(r"\s*+(\S{0,40})")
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


def token(pattern: str) -> re.Pattern[str]:
    """A pattern for `Scanner`, which may follow white space."""
    return re.compile(rf"\s*+(?:{pattern})")


class Scanner:
    """A cursor that moves forward through a text, one `token` at a time."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self._text, self._line = text, first_line
        self._position = self._counted_to = 0

    @property
    def line(self) -> int:
        """The line at which the last token ended."""
        self._line += self._text.count("\n", self._counted_to, self._position)
        self._counted_to = self._position
        return self._line

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the next token if it matches."""
        match = pattern.match(self._text, self._position)
        if match:
            self._position = match.end()
        return match

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.accept(pattern):
            return match
        raise self.unexpected(what)

    def unexpected(self, what: str) -> ParseError:
        """The error for finding the next word in place of `what`."""
        word = self.expect(_NEXT_WORD, what)[1]
        return ParseError.expected(self.line, what, word)


def without_comments(text: str, comment: str, string: str) -> str:
    """Blank out whatever matches `comment` and is not inside a `string`, keeping the lines."""
    if not re.search(comment, text):  # far quicker than a search for either of two patterns
        return text
    return re.sub(f"{string}|{comment}", _blank_comment, text)


def _blank_comment(match: re.Match[str]) -> str:
    found = match[0]
    return found if found.startswith('"') else " " + "\n" * found.count("\n")
