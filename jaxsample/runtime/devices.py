"""Which devices the work will run on."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.backend import backends
from jax.sharding import Mesh

from jaxsample.core.checks import require_fit, require_memory
from jaxsample.core.errors import ArgumentError, JaxsampleError, TooLargeError
from jaxsample.core.tracing import numpy_promotion

AXIS = "shard"
"""The one axis of a flat mesh."""

_chosen_mesh: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("mesh", default=None)


def current_device() -> Any:
    """The device that JAX computes on in this thread, honouring `jax.default_device`."""
    return _default_devices()[0]


def flat_mesh(mesh: Mesh | None = None) -> Mesh:
    """The devices of `mesh` along one axis.

    The default is the mesh of the enclosing `using` or `jax.set_mesh`, or the device that
    `jax.default_device` names, or else every local one. Other hosts take part only through a mesh
    that holds theirs.
    """
    if mesh is None and (mesh := _chosen_mesh.get() or _jax_mesh()) is None:
        return Mesh(np.array(_default_devices()), (AXIS,))
    if not (isinstance(mesh, Mesh) and not mesh.empty and mesh.local_devices):
        raise ArgumentError(
            "mesh must be a jax.sharding.Mesh with a device of this process, such as "
            f"Mesh(jax.devices(), 'devices'), not {mesh!r}."
        )
    return Mesh(mesh.devices.ravel(), (AXIS,))


@contextlib.contextmanager
def using(mesh: Mesh | None) -> Iterator[None]:
    """Plans that are made in this block are laid out for `mesh`, and keep running on it."""
    if mesh is None and (mesh := _jax_mesh()) is None:
        with own_settings():
            yield
        return
    flat = flat_mesh(mesh)
    token = _chosen_mesh.set(flat)
    try:
        with own_settings(), jax.default_device(flat.local_devices[0]):
            yield
    finally:
        _chosen_mesh.reset(token)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Set aside the JAX settings that are meant for the user's own code, and name a full device."""
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(numpy_promotion())
            if _jax_mesh() is not None:
                with jax.core.eval_context():
                    stack.enter_context(jax.set_mesh(None))
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        raise TooLargeError(
            f"The device ran out of memory ({str(error).splitlines()[0]}). Use fewer chains or "
            "draws at a time, a smaller memory_budget, or a mesh of more devices."
        ) from None


def require_device_memory(mesh: Mesh, num_bytes: float, what: str, advice: str) -> None:
    """Refuse work that would need more bytes on each device than one of them has free."""
    figures = [device.memory_stats() for device in mesh.local_devices]
    if all(figures):
        free = min(each["bytes_limit"] - each["bytes_in_use"] for each in figures)
        require_fit(num_bytes, free, f"memory on {mesh.local_devices[0]}", what, advice)
    else:  # CPU devices, which share the host's
        require_memory(num_bytes * len(figures), what, advice)


def is_chosen() -> bool:
    """Whether the user has named the devices, by a mesh or by JAX's default device."""
    return (_chosen_mesh.get() or _jax_mesh() or _jax_default()) is not None


def is_x64() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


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


def _jax_mesh() -> Mesh | None:
    if jax.sharding.get_abstract_mesh().empty:
        return None
    with jax.core.eval_context():  # JAX will not tell under jit
        mesh = jax.sharding.get_mesh()
    return None if mesh.empty else mesh


def _jax_default() -> Any:
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def _default_devices() -> list[Any]:
    chosen = _jax_default()
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]
