"""Draws as ArviZ takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.display import claimed
from jaxsample.core.imports import import_extra
from jaxsample.models.variables import State
from jaxsample.results.estimate import Verdict

if TYPE_CHECKING:
    import xarray

_AXES = ("chain", "draw")


def data_tree(
    columns: Mapping[str, tuple[Sequence[State], np.ndarray]],
    rows: Any,
    verdict: Verdict,
    *,
    indicators: bool,
) -> xarray.DataTree:
    """Each name has its states, if any, and draws whose `rows` have the axes (chain, draw, ...)."""
    xr = import_extra("xarray", "arviz")
    size = sum(
        x.size * (len(states) if indicators else 4) if states else x.nbytes
        for states, x in columns.values()
    )
    require_memory(size, "The data tree", "Name fewer variables, or use fewer draws.")

    taken = set(_AXES)
    names = [claimed(name.replace("/", "_"), taken) for name in columns]  # a / makes a path
    coords: dict[str, np.ndarray] = {}
    arrays: dict[str, tuple[Any, ...]] = {}
    for name, (original, (states, column)) in zip(names, columns.items(), strict=True):
        draws, attrs = column[rows], {"long_name": original}
        coords |= zip(_AXES, map(np.arange, draws.shape), strict=False)
        axes = []
        if not states:
            axes = [claimed(f"{name}_dim_{k}", taken) for k in range(draws.ndim - 2)]
            coords |= zip(axes, map(np.arange, draws.shape[2:]), strict=True)
            draws = draws.astype(np.int8 if draws.dtype == bool else draws.dtype)
        elif indicators:
            axes = [claimed(f"{name}_state", taken)]
            coords[axes[0]] = _labels(states)
            draws = (draws[..., None] == np.arange(len(states), dtype=draws.dtype)).view(np.int8)
        else:
            draws, attrs["states"] = draws.astype(np.int32), _labels(states).tolist()
        arrays[name] = (*_AXES, *axes), draws, attrs
    attrs = {"inference_library": "jaxsample", "verdict": verdict.message}
    posterior = xr.Dataset(arrays, coords, attrs)
    if _has_old_arviz():
        return import_extra("arviz", "arviz").InferenceData(posterior=posterior)
    return xr.DataTree.from_dict({"posterior": posterior})


def _has_old_arviz() -> bool:
    """ArviZ 0, the last for Python 3.11, takes no `DataTree`. Its successors take both kinds."""
    try:
        return metadata.version("arviz").startswith("0.")
    except metadata.PackageNotFoundError:
        return False


def _labels(states: Sequence[State]) -> np.ndarray:
    """An array holds one type, so states of several are written as Python would write them."""
    return np.array(states if len(set(map(type, states))) == 1 else list(map(repr, states)))
