"""Nodes that are not tables: linear-Gaussian ones, and ones given as a user's JAX function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsample.core.errors import ArgumentError
from jaxsample.core.tracing import TRACING_ADVICE, require_repeatable
from jaxsample.models.evidence import in_parents_order, is_labelled
from jaxsample.models.variables import State, Variables


@dataclass(frozen=True)
class Gaussian:
    """x ~ Normal(intercept + sum of slopes[parent] * parent, sd^2).

    `slopes` names the continuous parents, and `given` the discrete ones. The intercept, `sd` and
    each slope may depend on those in `given`, as `{state: number}`, `{(state, state): number}`
    or an array with an axis for each.
    """

    name: str
    intercept: Any = 0.0
    sd: Any = 1.0
    slopes: Mapping[str, Any] = field(default_factory=dict)
    given: Sequence[str] = ()


@dataclass(frozen=True)
class Custom:
    """A variable that is drawn as `sample(key, *parents)`, a JAX function of one draw.

    With `states` it is discrete. Otherwise, to be observed, it needs `log_density(value,
    *parents)`. Both functions see a discrete variable as its code: the position of its state.
    """

    name: str
    sample: Callable[..., Any]
    parents: Sequence[str] = ()
    log_density: Callable[..., Any] | None = None
    states: Sequence[State] | None = None


@dataclass(frozen=True, eq=False)
class Functions:
    """What the custom nodes that share their functions have in common. It is compiled once."""

    sample: Callable[..., Any]
    log_density: Callable[..., Any] | None
    num_states: int
    """0 for a continuous node."""
    discrete_parents: tuple[bool, ...]


Form: TypeAlias = Literal["table", "gaussian"] | Functions


class Conditional(NamedTuple):
    """A node with its names resolved."""

    variable: int
    form: Form
    given: tuple[int, ...]
    """The discrete parents that choose a row of `table`."""
    inputs: tuple[int, ...]
    """The parents that are read as numbers."""
    table: np.ndarray
    """Rows of probabilities or, for a Gaussian, of the intercept, sd and slopes."""


def gaussian_conditional(domain: Variables, node: Gaussian) -> Conditional:
    given, inputs = (tuple(map(domain.index, names)) for names in (node.given, node.slopes))
    for parent in given:
        if not domain.states[parent]:
            raise ArgumentError(f"{domain.names[parent]!r} is continuous: give it a slope.")
    for parent in inputs:
        if domain.states[parent]:
            raise ArgumentError(
                f"{domain.names[parent]!r} is discrete, so it has no slope: name it in `given`, "
                "and give an intercept for each of its states."
            )
    parts = {"the intercept": node.intercept, "sd": node.sd}
    parts |= {f"the slope of {name!r}": slope for name, slope in node.slopes.items()}
    table = np.empty((*domain.sizes[list(given)], len(parts)))
    for column, (what, part) in enumerate(parts.items()):
        table[..., column] = _coefficient(domain, given, what, part)
    if table[..., 1].min() < 0:
        raise ArgumentError(f"sd cannot be negative, but is {table[..., 1].min():g}.")
    return Conditional(domain.index(node.name), "gaussian", given, inputs, table)


def _coefficient(domain: Variables, given: tuple[int, ...], what: str, part: Any) -> np.ndarray:
    """One number, or one for each combination of the discrete parents' states."""
    shape = tuple(len(domain.states[parent]) for parent in given)
    noun = what.removeprefix("the ")
    listed = in_parents_order(domain, given, part, noun) if is_labelled(part) else part
    try:
        numbers = np.asarray(listed).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        hint = " For a mean that depends on a parent, use `slopes`." * isinstance(part, str)
        raise ArgumentError(f"{what} must be made of finite numbers, not {part!r}.{hint}")
    if is_labelled(part) and numbers.ndim == 1:
        return numbers.reshape(shape)
    if numbers.shape not in ((), shape):
        raise ArgumentError(
            f"{what} has shape {numbers.shape}, but needs one number, or shape {shape}: "
            "an axis for each parent in `given`."
        )
    return numbers


def custom_conditional(domain: Variables, node: Custom, known: dict[Any, Functions]) -> Conditional:
    """`known` holds the functions of the network's other nodes, and gains this one's."""
    variable, inputs = domain.index(node.name), tuple(map(domain.index, node.parents))
    kinds = len(domain.states[variable]), tuple(bool(domain.states[v]) for v in inputs)
    identity = id(node.sample), id(node.log_density), kinds
    if identity not in known:
        known[identity] = _checked(Functions(node.sample, node.log_density, *kinds))
    return Conditional(variable, known[identity], (), inputs, np.empty(0))


def _checked(functions: Functions) -> Functions:
    """Trace the functions now, so that a fault is reported with the name of its node."""
    with jax.enable_x64():
        value, *parents = (
            jax.ShapeDtypeStruct((), jnp.int32 if discrete else jnp.float64)
            for discrete in (functions.num_states, *functions.discrete_parents)
        )
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        dtype = _result_type("sample(key, *parents)", functions.sample, key, *parents)
        if functions.log_density is not None:
            _result_type("log_density(value, *parents)", functions.log_density, value, *parents)
    if functions.num_states and dtype.kind not in "biu":
        raise ArgumentError(f"with `states`, sample must return an integer code, not a {dtype}.")
    return functions


def _result_type(what: str, function: Callable[..., Any], *arguments: Any) -> np.dtype:
    try:
        result = jax.eval_shape(lambda *given: jnp.asarray(function(*given)), *arguments)
    except Exception as error:
        raise ArgumentError(
            f"{what} cannot be traced by JAX with {len(arguments) - 1} parent(s). {TRACING_ADVICE} "
            f"{type(error).__name__}: " + str(error).partition("\n")[0]
        ) from error
    if result.shape or np.dtype(result.dtype).kind not in "biuf":
        raise ArgumentError(
            f"{what} must return one real number, not {result.dtype}{list(result.shape)}."
        )
    require_repeatable(what, function, *arguments)
    return np.dtype(result.dtype)
