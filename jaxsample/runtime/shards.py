"""Spread draws or chains over the devices of a mesh. They never talk; only results are joined."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.xla import compiled

Result = TypeVar("Result")

_LEAST_PINNED_BYTES = 2**20

WHOLE = PartitionSpec()
"""Every device has all of the array."""


def split(axis: int) -> PartitionSpec:
    """Each device has its own stretch of the array along `axis`."""
    return PartitionSpec(*[None] * axis, AXIS)


def on_each_device(
    inputs: tuple[Any, ...], outputs: Any, options: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Compile `kernel(*arrays, **static)` to be called as `kernel(mesh, *arrays, **static)`."""

    def decorate(kernel: Callable[..., Result]) -> Callable[..., Result]:
        @functools.cache
        def program(mesh: Mesh, **static: Any) -> Callable[..., Result]:
            bound = functools.partial(kernel, **static)
            shared = jax.shard_map(
                bound, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
            return compiled(shared, options=options)

        return lambda mesh, *arrays, **static: program(mesh, **static)(*arrays)

    return decorate


def place(mesh: Mesh, tree: Any, spec: Any = WHOLE) -> Any:
    """Put arrays that every host holds on the mesh."""
    sharding = NamedSharding(mesh, spec)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda part: jax.make_array_from_callback(np.shape(part), sharding, part.__getitem__), tree
    )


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
