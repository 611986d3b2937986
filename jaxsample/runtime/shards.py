"""Spread draws or chains over the devices of a mesh. They never talk; only results are joined."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsample.runtime.devices import AXIS, own_settings
from jaxsample.runtime.xla import compiled

Result = TypeVar("Result")

_LEAST_PINNED_BYTES = 2**20

WHOLE = PartitionSpec()
"""Every device has all of the array."""


def split(axis: int) -> PartitionSpec:
    """Each device has its own stretch of the array along `axis`."""
    return PartitionSpec(*[None] * axis, AXIS)


class OnEachDevice(Generic[Result]):
    """`kernel(*arrays, **static)`, compiled to be called as `self(mesh, *arrays, **static)`."""

    def __init__(
        self, inputs: Any, outputs: Any, options: dict[str, Any], kernel: Callable[..., Result]
    ) -> None:
        def shared(*arrays: Any, mesh: Mesh, static: tuple[tuple[str, Any], ...]) -> Result:
            bound = functools.partial(kernel, **dict(static))
            return jax.shard_map(
                bound, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )(*arrays)

        shared.__name__ = kernel.__name__  # for profiles
        self._program = compiled(shared, static_argnames=["mesh", "static"], **options)

    def __call__(self, mesh: Mesh, *arrays: Any, **static: Any) -> Result:
        with jax.default_device(mesh.local_devices[0]):
            return self._program(*arrays, mesh=mesh, static=tuple(static.items()))

    def trace(self, mesh: Mesh, *arrays: Any, **static: Any) -> jax.stages.Traced:
        with jax.default_device(mesh.local_devices[0]):
            return self._program.trace(*arrays, mesh=mesh, static=tuple(static.items()))

    def eval_shape(self, mesh: Mesh, *arrays: Any, **static: Any) -> Any:
        with jax.default_device(mesh.local_devices[0]):
            return self._program.eval_shape(*arrays, mesh=mesh, static=tuple(static.items()))


def on_each_device(
    inputs: tuple[Any, ...], outputs: Any, **options: Any
) -> Callable[[Callable[..., Result]], OnEachDevice[Result]]:
    """A decorator. `inputs` and `outputs` say how the arrays lie on the mesh; see `compiled`."""
    return functools.partial(OnEachDevice, inputs, outputs, options)


def num_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@own_settings()
def place(mesh: Mesh, tree: Any, spec: Any = WHOLE) -> Any:
    """Put arrays that every host holds on the mesh."""
    sharding = NamedSharding(mesh, spec)
    if all(getattr(leaf, "sharding", None) == sharding for leaf in jax.tree.leaves(tree)):
        return tree
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda part: jax.make_array_from_callback(np.shape(part), sharding, part.__getitem__), tree
    )


@own_settings()
def fetch(mesh: Mesh, tree: Any) -> Any:
    """All of some arrays, in NumPy, on every host."""
    if mesh.is_multi_process:
        return multihost_utils.process_allgather(tree, tiled=True)
    if mesh.devices.flat[0].platform != "gpu":
        return jax.device_get(tree)
    return jax.tree.map(np.asarray, jax.tree.map(_send_to_host, tree))


def _send_to_host(array: jax.Array) -> jax.Array:
    """A GPU writes to page-locked memory thirty times as fast as `device_get` fills an array."""
    if array.nbytes >= _LEAST_PINNED_BYTES:
        return jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
    array.copy_to_host_async()
    return array
