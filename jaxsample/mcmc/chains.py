"""The draws of a user's chains, with the same verdict and errors as those of a network's."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.tracing import explaining_tracers
from jaxsample.mcmc.positions import VALUE, WHOLE, entry_name, named_leaves
from jaxsample.mcmc.protocol import Info, require_function
from jaxsample.results.estimate import Estimate, Verdict, warn_unless
from jaxsample.results.traces import Traces, tail_levels
from jaxsample.runtime.workers import spans

if TYPE_CHECKING:
    import pandas as pd

_DRAWS_PER_BATCH = 2**10


class Chains:
    """What `run` returns."""

    def __init__(self, values: Any, last: Any, totals: list[Info]) -> None:
        _require_finite(values, "The recorded", WHOLE)
        for leaf in jax.tree.leaves(values):
            leaf.flags.writeable = False
        self.values = values
        """What was recorded, as read-only arrays whose first axes are (chain, draw)."""
        self.last = last
        """The position at which each chain ended."""
        self._shape = jax.tree.leaves(values)[0].shape[:2]
        self._totals, seen = {}, collections.Counter[str]()
        for total in totals:
            seen[total.block] += 1
            self._totals[total.block + f" ({seen[total.block]})" * (seen[total.block] > 1)] = total

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __repr__(self) -> str:
        return f"<Chains: {self.verdict}>"

    @property
    def verdict(self) -> Verdict:
        """Whether estimates from these draws can be trusted, and why."""
        return self._traces.verdict

    @property
    def acceptance_rate(self) -> dict[str, float]:
        """For each block, the share of its proposals after the burn-in that were accepted."""
        return {
            name: float(total.accepted.sum() / max(1, total.num_steps.sum()))
            for name, total in self._totals.items()
        }

    def diagnostics(self) -> pd.DataFrame:
        """Each recorded number's `status`, and its worst `rhat` and `ess` over its quarters."""
        return self._traces.diagnostics()

    def to_pandas(self) -> pd.DataFrame:
        """A row for each draw, indexed by `chain` and `draw`, and a column for each number."""
        import pandas as pd

        index = pd.MultiIndex.from_product(list(map(range, self._shape)), names=["chain", "draw"])
        return pd.DataFrame({name: trace.ravel() for name, trace in _entries(self.values)}, index)

    def expectation(self, function: Callable[[Any], Any]) -> Estimate:
        """The posterior mean of a JAX function from one recorded draw to one number."""
        numbers = self._apply(function)
        if not isinstance(numbers, np.ndarray) or numbers.ndim != 2:
            raise ArgumentError("The function must return one number. For several, use summary.")
        warn_unless(self.verdict)
        return self._traces.estimate(numbers, unseen_reach=1.0)

    def summary(
        self, function: Callable[[Any], Any] | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """A row for each number that was recorded, or that a JAX function makes of one draw.

        `mean` is its posterior mean, with the Monte Carlo error `stderr`. `sd` is its posterior
        spread, and `low` and `high` are the ends of its credible interval.
        """
        import pandas as pd

        levels, rows = tail_levels(confidence), {}
        entries = (
            _entries(self.values) if function is None else _entries(self._apply(function), VALUE)
        )
        warn_unless(self.verdict)
        for name, trace in entries:
            estimate = self._traces.estimate(trace := trace.astype(np.float64))
            rows[name] = estimate.value, estimate.stderr, trace.std(), *np.quantile(trace, levels)
        return pd.DataFrame.from_dict(
            rows, "index", columns=["mean", "stderr", "sd", "low", "high"]
        )

    @explaining_tracers()
    def _apply(self, function: Callable[[Any], Any]) -> Any:
        require_function("function", function)
        draws = jax.tree.map(lambda leaf: leaf.reshape(len(self), *leaf.shape[2:]), self.values)
        batched = jax.jit(jax.vmap(function))
        shapes = jax.tree.leaves(batched.eval_shape(draws))
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in shapes)
        require_memory(3 * size, "The function's value at every draw", "Return fewer numbers.")
        parts = [
            jax.device_get(batched(jax.tree.map(lambda x, s=span: x[s.start : s.stop], draws)))
            for span in spans(0, len(self), _DRAWS_PER_BATCH)
        ]
        values = jax.tree.map(
            lambda *leaves: np.concatenate(leaves).reshape(self._shape + leaves[0].shape[1:]),
            *parts,
        )
        _require_finite(values, "The function's", VALUE)
        return values

    @functools.cached_property
    def _traces(self) -> Traces:
        leaves = [leaf for leaf in jax.tree.leaves(self.values) if leaf.size]
        names = (name for name, _ in _entries(self.values))
        arrays = [leaf.reshape(*self._shape, -1) for leaf in leaves]
        return Traces.of(names, arrays, trap=next(self._faults(), None))

    def _faults(self) -> Iterator[str]:
        """What R-hat could miss, since the chains may all start at one point."""
        for name, total in self._totals.items():
            if total.warming_up.any():
                yield f"{name!r} was still warming up after the burn-in. Raise burn_in."
            if count := int(total.divergent.sum()):
                yield (
                    f"{count:,} trajectories of {name!r} diverged or met a NaN log density. Raise "
                    "target_acceptance, or give the block a smoother, unconstrained form."
                )
            if np.any(total.imprecise):
                yield (
                    f"The log density of {name!r} is so large that rounding decides its moves. "
                    "Leave out its constant terms, or turn on jax_enable_x64."
                )
            if not total.accepted.all():
                yield f"Some chain accepted no proposal for {name!r}. Propose smaller moves."
        for name, leaf in named_leaves(self.values).items():
            if leaf.size and (leaf == leaf[:, :1]).all():
                yield (
                    f"No chain moved on {name!r}. Give it a kernel that can move it, or if it is "
                    "meant to be fixed, leave it out of record."
                )


def _entries(values: Any, root: str = WHOLE) -> Iterator[tuple[str, np.ndarray]]:
    for name, leaf in named_leaves(values, root).items():
        for index in np.ndindex(leaf.shape[2:]):
            yield entry_name(name, index), leaf[:, :, *index]


def _require_finite(values: Any, whose: str, root: str) -> None:
    for name, leaf in named_leaves(values, root).items():
        if not (finite := np.isfinite(leaf)).all():
            chain, draw, *index = place = np.unravel_index(finite.argmin(), leaf.shape)
            what = f"{whose} {entry_name(name, index)!r}"
            raise ModelError(f"{what} is {leaf[place]} in draw {draw:,} of chain {chain}.")
