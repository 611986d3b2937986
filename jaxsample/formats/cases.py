"""Many cases, one a row, as a data frame of the model's own state names."""

import collections
import contextlib
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float64

from jaxsample.core.checks import require_memory
from jaxsample.core.display import claimed
from jaxsample.core.errors import ArgumentError
from jaxsample.core.files import PathLike, format_suffix, is_parquet
from jaxsample.formats import uai
from jaxsample.formats.limits import MAX_FILE_BYTES
from jaxsample.formats.lost_states import LostStates
from jaxsample.formats.matching import BLANK, Names, match_columns
from jaxsample.formats.parsing import (
    FileWarning,
    ParseError,
    at_line,
    doubt_of_thousands,
    naming_errors,
    naming_file,
    read_lines,
)
from jaxsample.formats.tables import as_numbers, concatenated, read_parts, recoded
from jaxsample.models.network import Network
from jaxsample.results.frames import state_index

WEIGHT_COLUMN = "NumCases"
"""Netica's name for the number of cases that a row stands for."""


def load_cases(path: PathLike, net: Network, *, without: Collection[int] = ()) -> pd.DataFrame:
    """The cases in a delimited, Parquet or UAI evidence file, which may be gzipped.

    Columns that name no variable come first, as they are. Then there is a categorical column for
    each variable that the file names, in the model's order, but for those numbered in `without`,
    whose cells are never read.
    """
    frame = concatenated(stream_cases(path, net, without=without))
    if not is_parquet(path):
        for name, column in other_columns(frame, net).items():
            frame[name] = _typed(column)
    return frame


def stream_cases(
    path: PathLike, net: Network, *, without: Collection[int] = ()
) -> Iterator[pd.DataFrame]:
    """The same in parts, at least one. Other columns of a text file stay text."""
    variables = Names.of_variables(net)
    if format_suffix(path) == ".evid":
        yield _read_sets(path, net, without)
        return
    columns, start, num_blank, first_blank = None, 0, 0, 0
    for _, frame, header_line in read_parts(path, variables.__contains__):
        with naming_errors(path):
            with at_line(header_line) if header_line else contextlib.nullcontext():
                columns = columns or _Columns(frame, net, variables, without)
            cases = columns.matched(frame, by_line=bool(header_line))
        if header_line:
            is_blank = frame.isna().all(axis=1)
            if is_blank.any() and other_columns(cases, net)[~is_blank].notna().all().any():
                cases = cases[~is_blank]  # every case has its ID, so these rows are padding
            elif len(blank := frame.index[is_blank]):
                num_blank, first_blank = num_blank + len(blank), first_blank or blank[0]
            cases.index, start = pd.RangeIndex(start, start + len(cases)), start + len(cases)
        yield cases
    if columns:
        columns.lost.check(path)
    if num_blank:
        doubt = f"Blank rows ({num_blank:,}) are kept as cases with nothing observed."
        warnings.warn(f"{path}, line {first_blank}: {doubt}", FileWarning, stacklevel=4)


def numeric_columns(path: PathLike, net: Network) -> dict[Hashable, str]:
    """The other columns of a text file that `load_cases` would give as numbers, and their types."""
    variables, kinds = Names.of_variables(net), collections.defaultdict(set)
    for part in read_parts(path, variables.__contains__):
        for name, column in part.frame.items():
            if name not in variables and column.notna().any():
                kinds[name].add(_typed(column).dtype.kind)
    numeric = {name: found for name, found in kinds.items() if found <= set("if")}
    return {name: "float64" if "f" in found else "Int64" for name, found in numeric.items()}


def cases_from_frame(
    frame: pd.DataFrame, net: Network, *, without: Collection[int] = ()
) -> pd.DataFrame:
    """A data frame as `load_cases` would give it, with its index kept.

    Cells are names of states, never positions. NaN and None are missing too.
    """
    if not isinstance(frame, pd.DataFrame):
        raise ArgumentError(f"Cases must be a pandas DataFrame, not {type(frame).__name__}.")
    columns = _Columns(frame, net, Names.of_variables(net), without)
    cases = columns.matched(frame, by_line=False)
    columns.lost.check()
    return cases


def other_columns(cases: pd.DataFrame, net: Network) -> pd.DataFrame:
    """The columns of matched cases that are no variables, such as IDs and remarks."""
    return cases.loc[:, ~cases.columns.isin(net.variables)]


