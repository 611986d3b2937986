"""Pictures of a topic model."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsample.core.checks import require_count
from jaxsample.core.display import shortened
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.core.imports import import_extra
from jaxsample.lda.training.state import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

pyplot = import_extra("matplotlib.pyplot", "plot")

_USUAL_PANELS, _MOST_PANELS, _MOST_BARS = 20, 100, 50
_PANELS_ACROSS = 5
_LONGEST_LABEL = 26
_INCHES_A_LETTER = 0.085
_AS_TEXT = {"parse_math": False, "usetex": False}  # even between two dollar signs


def plot_topics(
    top_words: pd.DataFrame, summary: pd.DataFrame, topics: Sequence[int] | None
) -> "Figure":
    """A panel of bars for each of `topics`, from a model's `top_words()` and `topics()`."""
    chosen = _chosen(summary, topics)
    num_bars = require_count("num_words in a plot", top_words["rank"].max(), most=_MOST_BARS)
    shown = top_words[top_words["topic"].isin(chosen)]
    width = 1.8 + _INCHES_A_LETTER * max(len(_label(word)) for word in shown["word"])
    figure, panels = _panels(summary, chosen, width, 0.2 * num_bars)
    for topic, axes in zip(chosen, panels, strict=True):
        words = shown[shown["topic"] == topic]
        axes.barh(words["rank"], words["probability"])
        _label_rows(axes, words["word"])
    figure.supxlabel("P(word | topic); in brackets, the share of all tokens", size="medium")
    return figure


def plot_prevalence(
    table: pd.DataFrame, summary: pd.DataFrame, topics: Sequence[int] | None, level: float
) -> "Figure":
    """A panel for each of `topics`: a line with a band over numbers or dates, or else dots."""
    chosen, by = _chosen(summary, topics), table.columns[0]
    is_line = table[by].dtype.kind in "iufM" and table[by].nunique() > 2
    num_groups = len(table) // len(summary)
    if not is_line and num_groups > _MOST_BARS:
        raise TooLargeError(
            f"{by!r} has {num_groups:,} groups, and a plot shows {_MOST_BARS}. Join some, or cut "
            "dates into `bins`."
        )
    height = 1.6 if is_line else 0.2 * num_groups
    figure, panels = _panels(summary, chosen, 3.0, height)
    for topic, axes in zip(chosen, panels, strict=True):
        rows = table[table["topic"] == topic]
        if is_line:
            rows = rows.dropna(subset=by)
            places = rows[by].to_numpy(None if rows[by].dtype.kind == "M" else float)
            axes.plot(places, rows["mean"], marker=".")
            axes.fill_between(places, rows["low"], rows["high"], alpha=0.25, linewidth=0)
            axes.set_ylim(bottom=0)
            axes.tick_params(axis="x", labelrotation=30)
        else:
            places = np.arange(1, num_groups + 1)
            axes.hlines(places, rows["low"], rows["high"])
            axes.plot(rows["mean"], places, "o", markersize=4)
            axes.set_xlim(left=0)
            axes.grid(axis="y", color="0.93")
            _label_rows(axes, rows[by])
            axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())
    note = f"Mean proportion by {_label(by)}, with {100 * level:g}% intervals"
    figure.supxlabel(note, size="medium", **_AS_TEXT)
    return figure


def plot_trace(log_joint_per_token: pd.DataFrame, settings: Settings) -> "Figure":
    """A line for each column, over sweeps shaded by their part in the schedule."""
    if log_joint_per_token.empty:
        raise ArgumentError("No sweep has been traced. Fit with a smaller trace_every.")
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    last = log_joint_per_token.index[-1]
    phases = {
        "warm-up": (0, settings.warm_up, "0.86"),
        "burn-in": (settings.warm_up, settings.burn_in, "0.94"),
    }
    for name, (start, end, grey) in phases.items():
        if start < min(end, last):
            axes.axvspan(start, min(end, last), color=grey, linewidth=0, label=name)
    lines = axes.plot(log_joint_per_token, marker="." if len(log_joint_per_token) < 50 else "")
    for number, line in enumerate(lines[:10]):  # the colours repeat after that
        line.set_label(f"chain {number}")
    axes.set(xlabel="sweep", ylabel="log p(words, assignments) per token", xlim=(0, None))
    axes.xaxis.set_major_locator(pyplot.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    return figure


def _chosen(summary: pd.DataFrame, topics: Sequence[int] | None) -> list[int]:
    priority = summary["share"] + (summary["name"] != "" if "name" in summary else 0)
    usual = sorted(priority.nlargest(_USUAL_PANELS).index)
    chosen = usual if topics is None else np.ravel(topics).tolist()
    require_count("The number of topics in one plot", len(chosen), least=1, most=_MOST_PANELS)
    for topic in chosen:
        if topic not in summary.index:
            raise ArgumentError(f"There is no topic {topic!r}: they are 0 to {len(summary) - 1}.")
    return chosen


def _panels(
    summary: pd.DataFrame, chosen: list[int], width: float, height: float
) -> "tuple[Figure, list[Any]]":
    """A titled panel for each topic, of about so many inches."""
    titles = [_title(topic, summary.loc[topic]) for topic in chosen]
    down = math.ceil(len(chosen) / _PANELS_ACROSS)
    across = math.ceil(len(chosen) / down)
    height += 0.6 + 0.2 * titles[0].count("\n")
    size = (max(width * across, 4.2), height * down + 0.3)
    figure = pyplot.figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(len(chosen))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", size="medium", **_AS_TEXT)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _title(topic: int, row: Any) -> str:
    first = f"Topic {topic} ({row['share']:.1%}) {_label(row.get('name', ''))}".strip()
    words = [_label(row["words"])] if "words" in row else []
    agreement = [f"agreement {row['agreement']:.2f}"] if "agreement" in row else []
    return "\n".join([first, *words, *agreement])


def _label_rows(axes: Any, labels: "pd.Series[Any]") -> None:
    axes.set_yticks(range(1, len(labels) + 1), map(_label, labels), **_AS_TEXT)
    axes.set_ylim(len(labels) + 0.6, 0.4)
    axes.xaxis.set_major_locator(pyplot.MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)


def _label(word: object) -> str:
    return shortened(word, _LONGEST_LABEL)
