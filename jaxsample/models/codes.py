"""Joint states as arrays of codes, checked on the host and under `jit`, and tables read at them.

JAX is imported late, so that loading a model does not wait for it.
"""

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsample.core.errors import ArgumentError


def is_traced(*trees: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


def refuse_tracers(what: str, given: Any) -> None:
    if is_traced(given):
        raise ArgumentError(
            f"{what} cannot be traced, since it is used on the host. Under jit, vmap or grad, put "
            "the numbers in an energy model such as js.Ising, and use js.kernels.gibbs."
        )


def _library(*, in_jax: bool) -> Any:
    return importlib.import_module("jax.numpy") if in_jax else np


def read_codes(name: str, given: Any, sizes: Int[np.ndarray, " variable"]) -> tuple[Any, Any]:
    """`given` as integer codes, and whether each row is a joint state.

    A row that is none is an error, unless it is traced: then it reads as zeros.
    """
    xp = _library(in_jax=is_traced(given))
    try:
        codes = xp.asarray(given)
    except (TypeError, ValueError):
        codes = np.array(None)
    if codes.dtype.kind not in "biuf" or codes.shape[-1:] != sizes.shape:
        raise ArgumentError(
            f"{name} must be an array of codes whose last axis has the {len(sizes):,} variables, "
            f"not {codes.dtype} of shape {codes.shape}."
        )
    fits = (codes >= 0) & (codes < np.expand_dims(sizes, tuple(range(codes.ndim - 1))))
    if codes.dtype.kind == "f":
        fits &= codes == xp.floor(codes)
    if xp is np and not fits.all():
        where = tuple(np.argwhere(~fits)[0])
        raise ArgumentError(
            f"{name} gives variable {where[-1]} the code {codes[where]}, but its codes are 0 to "
            f"{sizes[where[-1]] - 1}. A code is a state's position: the spins -1, 1 are 0, 1."
        )
    return xp.where(fits, codes, 0).astype(np.int32), fits.all(axis=-1)


def weigh(
    codes: Any, sizes: np.ndarray, log_weight: Callable[[Any, Any], Any], *, traced: bool = False
) -> Any:
    """`log_weight(xp, rows)` over the last axis of `codes`, with NaN for what is no joint state.

    It is computed by NumPy in float64, unless `codes` is a JAX array or something is `traced`.
    """
    is_jax = "jax" in sys.modules and isinstance(codes, sys.modules["jax"].Array)
    xp = _library(in_jax=traced or is_jax or is_traced(codes))
    checked, valid = read_codes("codes", codes, sizes)
    logs = log_weight(xp, xp.asarray(checked.reshape(-1, len(sizes))))
    return xp.where(valid, logs.reshape(valid.shape), np.nan)[()]


def sum_tables(xp: Any, batches: Iterable[tuple[np.ndarray, Any]], rows: Any) -> Any:
    """For each row of codes, its entries' sum over batches: scopes, and a table each or for all."""
    total = xp.zeros(len(rows))
    for scopes, tables in batches:
        own = [np.arange(len(scopes))[None]] if np.ndim(tables) > scopes.shape[1] else []
        index = *own, *(rows[:, variables] for variables in scopes.T)
        total = total + xp.asarray(tables, total.dtype)[index].sum(axis=1)
    return total
