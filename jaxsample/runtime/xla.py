"""How the driver compiles a kernel. Nothing here changes a result, only its speed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SHORT_TURNS: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
"""Options for loops of many short turns: in a CUDA graph, a turn needs no word from the host."""


def compiled(
    function: Callable[..., Result],
    *,
    static_argnames: Sequence[str] = (),
    donate_argnames: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Result]:
    """`jax.jit`, with 512-bit vectors on a CPU that has them. XLA stops at 256 by default."""
    return jax.jit(
        function,
        static_argnames=static_argnames,
        donate_argnames=donate_argnames,
        compiler_options={"xla_cpu_prefer_vector_width": 512, **(options or {})},
    )


def as_one_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """On a CPU, compile `function` and all its loops into one native routine.

    XLA's CPU runtime otherwise hands each operation to a thread pool, which for loops of small
    operations costs more than the work. The attributes are those that XLA sets on the small loops
    that it finds by itself. `function` may not scatter, sort or call a library routine.
    """

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        traced, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()

        def plain(inputs: list[Any]) -> list[Array]:
            return jax.core.eval_jaxpr(traced.jaxpr, inputs)

        def routine(inputs: list[Any]) -> Any:
            # JAX 0.10.2 aborts if the routine has an input that optimisation left unused.
            return plain(inputs), [jnp.ravel(array)[:1] for array in inputs]

        def native(inputs: list[Any]) -> list[Array]:
            call = set_xla_metadata(
                jax.jit(routine)(inputs), xla_cpu_small_call="true", inlineable="false"
            )
            return lax.optimization_barrier(call)[0]

        outputs = lax.platform_dependent(list(traced.consts), cpu=native, default=plain)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return wrapper
