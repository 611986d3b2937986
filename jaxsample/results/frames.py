"""Results as pandas objects."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.display import claimed
from jaxsample.core.imports import pd
from jaxsample.models.variables import State, Variables
from jaxsample.results.columns import Columns
from jaxsample.runtime.workers import in_threads, spans

Result = TypeVar("Result")

_BYTES_PER_COPY = 2**23


def state_index(states: Sequence[State], name: str | None = None) -> pd.Index:
    mixed = len(set(map(type, states))) > 1  # pandas would turn 1 into 1.0
    return pd.Index(states, dtype=object if mixed else None, name=name)


def code_dtype(domain: Variables) -> np.dtype:
    """The signed type in which pandas keeps the codes of the variable with most states."""
    return np.min_scalar_type(-int(domain.sizes.max()) - 2)


def columns_frame(
    domain: Variables, columns: Columns, index: Any = None, **extra: Any
) -> pd.DataFrame:
    """A frame that owns its data, so that writing to it leaves the draws alone."""
    size, dtype = columns[0].nbytes, code_dtype(domain)
    require_memory(size * len(domain), "The data frame", "Use draws.values, or fewer draws.")

    codes = np.empty((len(domain), *columns[0].shape), dtype)  # one block gets huge pages

    def flattened(span: range) -> list[np.ndarray]:
        for v in filter(domain.states.__getitem__, span):
            codes[v] = columns[v]
        return [(codes if domain.states[v] else columns)[v].ravel() for v in span]

    batches = in_threads(flattened, spans(0, len(domain), max(1, _BYTES_PER_COPY // max(1, size))))
    dtypes = by_variable(domain, lambda states: pd.CategoricalDtype(state_index(states)))
    cells = zip(domain.names, itertools.chain.from_iterable(batches), dtypes, strict=True)
    named = {
        name: pd.Categorical.from_codes(x, dtype=kind, validate=False)
        if len(kind.categories)
        else x
        for name, x, kind in cells
    }
    taken = set(domain.names)
    named |= {claimed(name, taken): column for name, column in extra.items()}
    # Codes are copies already. pandas copies the numbers, as it gathers them in one block.
    return pd.DataFrame(named, index=index, copy=not domain.sizes.all())


def chain_index(domain: Variables, shape: tuple[int, ...]) -> pd.MultiIndex:
    names = [claimed(name, set(domain.names)) for name in ("chain", "draw")]
    return pd.MultiIndex.from_product(list(map(range, shape)), names=names)


def by_variable(domain: Variables, function: Callable[[Sequence[State]], Result]) -> list[Result]:
    """A function of each variable's states, found once for each distinct list of them."""
    keys = list(map(repr, domain.states))  # because (0, 1) == (False, True)
    distinct = dict(zip(keys, domain.states, strict=True))
    results = {key: function(states) for key, states in distinct.items()}
    return [results[key] for key in keys]
