"""The `probability` blocks of BIF and DSC, whose rows are labelled by the parents' states."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, SupportsIndex

import numpy as np

from jaxsample.formats.network_builder import Family, NetworkBuilder
from jaxsample.formats.parsing import ParseError, warn
from jaxsample.formats.scanner import Passage
from jaxsample.models.noisy import NoisyMax

_LEAST_ROWS_TO_SHOW_AN_ORDER = 16

_Codes = tuple[int, ...]


@dataclass
class ProbabilityBlock(Family):
    """One `probability` block, as written. Each entry comes with its line."""

    function: str = ""
    unlabelled: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)
    rows: list[tuple[int, list[str], np.ndarray]] = field(default_factory=list)
    unread: Passage | None = None
    """A body of nothing but unquoted rows is kept as text, to be read in one go if it is sound."""

    @classmethod
    def of(cls, builder: NetworkBuilder, line: int, names: list[str]) -> Self:
        if not names:
            raise ParseError(line, "Expected a variable between the brackets.")
        return cls(builder, line, names[0], names[1:])


def require_size(line: int, name: str, states: list[str], size: int) -> None:
    if len(states) != size:
        raise ParseError(line, f"Expected {size} states of {name!r}, but found {len(states)}.")


def table_of(block: ProbabilityBlock) -> np.ndarray | NoisyMax:
    """Labelled rows take precedence over `table`, and that over `default`."""
    if block.function == "max" and not block.unlabelled:
        return _noisy_max(block)
    *sizes, size = shape = block.reserve()
    table, given = np.empty(shape), np.full(sizes, bool(block.unlabelled))
    if "default" in block.unlabelled:
        line, numbers = block.unlabelled["default"]
        table[...] = block.shaped(line, numbers, [size])
    if "table" in block.unlabelled:  # the child varies slowest
        line, numbers = block.unlabelled["table"]
        table[...] = np.moveaxis(block.shaped(line, numbers, [size, *sizes]), 0, -1)
    for codes, row in _labelled_rows(block).items():
        table[codes], given[codes] = row, True
    if not given.all():
        raise _missing_row(block, np.unravel_index(given.argmin(), given.shape))
    return table


def _labelled_rows(block: ProbabilityBlock) -> dict[_Codes, np.ndarray]:
    *sizes, size = block.shape
    labels = []
    for line, label, _ in block.rows:
        if len(label) != len(sizes):
            raise ParseError(line, f"Expected a state for each of {block.parents} in {label}.")
        labels.append(tuple(map(block.builder.code, itertools.repeat(line), block.parents, label)))
    if len(set(labels)) < len(labels):
        labels = _mended(block, labels, sizes)
    rows = {}
    for codes, (line, label, numbers) in zip(labels, block.rows, strict=True):
        if codes in rows:
            raise ParseError(line, f"{block.child!r} has the row ({', '.join(label)}) twice.")
        rows[codes] = block.shaped(line, numbers, [size])
    return rows


def _mended(block: ProbabilityBlock, labels: list[_Codes], sizes: list[int]) -> list[_Codes]:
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


def _noisy_max(block: ProbabilityBlock) -> NoisyMax:
    """Microsoft's `function max`, in which every variable's first state is "off".

    The row with all parents off is the leak. A row with one parent on is that parent's own effect.
    """
    *sizes, size = block.reserve_noisy()
    rows, off = _labelled_rows(block), (0,) * len(sizes)

    def take(codes: _Codes) -> np.ndarray:
        if codes not in rows:
            raise _missing_row(block, codes)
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


def _missing_row(block: ProbabilityBlock, codes: Iterable[SupportsIndex]) -> ParseError:
    pairs = zip(block.parents, codes, strict=True)
    label = ", ".join(block.states(parent)[code] for parent, code in pairs)
    what = f"the row ({label})" if block.parents else "a table"
    return ParseError(block.line, f"Expected {what} for {block.child!r}, but found none.")
