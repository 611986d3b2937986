"""Solve the rows of a table by the compiled circuit, where they are enough to repay compiling."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float64, Int32

from jaxsample.core.checks import free_memory
from jaxsample.learning.cases.circuit.building import Circuit, build_circuit
from jaxsample.learning.cases.circuit.kernel import solve_tiles
from jaxsample.learning.cases.elimination import plan_cases
from jaxsample.learning.cases.table import CaseTable
from jaxsample.models.factors import log
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import in_order, num_workers, progress_bar, spans
from jaxsample.runtime.xla import compiled

# Work is counted in the table entries that the host eliminates in the same time.
_WORK_TO_COMPILE, _WORK_PER_VARIABLE, _SPEEDUP = 2**25, 2**14, 8
_BYTES_PER_ENTRY = 2**9
"""A bound on the tape, and on the nodes of the narrowest tile."""
_FEWEST_LANES, _CPU_LANES, _ACCELERATOR_LANES = 8, 32, 2**12
_BYTES_PER_TILE = 2**30
_MOST_BYTES = 2**36  # so that nodes can be numbered in 32 bits
_TERMS_PER_CALL, _OUTPUTS_PER_CALL = 2**30, 2**20

_solve_tiles = compiled(solve_tiles, static_argnames=["num_nodes", "num_draws"], short_turns=True)


class Solved(NamedTuple):
    rows: np.ndarray
    log_evidence: Float64[np.ndarray, " row"]
    answers: Float64[np.ndarray, "row state"] | Int32[np.ndarray, "row draw variable"]


def solve_by_circuit(
    key: np.ndarray, request: Request, table: CaseTable, count: int = 0
) -> Iterator[Solved]:
    """The marginals of the targets, or else `count` draws. Rows left out are for the host to solve.

    Whether the circuit is used follows from the job alone, and never from the devices.
    """
    (net, _, targets, budget), eliminator = request, plan_cases(request, table.variables)
    saving = (table.start + len(table)) * (eliminator.work - eliminator.num_entries / _SPEEDUP)
    cost = _WORK_TO_COMPILE + _WORK_PER_VARIABLE * len(net.sizes) + 4 * eliminator.num_entries
    fits = 0 < _BYTES_PER_ENTRY * eliminator.num_entries <= min(budget, _MOST_BYTES)
    if not (fits and len(table) and saving >= cost):
        return
    circuit = _plan_circuit(request, table.variables)
    room = min(budget, free_memory() / 2) - 2 * circuit.tape.left.nbytes
    width = len(circuit.totals) + len(circuit.marginals) + count * len(net.sizes)
    lanes, most_tiles = _tile_shape(circuit, width + len(table.variables), room)
    seats = threading.Semaphore(max(1, int(room // (8 * circuit.num_nodes * lanes))))
    with jax.enable_x64():
        placed = jax.device_put(circuit)

    def solve(span: range) -> Solved:
        def tiled(values: np.ndarray) -> np.ndarray:
            padded = np.pad(values, [(0, 0), (0, most_tiles * lanes - len(span))], "edge")
            return padded.reshape(-1, most_tiles, lanes).swapaxes(0, 1)

        rows, num_tiles = np.arange(span.start, span.stop), np.int32(-(-len(span) // lanes))
        cells = np.pad(table.codes[span.start : span.stop].T, [(0, 1), (0, 0)], constant_values=-1)
        keys = table.keys(key, rows) if count else np.zeros((2, len(rows)), np.uint32)
        with seats, jax.enable_x64():
            tiles = _solve_tiles(
                placed, tiled(cells), tiled(keys), num_tiles,
                num_nodes=circuit.num_nodes, num_draws=count,
            )  # fmt: skip
            found, drawn = (np.concatenate(np.asarray(x)[:num_tiles], -1) for x in tiles)
        found, drawn = found[:, : len(rows)], drawn[..., : len(rows)]
        sound = np.isfinite(found).all(axis=0)
        totals, joints = np.split(found.compress(sound, axis=1), [len(circuit.totals)])
        log_evidence = circuit.log_constant + log(totals[0]) - np.log(totals[1:]).sum(axis=0)
        marginals = _normalised(joints, net.sizes[list(targets or ())].tolist())
        return Solved(rows[sound], log_evidence, drawn.T[sound] if count else marginals.T)

    num_calls = -(-len(table) // (most_tiles * lanes * num_workers())) * num_workers()
    calls = spans(0, len(table), -(-len(table) // (num_calls * lanes)) * lanes)
    with progress_bar("Solving", len(table), "cases") as bar:
        for solved in in_order(solve, calls):
            yield solved
            bar.update(len(solved.rows))


@cached_by_request
def _plan_circuit(request: Request, columns: Sequence[int]) -> Circuit:
    width = 2**11 if current_tiling().unroll else 8
    return build_circuit(plan_cases(request, columns).base, columns, request.targets or (), width)


def _tile_shape(circuit: Circuit, values_per_row: int, room: float) -> tuple[int, int]:
    """The lanes of a tile, and the tiles of a call."""
    wanted = _ACCELERATOR_LANES if current_tiling().unroll else _CPU_LANES
    fitting = min(room, _BYTES_PER_TILE) / (8 * (circuit.num_nodes + values_per_row))
    lanes = 2 ** int(np.log2(np.clip(fitting, _FEWEST_LANES, wanted)))
    rows = min(_TERMS_PER_CALL / circuit.tape.left.size, _OUTPUTS_PER_CALL / values_per_row)
    return lanes, max(1, int(rows / lanes))


def _normalised(joints: Float64[np.ndarray, "state row"], sizes: list[int]) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # an impossible row has no marginals
        for own in np.split(joints, np.cumsum(sizes, dtype=int))[:-1]:
            own /= own.sum(axis=0)
    return joints
