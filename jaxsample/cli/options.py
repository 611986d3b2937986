"""Options that several commands share.

Declare a whole number with `count_option`, a file to write with `output_option`, and options that
go together as a dataclass, for `with_groups`.
"""

import dataclasses
import functools
import inspect
import re
import secrets
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from jaxsample.core.errors import ArgumentError, BudgetError, UnreliableAnswerError
from jaxsample.core.files import expanded
from jaxsample.core.imports import pd
from jaxsample.core.outputs import note_input, reserve

if TYPE_CHECKING:
    import numpy as np
Result = TypeVar("Result")


_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_NUMBER = r"[-+]?(\d+(_\d+)*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d\d?)?"


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command's parameter whose type is a dataclass stand for the options in its fields."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**options: Any) -> None:
        made = {
            name: group(**{field: options.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**options, **made)

    flat = [
        option.replace(kind=option.KEYWORD_ONLY)
        for parameter in own
        for option in fields.get(parameter.name, {parameter.name: parameter}).values()
    ]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in flat}
    return run


def given(group: Any) -> dict[str, Any]:
    """The options of a group that were set, so that the others keep the library's defaults."""
    return {name: value for name, value in vars(group).items() if value not in (None, [])}


def write_table(frame: "pd.DataFrame", output: Path | None) -> None:
    from jaxsample.results import export

    export.write_table(frame, output)


def _whole_number(given: str | int) -> int:
    text = str(given).strip()
    if re.fullmatch(r"\d{1,3}\.\d{3}", text):
        raise typer.BadParameter(f"the point in {text} may or may not mark thousands. Drop it.")
    if re.fullmatch(_NUMBER, text) and (number := Decimal(text.replace(",", ""))) == int(number):
        return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number such as 1000, 1_000 or 1e3.")


def as_input(path: Path | None) -> Path | None:
    """The callback of a file that a native library may read, where Python would not see it."""
    if path:
        note_input(expanded(path))
    return path


def output_option(*names: str, help: str, table: bool = False, updated: bool = False) -> Any:
    """A file to write, which is checked before the command starts and may not be an input."""

    def checked(path: Path | None) -> Path | None:
        if path and table:
            from jaxsample.results.export import delimiter_of

            delimiter_of(path)
        if path:
            reserve(expanded(path), updated=updated)
        return path

    return typer.Option(*names, help=help, callback=checked)


count_option = functools.partial(typer.Option, parser=_whole_number, metavar="N")

Seed = Annotated[
    int | None,
    count_option(help="Repeats a run exactly. Without it, a fresh one is printed on stderr."),
]
Output = Annotated[
    Path | None,
    output_option(
        "--output", "-o", help="A .csv, .tsv or .parquet file, in place of stdout.", table=True
    ),
]
AllowPartial = Annotated[
    bool, typer.Option("--allow-partial", help="Give a result even if it cannot be trusted.")
]


def budget_from_text(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:E\+?\d\d?)?)\s*([KMGT]?)I?B?", text.strip().upper())
    if not match:
        raise ArgumentError(f"--memory-budget must be a size such as 500M or 4G, not {text!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def key_from_seed(seed: int | None) -> "np.ndarray":
    """The key of `--seed`, or else of a fresh seed, which is printed."""
    from jaxsample.core import bits
    from jaxsample.core.checks import require_count

    if seed is None:
        show_seed(seed := _fresh_seed())
    return bits.key_from_seed(require_count("--seed", seed, most=2**64 - 1))


def solve_with_seed(
    seed: int | None, solve: Callable[["np.ndarray"], Result], is_exact: Callable[[Result], bool]
) -> Result:
    """`solve(key)`. A fresh seed is printed afterwards, and only if the outcome rests on draws."""
    if seed is not None:
        return solve(key_from_seed(seed))
    seed = _fresh_seed()
    try:
        result = solve(key_from_seed(seed))
    except (BudgetError, UnreliableAnswerError):
        show_seed(seed)
        raise
    if not is_exact(result):
        show_seed(seed)
    return result


def _fresh_seed() -> int:
    return secrets.randbelow(2**31)


def show_seed(seed: int) -> None:
    typer.echo(f"seed: {seed}", err=True)
