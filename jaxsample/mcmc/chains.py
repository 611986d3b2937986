"""The draws of a user's chains, with the same verdict and errors as those of a network's."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError, ModelError
from jaxsample.core.imports import pd
from jaxsample.core.tracing import explaining_tracers
from jaxsample.mcmc.positions import VALUE, WHOLE, named_leaves
from jaxsample.mcmc.protocol import Info, require_function
from jaxsample.models.variables import Variables
from jaxsample.results.chains import NumericChainEstimator
from jaxsample.results.columns import entry_name, scalar_columns
from jaxsample.results.estimate import tail_levels
from jaxsample.results.samples import Samples
from jaxsample.runtime.shards import num_bytes
from jaxsample.runtime.workers import spans

_DRAWS_PER_BATCH = 2**10


class Chains(Samples):
    """What `run` returns: draws whose `values` are a pytree, with the axes (chain, draw, ...).

    Each entry of each array is a continuous variable. Functions are JAX functions of one draw.
    """

    estimator: NumericChainEstimator

    def __init__(
        self, values: Any, last: Any, totals: list[Info], faults: Iterable[str] = ()
    ) -> None:
        arrays = _finite_arrays(values, "The recorded", WHOLE)
        self.last = last
        """The position at which each chain ended."""
        self._totals, seen = {}, collections.Counter[str]()
        for total in totals:
            seen[total.block] += 1
            self._totals[total.block + f" ({seen[total.block]})" * (seen[total.block] > 1)] = total
        names = tuple(name for name, _ in scalar_columns(arrays))
        fault = next(itertools.chain(faults, self._faults(arrays)), None)
        estimator = NumericChainEstimator(names, list(arrays.values()), fault)
        domain = Variables(names, ((),) * len(names))
        super().__init__(domain, values, frozenset(), estimator, arrays=arrays)

    @property
    def acceptance_rate(self) -> dict[str, float]:
        """For each block, the share of its proposals after the burn-in that were accepted."""
        return {
            name: float(total.accepted.sum() / max(1, total.num_steps.sum()))
            for name, total in self._totals.items()
        }

    def summary(
        self, function: Callable[[Any], Any] | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """A row for each number that was recorded, or that a JAX function makes of one draw.

        `mean` is its posterior mean, with the Monte Carlo error `stderr`. `sd` is its posterior
        spread, and `low` and `high` are the ends of its credible interval.
        """
        levels, rows, arrays = tail_levels(confidence), {}, self.arrays
        if function is not None:
            arrays = _finite_arrays(self._map(function), "The function's", VALUE)
        self._check()
        for name, column in scalar_columns(arrays):
            x = column.astype(np.float64)
            rows[name] = x.mean(), self.estimator.stderr(x), x.std(), *np.quantile(x, levels)
        return pd.DataFrame.from_dict(
            rows, "index", columns=["mean", "stderr", "sd", "low", "high"]
        )

    def _apply(self, function: Callable[[Any], Any]) -> tuple[np.ndarray, Iterable[int]]:
        _finite_arrays(numbers := self._map(function), "The function's", VALUE)
        if not isinstance(numbers, np.ndarray) or numbers.ndim != 2:
            raise ArgumentError("The function must return one number. For several, use summary.")
        return numbers, range(len(self.domain))

    @explaining_tracers()
    def _map(self, function: Callable[[Any], Any]) -> Any:
        require_function("function", function)
        draws = jax.tree.map(lambda leaf: leaf.reshape(len(self), *leaf.shape[2:]), self.values)
        batched = jax.jit(jax.vmap(function))
        size = num_bytes(batched.eval_shape(draws))
        require_memory(3 * size, "The function's value at every draw", "Return fewer numbers.")
        parts = [
            jax.device_get(batched(jax.tree.map(lambda x, s=span: x[s.start : s.stop], draws)))
            for span in spans(0, len(self), _DRAWS_PER_BATCH)
        ]
        return jax.tree.map(
            lambda *leaves: np.concatenate(leaves).reshape(self.shape + leaves[0].shape[1:]),
            *parts,
        )

    def _faults(self, arrays: Mapping[str, np.ndarray]) -> Iterator[str]:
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
                    f"{name!r} or its log density is so large that rounding decides its moves. "
                    "Move its origin, leave out constant terms, or turn on jax_enable_x64."
                )
            if not total.accepted.all():
                yield f"Some chain accepted no proposal for {name!r}. Propose smaller moves."
        for name, leaf in arrays.items():
            if leaf.size and (leaf == leaf[:, :1]).all():
                yield (
                    f"No chain moved on {name!r}. Give it a kernel that can move it, or if it is "
                    "meant to be fixed, leave it out of record."
                )


def _finite_arrays(values: Any, whose: str, root: str) -> Mapping[str, np.ndarray]:
    arrays = named_leaves(values, root)
    for name, leaf in arrays.items():
        if not (finite := np.isfinite(leaf)).all():
            chain, draw, *index = place = np.unravel_index(finite.argmin(), leaf.shape)
            what = f"{whose} {entry_name(name, index)!r}"
            raise ModelError(f"{what} is {leaf[place]} in draw {draw:,} of chain {chain}.")
    return arrays
