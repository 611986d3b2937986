"""Users' names as they are shown, and the small tables that notebooks render."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

_LONGEST_NAME = 40
_BAR_WIDTH = 8  # em


class Bar(NamedTuple):
    """A table cell that shows a probability as a length."""

    probability: float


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
