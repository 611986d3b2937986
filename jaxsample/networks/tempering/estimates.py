"""What independent blocks of populations say together: marginals, log Z, errors and a verdict."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64

from jaxsample.networks.tempering.strata import FEWEST_BLOCKS, Strata
from jaxsample.results.estimate import (
    Estimate,
    Verdict,
    normal_quantile,
    reach_of,
    student_quantile,
    with_unseen,
)

_FEWEST_FAMILIES = 40
_FEWEST_EFFECTIVE_BLOCKS, _LEAST_EFFECTIVE_SHARE = 10, 1 / 3
_MOST_LUCK = 7.0
"""Nats by which one population's estimate of Z may be above the truth."""
_MISSED = 0.1
"""A mode is missed if annealing from the uniform distribution finds under this share of it."""
_MOST_DOUBT, _FEW = 0.01, 3
_SURELY_MORE = 5.0
"""Standard errors."""
_REACHED, _LIGHT = 0.6, 0.1
_ROUNDING = 1e-5
_LONGEST_STEP = 1.5


class BlockSums(NamedTuple):
    """Sums of weights for each block, in units that make its heaviest population weigh 1."""

    log_units: Float64[np.ndarray, " block"]
    masses: Float64[np.ndarray, "block path mode"]
    """Every path's estimate of every mode."""
    hits: Float64[np.ndarray, "block cell"]
    """Of the targets' states, by the particles that count."""
    families: Float64[np.ndarray, " block"]
    """The root of the sum of the squares of the families' weights."""


