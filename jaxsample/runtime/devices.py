"""Which devices the work will run on."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.backend import backends
from jax.sharding import Mesh

from jaxsample.core.errors import ArgumentError, JaxsampleError

AXIS = "shard"
"""The one axis of a flat mesh."""

_chosen_mesh: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("mesh", default=None)


def current_device() -> Any:
    """The device that JAX computes on in this thread, honouring `jax.default_device`."""
    return _default_devices()[0]


def flat_mesh(mesh: Mesh | None = None) -> Mesh:
    """The devices of `mesh` along one axis.

    The default is the mesh of the enclosing `using`, or the device that `jax.default_device`
    names, or else every local one. Other hosts take part only through a mesh that holds theirs.
    """
    if mesh is None:
        return _chosen_mesh.get() or Mesh(np.array(_default_devices()), (AXIS,))
    if not (isinstance(mesh, Mesh) and not mesh.empty and mesh.local_devices):
        raise ArgumentError(
            "mesh must be a jax.sharding.Mesh with a device of this process, such as "
            f"Mesh(jax.devices(), 'devices'), not {mesh!r}."
        )
    return Mesh(mesh.devices.ravel(), (AXIS,))


@contextlib.contextmanager
def using(mesh: Mesh | None) -> Iterator[None]:
    """Plans that are made in this block are laid out for `mesh`, and keep running on it."""
    if mesh is None:
        yield
        return
    flat = flat_mesh(mesh)
    token = _chosen_mesh.set(flat)
    try:
        with jax.default_device(flat.local_devices[0]):
            yield
    finally:
        _chosen_mesh.reset(token)


def is_chosen() -> bool:
    """Whether the user has named the devices, by a mesh or by JAX's default device."""
    return _chosen_mesh.get() is not None or _jax_default() is not None


def alone(device: Any) -> Mesh:
    """A mesh for work that is not shared. Of several hosts, each does all of it."""
    return Mesh([device], (AXIS,))


def has_cpu() -> bool:
    return "cpu" in backends()


def cpu_device() -> Any:
    if not has_cpu():
        raise JaxsampleError(
            "Part of this work runs on the CPU, which JAX was told not to use. Unset "
            "JAX_PLATFORMS, or add the CPU to it, as in JAX_PLATFORMS=cuda,cpu."
        )
    return jax.local_devices(backend="cpu")[0]


def _jax_default() -> Any:
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def _default_devices() -> list[Any]:
    chosen = _jax_default()
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]
