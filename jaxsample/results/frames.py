"""Results as pandas objects. pandas is slow to import, so it is loaded when first needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.models.variables import State, Variables
from jaxsample.runtime.workers import in_order, spans

if TYPE_CHECKING:
    import pandas as pd

_BYTES_PER_COPY = 2**23


def state_index(states: Sequence[State], name: str | None = None) -> pd.Index:
    import pandas as pd

    mixed = len(set(map(type, states))) > 1  # pandas would turn 1 into 1.0
    return pd.Index(states, dtype=object if mixed else None, name=name)


def code_dtype(domain: Variables) -> np.dtype:
    """The signed type in which pandas keeps the codes of the variable with most states."""
    return np.min_scalar_type(-int(domain.sizes.max()) - 2)


def draws_frame(
    domain: Variables, values: np.ndarray, index: Any = None, **extra: Any
) -> pd.DataFrame:
    """A frame that owns its data, so that writing to it leaves the draws alone."""
    import pandas as pd

    require_memory(values.nbytes, "The data frame", "Use draws.values, or fewer draws.")
    by_variable = np.moveaxis(values, -1, 0)
    codes = np.empty(by_variable.shape, code_dtype(domain))

    def copy(span: range) -> None:
        np.copyto(codes[span.start : span.stop], by_variable[span.start : span.stop], "unsafe")

    rows_per_copy = max(1, _BYTES_PER_COPY // max(1, codes[0].size))
    for _ in in_order(copy, spans(0, len(codes), rows_per_copy)):
        pass
    # Keyed by repr, because (0, 1) == (False, True).
    distinct = {repr(states): states for states in domain.states}
    dtypes = {key: pd.CategoricalDtype(state_index(states)) for key, states in distinct.items()}
    columns = {
        name: pd.Categorical.from_codes(row.ravel(), dtype=dtypes[repr(states)], validate=False)
        for name, states, row in zip(domain.names, domain.states, codes, strict=True)
    }
    columns |= {unused_name(name, domain): column for name, column in extra.items()}
    return pd.DataFrame(columns, index=index, copy=False)


def joint_frame(
    domain: Variables, variables: Sequence[int], probability: np.ndarray, stderr: np.ndarray
) -> pd.DataFrame:
    import pandas as pd

    axes = [state_index(domain.states[v], domain.names[v]) for v in variables]
    index = axes[0] if len(axes) == 1 else pd.MultiIndex.from_product(axes)
    return pd.DataFrame({"probability": probability, "stderr": stderr}, index=index)


def states_frame(domain: Variables, variables: Sequence[int], **columns: Any) -> pd.DataFrame:
    """Columns with an entry for each state of each variable."""
    import pandas as pd

    names = [domain.names[v] for v in variables for _ in domain.states[v]]
    states = [state for v in variables for state in domain.states[v]]
    return pd.DataFrame({"variable": names, "state": pd.Series(states, dtype=object), **columns})


def unused_name(name: str, domain: Variables) -> str:
    """A name for an extra column beside the variables."""
    while name in domain.names:
        name += "_"
    return name
