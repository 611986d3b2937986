"""What `--cases` does for any command: read, solve and write a table, a piece at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsample.cli.options import solve_with_seed
from jaxsample.core.display import listed
from jaxsample.core.errors import UnreliableAnswerError, UnreliableWarning
from jaxsample.core.files import expanded, format_suffix
from jaxsample.formats.cases import beside, numeric_columns
from jaxsample.formats.tables import is_parquet
from jaxsample.learning.cases.table import CaseTable
from jaxsample.models.network import Network
from jaxsample.results.export import write_pieces

_CELLS_PER_PIECE = 2**22

Solver = Callable[[np.ndarray, CaseTable], tuple[pd.DataFrame, Any, bool]]
"""From a key and a piece: its results, their `status` column, and whether they owe the key nothing."""


@dataclass
class _Tally:
    num_cases: int = 0
    num_failed: int = 0
    first_failed: int = 0
    is_exact: bool = True


def solve_cases(
    solve: Solver,
    net: Network,
    path: Path,
    output: Path | None,
    *,
    do: Mapping[str, Any] | None,
    seed: int | None,
    allow_partial: bool,
    repeats: int = 1,
    unread: Iterable[str] = (),
) -> None:
    """Write `repeats` rows for each case. If some have no answer, the exit status says so."""
    most_rows = max(1, _CELLS_PER_PIECE // (max(1, repeats) * int(net.domain.sizes.sum())))
    types, tally = _column_types(net, path, output), _Tally()

    def results(key: np.ndarray) -> Iterator[pd.DataFrame]:
        for table in CaseTable.stream(net, path, most_rows, do, unread):
            for name in types.keys() & set(table.others):
                table.others[name] = table.others[name].astype("string").astype(types[name])
            frame, status, is_exact = solve(key, table)
            failed = table.start + 1 + np.flatnonzero(np.asarray(status != "ok")[::repeats])
            tally.first_failed = tally.first_failed or int(next(iter(failed), 0))
            tally.num_cases += len(table)
            tally.num_failed += len(failed)
            tally.is_exact &= is_exact
            yield beside(_labels(table), frame, repeats)

    solve_with_seed(seed, lambda key: write_pieces(results(key), output), lambda _: tally.is_exact)
    if not tally.num_failed:
        return
    message = (
        f"{tally.num_failed:,} of {tally.num_cases:,} cases have no answer, first of all case "
        f"{tally.first_failed}: see the status column."
    )
    if do:
        message += f" Cells are taken as seen after the intervention on {listed(list(do))}."
    if not allow_partial:
        raise UnreliableAnswerError(message)
    warnings.warn(message, UnreliableWarning, stacklevel=1)


def _column_types(net: Network, path: Path, output: Path | None) -> dict[Any, str]:
    """Parquet must know before its first row which of a text file's columns hold only numbers."""
    is_text = not is_parquet(path) and format_suffix(path) != ".evid"
    is_needed = output and is_parquet(output) and is_text and expanded(path).is_file()
    return numeric_columns(path, net) if is_needed else {}


def _labels(table: CaseTable) -> pd.DataFrame:
    """A Parquet file's pandas index as columns, unless it only counts the rows."""
    index, counting = table.index, range(table.start, table.start + len(table))
    is_count = (
        isinstance(index, pd.RangeIndex) and range(index.start, index.stop, index.step) == counting
    )
    if is_count and index.name is None:
        return pd.DataFrame()
    names = [f"index_{n}" if name is None else name for n, name in enumerate(index.names)]
    return index.to_frame(
        name=names if index.nlevels > 1 else index.name or "index", allow_duplicates=True
    )
