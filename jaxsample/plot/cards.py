"""A variable as a card: its name above a bar for each state.

Lengths are in heights of a line of text, and the text grows and shrinks with the axes.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import TextToPath

from jaxsample.core.display import shortened
from jaxsample.plot.bars import StateRow

_FONT = 0.72
_HEADER, _MARGIN, _NUMBER = 1.4, 0.35, 3.0
_NARROWEST = 3.5
_INK = "0.12"


@dataclass(frozen=True)
class Card:
    name: str
    rows: Sequence[StateRow]
    has_evidence: bool

    @functools.cached_property
    def title(self) -> str:
        return shortened(self.name, 24)

    @functools.cached_property
    def labels(self) -> list[str]:
        return [shortened(row.label, 16) for row in self.rows]

    @functools.cached_property
    def size(self) -> tuple[float, float]:
        rows = (_width(label, "normal") + _NUMBER + 1 for label in self.labels)
        width = max(_NARROWEST, _width(self.title, "bold"), *rows) + 2 * _MARGIN
        return width, _HEADER + len(self.rows) + _MARGIN * bool(self.rows)


class _ScaledText(Text):
    """Text whose size is in the units of the data, so that it fits its card in any axes."""

    def draw(self, renderer: RendererBase) -> None:
        origin, unit = self.get_transform().transform([(0, 0), (1, 0)])
        self.set_fontsize(max(1, _FONT * (unit - origin)[0] / renderer.points_to_pixels(1)))
        super().draw(renderer)


def draw_cards(ax: Axes, cards: Sequence[Card], centres: np.ndarray) -> None:
    backs, fills, colours, outlines = [], [], [], []
    for card, centre in zip(cards, centres, strict=True):
        (width, height), colour = card.size, "C1" if card.has_evidence else "C0"
        left, top = centre - np.array(card.size) / 2
        backs.append(_box(left, top, width, height))
        outlines.append(colour if card.has_evidence else "0.45")
        fills.append(_box(left, top, width, _HEADER))
        colours.append(to_rgba(colour, 0.45) if card.has_evidence else to_rgba("0.92"))
        _write(ax, centre[0], top + _HEADER / 2, card.title, ha="center", weight="bold")
        for line, (row, label) in enumerate(zip(card.rows, card.labels, strict=True)):
            y = top + _HEADER + _MARGIN / 2 + line
            fills.append(_box(left, y + 0.06, width * min(row.probability, 1), 0.88))
            colours.append(to_rgba(colour, 0.35))
            _write(ax, left + _MARGIN, y + 0.5, label)
            _write(ax, left + width - _MARGIN, y + 0.5, _percent(row), ha="right")
    ax.add_collection(PolyCollection(backs, facecolors="white", linewidths=0, zorder=2))
    ax.add_collection(PolyCollection(fills, facecolors=colours, linewidths=0, zorder=2))
    ax.add_collection(
        PolyCollection(backs, facecolors="none", edgecolors=outlines, linewidths=0.8, zorder=2)
    )


def _percent(row: StateRow) -> str:
    """Only a probability of exactly 0 or 1 reads as one, and not if it is an estimate."""
    if row.probability in (0, 1) and row.stderr == 0:
        return f"{row.probability:.0%}"
    if row.probability < 0.001:
        return "<0.1%" if row.stderr < 0.0005 or np.isnan(row.stderr) else "~0%"
    if row.probability > 0.999:
        return ">99.9%" if row.stderr < 0.0005 else "~100%"
    return f"{row.probability:.1%}"


def _write(ax: Axes, x: float, y: float, text: str, **style: Any) -> None:
    style |= {"va": "center_baseline", "color": _INK, "parse_math": False, "usetex": False}
    ax.add_artist(_ScaledText(x, y, text, in_layout=False, zorder=3, **style))


def _box(left: float, top: float, width: float, height: float) -> list[tuple[float, float]]:
    return [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]


def _width(text: str, weight: str) -> float:
    font = FontProperties(size=_FONT * 100, weight=weight)
    return TextToPath().get_text_width_height_descent(text, font, ismath=False)[0] / 100
