"""Draws in memory, and the estimates that they give."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, host_key, host_uniforms
from jaxsample.core.checks import require_between, require_count, require_memory
from jaxsample.core.display import MOST_SHOWN, counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError, TooLargeError
from jaxsample.core.files import PathLike
from jaxsample.core.imports import pd
from jaxsample.models.variables import State, Variables
from jaxsample.results import frames
from jaxsample.results.chains import ChainEstimator, DiscreteChainEstimator
from jaxsample.results.columns import (
    Columns,
    Draws,
    as_codes,
    conditions,
    require_truths,
    scalar_columns,
)
from jaxsample.results.estimate import Basis, Estimate, Verdict, finite_numbers, warn_unless
from jaxsample.results.estimators import (
    Estimator,
    ImportanceEstimator,
    RejectionEstimator,
    ResampledEstimator,
)
from jaxsample.results.inference_data import data_tree
from jaxsample.results.posterior import Event, Posterior
from jaxsample.results.weights import WeightSums, resampled_at

if TYPE_CHECKING:
    import xarray

Kind = TypeVar("Kind")

_DRAWS_SHOWN = 5


class NotOfferedError(ArgumentError, AttributeError):
    """Draws lack what only another sampler gives. `hasattr` says so too."""


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Posterior):
    """The draws of any sampler. Every estimate and export honours their weights and chains."""

    domain: Variables
    values: Any
    """Read-only, with the axes (draw, variable) or (chain, draw, variable): the codes of discrete
    variables and the numbers of continuous ones. With `arrays`, it is the pytree of those."""
    observed: frozenset[int]
    """The variables that the evidence fixes."""
    estimator: Estimator = field(default_factory=Estimator)
    method: str | None = field(default=None, kw_only=True)
    """What `sample` chose: exact, forward, rejection, importance, gibbs or tempering."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    """Array-valued columns, if the variables are their entries, such as `mean[0]`."""

    @classmethod
    def of_chains(
        cls, domain: Variables, codes: np.ndarray, observed: frozenset[int], *known: Any
    ) -> Samples:
        """Chains of states. `known` is what else `DiscreteChainEstimator` takes."""
        return cls(domain, codes, observed, DiscreteChainEstimator(domain, codes, observed, *known))

    def __post_init__(self) -> None:
        for array in (*(self.arrays.values() or [self.values]), *self._extra_columns.values()):
            array.flags.writeable = False

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self._title}: {self.verdict}>"

    def _repr_html_(self) -> str:
        shown = zip(self.variables[:MOST_SHOWN], self.columns, self.domain.states, strict=False)
        extra = ((name, column, ()) for name, column in self._extra_columns.items())
        header, *rows = zip(*(_first_cells(*column) for column in (*shown, *extra)), strict=True)
        left_out = (
            first_of(len(rows), len(self), "draw"),
            first_of(MOST_SHOWN, len(self.domain), "variable"),
        )
        return html_table(self._title, header, rows, " ".join(left_out).strip(), str(self.verdict))

    @property
    def _title(self) -> str:
        kind = type(self).__name__ if self.verdict else f"UNRELIABLE {type(self).__name__}"
        return f"{kind} of {counted(len(self.domain), 'variable')} (basis: {self.basis})"

    @property
    def variables(self) -> tuple[str, ...]:
        return self.domain.names

    @functools.cached_property
    def columns(self) -> Columns:
        if self.arrays:
            return [column for _, column in scalar_columns(self.arrays)]
        return np.moveaxis(self.values, -1, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """(draw,), or (chain, draw)."""
        return self.columns[0].shape

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether estimates from these draws can be trusted, and why."""
        return self.estimator.judge(len(self))

    @property
    def basis(self) -> Basis:
        return self.estimator.basis

    # Estimates

    def joint(self, variables: Iterable[str]) -> pd.DataFrame:
        table = super().joint(variables)
        warn_unless(self.verdict)
        return table

    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        shape = self.domain.sizes[variables].tolist()
        cells = np.ravel_multi_index([as_codes(self.columns[v]) for v in variables], shape)
        return self._probabilities(cells, math.prod(shape), variables)

    def probability(self, event: Event) -> Estimate:
        hits, read = self._evaluate(event)
        value, error = self._probabilities(require_truths(hits).astype(np.intp), 2, read)
        warn_unless(self.verdict)
        return Estimate(float(value[1]), float(error[1]), (0.0, 1.0))

    def expectation(self, function: Callable[[Any], Any]) -> Estimate:
        """The mean of a function of a draw, such as `lambda d: d["s0_0"] * d["s0_1"]`.

        The function is called once, for all the draws: `d[name]` acts as an array of state names or
        of numbers, `d[name].codes` holds the states' codes, and `d.codes` is all of `values`.
        """
        return self.average(self._apply(function)[0])

    def evaluate(self, quantity: Event) -> np.ndarray:
        """For each draw, a function's value or whether an event holds."""
        return self._evaluate(quantity)[0]

    def average(self, numbers: Any) -> Estimate:
        """The mean of a number for each draw, with their weights or autocorrelation allowed for.

        The last axis may stop short, for the estimate that the draws so far would have given.
        """
        self._check()
        numbers, shape = finite_numbers(numbers), self.shape
        if numbers.shape[:-1] != shape[:-1] or numbers.shape[-1] > shape[-1]:
            raise ArgumentError(
                f"Give a number for each draw, an array of shape {shape}, not {numbers.shape}."
            )
        return self.estimator.average(numbers)

    def mean(self, variable: str) -> Estimate:
        """The mean of a continuous variable."""
        if self.domain.index(variable) in self.observed:
            return self.quantile(variable, 0.5)
        return self.average(self._numbers(variable))

    def quantile(self, variable: str, level: float) -> Estimate:
        """The number that a continuous variable is at or below with probability `level`."""
        numbers, level = self._numbers(variable), require_between("level", level, 0, 1)
        self._check()
        found = self.estimator.quantile(numbers, level)
        return Estimate(found.value, 0.0) if self.domain.index(variable) in self.observed else found

    # Weighted and accepted draws

    @property
    def weights(self) -> np.ndarray:
        """Scaled to sum to 1."""
        return _offered(self.estimator.weights, np.ndarray, "weights", "js.importance")

    @property
    def log_weights(self) -> np.ndarray:
        """log P(x, e) - log q(x) for each draw."""
        return _offered(
            self.estimator, ImportanceEstimator, "log_weights", "js.importance"
        ).log_weights

    @property
    def ess(self) -> float:
        """How many independent draws these are worth: (sum w)^2 / sum w^2."""
        return _offered(self.estimator, ImportanceEstimator, "ess", "js.importance").sums.ess

    def resample(self, key: Any, num_draws: int) -> Samples:
        """Unweighted draws, chosen from these with replacement, in proportion to their weights."""
        count = require_count("num_draws", num_draws, least=1, most=NUM_COUNTERS)
        require_memory(count * (self.values[0].nbytes + 24), f"{count:,} draws", "Ask for fewer.")
        points = host_uniforms(derive(host_key(key), Purpose.RESAMPLE), 0, (count,))
        rows = resampled_at(self.weights, points)
        estimator = ResampledEstimator(self.estimator.blocks_of(rows), self)
        return Samples(self.domain, self.values.T.take(rows, axis=1).T, self.observed, estimator)

    @property
    def num_proposed(self) -> int:
        return _offered(
            self.estimator, RejectionEstimator, "count of proposals", "js.rejection"
        ).sums.count

    @property
    def acceptance_rate(self) -> Any:
        return len(self) / self.num_proposed

    @property
    def log_evidence(self) -> float:
        """log P(e), from the mean weight of all that was proposed; log Z for a Markov network."""
        value = self._sums.log_evidence.value
        self._check()
        return value

    @property
    def log_evidence_stderr(self) -> float:
        return self._sums.log_evidence.stderr

    def log_evidence_bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        """An interval for `log_evidence` that holds however few the draws."""
        return self._sums.log_evidence_bounds(confidence)

    @property
    def evidence_probability(self) -> Estimate:
        if abs(log := self.log_evidence) > -math.log(sys.float_info.min):
            raise TooLargeError(f"exp({log:.6g}) is out of a float's range: use log_evidence.")
        return Estimate(math.exp(log), math.exp(log) * self.log_evidence_stderr, (0.0, math.inf))

    # Chains

    @property
    def unpooled(self) -> Samples:
        """These draws, or if they are rows taken from chains, the whole chains."""
        return self.estimator.chains or self

    def pooled(self, count: int) -> Samples:
        """Rows taken evenly from the chains, one chain after another in turn."""
        num_chains, length = self.shape
        rounds, chains = np.divmod(np.arange(count), num_chains)
        values = self.values[chains, length - 1 - rounds * (length // -(-count // num_chains))]
        return Samples(self.domain, values, self.observed, ResampledEstimator(chains, self))

    def part(self, span: range) -> Samples:
        """Some rows of equal weight, whose errors still allow for their chains or their repeats."""
        rows = slice(span.start, span.stop)
        return dataclasses.replace(
            self, values=self.values[rows], estimator=self.estimator.part(rows)
        )

    def diagnostics(self, variables: str | Iterable[str] | None = None) -> pd.DataFrame:
        """Each variable's `status`, and its worst `rhat` and `ess` over its states or quarters.

        Both are missing where no chain moved: a constant trace proves nothing.
        """
        chains = _offered(self.unpooled.estimator, ChainEstimator, "diagnostics", "Markov chains")
        return chains.diagnostics(variables)

    # Exports

    def to_pandas(self) -> pd.DataFrame:
        """A row for each draw, and for each variable a column of state names or of numbers.

        Chains are indexed by `chain` and `draw`. Weighted draws end with a column `weight`.
        """
        extra = {name: column.copy() for name, column in self._extra_columns.items()}
        index = frames.chain_index(self.domain, self.shape) if len(self.shape) > 1 else None
        return frames.columns_frame(self.domain, self.columns, index, **extra)

    def save(self, path: PathLike) -> None:
        """Write `to_pandas()`, with any weights and chain numbers, as Parquet, CSV or TSV.

        The suffix chooses the format. The file appears whole or not at all.
        """
        from jaxsample.results.export import delimiter_of, write_table

        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"Draws are saved to a path, not to {path!r}.")
        delimiter_of(path)
        frame = self.to_pandas()
        write_table(frame.reset_index() if frame.index.nlevels > 1 else frame, path)

    def to_arviz(
        self, variables: str | Iterable[str] | None = None, *, indicators: bool = True
    ) -> xarray.DataTree:
        """A tree for ArviZ whose `posterior` holds `variables`, by default all unobserved ones.

        Each is 0 or 1 along an axis of its states, so that means are marginals and diagnostics do
        not depend on the states' order; with `indicators=False` it is the code. ArviZ knows no
        weights, so weighted draws are resampled, with repeats side by side where its ESS sees them.
        """
        if variables is None:
            unobserved = (name for v, name in enumerate(self.variables) if v not in self.observed)
            variables = self.arrays or unobserved
        draws, one = self.unpooled, np.isscalar(variables)
        names: Iterable[Any] = [variables] if one else variables
        columns = {name: draws._column(name) for name in names}
        self._check()
        return data_tree(columns, draws.estimator.unweighted(), self.verdict, indicators=indicators)

    def _apply(self, function: Callable[[Any], Any]) -> tuple[np.ndarray, Iterable[int]]:
        """A function's number for each draw, and the variables that it read."""
        draws = Draws(self.domain, self.values)
        return draws.apply(function, self.shape), draws.variables_read

    def _evaluate(self, quantity: Event) -> tuple[np.ndarray, Iterable[int]]:
        if callable(quantity):
            return self._apply(quantity)
        tests, hits = conditions(self.domain, quantity), np.ones(self.shape, bool)
        for variable, test in tests.items():
            hits &= test(self.columns[variable])
        return hits, tests

    def _probabilities(
        self, cells: np.ndarray, num_cells: int, read: Iterable[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The errors are 0 if the evidence fixes every variable that was read."""
        self._require_draws()
        value, error = self.estimator.probabilities(cells, num_cells)
        unsure = any(v not in self.observed and self.domain.sizes[v] != 1 for v in read)
        return value, error * (unsure or not self.estimator.self_normalised)

    def _column(self, name: str) -> tuple[Sequence[State], np.ndarray]:
        if isinstance(name, str) and name in self.arrays:
            return (), self.arrays[name]
        variable = self.domain.index(name)
        return self.domain.states[variable], self.columns[variable]

    def _numbers(self, name: str) -> np.ndarray:
        if self.domain.states[variable := self.domain.index(name)]:
            raise ArgumentError(f"{name!r} is discrete. Use marginal or expectation.")
        return self.columns[variable]

    def _require_draws(self) -> None:
        if not len(self):
            raise ArgumentError("There are no draws to estimate from.")

    def _check(self) -> None:
        self._require_draws()
        warn_unless(self.verdict)

    @property
    def _sums(self) -> WeightSums:
        makers = "js.importance or js.rejection"
        return _offered(self.estimator.sums, WeightSums, "estimate of P(e)", makers)

    @property
    def _extra_columns(self) -> dict[str, np.ndarray]:
        return {} if self.estimator.weights is None else {"weight": self.estimator.weights}


def _first_cells(name: str, column: np.ndarray, states: Sequence[State]) -> list[str]:
    """A column's name, and then the states or the numbers of its first draws."""
    first = np.atleast_2d(column)[0, :_DRAWS_SHOWN].tolist()
    cells = (states[int(x)] if states else f"{x:.4g}" for x in first)
    return [shortened(cell) for cell in (name, *cells)]


def _offered(held: object, kind: type[Kind], what: str, makers: str) -> Kind:
    if not isinstance(held, kind):
        raise NotOfferedError(f"These draws have no {what}: only those from {makers} do.")
    return held
