"""What energy models share: parameters that JAX can trace, over a structure that it cannot."""

import abc
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsample.core.archive import fingerprint
from jaxsample.core.display import counted
from jaxsample.core.errors import ModelError
from jaxsample.models.codes import is_traced, refuse_tracers, weigh
from jaxsample.models.factors import as_floats, as_indices
from jaxsample.models.markov import MarkovNet
from jaxsample.models.network import require_variables
from jaxsample.models.variables import Model, State, Variables


@jax.tree_util.register_static
class Structure:
    """Each variable's number of states, and the variables of each factor, in batches of one order.

    It is the static part of a model's pytree, so it is hashed once and then compares by its digest.
    """

    def __init__(
        self,
        sizes: Int[np.ndarray, " variable"],
        scopes: Sequence[Int[np.ndarray, "factor order"]] = (),
        domain: Variables | None = None,
    ) -> None:
        if not len(sizes):
            raise ModelError("A model needs at least one variable.")
        for batch in scopes:
            require_variables(batch, len(sizes))
            if (repeats := (np.diff(np.sort(batch, axis=1)) == 0).any(axis=1)).any():
                raise ModelError(f"{batch[repeats.argmax()].tolist()} joins a variable to itself.")
        self.sizes, self.scopes, self.domain = sizes, tuple(scopes), domain
        for array in (sizes, *scopes):
            array.flags.writeable = False
        labels = repr(domain and (domain.names, domain.states)).encode(errors="backslashreplace")
        self._digest = fingerprint(sizes, *scopes, np.frombuffer(labels, np.uint8))

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"<structure {self._digest}>"

    @functools.cached_property
    def degrees(self) -> Int[np.ndarray, " variable"]:
        """How many factors each variable is in."""
        members = np.concatenate([np.empty(0, np.int64), *map(np.ravel, self.scopes)])
        return np.bincount(members, minlength=len(self.sizes))


class EnergyModel(Model, abc.ABC):
    """P(x) = exp(log_weight(x)) / Z. It is immutable, and `jit`, `vmap`, `grad` and optax take it.

    Its variables are named "0", "1" and so on.
    """

    structure: Structure
    _PARAMETERS: ClassVar[tuple[str, ...]]
    _STATES: ClassVar[tuple[State, ...] | None] = None
    _TAKES_ZEROS: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        def flatten(model: Any) -> tuple[list[Any], Structure]:
            keys = map(jax.tree_util.GetAttrKey, cls._PARAMETERS)
            return [(key, getattr(model, key.name)) for key in keys], model.structure

        def unflatten(structure: Structure, parameters: Iterable[Any]) -> Any:
            return cls.__new__(cls)._set(structure, *parameters)

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, structure: Structure, *parameters: Any) -> Self:
        vars(self).update(zip(self._PARAMETERS, parameters, strict=True), structure=structure)
        return self

    def __len__(self) -> int:
        return len(self.structure.sizes)

    def __repr__(self) -> str:
        count = counted(sum(map(np.size, jax.tree.leaves(self))), "parameter")
        return f"<{type(self).__name__} of {counted(len(self), 'variable')} and {count}>"

    @functools.cached_property
    def domain(self) -> Variables:  # type: ignore[override]
        if self.structure.domain is not None:
            return self.structure.domain
        states = None if self._STATES is None else [self._STATES] * len(self)
        return Variables.of_sizes(self.structure.sizes, map(str, range(len(self))), states)

    def log_weight(self, codes: Any) -> Any:
        """Minus the energy of the joint states on the last axis of `codes`.

        It is differentiable in the parameters. Outside `jit`, NumPy codes give float64.
        """
        self.require_single()
        return weigh(codes, self.structure.sizes, self._log_weight, traced=is_traced(self))

    def on_host(self) -> Self:
        """The model with its parameters in NumPy, as float64."""
        refuse_tracers(f"For this function, the {type(self).__name__}", self)
        self.require_single()
        return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), self)

    def checked(self) -> Self:
        """`on_host`, with the constructor's checks, which an update of the leaves goes round."""
        model = self.on_host()
        for name in self._PARAMETERS:
            for leaf in jax.tree.leaves(getattr(model, name)):
                parameter(name, leaf, zeros=self._TAKES_ZEROS)
        return model

    def to_network(self) -> MarkovNet:
        """The same distribution, with the same weights."""
        return self._network

    @functools.cached_property
    def _network(self) -> MarkovNet:
        batches = self.checked().log_tables()
        labels: Any = {"names": self.domain.names, "states": self.domain.states}
        return MarkovNet.from_arrays(self.structure.sizes, batches, log=True, **labels)

    def require_single(self) -> None:
        """Refuse leaves that `jax.tree.map` has stacked or reshaped."""
        if (shapes := list(map(np.shape, jax.tree.leaves(self)))) != self._shapes:
            raise ModelError(
                f"The parameters of this {type(self).__name__} have shapes {shapes}, but need "
                f"{self._shapes}. For a stack of models, use jax.vmap."
            )

    @property
    @abc.abstractmethod
    def _shapes(self) -> list[tuple[int, ...]]:
        """Of the leaves."""

    @abc.abstractmethod
    def _log_weight(self, xp: Any, rows: Any) -> Any:
        """For rows of valid codes, with `xp` for NumPy or `jax.numpy`."""

    @abc.abstractmethod
    def log_tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Scopes and tables of logs, as `MarkovNet.from_arrays` takes them."""


def static_indices(name: str, given: Any) -> np.ndarray:
    if is_traced(given):
        raise ModelError(
            f"{name} are structure, which cannot be traced. Make them with NumPy or outside the "
            "function, and close over them; or pass the whole model as an argument."
        )
    return as_indices(given, name)


def parameter(
    name: str, given: Any, shape: tuple[int, ...] | None = None, *, zeros: bool = False
) -> Any:
    """`given` as floats of that shape, or of that shape without its first axis, for all alike.

    Numbers that are known must be finite. With `zeros`, -inf stands for a weight of zero.
    """
    xp: Any = jnp if isinstance(given, jax.Array) or is_traced(given) else np
    values = as_floats(given, name).copy() if xp is np else jnp.asarray(given, float)
    if shape is not None and values.shape not in (shape, shape[1:]):
        raise ModelError(f"{name} must have shape {shape} or {shape[1:]}, not {values.shape}.")
    if not is_traced(given):
        known = np.asarray(given, np.float64)
        if (wrong := ~(np.isfinite(known) | (zeros & (known == -np.inf)))).any():
            raise ModelError(f"{name} must be finite{' or -inf' * zeros}, not {known[wrong][0]}.")
        if is_traced(values):  # inside a user's jit, where even constants come out traced
            xp, values = np, known
    return xp.broadcast_to(values, values.shape if shape is None else shape)
