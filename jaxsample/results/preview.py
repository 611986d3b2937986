"""How draws appear in a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxsample.core.display import first_of, html_table, shortened
from jaxsample.models.variables import State

if TYPE_CHECKING:
    from jaxsample.results.samples import Samples

_DRAWS_SHOWN, _VARIABLES_SHOWN = 5, 12


def first_draws(draws: "Samples", title: str, extra: Mapping[str, np.ndarray]) -> str:
    """An HTML table of the first variables and the `extra` columns, with the verdict below."""
    shown = zip(
        draws.variables[:_VARIABLES_SHOWN], draws.columns, draws.domain.states, strict=False
    )
    columns = [_cells(*column) for column in shown]
    header, *rows = zip(*columns, *(_cells(*column, ()) for column in extra.items()), strict=True)
    left_out = (
        first_of(len(rows), len(draws), "draw"),
        first_of(len(columns), len(draws.domain), "variable"),
    )
    return html_table(title, header, rows, " ".join(left_out).strip(), str(draws.verdict))


def _cells(name: str, column: np.ndarray, states: Sequence[State]) -> list[str]:
    """A column's name, and then the states or the numbers of its first draws."""
    first = np.atleast_2d(column)[0, :_DRAWS_SHOWN].tolist()
    cells = (states[int(x)] if states else f"{x:.4g}" for x in first)
    return [shortened(cell) for cell in (name, *cells)]
