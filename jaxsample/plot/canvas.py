"""What every picture shares: its axes, its notes, and names that stay text."""

import textwrap
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

from jaxsample.core.display import shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.results.estimate import Verdict

AS_TEXT: dict[str, Any] = {"parse_math": True, "usetex": False}
"""The properties under which `plain` text shows as it was written, whatever the user's settings."""

_LETTERS_AN_INCH = 14


def plain(text: object, most: int = 60) -> str:
    """Text that no legend will take for a formula, or hide for starting with an underscore."""
    shown = shortened(text, most).replace("$", r"\$")
    return " " * shown.startswith("_") + shown


def axes_or_new(ax: Axes | None, width: float = 6.4, height: float = 3.2) -> Axes:
    if ax is None:
        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise ArgumentError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def add_legend(ax: Axes, *, outside: bool = False) -> None:
    if ax.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
        for text in ax.legend(fontsize="small", frameon=not outside, **place).get_texts():
            text.set(**AS_TEXT)


def add_notes(ax: Axes, verdict: Verdict | None, *notes: str) -> None:
    """Write above the axes what was left out, and in red why the draws cannot be trusted."""
    doubted = verdict is not None and not verdict
    text = " ".join(filter(None, [f"Unreliable. {verdict}" * doubted, *notes]))
    if text:
        width = max(30, int(_LETTERS_AN_INCH * ax.bbox.width / ax.figure.dpi))
        lines = textwrap.wrap(text, width, max_lines=6)
        colour: dict[str, Any] = {"color": "firebrick"} if doubted else {}
        title = "\n".join(plain(line, width) for line in lines)
        ax.set_title(title, loc="left", fontsize="small", **colour, **AS_TEXT)
