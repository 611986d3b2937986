"""Pictures of a topic model."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxsample.core.checks import require_count
from jaxsample.core.display import shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.core.extras import import_extra
from jaxsample.lda.training.state import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

pyplot = import_extra("matplotlib.pyplot", "plot")

_USUAL_PANELS, _MOST_PANELS, _MOST_BARS = 20, 100, 50
_PANELS_ACROSS = 5
_LONGEST_LABEL = 24


def plot_topics(
    top_words: pd.DataFrame, shares: "pd.Series[float]", topics: Sequence[int] | None
) -> "Figure":
    """A panel of bars for each of `topics`, from a model's `top_words()` and its topics' shares."""
    largest = sorted(shares.nlargest(_USUAL_PANELS).index)
    chosen = largest if topics is None else np.ravel(topics).tolist()
    require_count("The number of topics in one plot", len(chosen), least=1, most=_MOST_PANELS)
    num_bars = require_count("num_words in a plot", top_words["rank"].max(), most=_MOST_BARS)
    for topic in chosen:
        if topic not in shares.index:
            raise ArgumentError(f"There is no topic {topic!r}: they are 0 to {len(shares) - 1}.")

    down = math.ceil(len(chosen) / _PANELS_ACROSS)
    across = math.ceil(len(chosen) / down)
    shown = top_words[top_words["topic"].isin(chosen)]
    panel_width = 1.8 + 0.085 * max(len(_label(word)) for word in shown["word"])  # inches
    size = (max(panel_width * across, 4.2), (0.6 + 0.2 * num_bars) * down + 0.3)
    figure = pyplot.figure(figsize=size, layout="constrained")
    for place, topic in enumerate(chosen, 1):
        words = shown[shown["topic"] == topic]
        axes = figure.add_subplot(down, across, place)
        axes.barh(words["rank"], words["probability"])
        # Words are text, even between two dollar signs.
        axes.set_yticks(words["rank"], map(_label, words["word"]), parse_math=False, usetex=False)
        axes.set_ylim(num_bars + 0.6, 0.4)
        axes.set_title(f"Topic {topic} ({shares[topic]:.1%})", loc="left", size="medium")
        axes.xaxis.set_major_locator(pyplot.MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("P(word | topic); in brackets, the share of all tokens", size="medium")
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


def _label(word: object) -> str:
    return shortened(word, _LONGEST_LABEL)
