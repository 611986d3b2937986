"""Read an experiment file into its cells: one for each combination of the grid's values."""

import hashlib
import itertools
import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError, FileError, JaxsampleError
from jaxsample.core.files import read_text
from jaxsample.experiments.cells import SETTINGS, Cell, identity
from jaxsample.experiments.inputs import FILES
from jaxsample.experiments.measures import MEASURES
from jaxsample.experiments.schema import Schema, Seed, require_known

MOST_RUNS = 10_000
_MOST_BYTES = 2**20
_Names = Annotated[list[str], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]


class Plot(Schema):
    x: str
    y: str
    by: _Names = Field(default_factory=list)
    """The settings that tell one line from another."""


class Experiment(NamedTuple):
    title: str
    seeds: list[int]
    axes: list[str]
    """The settings that the grid varies."""
    cells: list[Cell]
    plots: list[Plot]
    path: Path
    sha256: str


class _Outline(Schema):
    """A file as it is written. Its extra keys are the settings that all cells share."""

    model_config = ConfigDict(extra="allow")

    title: str
    seeds: list[Seed] = Field([0], min_length=1)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    plot: list[dict[str, Any]] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, document: dict[str, Any]) -> dict[str, Any]:
        require_known(document, (*cls.model_fields, *SETTINGS), "a key of an experiment")
        if isinstance(document.get("seeds"), dict):
            raise ArgumentError("seeds lists the random seeds. For seeded topics, set seed_words.")
        if not isinstance(document.get("plot", []), list):
            raise ArgumentError("Each plot must be a table under the line [[plot]].")
        return document

    @model_validator(mode="after")
    def _settings_in_their_places(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if key in self.grid:
                raise ArgumentError(f"{key} is set both above [grid] and in it.")
            if isinstance(value, list) and key != "shape":
                raise ArgumentError(
                    f"{key} takes one value. To try several, list them under [grid]."
                )
        if misplaced := [key for key in self.grid if key in _Outline.model_fields]:
            raise ArgumentError(f"{misplaced[0]} belongs above the [grid] line.")
        require_known(self.grid, SETTINGS, "a setting")
        return self


def read_experiment(path: Path) -> Experiment:
    text = read_text(path, max_bytes=_MOST_BYTES)
    try:
        outline = _Outline.parse({"title": path.stem} | tomllib.loads(text), "An experiment")
        return _experiment(outline, path, hashlib.sha256(text.encode()).hexdigest())
    except tomllib.TOMLDecodeError as error:  # the line shows a curly quote or a no-break space
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise FileError(f"{path}: {error}, in {line!r:.80}. It must be TOML.") from None
    except (JaxsampleError, ValueError, RecursionError) as error:
        raise FileError(f"{path}: {error}") from None


def _experiment(outline: _Outline, path: Path, sha256: str) -> Experiment:
    fixed, grid = outline.model_extra or {}, outline.grid
    num_runs = len(outline.seeds) * math.prod(map(len, grid.values()))
    require_count("The number of runs", num_runs, most=MOST_RUNS)

    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    # Points that differ only in a setting that their method does not take are one cell.
    cells = {identity(cell.settings): cell for cell in (Cell.of(fixed | p) for p in points)}
    settings = [cell.settings for cell in cells.values()]
    used = dict.fromkeys(itertools.chain(*settings))
    if unused := [key for key in (*fixed, *grid) if key not in used]:
        names = (each[key] for each in settings for key in (*FILES, "method") if key in each)
        takers = " or ".join(map(repr, dict.fromkeys(names)))
        raise ArgumentError(f"{unused[0]} would have no effect on {takers}.")

    axes = list(grid)
    tables = outline.plot or [{"x": axes[0] if axes else "seed", "y": "run_seconds"}]
    plots = [_plot(table, axes, list(used)) for table in tables]
    seeds = list(dict.fromkeys(outline.seeds))
    return Experiment(outline.title, seeds, axes, list(cells.values()), plots, path, sha256)


def _plot(table: dict[str, Any], axes: list[str], settings: list[str]) -> Plot:
    require_known(table, Plot.model_fields, "a key of a plot")
    plot = Plot.parse(table, "A plot")
    require_known([plot.x], (*settings, "seed", *MEASURES), "a column of the results")
    require_known([plot.y], MEASURES, "a measure")
    require_known(plot.by, settings, "a setting of this experiment")
    if "by" not in table and (plot.x in axes or plot.x not in MEASURES):
        plot.by = [axis for axis in axes if axis != plot.x]
    return plot
