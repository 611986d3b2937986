"""The `probability` blocks of BIF and DSC, whose rows are labelled by the parents' states."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import SupportsIndex

import numpy as np

from jaxsample.formats.draft import Draft, shaped
from jaxsample.formats.parsing import ParseError, warn
from jaxsample.models.noisy import NoisyMax

_LEAST_ROWS_TO_SHOW_AN_ORDER = 16

_Codes = tuple[int, ...]


@dataclass
class Block:
    """One `probability` block, as written. Each entry comes with its line."""

    line: int
    child: str
    parents: list[str]
    function: str = ""
    unlabelled: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)
    rows: list[tuple[int, list[str], np.ndarray]] = field(default_factory=list)
    unread: tuple[int, str] | None = None
    """A body of nothing but unquoted rows is kept as text, to be read in one go if it is sound."""


def table_of(draft: Draft, block: Block) -> np.ndarray | NoisyMax:
    """Labelled rows take precedence over `table`, and that over `default`."""
    if block.function == "max" and not block.unlabelled:
        return _noisy_max(draft, block)
    *sizes, size = shape = draft.reserve(block.line, block.child, block.parents)
    table, given = np.empty(shape), np.full(sizes, bool(block.unlabelled))
    if "default" in block.unlabelled:
        line, numbers = block.unlabelled["default"]
        table[...] = shaped(line, block.child, numbers, [size])
    if "table" in block.unlabelled:  # the child varies slowest
        line, numbers = block.unlabelled["table"]
        table[...] = np.moveaxis(shaped(line, block.child, numbers, [size, *sizes]), 0, -1)
    for codes, row in _labelled_rows(draft, block).items():
        table[codes], given[codes] = row, True
    if not given.all():
        raise _missing_row(draft, block, np.unravel_index(given.argmin(), given.shape))
    return table


def _labelled_rows(draft: Draft, block: Block) -> dict[_Codes, np.ndarray]:
    *sizes, size = draft.shape(block.line, block.child, block.parents)
    labels = []
    for line, label, _ in block.rows:
        if len(label) != len(sizes):
            raise ParseError(line, f"Expected a state for each of {block.parents} in {label}.")
        labels.append(tuple(map(draft.code, itertools.repeat(line), block.parents, label)))
    if len(set(labels)) < len(labels):
        labels = _mended(block, labels, sizes)
    rows = {}
    for codes, (line, label, numbers) in zip(labels, block.rows, strict=True):
        if codes in rows:
            raise ParseError(line, f"{block.child!r} has the row ({', '.join(label)}) twice.")
        rows[codes] = shaped(line, block.child, numbers, [size])
    return rows


def _mended(block: Block, labels: list[_Codes], sizes: list[int]) -> list[_Codes]:
    """If a long table lists all its rows in order but for one label, that label is a slip."""
    if len(labels) == math.prod(sizes) >= _LEAST_ROWS_TO_SHOW_AN_ORDER:
        last_fastest = list(itertools.product(*map(range, sizes)))
        for order in (last_fastest, sorted(last_fastest, key=lambda codes: codes[::-1])):
            slips = [row for row, a, b in zip(block.rows, labels, order, strict=True) if a != b]
            if len(slips) == 1:
                line, label, _ = slips[0]
                warn(
                    line,
                    f"{block.child!r} has the row ({', '.join(label)}) twice. This one is out of "
                    "sequence, and is read as the row that is missing at its place.",
                )
                return order
    return labels


def _noisy_max(draft: Draft, block: Block) -> NoisyMax:
    """Microsoft's `function max`, in which every variable's first state is "off".

    The row with all parents off is the leak. A row with one parent on is that parent's own effect.
    """
    *sizes, size = draft.reserve_noisy(block.line, block.child, block.parents)
    rows, off = _labelled_rows(draft, block), (0,) * len(sizes)

    def take(codes: _Codes) -> np.ndarray:
        if codes not in rows:
            raise _missing_row(draft, block, codes)
        return rows.pop(codes)

    leak, links = take(off), []
    for axis, count in enumerate(sizes):
        alone = [take((*off[:axis], code, *off[axis + 1 :])) for code in range(1, count)]
        links.append([np.arange(size) == 0, *alone])
    if rows:
        raise ParseError(
            block.line, f"Expected at most one parent on in each row of the max {block.child!r}."
        )
    return NoisyMax(links, leak)


def _missing_row(draft: Draft, block: Block, codes: Iterable[SupportsIndex]) -> ParseError:
    pairs = zip(block.parents, codes, strict=True)
    label = ", ".join(draft.states(block.line, parent)[code] for parent, code in pairs)
    what = f"the row ({label})" if block.parents else "a table"
    return ParseError(block.line, f"Expected {what} for {block.child!r}, but found none.")