@dataclass(frozen=True)
class BlockEstimates:
    strata: Strata
    sums: BlockSums

    def __len__(self) -> int:
        return len(self.sums.log_units)

    @functools.cached_property
    def _scales(self) -> Float64[np.ndarray, " block"]:
        return np.exp(self.sums.log_units - self.sums.log_units.max())

    @functools.cached_property
    def _owned(self) -> Float64[np.ndarray, "block mode"]:
        owners = self.strata.owners
        return self.sums.masses[:, owners, np.arange(len(owners))]

    @functools.cached_property
    def total(self) -> float:
        """0 if no particle is possible, and then nothing else is defined."""
        return float(self._scales @ self._owned.sum(axis=1))

    @functools.cached_property
    def _shares(self) -> Float64[np.ndarray, " block"]:
        return self._scales * self._owned.sum(axis=1) / self.total

    @functools.cached_property
    def num_families(self) -> float:
        """The effective number of first particles from which the last descend."""
        return self.total**2 / float(np.square(self._scales * self.sums.families).sum())

    @functools.cached_property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's probability and standard error."""
        hits = self.sums.hits * (self._scales / self.total)[:, None]
        values = np.minimum(hits.sum(axis=0), 1)
        squares = np.square(hits - self._shares[:, None] * values).sum(axis=0)
        variances = squares / max(1 - self._shares @ self._shares, 1e-9)
        variances += np.square(self._left_out * reach_of(values))
        return values, with_unseen(variances, 1 / self.num_families, reach_of(values))

    @property
    def ess(self) -> float:
        """How many independent draws would give such errors, over all the cells."""
        values, errors = self.marginals
        spreads = values * (1 - values)
        return float(spreads @ spreads / (spreads @ errors**2)) if spreads.any() else math.inf

    @functools.cached_property
    def _log_total(self) -> float:
        return float(self.sums.log_units.max()) + math.log(self.total / len(self))

    @property
    def log_evidence(self) -> Estimate:
        """The log of a mean falls short by half its variance, which counts where few blocks do."""
        count, squares = len(self), float(self._shares @ self._shares)
        error = math.sqrt(max(count * squares - 1, 0) / (count - 1))
        totals = self._owned.sum(axis=1)
        logs = self.sums.log_units[totals > 0] + np.log(totals[totals > 0])
        shortfall = float(logs.var()) / 2 * (1 - 1 / (count * squares))
        if not self.verdict:  # steps that are too long bias every population alike
            lengths = self.strata.paths[int(self.strata.owners[self._modes.argmax()])].lengths
            shortfall += np.square(lengths[lengths > _LONGEST_STEP]).sum() + logs.std()
            shortfall += max(0, self.strata.log_peak - self._log_total - _MOST_LUCK / 2)
        widening = student_quantile(0.02, count) / normal_quantile(0.04)
        return Estimate(
            self._log_total, math.hypot(widening * error, shortfall, self._left_out, _ROUNDING)
        )

    @functools.cached_property
    def _masses(self) -> Float64[np.ndarray, "block path mode"]:
        return self.sums.masses * (self._scales / self.total)[:, None, None]

    @functools.cached_property
    def _modes(self) -> Float64[np.ndarray, " mode"]:
        return self._scales @ self._owned / self.total

    @functools.cached_property
    def _left_out(self) -> float:
        """The share of the mass that the plain path finds in others' modes, and they do not."""
        owned = self._owned * (self._scales / self.total)[:, None]
        excess = (self._masses[:, 0] - owned).sum(axis=1)
        return max(0.0, float(excess.sum() - excess.std(ddof=1) * math.sqrt(len(self))))

    def revised(self) -> Strata | None:
        """Better strata to start again with, if the plain path turns out to reach more modes.

        A mode's own path leans towards its centre, and may leave out its edges. Pilots are too
        small to show that the plain path reaches a light mode.
        """
        strata, plain = self.strata, self._masses[:, 0]
        found, errors = plain.sum(axis=0), np.sqrt(np.square(plain).sum(axis=0))
        is_reached = (found > _REACHED * self._modes) & (found > 2 * errors)
        is_suspect = (self._modes < _LIGHT) | (found - self._modes > 2 * errors)
        returned = (strata.owners > 0) & is_reached & is_suspect
        is_due = len(self) == FEWEST_BLOCKS or self._left_out > 1 / self.num_families
        if not is_due or found[returned].sum() < _MOST_DOUBT:
            return None
        used, owners = np.unique(strata.owners * ~returned, return_inverse=True)
        paths, copies = [strata.paths[n] for n in used], [strata.copies[n] for n in used]
        return strata._replace(paths=paths, copies=copies, owners=owners)

    @property
    def doubt(self) -> str | None:
        """Why there may be modes that no path weighs. More populations would seldom help."""
        references = self.strata.references
        if self.strata.num_unreached >= _FEW:
            return "Chains reach many unlike states that far outweigh all that annealing reaches."
        missed = self._modes * (self._masses[:, 0].sum(axis=0) < _MISSED * self._modes)
        if len(missed) == 1 or missed.sum() < _MOST_DOUBT:
            return None
        what = f"Annealing misses modes that hold {missed.sum():.0%} of the known mass"
        if not references.complete:
            return f"{what}, and there are too many to list."
        # A lone witness may only be a second view of a mode that many found.
        shared = np.unique(self.strata.owners[references.finds > 1])
        common = self._masses[:, shared].sum(axis=(0, 1))
        is_lone = (references.finds < 2) & (common < _MISSED * self._modes)
        if missed[is_lone].sum() > _MOST_DOUBT * references.coverage:  # Good (1953)
            return f"{what}. Some were found only once, so there may well be more."
        return None

    @functools.cached_property
    def verdict(self) -> Verdict:
        paths, count = self.strata.paths, len(self)
        summary = f"{count * sum(self.strata.copies):,} populations"
        summary += f" from {len(paths)} references" * (len(paths) > 1)
        effective = 1 / float(self._shares @ self._shares)
        if self.doubt:
            return Verdict(False, self.doubt)
        if effective < max(_FEWEST_EFFECTIVE_BLOCKS, _LEAST_EFFECTIVE_SHARE * count):
            return Verdict(False, f"{summary} disagree on log Z, so a few outweigh the rest.")
        if self.num_families < _FEWEST_FAMILIES:
            return Verdict(False, f"In {summary}, too few families survive.")
        if self._is_contradicted or self.strata.log_peak > self._log_total + _MOST_LUCK:
            return Verdict(False, f"{summary} disagree: some found mass that the others missed.")
        return Verdict(True, f"In {summary}, {self.num_families:,.0f} families survive.")

    @property
    def _is_contradicted(self) -> bool:
        """Whether some path surely finds more in a mode than the path that counts there."""
        excess = self._masses - (self._owned * (self._scales / self.total)[:, None])[:, None]
        sums, errors = excess.sum(axis=0), excess.std(axis=0, ddof=1) * math.sqrt(len(self))
        bounds = np.clip(_SURELY_MORE * errors, _MOST_DOUBT / 2, math.exp(_MOST_LUCK) / len(self))
        return bool((sums > bounds).any())
