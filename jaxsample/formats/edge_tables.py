"""A graph's edges as people keep them: between names, or under titles among other columns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxsample.formats.parsing import ParseError, is_number, undecoded, warn
from jaxsample.formats.rows import Head, filled_rows, named_heads, unnamed_head

_TITLES = [
    re.compile(rf"(?i)\s*(?:{words})\s*")
    for words in (
        r"(?:source|src|from)(?:.?(?:node|id))?|u|(?:node|vertex).?[1a]",
        r"(?:target|dst|dest|to)(?:.?(?:node|id))?|v|(?:node|vertex).?[2b]",
        r"(?:edge.?)?weights?|w",
    )
]
"""Of the two ends, and of the weight."""
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))")


class Edge(NamedTuple):
    line: int
    source: str
    target: str
    weight: str


def read_edges(text: str) -> Iterator[Edge]:
    """The cells of each row, with a weight of 1 if there is no column for it."""
    lines = [line + "\n" for line in text.split("\n")]
    head, named = _titled(lines) or _untitled(lines)
    first = head.header.line if named is None else head.header.last_line + 1
    width, places = head.header.extent, named or range(min(head.header.extent, 3))
    wanted = "two nodes" + " and a weight" * (len(places) > 2)
    for row in filled_rows(lines, head.separator, first):
        source, target, weight, *_ = *((row.cell(k) or "").strip() for k in places), "1", "1"
        if fault := undecoded(source + target):
            raise ParseError(row.line, fault)
        weight = weight.replace(",", ".") if _DECIMAL_COMMA.fullmatch(weight) else weight
        if row.extent > width or not (source and target and is_number(weight)):
            raise ParseError.expected(row.line, wanted, lines[row.line - 1].strip())
        yield Edge(row.line, source, target, weight)


def _titled(lines: list[str]) -> tuple[Head, list[int]] | None:
    """A header that names both ends, and the places of those and of any weight."""
    for head in named_heads(lines, lambda c: any(t.fullmatch(c) for t in _TITLES)):
        cells = [cell or "" for cell in head.header.cells]
        found = [[k for k, cell in enumerate(cells) if title.fullmatch(cell)] for title in _TITLES]
        places = [each[0] for each in found if each]
        if not (found[0] and found[1]) or _recurs(head) or any(map(is_number, cells)):
            continue
        others = [k for k in range(head.header.extent) if k not in places]
        numeric = [k for k in others if any(is_number(row.cell(k) or "") for row in head.below)]
        if numeric and not found[2]:
            if others != [2] or cells[2].strip().lower() == "id":
                titles = ", ".join(repr(cells[k]) for k in numeric)
                warn(head.header.line, f"No column is called weight. Left unread: {titles}.")
            else:
                places.append(2)
        return head, places
    return None


def _untitled(lines: list[str]) -> tuple[Head, list[int] | None]:
    """Titles in other words show only by the numbers below them. None stands for no titles."""
    head = unnamed_head(lines)
    line, cells = (first := [*head.above, head.header][0]).line, first.filled
    if head.above or len(cells) not in (2, 3):
        raise ParseError.expected(line, "two nodes and any weight", lines[line - 1].strip())
    if _recurs(head) or is_number(cells[-1]):
        return head, None
    if len(cells) == 2 and not any(is_number(row.filled[0]) for row in head.below):
        doubt = f"{cells[0]!r} and {cells[1]!r} may be an edge, or titles."
        raise ParseError(line, f"{doubt} Start the file with the titles source and target.")
    return head, list(range(len(cells)))


def _recurs(head: Head) -> bool:
    """Whether the first two cells of a supposed header name any of the nodes below it."""
    below = {cell.strip() for row in head.below for cell in row.filled}
    return any(cell.strip() in below for cell in head.header.filled[:2])
