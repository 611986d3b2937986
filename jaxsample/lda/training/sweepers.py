"""Run a chain's sweeps from the host, in the way that suits the sampler and the device."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Protocol, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import DTypeLike

from jaxsample.lda.sampler import collapsed, full, sharded
from jaxsample.lda.sampler.collapsed import Priors
from jaxsample.lda.sampler.draw import Tree
from jaxsample.lda.sampler.layout import STEPS_PER_SWEEP, Layout, lay_out, step_work
from jaxsample.lda.sampler.steps import Counts, Tokens
from jaxsample.lda.training.state import Settings
from jaxsample.runtime import workers as driver
from jaxsample.runtime.devices import alone, cpu_device, current_device, using
from jaxsample.runtime.shards import fetch, place
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel, compiled

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_NARROW_WIDTH = 512
"""A GPU adds to a narrow count by retrying, and in a short row a common word's tokens collide."""


class Sweeper(Protocol):
    """One chain in progress. What it returns is in the caller's order."""

    def sweep(self, alpha: np.ndarray, beta: float) -> None: ...

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Documents by topics, and words by topics."""

    def assignments(self) -> np.ndarray: ...


Start: TypeAlias = Callable[[np.ndarray, int, int, np.ndarray], Sweeper]
"""Takes the key, the chain's number, the sweeps done, and the assignments after them."""


@contextlib.contextmanager
def sweepers(counts: "csr_array", settings: Settings) -> Iterator[Start]:
    """Prepare a corpus once for all its chains, on the current mesh."""
    if settings.sampler == "full":
        tokens = jax.device_put(full.TokenList.of(counts))
        yield functools.partial(FullSweeper, tokens, counts.shape, settings.num_topics)
        return
    if settings.sampler == "exact":
        layout = lay_out(counts, settings.num_topics, num_steps=None)
        mesh, tiled = alone(cpu_device()), True  # a GPU would starve
    else:
        layout = lay_out(counts, settings.num_topics)
        mesh = driver.mesh_for_steps(step_work(layout.num_tokens, STEPS_PER_SWEEP, layout.tree))
        with using(mesh):
            tiled = not current_tiling().unroll
            mesh = mesh if layout.num_parts > 1 else alone(current_device())
    # At large K the time goes into reading rows, so counts are as narrow as they can be.
    dtypes = [_narrowest(counts.sum(axis).max()) for axis in (1, 0)]
    if not tiled and layout.tree.width < _LEAST_NARROW_WIDTH:
        dtypes[1] = np.int32
    if mesh.size > 1 or not tiled:
        blocks = sharded.share_out(mesh, layout.tokens, sharded.BLOCKS)
        yield functools.partial(MeshSweeper, layout, dtypes, mesh, blocks, tiled)
        return
    with using(mesh), ThreadPoolExecutor(layout.num_parts, "jaxsample") as pool:
        yield functools.partial(ThreadedSweeper, layout, dtypes, pool)


class ThreadedSweeper:
    """The collapsed sampler on one CPU: each block of a phase is one call, on any free core."""

    def __init__(
        self,
        layout: Layout,
        dtypes: Sequence[DTypeLike],
        pool: Executor,
        key: np.ndarray,
        chain: int,
        sweep: int,
        assignments: np.ndarray,
    ) -> None:
        self._layout, self._pool, self._sweep = layout, pool, sweep
        self._seed = np.array(collapsed.chain_seed(key, chain))
        self._num_helpers = 0  # until the kernel is compiled, or each thread would compile it
        parts = range(layout.num_parts)
        self._device = current_device()
        put = functools.partial(jax.device_put, device=self._device, may_alias=True)

        topics = layout.spread(assignments)
        documents, words, self._totals = layout.count(topics, dtypes)
        self._tokens = put(
            [[Tokens(*(field[r, p] for field in layout.tokens)) for p in parts] for r in parts]
        )
        self._topics = put([list(phase) for phase in topics], may_alias=False)
        self._documents, self._words = put((list(documents), list(words)), may_alias=False)

    def sweep(self, alpha: np.ndarray, beta: float) -> None:
        self._sweep += 1
        priors = Priors.of(self._layout, alpha, beta)
        for phase in range(self._layout.num_parts):
            waiting = iter(range(self._layout.num_parts))  # shared: a free thread takes the next
            work = functools.partial(self._sweep_blocks, priors, phase, waiting)
            helpers = [self._pool.submit(work) for _ in range(self._num_helpers)]
            totals = work() + [total for helper in helpers for total in helper.result()]
            self._totals = collapsed.merge_totals(self._totals, np.stack(totals))
            self._num_helpers = min(driver.num_workers(), self._layout.num_parts) - 1

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return self._layout.collect_tables(self._documents, self._words)

    def assignments(self) -> np.ndarray:
        return self._layout.collect(self._topics)

    def _sweep_blocks(self, priors: Priors, phase: int, parts: Iterator[int]) -> list[np.ndarray]:
        with jax.default_device(self._device):  # the choice is local to a thread
            return [self._sweep_block(priors, phase, part) for part in parts]

    def _sweep_block(self, priors: Priors, phase: int, part: int) -> np.ndarray:
        """Sweep one block in place, and return the topic totals as it left them."""
        other = self._layout.words_part(phase, part)
        self._topics[phase][part], counts = _sweep_natively(
            self._seed,
            np.uint32(self._sweep),
            priors,
            self._tokens[phase][part],
            self._totals,
            (self._topics[phase][part], self._documents[part], self._words[other]),
            self._layout.tree,
        )
        self._documents[part], self._words[other] = counts.documents, counts.words
        return np.asarray(counts.totals)


