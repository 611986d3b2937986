"""Signs that rounding has shaped the draws. The chains then agree, so R-hat shows none of them."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.mcmc.positions import is_float, named_leaves
from jaxsample.mcmc.protocol import LogDensity, Position
from jaxsample.results.columns import entry_name
from jaxsample.runtime.xla import compiled

_FINEST_MOVE = 3
"""In units of eps times the number's size, which is one or two of the gaps between floats."""
_MOST_FINE_MOVES = 0.2
"""This share of the moves is that fine where a standard deviation spans about ten floats."""
_WIDEST_STILL_GAP = 1e-3
_NUM_PROBES, _MOST_NOISE = 16, 0.1


class Moves(NamedTuple):
    """For each real array of a position: which entries moved, and which by only a few floats."""

    all: Mapping[str, Any]
    fine: Mapping[str, Any]

    @classmethod
    def between(cls, before: Position, after: Position) -> "Moves":
        old, new = named_leaves(before), named_leaves(after)
        steps = {name: jnp.abs(new[name] - x) for name, x in old.items() if is_float(x)}
        fine = {name: (step > 0) & is_fine(step, old[name]) for name, step in steps.items()}
        return cls({name: step > 0 for name, step in steps.items()}, fine)


def is_fine(move: Array, value: Array) -> Array:
    return move <= _FINEST_MOVE * jnp.finfo(value.dtype).eps * jnp.abs(value)


def faults(moves: Moves, last: Position, log_densities: Mapping[str, LogDensity]) -> Iterator[str]:
    """`moves` are the totals of each chain, and `last` the positions at which they ended."""
    for name, leaf in named_leaves(last).items():
        if name not in moves.all:
            continue
        count, gaps = moves.all[name].sum(axis=-1), np.spacing(np.abs(leaf).max(axis=0))
        is_still = (count == 0) & count.any() & (gaps > _WIDEST_STILL_GAP)
        if (coarse := is_still | (moves.fine[name].sum(axis=-1) > _MOST_FINE_MOVES * count)).any():
            index = np.unravel_index(coarse.argmax(), coarse.shape)
            yield (
                f"{entry_name(name, index)!r} is near {leaf[0][index]:.3g}, where {leaf.dtype} "
                f"numbers are {gaps[index]:.3g} apart: rounding decides its moves. Measure it from "
                "a nearer origin, or turn on jax_enable_x64."
            )
    for name, log_density in log_densities.items():
        if (noise := _noise(log_density, last)) > _MOST_NOISE:
            yield (
                f"In float32 the log density of {name!r} is off by about {noise:.2g}: rounding "
                "decides its moves. Centre its data, leave out its constant terms, or turn on "
                "jax_enable_x64."
            )


def _noise(log_density: LogDensity, last: Position) -> float:
    """How the log density's gap from its value in float64 varies, between the chains' ends.

    This sees what its size cannot: long sums, large terms that cancel, and rounded data.
    """
    if jnp.result_type(float) == np.float64:
        return 0.0
    shares = (np.arange(_NUM_PROBES) + 0.5) / _NUM_PROBES

    def between(leaf: np.ndarray) -> np.ndarray:
        here, there = (leaf[(np.arange(_NUM_PROBES) + shift) % len(leaf)] for shift in (0, 1))
        if not is_float(leaf):
            return here
        return (here + (shares * (there - here).T).T).astype(leaf.dtype)

    probes = jax.tree.map(between, last)
    narrow = np.asarray(_evaluate(probes, log_density=log_density))
    widened = jax.tree.map(lambda x: x.astype(np.float64) if is_float(x) else x, probes)
    try:
        with jax.enable_x64():
            wide = np.asarray(_evaluate(widened, log_density=log_density))
    except Exception:  # a function may be written for float32 alone
        return 0.0
    finite = np.isfinite(narrow) & np.isfinite(wide)
    return float(np.std(narrow[finite] - wide[finite])) if finite.any() else 0.0


@functools.partial(compiled, static_argnames=["log_density"])
def _evaluate(positions: Position, *, log_density: LogDensity) -> Array:
    return lax.map(lambda position: jnp.asarray(log_density(position), float), positions)
