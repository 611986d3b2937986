"""Dirichlet draws on the host, in logs, where a tiny count cannot underflow a whole row."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float64, UInt32

from jaxsample.core import portable
from jaxsample.core.bits import Seed, threefry4, to_uniforms
from jaxsample.core.portable import Floats


def log_weights(
    counts: Floats, log_gammas: Floats, log_uniforms: Floats, row_max: Callable[[Floats], Floats]
) -> Floats:
    """The logs of a Dirichlet(counts) draw for each row, up to the constant that makes its peak 0.

    `log_gammas` are of draws from Gamma(counts + 1), since Gamma(a) is Gamma(a + 1) U^(1/a).
    A count of 0 gives -inf.
    """
    with np.errstate(divide="ignore"):
        logs = log_gammas + log_uniforms / counts
    return logs - row_max(logs)


def portable_draws(
    seed: Seed, rows: range, counts: Float64[np.ndarray, " column"]
) -> Float64[np.ndarray, "row column"]:
    """Numbered draws from Dirichlet(counts), with the same bits on any machine."""
    return portable.normalised(portable.exp(portable_logs(seed, rows, counts)))


def portable_logs(
    seed: Seed, rows: range, counts: Float64[np.ndarray, " column"]
) -> Float64[np.ndarray, "row column"]:
    """Their `log_weights`."""
    row, column = np.indices((len(rows), len(counts)), np.uint32)
    log_gammas, spare = _log_gammas(
        seed, row.ravel() + np.uint32(rows.start), column.ravel(), counts + 1
    )
    return log_weights(
        counts,
        log_gammas.reshape(row.shape),
        portable.log(to_uniforms(spare)).reshape(row.shape),
        lambda logs: logs.max(axis=-1, keepdims=True),
    )


def _log_gammas(
    seed: Seed,
    rows: UInt32[np.ndarray, " cell"],
    columns: UInt32[np.ndarray, " cell"],
    shapes: Floats,
) -> tuple[Floats, UInt32[np.ndarray, " cell"]]:
    """The log of a draw from Gamma(shapes[column]) for each cell, and a word that was not used.

    This is rejection from a log-logistic (Cheng 1977, algorithm GB), for shapes of at least 1.
    """
    logs, spare = np.empty(len(rows)), np.empty(len(rows), np.uint32)
    pending, attempt = np.arange(len(rows)), np.uint32(0)
    while len(pending):
        column = columns[pending]
        words = threefry4(seed, rows[pending], column, attempt)
        u1, u2, a = to_uniforms(words[0]), to_uniforms(words[1]), shapes[column]
        root = np.sqrt(2 * a - 1)
        v = portable.log(u1 / (1 - u1)) / root  # the proposal is a e^v
        logs[pending], spare[pending] = v, words[2]
        rejected = (a + root) * v - a * (portable.exp(v) - 1) < portable.log(4 * u1 * u1 * u2)
        pending, attempt = pending[rejected], attempt + np.uint32(1)
    return logs + portable.log(shapes)[columns], spare
