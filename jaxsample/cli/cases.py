"""What `--cases` does for any command: read, solve and write a table, a piece at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import jaxsample as js
from jaxsample.cli.options import solve_with_seed
from jaxsample.core.display import listed
from jaxsample.core.errors import UnreliableAnswerError, UnreliableWarning
from jaxsample.core.files import expanded, format_suffix, is_parquet
from jaxsample.formats.cases import beside, numeric_columns
from jaxsample.learning.cases.table import CaseTable
from jaxsample.models.network import Network
from jaxsample.results.export import write_pieces

if TYPE_CHECKING:
    from jaxsample.cli.networks import Job

_CELLS_PER_PIECE = 2**22

_Solved = tuple[pd.DataFrame, pd.Series, bool]
"""A piece's results, their `status` column, and whether they are exact."""


@dataclass
class _CaseCounts:
    num_cases: int = 0
    num_failed: int = 0
    first_failed: int = 0
    is_exact: bool = True


def query(job: "Job", path: Path, targets: list[str] | None, **options: Any) -> None:
    def solve(key: np.ndarray, table: CaseTable) -> _Solved:
        answers = js.query_cases(key, job.net, table, targets, memory_budget=job.budget, **options)
        return answers.to_pandas(), answers.status, bool((answers.basis == "exact").all())

    _solve_pieces(solve, job, path)


def impute(job: "Job", path: Path, num_draws: int, **options: Any) -> None:
    def solve(key: np.ndarray, table: CaseTable) -> _Solved:
        frame = js.impute(key, job.net, table, num_draws, memory_budget=job.budget, **options)
        return frame, frame.iloc[:, -1], False

    _solve_pieces(solve, job, path, repeats=num_draws)


def explain(job: "Job", path: Path, targets: list[str] | None) -> None:
    def solve(key: np.ndarray, table: CaseTable) -> _Solved:
        frame = js.most_probable(key, job.net, targets, cases=table, memory_budget=job.budget)
        return frame, frame.iloc[:, -1], bool((frame.iloc[:, -3] == frame.iloc[:, -2]).all())

    _solve_pieces(solve, job, path)


def predict(job: "Job", path: Path, target: str, **options: Any) -> None:
    def solve(key: np.ndarray, table: CaseTable) -> _Solved:
        frame = js.predict(
            key, job.net, table, target, probability=True, memory_budget=job.budget, **options
        )
        basis = frame.iloc[:, table.others.shape[1] + 2 : -1]  # no column, if all must be exact
        return frame, frame.iloc[:, -1], bool((basis == "exact").all(axis=None))

    _solve_pieces(solve, job, path, unread=[target])


def _solve_pieces(
    solve: Callable[[np.ndarray, CaseTable], _Solved],
    job: "Job",
    path: Path,
    repeats: int = 1,
    unread: Iterable[str] = (),
) -> None:
    """Write `repeats` rows for each case. If some have no answer, the exit status says so."""
    net, output, do = job.net, job.output, list(job.forced)
    most_rows = max(1, _CELLS_PER_PIECE // (max(1, repeats) * int(net.domain.sizes.sum())))
    types, counts = _column_types(net, path, output), _CaseCounts()

    def results(key: np.ndarray) -> Iterator[pd.DataFrame]:
        for table in CaseTable.stream(net, path, most_rows, unread=[*do, *unread]):
            for name, column in table.others.items():
                if name in types:
                    table.others[name] = column.astype("string").astype(types[name])
                elif column.dtype == object:  # as Parquet's integers are, if one is missing
                    table.others[name] = column.convert_dtypes()
            frame, status, is_exact = solve(key, table)
            failed = table.start + 1 + np.flatnonzero(np.asarray(status != "ok")[::repeats])
            counts.first_failed = counts.first_failed or int(next(iter(failed), 0))
            counts.num_cases += len(table)
            counts.num_failed += len(failed)
            counts.is_exact &= is_exact
            yield beside(_index_columns(table), frame, repeats)

    solve_with_seed(
        job.seed, lambda key: write_pieces(results(key), output), lambda _: counts.is_exact
    )
    if not counts.num_failed:
        return
    message = (
        f"{counts.num_failed:,} of {counts.num_cases:,} cases have no answer, first of all case "
        f"{counts.first_failed}: see the status column."
    )
    if do:
        message += f" Cells are taken as seen after the intervention on {listed(do)}."
    if not job.allow_partial:
        raise UnreliableAnswerError(message)
    warnings.warn(message, UnreliableWarning, stacklevel=1)


def _column_types(net: Network, path: Path, output: Path | None) -> dict[Any, Any]:
    """Parquet must know before its first row which of a text file's columns hold only numbers."""
    is_text = not is_parquet(path) and format_suffix(path) != ".evid"
    is_needed = output and is_parquet(output) and is_text and expanded(path).is_file()
    return numeric_columns(path, net) if is_needed else {}


def _index_columns(table: CaseTable) -> pd.DataFrame:
    """A Parquet file's pandas index as columns, unless it only counts the rows."""
    index = table.index
    counting = pd.RangeIndex(table.start, table.start + len(table))
    if isinstance(index, pd.RangeIndex) and index.identical(counting):
        return pd.DataFrame()
    return pd.DataFrame(index=index).reset_index(allow_duplicates=True)
