"""A cursor over text, and the tokens of the formats with braces: BIF, DSC, NET and DNET."""

import re
from typing import NamedTuple, Self

import numpy as np

from jaxsample.formats.parsing import ParseError, parse_numbers


def token(pattern: str) -> re.Pattern[str]:
    """A pattern for `Scanner`, which may follow white space."""
    return re.compile(rf"\s*+(?:{pattern})")


C_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
STRING = r'"[^"\n]*+"'
ESCAPED_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"?'  # if unclosed, it runs to the end in one scan

_MARKS = {mark: token(re.escape(mark)) for mark in "{};"} | {"": token(r"\Z")}
_ATTRIBUTE = token(r'([^\s{}();="]++)\s*+=')
# A value holds no "=", so a lost ";" cannot swallow the next attribute.
_VALUE = re.compile(rf'(?:{ESCAPED_STRING}|[^{{}};="]++)*+')
_WORD = re.compile(rf'{ESCAPED_STRING}|[^\s,()"]++')
_NEXT_WORD = token(r"(\S{0,40})")


class Passage(NamedTuple):
    """Some of a file's text, and the line at which it starts."""

    line: int = 0
    text: str = ""

    def line_of(self, found: re.Match[str]) -> int:
        return self.line + self.text.count("\n", 0, found.start())

    def words(self, escape: re.Pattern[str]) -> list[str]:
        """Strings lose their quotes, and each `escape` in them gives way to its first group."""
        return [escape.sub(r"\1", w[1:-1]) if w[0] == '"' else w for w in _WORD.findall(self.text)]

    def numbers(self, separators: str) -> np.ndarray:
        """White space separates too."""
        text = self.text
        for separator in separators:
            text = text.replace(separator, " ")
        return parse_numbers(text, self.line)


class Scanner:
    """A cursor that moves forward through a text, one `token` at a time."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self._text, self._line = text, first_line
        self._position = self._counted_to = 0

    @classmethod
    def without_comments(cls, text: str, comment: str, string: str) -> Self:
        """Blank out whatever matches `comment` and is not inside a `string`, keeping the lines."""
        if re.search(comment, text):  # far quicker than a search for either of two patterns
            text = re.sub(f"{string}|{comment}", _blank_comment, text)
        return cls(text)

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

    def accept_mark(self, mark: str) -> bool:
        """The same for a brace or a semicolon. An empty `mark` stands for the end of the text."""
        return bool(self.accept(_MARKS[mark]))

    def expect_mark(self, mark: str, what: str = "") -> None:
        self.expect(_MARKS[mark], what or repr(mark))

    def attribute(self, what: str = "'name = value;' or '}'") -> str:
        """The name in `name = value;`."""
        return self.expect(_ATTRIBUTE, what)[1]

    def value(self, pattern: re.Pattern[str] | None = None) -> Passage:
        return self.passage(self.expect(pattern or _VALUE, "a value")[0])

    def passage(self, text: str) -> Passage:
        """A text that ends on the same line as the last token."""
        return Passage(self.line - text.count("\n"), text)

    def unexpected(self, what: str) -> ParseError:
        """The error for finding the next word in place of `what`."""
        word = self.expect(_NEXT_WORD, what)[1]
        return ParseError.expected(self.line, what, word)


def _blank_comment(match: re.Match[str]) -> str:
    found = match[0]
    return found if found.startswith('"') else " " + "\n" * found.count("\n")
