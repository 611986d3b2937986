"""States such as None, which `pandas.read_csv` turns into NaN before we ever see the table."""

import collections
import warnings
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from jaxsample.core.errors import ArgumentError, FileError
from jaxsample.core.files import PathLike
from jaxsample.formats.parsing import FileWarning
from jaxsample.formats.tables import stored_schema

_LOST_BY_PANDAS = frozenset([
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN",
    "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
])  # fmt: skip
"""What `pandas.read_csv` turns into NaN by default."""
_BLANKS_AS_TEXT = ["nan", "<NA>"]
"""What `astype(str)` then makes of them."""
_IF_MISSING = "If these cells really are missing, use fillna('?')."
_FEWEST_TO_TELL = 20
"""Among fewer cells, a state may well be absent, or blanks common, by chance."""


class LostStates:
    """A blank may have been the state "None", unless its column shows that such names survive."""

    def __init__(self, states: Mapping[str, Sequence[Hashable]]) -> None:
        found = {name: [s for s in own if s in _LOST_BY_PANDAS] for name, own in states.items()}
        self._at_risk = {name: lost for name, lost in found.items() if lost}
        self._blank: collections.Counter[str] = collections.Counter()
        self._rows = 0

    def note(self, given: Mapping[str, pd.Series], matched: pd.DataFrame) -> None:
        """Take in a batch of rows: each variable's cells, and the states that they stand for."""
        self._rows += len(matched)
        for name, lost in list(self._at_risk.items()):
            column = given[name]
            if _cells(column).astype(object).isin(lost).any() or matched[name].isin(lost).any():
                del self._at_risk[name]
            else:
                # pandas' pyarrow engine leaves None, as people do in the few rows that they type.
                blanks = column[column.isna() | column.isin(_BLANKS_AS_TEXT)]
                is_typed = len(column) < _FEWEST_TO_TELL
                self._blank[name] += sum(not (is_typed and cell is None) for cell in blanks)

    def check(self, path: PathLike | None = None) -> None:
        """Refuse what is known to come from pandas. Of another file we can only warn."""
        if (name := next(filter(self._blank.get, self._at_risk), None)) is None:
            return
        doubt = (
            f"The column {name!r} has blanks but never its state {self._at_risk[name][0]!r}, "
            "which pandas.read_csv turns into NaN."
        )
        if path is None:
            advice = "Pass the file's path instead, or read it with keep_default_na=False."
            raise ArgumentError(f"{doubt} {advice} {_IF_MISSING}")
        if stored_schema(path).pandas_metadata:
            raise FileError(f"{path}: {doubt} Read with keep_default_na=False. {_IF_MISSING}")
        if self._rows >= _FEWEST_TO_TELL:
            warnings.warn(f"{path}: {doubt} They are taken as missing.", FileWarning, stacklevel=5)


def warn_of_lost_states(frame: pd.DataFrame) -> None:
    """Where no model lists the states, the only sign is text that is far more often blank."""
    shares = frame.isna().mean()
    for name in shares.index[shares.between(max(0.25, 2 * shares.min()), 1, "neither")]:
        cells = _cells(frame[name].dropna()).unique().tolist()
        is_text = all(isinstance(cell, str) and cell not in _LOST_BY_PANDAS for cell in cells)
        if is_text and len(frame) >= _FEWEST_TO_TELL:
            doubt = (
                f"The column {name!r} is {shares[name]:.0%} blank. If it had a state such as None, "
                "pandas.read_csv turned that into NaN: pass the file's path instead, or read it "
                f"with keep_default_na=False. {_IF_MISSING}"
            )
            warnings.warn(doubt, FileWarning, stacklevel=4)


def _cells(column: pd.Series) -> pd.Series | pd.Index:
    return column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
