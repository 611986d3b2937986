"""Reading and writing part of a position, and checking what a user's function made of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.core.errors import ArgumentError, ModelError, unknown_name
from jaxsample.core.tracing import require_repeatable
from jaxsample.mcmc.protocol import Draw, Position

Names: TypeAlias = str | Sequence[str] | None
"""A key of a position that is a dict, for its value; several, for a dict; or None, for all."""

WHOLE, VALUE = "position", "value"
"""The names of a position and of a function's result, where that is a single array."""


class Block:
    """The part of a position that one kernel moves."""

    def __init__(self, names: Names) -> None:
        several = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        if not (names is None or isinstance(names, str) or (several and names)):
            raise ArgumentError(f"block must be a key of the position, or a list, not {names!r}.")
        self._names = [names] if isinstance(names, str) else list(names or ())
        self._is_bare = isinstance(names, str)
        self.name = ", ".join(self._names) or WHOLE

    def get(self, position: Position) -> Any:
        if not self._names:
            return position
        if not isinstance(position, dict):
            kind = "an array" if isinstance(position, Array) else type(position).__name__
            raise ArgumentError(
                f"To have a block {self.name!r}, the position must be a dict, not {kind}."
            )
        if missing := [name for name in self._names if name not in position]:
            raise unknown_name("a key of the position", missing[0], list(position))
        return position[self.name] if self._is_bare else {n: position[n] for n in self._names}

    def put(self, position: Position, value: Any) -> Position:
        if not self._names:
            return value
        return position | ({self.name: value} if self._is_bare else value)

    def drawn(self, draw: Draw, key: Array, position: Position, source: str) -> Any:
        """A new value for the block, which must have the form of the old."""
        old, root = self.get(position), self.name if self._is_bare else WHOLE
        what = f"The {source} of {self.name!r}"
        new = conformed(draw(key, position), old, what, root)
        require_repeatable(what, draw, key, position)
        return new

    def evaluate(self, log_density: Callable[..., Any], *positions: Position) -> Array:
        if (value := log_density(*positions)) is None:
            raise ModelError(f"A log density of {self.name!r} must be one number, but is None.")
        if (value := jnp.asarray(value)).shape != ():
            raise ModelError(
                f"A log density of {self.name!r} must be one number, but has shape {value.shape}. "
                "Sum its terms."
            )
        return value.astype(jnp.result_type(float))


def conformed(new: Any, old: Any, source: str, root: str) -> Any:
    """`new` in the types of `old`, if it has the same structure and shapes and loses nothing."""
    found, expected = map(jax.tree.structure, (new, old))
    if expected != found:  # type: ignore[operator]
        raise ModelError(
            f"{source} changes the structure of the state: it gives {_outline(found)} in place of "
            f"{_outline(expected)}."
        )

    def convert(path: Any, value: Any, model: Any) -> Array:
        value, model, name = jnp.asarray(value), jnp.asarray(model), _leaf_name(path, root)
        if value.shape != model.shape:
            raise ModelError(
                f"{source} changes the shape of {name!r} from {model.shape} to {value.shape}."
            )
        if is_float(value) > is_float(model) or (model.dtype == bool and value.dtype != bool):
            raise ModelError(
                f"{source} changes the type of {name!r} from {model.dtype} to {value.dtype}. "
                "Start it in the type that it will have, such as 0.0 for a real number."
            )
        return value if value.dtype == model.dtype else value.astype(model.dtype)

    return jax.tree.map_with_path(convert, new, old)


def as_arrays(position: Position) -> Position:
    """A list of numbers becomes an array. No type is left weak, which would compile twice."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(x) or is_numbers(x) for x in node)

    def convert(leaf: Any) -> Array:
        try:
            array = jnp.asarray(leaf, jnp.asarray(leaf).dtype)
        except (TypeError, ValueError):
            raise ArgumentError(f"A position holds numbers and arrays, not {leaf!r}.") from None
        is_whole = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "iu"
        if is_whole and (leaf.astype(array.dtype) != leaf).any():  # JAX wraps it around in silence
            raise ArgumentError(f"{leaf} does not fit in {array.dtype}. Turn on jax_enable_x64.")
        return array

    return jax.tree.map(convert, position, is_leaf=is_numbers)


def require_real(value: Any, block: Block, method: str) -> None:
    if not all(map(is_float, jax.tree.leaves(value))):
        raise ArgumentError(
            f"{method} moves real numbers, but {block.name!r} holds integers or booleans. Start it "
            "at floats, or name a block without them."
        )


def is_finite(tree: Any) -> Array:
    leaves = filter(is_float, jax.tree.leaves(tree))
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in leaves], bool))


def named_leaves(tree: Any, root: str = WHOLE) -> Mapping[str, Any]:
    """The leaves by name: `mu`, `prior.scale` or `layers.0`."""
    return {_leaf_name(path, root): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _leaf_name(path: Any, root: str) -> str:
    below = jax.tree_util.keystr(path, simple=True, separator=".")
    return below or root if root in (WHOLE, VALUE) else f"{root}.{below}".rstrip(".")


def describe(position: Position, most: int = 6) -> str:
    """A position as it appears in messages."""
    leaves = list(named_leaves(position).items())
    with np.printoptions(threshold=most, edgeitems=2, precision=4):
        shown = [
            f"{name}={' '.join(np.array2string(leaf).split())}" for name, leaf in leaves[:most]
        ]
    return ", ".join(shown + ["..."] * (len(leaves) > most))


def is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)


def _outline(structure: Any) -> str:
    text = str(structure).removeprefix("PyTreeDef(").removesuffix(")")
    return "one array" if text == "*" else text
