"""A cell of an experiment: one input, one method, and those settings that either takes."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxsample.core.checks import require_choice
from jaxsample.core.errors import ArgumentError
from jaxsample.experiments.inputs import FILES, GENERATORS, Input
from jaxsample.experiments.methods import METHODS
from jaxsample.experiments.methods.base import Method
from jaxsample.experiments.schema import Settings

_GENERATORS = [kind for named in GENERATORS.values() for kind in named.values()]
_SCHEMAS = *FILES.values(), *_GENERATORS, *METHODS.values()
SETTINGS = "method", *dict.fromkeys(name for schema in _SCHEMAS for name in schema.model_fields)


class Cell(NamedTuple):
    settings: Settings
    input: Input
    method: Method
    hashes: dict[str, str]
    """Of the input, once `check_inputs` has loaded it."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Check the settings that apply to the method and its input, and drop the others."""
        if "method" not in settings:
            raise ArgumentError(f"No method is set. It must be one of {', '.join(METHODS)}.")
        require_choice("method", name := settings["method"], list(METHODS))
        kinds = METHODS[name].takes
        if not (kind := next((kind for kind in kinds if kind in settings), "")):
            raise ArgumentError(
                f"The method {name!r} needs a {kinds[-1]}: set {' or '.join(kinds)}."
            )
        source = settings[kind]
        given = GENERATORS.get(kind, {}).get(str(source), FILES[kind]).parse(settings, repr(source))
        method = METHODS[name].parse(settings, repr(name))
        taken = {"method": name, kind: source}
        for schema in given, method:
            taken |= {key: value for key, value in schema if key in schema.model_fields_set}
        as_written = {key: taken[key] for key in settings if key in taken}
        return cls(as_written | taken, given, method, {})


def identity(value: Any) -> str:
    """Equal for equal settings, in whatever order they were written."""
    return json.dumps(value, sort_keys=True, default=str)


def check_inputs(cells: list[Cell], folder: Path) -> list[Cell]:
    """The cells with their `hashes`. Whatever is wrong with an input comes out before any runs."""
    sharers: dict[str, list[Cell]] = {}
    for cell in cells:
        sharers.setdefault(repr(cell.input), []).append(cell)
    hashes = {}
    for name, group in sharers.items():
        loaded = group[0].input.load(folder)
        hashes[name] = group[0].input.hashes(loaded, folder)
        for cell in group:
            cell.method.check(loaded)
    return [cell._replace(hashes=hashes[repr(cell.input)]) for cell in cells]
