"""Users' names as they are shown, and the small tables that notebooks render."""

import abc
import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

MOST_SHOWN = 12
"""Variables, or states of one, in a display."""
_LONGEST_NAME = 40
_BAR_WIDTH = 8  # em


class Bar(NamedTuple):
    """A table cell that shows a probability as a length."""

    probability: float


class Report(abc.ABC):
    """A result that shows as one table with notes below it, in text or in a notebook."""

    _HEADER: ClassVar[tuple[str, ...]]

    def lines(self, most: int | None = None) -> Iterator[str]:
        """The table for the first `most` variables and states, and then the notes."""
        rows = [[cell for cell in row if isinstance(cell, str)] for row in self._rows(most)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        yield from self._notes(most)

    def __repr__(self) -> str:
        return "\n".join(self.lines(MOST_SHOWN))

    def _repr_html_(self) -> str:
        rows = (
            [shortened(cell) if isinstance(cell, str) else cell for cell in row]
            for row in self._rows(MOST_SHOWN)
        )
        return html_table(self._title, self._HEADER, rows, *self._notes(MOST_SHOWN))

    @property
    def _title(self) -> str:
        return type(self).__name__

    @abc.abstractmethod
    def _rows(self, most: int | None) -> Iterable[Sequence[str | Bar]]: ...

    @abc.abstractmethod
    def _notes(self, most: int | None) -> Iterable[str]: ...


def printable(name: object) -> str:
    """A name on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def shortened(name: object, most: int = _LONGEST_NAME) -> str:
    """Cut in the middle, since long names often differ only in how they end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def listed(
    names: Sequence[object], most: int = 6, shown: Callable[[object], str] = shortened
) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def some_names(names: Sequence[object]) -> str:
    """For a message: a few, whole and in quotes."""
    return listed(names, 4, repr)


def claimed(name: Any, taken: set[Any]) -> Any:
    """`name`, with underscores until it is not `taken`, which it then is."""
    while name in taken:
        name = f"{name}_"
    taken.add(name)
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_of(shown: int, total: int, noun: str) -> str:
    """A note that some were left out, or nothing if none was."""
    return f"The first {shown:,} of {counted(total, noun)}." if shown < total else ""


def html_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str | Bar]], *notes: str
) -> str:
    """A table with a title above it and notes below. All that it is given stays text."""
    head = "".join(_cell("th", cell) for cell in header)
    body = "".join(f"<tr>{''.join(_cell('td', cell) for cell in row)}</tr>" for row in rows)
    below = "<br>".join(_text(note) for note in notes if note)
    return (
        f"<div><b>{_text(title)}</b><table><thead><tr>{head}</tr></thead>"
        f"<tbody>{body}</tbody></table><small>{below}</small></div>"
    )


def _cell(tag: str, cell: str | Bar) -> str:
    if isinstance(cell, Bar):
        width = _BAR_WIDTH * cell.probability
        content = f'<div style="width:{width:.2f}em;height:.8em;background:#1f77b4"></div>'
    else:
        content = _text(cell)
    return f'<{tag} style="text-align:left">{content}</{tag}>'


def _text(text: str) -> str:
    # Notebooks typeset what stands between $ or \( marks, unless each is in an element of its own.
    return html.escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
