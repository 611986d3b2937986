"""Faults that show when JAX traces a user's function."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxsample.core.errors import ArgumentError

TRACING_ADVICE = "Use jax.numpy and jax.random, and jnp.where for `if`."


@contextlib.contextmanager
def explaining_tracers() -> Iterator[None]:
    """For a block in which a user's function may treat a traced array as a plain number."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ArgumentError(
            f"A function cannot be traced by JAX. {TRACING_ADVICE} {type(error).__name__}: "
            + str(error).partition("\n")[0]
        ) from error


@contextlib.contextmanager
def numpy_promotion() -> Iterator[None]:
    """Our kernels broadcast and mix types as NumPy does, however strict the user's own code is."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def require_repeatable(what: str, function: Callable[..., Any], *arguments: Any) -> None:
    """Refuse a function that draws from another generator: tracing would freeze its first draw."""

    def constants() -> list[bytes]:
        traced = jax.make_jaxpr(lambda *given: function(*given))(*arguments)  # not from the cache
        found = [*traced.consts, *_literals(traced.jaxpr)]
        return [np.asarray(value).tobytes() for value in found if _is_number(value)]

    if constants() != constants():
        raise ArgumentError(
            f"{what} changes from call to call. Take all randomness from the key, with jax.random."
        )


def _literals(jaxpr: Any) -> Iterator[Any]:
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for equation in jaxpr.eqns:
        for inner in jaxprs_in_params(equation.params):
            yield from _literals(inner)


def _is_number(value: Any) -> bool:
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    return not (is_key or isinstance(value, jax.core.Tracer))
