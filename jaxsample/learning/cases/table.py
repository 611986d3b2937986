"""A table of cases as state codes, whole or a piece at a time."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int, UInt32

from jaxsample.core.bits import Purpose, derive, threefry
from jaxsample.core.files import PathLike
from jaxsample.formats.cases import cases_from_frame, load_cases, other_columns, stream_cases
from jaxsample.models.network import Network
from jaxsample.networks.request import Interventions, Request

Cases: TypeAlias = "pd.DataFrame | PathLike | CaseTable"


@dataclass(frozen=True, eq=False)
class CaseTable:
    """The cases of a model, on which any intervention has been made."""

    net: Network
    variables: tuple[int, ...]
    codes: Int[np.ndarray, "row column"]
    """With -1 for a blank."""
    others: pd.DataFrame
    """The columns that are no variables, such as IDs, with the table's index."""
    start: int = 0
    """How many rows came before this piece."""
    earlier: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))
    """The sorted hashes of their labels, if those may come again."""

    @classmethod
    def of(
        cls, net: Network, cases: Cases, do: Interventions | None = None, unread: Iterable[str] = ()
    ) -> "CaseTable":
        """The columns of `unread` variables are left out, as are those that `do` overrules."""
        if isinstance(cases, CaseTable):
            return cases
        net = Request.of(net, do=do).net
        without = net.domain.indices([*(do or ()), *unread])
        if isinstance(cases, str | os.PathLike):
            return cls._coded(net, load_cases(cases, net, without=without))
        return cls._coded(net, cases_from_frame(cases, net, without=without))

    @classmethod
    def stream(
        cls, net: Network, path: PathLike, most_rows: int, unread: Iterable[str] = ()
    ) -> Iterator[Self]:
        """At least one piece. Each row has the key that it would have in the whole table."""
        without = net.domain.indices(unread)
        start, earlier = 0, np.empty(0, np.uint64)
        for frame in stream_cases(path, net, without=without):
            for first in range(0, max(1, len(frame)), most_rows):
                piece = cls._coded(net, frame.iloc[first : first + most_rows], start, earlier)
                yield piece
                start += len(piece)
                if not isinstance(piece.index, pd.RangeIndex):
                    earlier = np.sort(np.append(earlier, piece._hashes), kind="stable")

    @classmethod
    def _coded(cls, net: Network, frame: pd.DataFrame, *position: Any) -> Self:
        others = other_columns(frame, net)
        frame = frame.iloc[:, others.shape[1] :]
        codes = np.empty(frame.shape, np.int32, order="F")
        for number, (_, column) in enumerate(frame.items()):
            codes[:, number] = column.array.codes
        return cls(net, tuple(net.domain.indices(frame.columns)), codes, others, *position)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def index(self) -> pd.Index:
        return self.others.index

    def findings(self, row: int) -> dict[str, Any]:
        names, states = self.net.domain.names, self.net.domain.states
        cells = zip(self.variables, self.codes[row].tolist(), strict=True)
        return {names[variable]: states[variable][code] for variable, code in cells if code >= 0}

    def keys(self, key: np.ndarray, rows: int | np.ndarray) -> UInt32[np.ndarray, "2 *row"]:
        """A raw key for each row. It follows from the row's label, and not from its place."""
        words = self._hashes.view("<u4").reshape(-1, 2)[rows]
        return np.array(threefry(derive(key, Purpose.CASE, self._repeats[rows]), *words.T))

    @functools.cached_property
    def _hashes(self) -> np.ndarray:
        labels = (str(label).encode(errors="replace") for label in self.index.tolist())
        digests = b"".join(hashlib.blake2b(label, digest_size=8).digest() for label in labels)
        return np.frombuffer(digests, np.uint64)

    @functools.cached_property
    def _repeats(self) -> UInt32[np.ndarray, " row"]:
        """How many earlier rows have the same label."""
        hashes = pd.Series(self._hashes)
        before = self.earlier.searchsorted(hashes, "right") - self.earlier.searchsorted(hashes)
        return (before + hashes.groupby(hashes, sort=False).cumcount()).to_numpy(np.uint32)
