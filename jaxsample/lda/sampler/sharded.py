"""One collapsed chain on many devices. It draws what `collapsed.step` draws on one.

Each device keeps some parts of the documents for good, with their tokens and counts. The parts of
the words' table go round the devices in a ring, one place after each phase.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import UInt

from jaxsample.core.indexing import put
from jaxsample.lda.sampler.collapsed import Priors, sweep_block
from jaxsample.lda.sampler.draw import Tree
from jaxsample.lda.sampler.steps import Counts, Tokens
from jaxsample.runtime.devices import AXIS
from jaxsample.runtime.shards import WHOLE, on_each_device, place, split
from jaxsample.runtime.xla import as_one_kernel

BLOCKS, TABLES = split(1), split(0)
_COUNTS = Counts(TABLES, TABLES, WHOLE)


def share_out(mesh: Mesh, arrays: Any, spec: Any) -> Any:
    """Put `BLOCKS` or `TABLES` on the mesh, with empty parts added so that they divide evenly."""
    axis = len(spec) - 1

    def padded(array: np.ndarray) -> np.ndarray:
        missing = -array.shape[axis] % mesh.size
        widths = [(0, missing * (i == axis)) for i in range(array.ndim)]
        return np.pad(array, widths) if missing else array

    return place(mesh, jax.tree.map(padded, arrays), spec)


def sweep_share(
    seed: Array,
    number: Array,
    priors: Priors,
    tokens: Tokens,
    topics: UInt[Array, "phases parts steps lanes"],
    counts: Counts,
    *,
    tree: Tree,
    tiled: bool,
) -> tuple[Array, Counts]:
    """Sweep `number`, as one device sees it."""
    redraw = functools.partial(
        sweep_block, (seed[0], seed[1]), number, priors, tree=tree, tiled=tiled
    )

    def run_phase(before: Counts, phase: tuple[Tokens, Array]) -> tuple[Counts, Array]:
        def run_block(block: tuple[Tokens, Array, Array, Array]) -> tuple[Array, Counts]:
            return redraw(*block[:2], Counts(*block[2:], before.totals))

        blocks = (*phase, before.documents, before.words)
        drawn, after = (
            lax.map(as_one_kernel(run_block), blocks) if tiled else jax.vmap(run_block)(blocks)
        )
        change = (after.totals - before.totals).sum(axis=0, dtype=np.int32)
        words, change = _meet(after.words, change, num_parts=len(topics))
        return Counts(after.documents, words, before.totals + change), drawn

    counts, drawn = lax.scan(run_phase, counts, (tokens, topics))
    return drawn, counts


sweep = on_each_device((WHOLE, WHOLE, WHOLE, BLOCKS, BLOCKS, _COUNTS), (BLOCKS, _COUNTS))(
    sweep_share
)


def _meet(words: Array, change: Array, num_parts: int) -> tuple[Array, Array]:
    """Roll the filled parts of all devices back by one, and add up their changes to the totals."""
    held = len(words)
    num_busy = -(-num_parts // held)
    ring = [((device + 1) % num_busy, device) for device in range(num_busy)]
    if lax.axis_size(AXIS) == num_busy == 2:
        # The one neighbour is everyone else, so one message can do the work of two collectives.
        rows = change.view(words.dtype).reshape(-1, words.shape[-1])
        message = lax.ppermute(jnp.concatenate([words[0], rows]), AXIS, ring)
        arriving, rows = jnp.split(message, [words.shape[1]])
        change = change + rows.ravel().view(np.int32)
    else:
        arriving, change = lax.ppermute(words[0], AXIS, ring), lax.psum(change, AXIS)
    num_filled = jnp.clip(num_parts - held * lax.axis_index(AXIS), 1, held)
    return put(jnp.roll(words, -1, axis=0), num_filled - 1, arriving[None]), change
