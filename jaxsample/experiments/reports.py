"""An experiment's table and plots."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxsample.core.display import printable, shortened
from jaxsample.core.errors import JaxsampleError
from jaxsample.core.files import atomic_write
from jaxsample.core.imports import import_extra
from jaxsample.experiments.cells import identity
from jaxsample.experiments.experiment_file import Experiment, Plot
from jaxsample.experiments.manifest import Run
from jaxsample.experiments.measures import MEASURES
from jaxsample.results.export import write_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TABLE_NAME = "results.csv"

_MARKERS = "osD^vP"
_MOST_TICKS = 8
_FAR_FROM_ZERO = [name for name in MEASURES if name.startswith(("best_", "mean_", "log_"))]
"""Measures whose differences an axis from 0 would hide."""
_SPAN_FOR_LOGS = 10
"""An axis is logarithmic if its largest value is at least so many times its smallest."""


def file_names(experiment: Experiment) -> list[str]:
    return [TABLE_NAME, *map(_file_name, experiment.plots)]


def write(experiment: Experiment, runs: list[Run], folder: Path) -> list[str]:
    """Write the table and each plot that can be drawn, and return the names of their files."""
    write_table(tabulate(runs), folder / TABLE_NAME)
    written = [TABLE_NAME]
    for plot in experiment.plots:
        name = _file_name(plot)
        try:
            figure = draw(runs, plot, experiment.title)
        except JaxsampleError as error:
            warnings.warn(f"{name} is not drawn. {error}", stacklevel=1)
            continue
        with atomic_write(folder / name) as file:
            figure.savefig(file, format="png", dpi=150)
        written.append(name)
    return written


def tabulate(runs: list[Run]) -> pd.DataFrame:
    """A row for each run: its settings, its seed, what was measured, and its digest."""
    rows = [
        {name: _cell(value) for name, value in run.settings.items()}
        | {"seed": run.seed, **run.measures, "digest": run.digest}
        for run in runs
    ]
    settings = dict.fromkeys(name for run in runs for name in run.settings)
    names = dict.fromkeys([*settings, "seed", *MEASURES, "reliable", "digest"])
    # Nullable types keep a count whole where other rows lack it.
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows]) for name in names})


def draw(runs: list[Run], plot: Plot, title: str) -> "Figure":
    """Each cell's median over its seeds, with a bar from the least to the greatest."""
    figure = import_extra("matplotlib.figure", "plot").Figure((7, 4.5), layout="constrained")
    table = tabulate(runs)
    points = pd.DataFrame(
        {
            "line": [label(run.settings, plot.by, otherwise="") for run in runs],
            "cell": [identity([run.settings, plot.x == "seed" and run.seed]) for run in runs],
            "x": table.get(plot.x),
            "y": table[plot.y],
        }
    ).dropna()
    if points.empty:
        raise JaxsampleError(f"No run has both {plot.x} and {plot.y}.")
    points["y"] = points["y"].astype(float)
    axes = figure.add_subplot()
    counts = points["x"].unique() if points["x"].dtype.kind in "iu" else []
    if is_numeric := points["x"].dtype.kind in "iuf":
        points["x"] = points["x"].astype(float)
    else:
        places, names = points["x"].factorize()
        points["x"] = places
        ticks = [shortened(name) for name in names]
        axes.set_xticks(range(len(names)), ticks, rotation=20, ha="right", parse_math=False)
    _draw_lines(axes, points, style="-" if is_numeric else "")

    for column, name, set_scale in (("x", plot.x, axes.set_xscale), ("y", plot.y, axes.set_yscale)):
        if 0 < _SPAN_FOR_LOGS * points[column].min() <= points[column].max():
            set_scale("log")
        axes.set(**{f"{column}label": MEASURES.get(name, name)})
    if 0 < len(counts) <= _MOST_TICKS:
        axes.set_xticks(list(counts), [f"{count:,}" for count in counts])
        axes.set_xticks([], minor=True)
    if axes.get_yscale() == "linear" and points["y"].min() >= 0 and plot.y not in _FAR_FROM_ZERO:
        axes.set_ylim(0, 1.08 * points["y"].max() or None)
    axes.set_title(title, loc="left", parse_math=False)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def label(cell: Mapping[str, Any], names: Iterable[str], otherwise: str = "the only cell") -> str:
    pairs = (f"{name}={_cell(cell[name])}" for name in names if name in cell)
    return printable(", ".join(pairs)) or otherwise


def _file_name(plot: Plot) -> str:
    return "-".join([plot.y, "against", plot.x, *(("by", *plot.by) if plot.by else ())]) + ".png"


def _draw_lines(axes: "Axes", points: pd.DataFrame, style: str) -> None:
    for number, (name, line) in enumerate(points.groupby("line", sort=False)):
        cells = line.groupby("cell").agg(
            x=("x", "median"), y=("y", "median"), low=("y", "min"), high=("y", "max")
        )
        x, y, low, high = cells.sort_values("x").to_numpy().T
        marker = _MARKERS[number % len(_MARKERS)]
        axes.errorbar(
            x, y, (y - low, high - y), fmt=marker + style, capsize=3, label=shortened(name)
        )
    if points["line"].nunique() > 1:
        for text in axes.legend(fontsize="small").get_texts():
            text.set_parse_math(False)


def _cell(value: Any) -> Any:
    """Evidence or a shape as text, so that it fits in one cell."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_cell(part)}" for name, part in value.items()) + "}"
    return str(value) if isinstance(value, list) else value
