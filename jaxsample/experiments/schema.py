"""The types in experiment files and manifests, and pydantic's errors in plain words."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from jaxsample.core.checks import require_between, require_choice, require_count
from jaxsample.core.errors import ArgumentError, unknown_name

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a table of names and values",
    "list_type": "a list",
    "model_type": "a table of names and values",
    "string_type": "text in quotes",
    "too_short": "a list of at least one value",
}


def checked_by(check: Callable[..., Any], **limits: Any) -> BeforeValidator:
    """One of the library's checks, so that a file accepts and refuses what Python does."""
    return BeforeValidator(lambda value, info: check(info.field_name, value, **limits))


def one_of(choices: Sequence[str]) -> BeforeValidator:
    def check(name: str, value: Any) -> Any:
        require_choice(name, value, choices)
        return value

    return checked_by(check)


Count = Annotated[int, checked_by(require_count)]
Size = Annotated[int, checked_by(require_count, least=1)]
Seed = Annotated[int, BeforeValidator(lambda seed: require_count("A seed", seed, most=2**32 - 1))]
Number = Annotated[float, checked_by(require_between, low=-math.inf)]
Positive = Annotated[float, checked_by(require_between)]
Share = Annotated[float, checked_by(require_between, high=1)]

Settings: TypeAlias = dict[str, Any]
Measures: TypeAlias = dict[str, Any]


class Schema(BaseModel):
    """Of a table in a file. Its fields are the file's format, whatever the library calls them."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def parse(cls, fields: Any, owner: str) -> Self:
        """Keys that are no field are passed over. `owner` is what needs a missing one."""
        try:
            return cls.model_validate(fields)
        except ValidationError as errors:
            raise ArgumentError(_in_words(errors.errors()[0], owner)) from None

    @property
    def arguments(self) -> dict[str, Any]:
        """The fields that are set, as keyword arguments: the others keep the library's defaults.

        A field is left out by `exclude=True`, and passed under another name by
        `serialization_alias`.
        """
        return self.model_dump(by_alias=True, exclude_none=True)


def require_known(keys: Iterable[str], valid: Iterable[str], what: str) -> None:
    valid = list(valid)
    for key in keys:
        if key not in valid:
            raise unknown_name(what, key, valid)


def _in_words(error: Mapping[str, Any], owner: str) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    name = ".".join(part for part in error["loc"] if isinstance(part, str)) or "It"
    if error["type"] == "missing":
        return f"{owner} needs the setting {name}."
    if expected := _EXPECTED.get(error["type"]):
        return f"{name} must be {expected}, not {error['input']!r:.60}."
    return f"{name}: {error['msg']}."
