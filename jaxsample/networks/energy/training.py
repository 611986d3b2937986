"""Fit an energy model to data, by persistent contrastive divergence (Tieleman 2008).

    d -log P(data) = E_model[d log_weight] - E_data[d log_weight]

Chains that go on from one step of training to the next stand for the model.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxsample.core.bits import Purpose, derive
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.tracing import numpy_promotion
from jaxsample.models.codes import read_codes
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM
from jaxsample.networks.energy.kernel import EnergyState
from jaxsample.networks.gibbs import public as gibbs

Model = TypeVar("Model", bound=EnergyModel)


@numpy_promotion()
def contrastive_gradient(
    key: Any,
    model: Model,
    state: EnergyState,
    data: Int[ArrayLike, "row visible"],
    *,
    num_sweeps: int = 1,
    hidden_sweeps: int = 10,
) -> tuple[Model, EnergyState]:
    """The gradient of the rows' mean negative log-likelihood, and the chains `num_sweeps` later.

    `state` comes from `kernels.gibbs.init`, and one key serves for a whole training run. `data`
    has codes for the first variables, and any others are hidden. An RBM's hidden units are summed
    out, and others are drawn by `hidden_sweeps` with the data clamped. After a failure under `jit`,
    the gradient is NaN.
    """
    if not isinstance(model, EnergyModel):
        raise ArgumentError(f"The model must be an energy model, such as js.RBM, not {model!r}.")
    if len(shape := np.shape(data)) != 2 or not (shape[0] and 0 < shape[1] <= len(model)):
        raise ArgumentError(
            f"data must have a row for each case and at most {len(model):,} columns, for the "
            f"model's first variables; its shape is {shape}."
        )
    num_visible = shape[1]
    rows, valid = read_codes("data", data, model.structure.sizes[:num_visible])
    gaps = np.array([require_count("num_sweeps", num_sweeps, least=1)])
    state, dreamt = gibbs.run(key, model, state, gaps)
    if num_visible < len(model) and not _sums_out(model, rows):
        own_key = jnp.stack(derive(key, Purpose.CASE, state.num_sweeps))
        rows = _completed(
            own_key, model, rows, require_count("hidden_sweeps", hidden_sweeps, least=1)
        )
    return gibbs.staged(_slopes, model, rows, dreamt, valid, state.valid), state


def _sums_out(model: Any, rows: Any) -> bool:
    return isinstance(model, RBM) and rows.shape[1] == model.num_visible


def _slopes(model: Any, rows: Array, dreamt: Array, valid_rows: Array, valid_chains: Array) -> Any:
    dreamt = dreamt.reshape(-1, len(model))[:, : rows.shape[1]]

    def contrast(model: Any) -> Array:
        if _sums_out(model, rows):
            return model.free_energy(rows).mean() - model.free_energy(dreamt).mean()
        return model.log_weight(dreamt).mean() - model.log_weight(rows).mean()

    valid = valid_rows.all() & valid_chains.all()
    return jax.tree.map(lambda slope: jnp.where(valid, slope, np.nan), jax.grad(contrast)(model))


def _completed(key: Array, model: EnergyModel, rows: Any, num_sweeps: int) -> Array:
    """The rows with draws of the hidden variables, from random starts."""
    numbers, visible = np.arange(len(rows)), np.arange(len(model)) < rows.shape[1]
    guesses = gibbs.init(key, model, numbers).values[:, rows.shape[1] :]
    state = gibbs.init(key, model, numbers, start=jnp.hstack([rows, guesses]))
    return gibbs.run(key, model, state, np.array([num_sweeps]), clamped=visible)[1][0]