class MeshSweeper:
    """The collapsed sampler on an accelerator, or on several devices: one call a sweep."""

    def __init__(
        self,
        layout: Layout,
        dtypes: Sequence[DTypeLike],
        mesh: Mesh,
        blocks: Tokens,
        tiled: bool,
        key: np.ndarray,
        chain: int,
        sweep: int,
        assignments: np.ndarray,
    ) -> None:
        self._layout, self._mesh, self._blocks, self._tiled = layout, mesh, blocks, tiled
        self._seed, self._sweep = np.array(collapsed.chain_seed(key, chain)), sweep
        topics = layout.spread(assignments)
        *tables, totals = layout.count(topics, dtypes)
        self._topics = sharded.share_out(mesh, topics, sharded.BLOCKS)
        documents, words = sharded.share_out(mesh, tables, sharded.TABLES)
        self._counts = Counts(documents, words, place(mesh, totals))

    def sweep(self, alpha: np.ndarray, beta: float) -> None:
        self._sweep += 1
        self._topics, self._counts = sharded.sweep(
            self._mesh,
            self._seed,
            np.uint32(self._sweep),
            Priors.of(self._layout, alpha, beta),
            self._blocks,
            self._topics,
            self._counts,
            tree=self._layout.tree,
            tiled=self._tiled,
        )
        jax.block_until_ready(self._counts)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return self._layout.collect_tables(*fetch(self._mesh, self._counts[:2]))

    def assignments(self) -> np.ndarray:
        return self._layout.collect(fetch(self._mesh, self._topics))


class FullSweeper:
    """The full sampler on any device: `full.step`, one call a sweep."""

    def __init__(
        self,
        tokens: full.TokenList,
        shape: tuple[int, int],
        num_topics: int,
        key: np.ndarray,
        chain: int,
        sweep: int,
        assignments: np.ndarray,
    ) -> None:
        self._tokens, self._key, self._chain = tokens, key, np.uint32(chain)
        self._dtype = assignments.dtype
        topics = assignments.astype(np.uint32)
        self._state = _restore_full(tokens, shape, num_topics, topics, np.uint32(sweep))

    def sweep(self, alpha: np.ndarray, beta: float) -> None:
        priors = alpha.astype(np.float32), np.float32(beta)
        self._state, info = _step_full(self._key, self._state, self._tokens, *priors, self._chain)
        jax.block_until_ready(info)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self._state.doc_topic_counts), np.asarray(self._state.word_topic_counts)

    def assignments(self) -> np.ndarray:
        return np.asarray(self._state.topics).astype(self._dtype)


_restore_full = jax.jit(full.restore, static_argnames=("shape", "num_topics"))
_step_full = jax.jit(full.step)


@functools.partial(compiled, static_argnames=["tree"], donate_argnames=["owned"])
def _sweep_natively(
    seed: Array,
    sweep: Array,
    priors: Priors,
    tokens: Tokens,
    totals: Array,
    owned: tuple[Array, Array, Array],
    tree: Tree,
) -> tuple[Array, Counts]:
    topics, documents, words = owned
    counts = Counts(documents, words, totals)
    return as_one_kernel(collapsed.sweep_block)(
        (seed[0], seed[1]), sweep, priors, tokens, topics, counts, tree=tree, tiled=True
    )


def _narrowest(largest_count: int) -> DTypeLike:
    return np.min_scalar_type(largest_count) if largest_count < 2**16 else np.int32
