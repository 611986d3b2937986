"""The draws of Markov chains, whose errors must allow for autocorrelation."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxsample.results import frames
from jaxsample.results.estimate import Basis, Verdict, reach_of, with_unseen
from jaxsample.results.mixing import Mixing, Sweeping, variance_between
from jaxsample.results.samples import Samples
from jaxsample.runtime.workers import spans

if TYPE_CHECKING:
    import pandas as pd

_VALUES_PER_COUNT = 2**21
_FEWEST_DRAWS_FOR_ESS = 4
_MANY_CHAINS = 32


class _Correlated(Samples):
    def _cell_probabilities(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        value, variance = np.zeros((2, count))
        for cell in np.unique(cells):
            value[cell], variance[cell] = self._mean(cells == cell)
        return value, with_unseen(variance, self._unseen_share, reach_of(value))


@dataclass(frozen=True, eq=False, repr=False)
class ChainSamples(_Correlated):
    """`values` has the axes (chain, draw, variable)."""

    sweeping: Sweeping = Sweeping()  # noqa: RUF009

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED if self.sweeping.exact else Basis.CHAINS

    @functools.cached_property
    def verdict(self) -> Verdict:
        return self._mixing.verdict(self.domain.names, self.sweeping)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each draw, indexed by `chain` and `draw`."""
        import pandas as pd

        names = [frames.unused_name(name, self.domain) for name in ("chain", "draw")]
        index = pd.MultiIndex.from_product(list(map(range, self.values.shape[:2])), names=names)
        return frames.draws_frame(self.domain, self.values, index)

    def diagnostics(self, variables: str | Iterable[str] | None = None) -> pd.DataFrame:
        """Each variable's `status`, and ArviZ's worst `rhat` and `ess` over its state indicators.

        Both are missing where no chain moved: a constant trace proves nothing.
        """
        import pandas as pd

        indices = self.domain.indices(self.variables if variables is None else variables)
        rows = []
        for variable in indices:
            trace = np.ascontiguousarray(self.values[..., variable])
            moved = _indicators(trace) if np.ptp(trace, 1).any() else []
            if (partners := self.sweeping.partners) is not None and moved:
                other = self.values[..., partners[variable]]
                moved += _indicators(_difference(trace, other, self.domain.sizes[variable]))
            rhat = max((_rhat(indicator) for indicator in moved), default=np.nan)
            ess = min((_ess(indicator) for indicator in moved), default=np.nan)
            rows.append((str(self._mixing.statuses[variable]), rhat, ess))
        index = pd.Index([self.variables[variable] for variable in indices], name="variable")
        return pd.DataFrame(rows, index=index, columns=["status", "rhat", "ess"])

    @functools.cached_property
    def _mixing(self) -> Mixing:
        length, sizes = max(1, self.values.shape[1] // 2), self.domain.sizes
        observed = np.isin(np.arange(len(sizes)), list(self.observed))
        partners = self.sweeping.partners
        differences = None if partners is None else self._count_halves(length, partners)
        return Mixing(self._count_halves(length, None), length, sizes, observed, differences)

    def _count_halves(self, length: int, partners: np.ndarray | None) -> np.ndarray:
        num_chains, sizes = len(self.values), self.domain.sizes
        cells = (np.cumsum(sizes) - sizes)[:, None] * num_chains + np.arange(num_chains)
        halves = np.zeros((2, sizes.sum() * num_chains), np.int32)
        draws = self.values.transpose(1, 2, 0)
        for counts, half in zip(halves, (draws[:length], draws[-length:]), strict=True):
            for span in spans(0, len(half), max(4, _VALUES_PER_COUNT // cells.size)):
                codes = half[span.start : span.stop]
                if partners is not None:
                    codes = _difference(codes, codes[:, partners], sizes[:, None])
                hit = codes * np.intp(num_chains) + cells
                counts += np.bincount(hit.ravel(), minlength=len(counts))
        return halves.reshape(2, -1, num_chains)

    @property
    def _unseen_share(self) -> float:
        return self._mixing.unseen_share

    def _as_chains(self) -> np.ndarray:
        return self.values

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        return mean_of_chains(numbers)


@dataclass(frozen=True, eq=False, repr=False)
class PooledSamples(_Correlated):
    """Rows taken evenly from chains, one chain after another in turn."""

    chains: ChainSamples

    @classmethod
    def of(cls, chains: ChainSamples, count: int) -> Self:
        num_chains, length, _ = chains.values.shape
        stride = length // -(-count // num_chains)
        rounds, members = np.divmod(np.arange(count), num_chains)
        values = chains.values[members, length - 1 - rounds * stride]
        return cls(chains.domain, values, chains.observed, chains)

    @functools.cached_property
    def verdict(self) -> Verdict:
        return self.chains.verdict

    @property
    def basis(self) -> Basis:
        return self.chains.basis

    @property
    def _unseen_share(self) -> float:
        return max(1 / len(self), self.chains._unseen_share)

    def _as_chains(self) -> np.ndarray:
        return self.chains.values

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        """Chains are independent, so the error follows from the spread of their sums."""
        value, count = float(numbers.mean()), len(numbers)
        members = np.arange(count) % len(self.chains.values)
        return value, float(np.square(np.bincount(members, numbers - value)).sum()) / count**2


def mean_of_chains(numbers: np.ndarray) -> tuple[float, float]:
    """The mean over the axes (chain, draw), and the variance of that mean.

    Many chains show the error by their spread. Few need their autocorrelation too.
    """
    means = numbers.mean(axis=1)
    variance = float(variance_between(means)) if len(means) > 1 else 0.0
    if len(means) < _MANY_CHAINS:
        variance = max(variance, float(numbers.var()) / _ess(numbers))
    return float(means.mean()), variance


def _difference(codes: np.ndarray, others: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Modulo `sizes`. The unsigned codes wrap round and back, which spares a division."""
    return codes - others + (codes < others) * sizes.astype(codes.dtype)


def _indicators(trace: np.ndarray) -> list[np.ndarray]:
    """Of the states that occur. A lone one says nothing, and of two, one mirrors the other."""
    codes = np.unique(trace)
    return [trace == code for code in (codes if len(codes) > 2 else codes[1:])]


def _arviz() -> Any:
    from arviz_stats.base import array_stats  # a second to import

    return array_stats


def _ess(trace: np.ndarray) -> float:
    if trace.shape[1] < _FEWEST_DRAWS_FOR_ESS:
        return len(trace)
    return float(_arviz().ess(trace.astype(np.float64), method="mean"))


def _rhat(trace: np.ndarray) -> float:
    if trace.shape[1] < _FEWEST_DRAWS_FOR_ESS:
        return np.nan
    length = trace.shape[1] // 2  # split here, since ArviZ declines to split a single chain
    halves = np.concatenate([trace[:, :length], trace[:, -length:]], dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(_arviz().rhat(halves, method="identity"))
