"""Every use of XLA's internals and debug options. Each changes the speed, and never a result.

JAX promises none of them. So each is tried once, on its own platform alone, and left out if that
JAX refuses it.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxsample.runtime.cache import cached
from jaxsample.runtime.devices import (
    AXIS,
    cpu_device,
    current_device,
    has_cpu,
    is_x64,
    own_settings,
)
from jaxsample.runtime.tiling import current_tiling

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS: dict[str, dict[str, Any]] = {"cpu": {"xla_cpu_prefer_vector_width": 512}}
"""By platform. XLA stops at 256-bit vectors by default."""
_SHORT_TURN_OPTIONS: dict[str, dict[str, Any]] = {
    "gpu": {
        "xla_gpu_enable_command_buffer": "FUSION,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
        "xla_gpu_graph_min_graph_size": 1,
    }
}
"""In a CUDA graph, a loop's turn needs no word from the host."""
_ROUTINE_MARKS = {"xla_cpu_small_call": "true", "inlineable": "false"}
"""The attributes that XLA sets on the small loops that it finds by itself."""


@dataclass
class _Program:
    run: Any
    shapes: Any = None


class compiled(Generic[Result]):
    """`jax.jit` for calls from the host, with a platform's options and in the bounded cache.

    Static arguments are passed by keyword. `short_turns` marks a loop of many quick turns.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        *,
        static_argnames: Sequence[str] = (),
        donate_argnums: Sequence[int] = (),
        short_turns: bool = False,
    ) -> None:
        self._function, self._short_turns = function, short_turns
        self._static, self._donated = tuple(static_argnames), tuple(donate_argnums) or None

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        with own_settings():
            return self._program(args, kwargs).run(*args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """The call before it is compiled. Making it later traces nothing again."""
        with own_settings():
            return self._program(args, kwargs).run.trace(*args, **kwargs)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The result's shapes. JAX takes as long to look them up as to make a small call."""
        program = self._program(args, kwargs)
        if program.shapes is None:
            program.shapes = self.trace(*args, **kwargs).out_info
        return program.shapes

    def _program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Program:
        static = tuple((name, kwargs[name]) for name in self._static if name in kwargs)
        traced = {name: value for name, value in kwargs.items() if name not in self._static}
        leaves, structure = jax.tree.flatten((args, traced))
        shapes = tuple((getattr(x, "shape", None), getattr(x, "dtype", type(x))) for x in leaves)
        device = current_device()
        name: Any = self._function, static, structure, shapes, device.platform, is_x64()
        return cached(name, lambda: _Program(self._jit(device)))

    def _jit(self, device: Any) -> Any:
        wanted = _OPTIONS.get(device.platform, {})
        if self._short_turns:
            wanted = wanted | _SHORT_TURN_OPTIONS.get(device.platform, {})
        # JAX keys its own caches on the function, so this copy takes the program with it.
        copy = functools.wraps(self._function)(lambda *a, **k: self._function(*a, **k))
        return jax.jit(
            copy,
            static_argnames=self._static,
            donate_argnums=self._donated,
            compiler_options=dict(item for item in wanted.items() if _takes_option(device, *item)),
        )


def as_one_kernel(
    function: Callable[Arguments, Result], *, in_place: Any = ()
) -> Callable[Arguments, Result]:
    """On a CPU, compile `function` and all its loops into one native routine.

    XLA's CPU runtime otherwise hands each operation to a thread pool, which for loops of small
    operations costs more than the work. `function` may not scatter, sort or call a library routine.
    Arrays that it is sure to read and update are spared two copies if they are named `in_place`.
    """

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = functools.partial(function, *args, **kwargs)
        if current_tiling().unroll or not _makes_routines():  # a GPU's plans may scatter
            return call()
        return _in_routine(call, jax.tree.leaves(in_place))

    return wrapper


@functools.cache
def cores_as_devices(count: int) -> Mesh | None:
    """A mesh of so many CPU devices of our own, or None if this JAX cannot make one.

    JAX fixes the number of its CPU devices when it starts, usually at one. With these, the cores
    can share one program as devices do: it is compiled once, and they meet without Python.
    """
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(num_devices=count)
        devices = client.local_devices()
    except Exception:  # there is no telling how a later JAX will refuse
        return None
    return Mesh(devices, (AXIS,)) if _compiles(devices[0], lambda x: x, {}) else None


def _in_routine(call: Callable[[], Result], used: Sequence[Any] = ()) -> Result:
    from jax.experimental.xla_metadata import set_xla_metadata

    traced, shapes = jax.make_jaxpr(call, return_shape=True)()

    def plain(inputs: list[Any]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs)

    def routine(inputs: list[Any]) -> Any:
        # JAX 0.10.2 aborts if the routine has an input that optimisation left unused.
        doubtful = itertools.compress(
            inputs, [all(c is not u for u in used) for c in traced.consts]
        )
        return plain(inputs), [jnp.ravel(array)[:1] for array in doubtful]

    def native(inputs: list[Any]) -> list[Array]:
        opaque = lax.optimization_barrier(inputs)  # or a constant would be folded in, and so unused
        marked = set_xla_metadata(jax.jit(routine)(opaque), **_ROUTINE_MARKS)
        return lax.optimization_barrier(marked)[0]

    outputs = lax.platform_dependent(list(traced.consts), cpu=native, default=plain)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


@functools.cache
def _makes_routines() -> bool:
    return has_cpu() and _compiles(cpu_device(), lambda x: _in_routine(lambda: x + x), {})


@functools.cache
def _takes_option(device: Any, name: str, value: Any) -> bool:
    return _compiles(device, lambda x: x, {name: value})


def _compiles(device: Any, function: Callable[[Array], Array], options: dict[str, Any]) -> bool:
    """Any error counts as a refusal, since there is no telling how a later JAX will word one."""

    def attempt() -> None:
        with own_settings(), jax.default_device(device):
            jax.jit(function, compiler_options=options).lower(np.int32(0)).compile()

    with ThreadPoolExecutor(1) as pool:  # another thread is outside the caller's trace and mesh
        return pool.submit(attempt).exception() is None