def beside(others: pd.DataFrame, results: pd.DataFrame, repeats: int = 1) -> pd.DataFrame:
    """Results with `repeats` rows for each case, and the cases' other columns in front."""
    if others.columns.empty:
        return results
    carried = others.iloc[np.arange(len(others)).repeat(repeats)]
    carried.index, carried.columns = results.index, _unique(others.columns, results.columns)
    return pd.concat([carried, results], axis=1)


def as_weights(column: pd.Series) -> Float64[np.ndarray, " case"]:
    if doubt := doubt_of_thousands(c for c in column.unique().tolist() if isinstance(c, str)):
        raise ArgumentError(f"In {column.name}, {doubt}")
    weights = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~((weights >= 0) & (weights < np.inf))).any():
        row = int(wrong.argmax())
        raise ArgumentError(
            f"In row {column.index[row]}: {column.name} must be a number of cases, "
            f"not {column.tolist()[row]!r}."
        )
    return weights


class _Columns:
    """Which column of a table is which variable. Each distinct cell is matched once a part."""

    def __init__(
        self, frame: pd.DataFrame, net: Network, variables: Names, without: Collection[int]
    ) -> None:
        labels = frame.columns.tolist()
        places = match_columns(
            labels, lambda k: frame.iloc[:1000, k].dropna(), net, variables, without
        )
        self.places = {v: place for v, place in places.items() if v not in without}
        self._net = net
        self.lost = LostStates({net.variables[v]: net.domain.states[v] for v in self.places})
        self._states = {variable: Names.of_states(net, variable) for variable in self.places}
        others = sorted(set(range(len(labels))) - set(places.values()))
        self._others = dict(zip(_unique([labels[k] for k in others]), others, strict=True))

    def matched(self, frame: pd.DataFrame, *, by_line: bool) -> pd.DataFrame:
        given = [column for _, column in frame.items()]
        others = {name: given[place].array for name, place in self._others.items()}
        codes = {v: _codes(given[k], self._states[v], by_line) for v, k in self.places.items()}
        cases = pd.DataFrame(others | _categorical(self._net, codes), frame.index, copy=False)
        self.lost.note({self._net.variables[v]: given[k] for v, k in self.places.items()}, cases)
        return cases


def _codes(column: pd.Series, states: Names, by_line: bool) -> np.ndarray:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        try:
            kinds, cells = column.factorize()
        except TypeError:
            raise ArgumentError(f"Each cell of {column.name!r} must hold one state.") from None
        column = pd.Series(pd.Categorical.from_codes(kinds, pd.Index(cells)), column.index)
    codes = np.full(len(column.cat.categories), BLANK)
    for kind, cell in enumerate(column.cat.categories.tolist()):
        try:
            codes[kind] = states.code(cell)
        except ArgumentError as error:
            if len(rows := column.index[column.cat.codes == kind]):
                if by_line:
                    raise ParseError(rows[0], str(error)) from None
                raise ArgumentError(f"In row {rows[0]}: {error}") from None
    return recoded(column, codes)


def _categorical(net: Network, codes: dict[int, np.ndarray]) -> dict[Hashable, pd.Categorical]:
    names, states = net.variables, net.domain.states
    return {
        names[v]: pd.Categorical.from_codes(codes[v], state_index(states[v])) for v in sorted(codes)
    }


def _unique(names: Iterable[Hashable], taken: Iterable[Hashable] = ()) -> pd.Index:
    used = set(taken)
    return pd.Index([claimed(name, used) for name in names], dtype=object)


def _typed(column: pd.Series) -> pd.Series:
    """A column of text as numbers, if they would be written as they were read."""
    texts = [str(cell).strip() for cell in column.cat.categories.tolist()]
    numbers = as_numbers(texts)
    if not numbers or any(
        repr(n) not in (t, f"{t}.0") for n, t in zip(numbers, texts, strict=True)
    ):
        return column.astype(column.cat.categories.dtype)
    is_whole = isinstance(numbers[0], int)
    values = pd.Series(numbers, dtype="Int64" if is_whole and column.hasnans else None)
    return values.reindex(column.cat.codes).set_axis(column.index)


def _read_sets(path: PathLike, net: Network, without: Collection[int]) -> pd.DataFrame:
    text = read_lines(path, max_bytes=MAX_FILE_BYTES)
    with naming_file(path):
        sets = uai.read_evidence(text, net.domain.sizes)
    observed = set().union(*sets).difference(without)
    require_memory(16 * len(sets) * len(observed), f"{len(sets):,} cases", "Split the file.")
    codes = {v: np.array([findings.get(v, BLANK) for findings in sets]) for v in observed}
    return pd.DataFrame(_categorical(net, codes), pd.RangeIndex(len(sets)))
