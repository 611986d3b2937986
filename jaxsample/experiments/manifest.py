"""The record of an experiment: what ran, on what, from which inputs, and with which draws."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import StrictBool, StrictFloat, StrictInt, field_validator

from jaxsample.core.errors import FileError, JaxsampleError
from jaxsample.core.files import atomic_write, read_text
from jaxsample.experiments.cells import SETTINGS, Cell
from jaxsample.experiments.schema import Schema, Seed, Settings, require_known

FILE_NAME = "manifest.json"

_MOST_BYTES = 2**28


class Run(Schema):
    """One cell with one seed."""

    settings: Settings
    seed: Seed
    inputs: dict[str, str]
    digest: str
    measures: dict[str, StrictBool | StrictInt | StrictFloat]

    @field_validator("settings")
    @classmethod
    def _of_a_cell(cls, settings: Settings) -> Settings:
        """A manifest may come from anyone, so its settings are checked like an experiment's."""
        require_known(settings, SETTINGS, "a setting")
        return Cell.of(settings).settings


class Manifest(Schema):
    format: Literal["jaxsample.experiment"] = "jaxsample.experiment"
    version: Literal[1] = 1
    title: str
    config: str
    """The experiment file, relative to the manifest."""
    config_sha256: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    runs: list[Run]
    earlier_runs: list[Run]
    """Runs that the file no longer asks for. They count as finished if it does so again."""

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(self.model_dump(), indent=1).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path, max_bytes=_MOST_BYTES)
        try:
            return cls.parse(json.loads(text), "It")
        except (JaxsampleError, RecursionError, ValueError) as error:
            raise FileError(f"{path} is not a manifest, or is damaged. {error}") from None
