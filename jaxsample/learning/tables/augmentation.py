"""Data augmentation (Tanner and Wong 1987): draw the blanks given the tables, then the reverse.

All the blanks of a case are drawn together and exactly, so zeros cannot trap a chain. Only the
counts are needed, so the cases that share a choice are split among its options in one multinomial
draw. Like all elimination this runs on the host, in float64.
"""

import numpy as np
from jaxtyping import Float

from jaxsample.core import dirichlet
from jaxsample.learning.tables.completions import Completions
from jaxsample.learning.tables.entries import Entries
from jaxsample.networks.elimination.buckets import normalise

ByChain = Float[np.ndarray, "chain entry"]


def draw_log_tables(rng: np.random.Generator, entries: Entries, weights: ByChain) -> ByChain:
    """The logs of a Dirichlet draw for each row of each table. A weight of 0 gives -inf."""
    logs = dirichlet.log_weights(
        weights,
        log_gammas=np.log(rng.standard_gamma(weights + 1)),
        log_uniforms=-rng.standard_exponential(weights.shape),
        row_max=lambda logs: entries.by_row(np.maximum, logs),
    )
    return logs - np.log(entries.by_row(np.add, np.exp(logs)))


def draw_counts(rng: np.random.Generator, plan: Completions, log_tables: ByChain) -> ByChain:
    """Complete every case, and count how often each entry is used."""
    num_chains, num_entries = log_tables.shape
    found, _ = _upward(plan, log_tables)
    taken = np.zeros((plan.entry_uses.shape[1], num_chains))
    for stage, chances in zip(plan.stages[::-1], found[::-1], strict=True):
        arrivals = (plan.roots[stage.choices, None] + stage.uses @ taken).ravel()
        reached = np.flatnonzero(arrivals > 0)
        drawn = rng.multinomial(arrivals[reached].astype(np.int64), chances.take(reached, axis=1).T)
        taken[stage.options].reshape(chances.shape)[:, reached] = drawn.T
    return plan.roots[:num_entries] + (plan.entry_uses @ taken).T


def log_likelihood(plan: Completions, log_tables: ByChain) -> Float[np.ndarray, " chain"]:
    """Of the filled cells, with the blanks summed out."""
    used = plan.roots > 0
    return plan.roots[used] @ _upward(plan, log_tables)[1][used]


def _upward(
    plan: Completions, log_tables: ByChain
) -> tuple[list[Float[np.ndarray, "state _choice"]], Float[np.ndarray, "node chain"]]:
    """Each option's probability given that a case reaches its choice, and each node's log sum."""
    num_chains, num_entries = log_tables.shape
    logs, found = np.empty((len(plan.roots), num_chains)), []
    logs[:num_entries] = log_tables.T
    for stage in plan.stages:
        choices = logs[stage.choices].reshape(-1)
        found.append((stage.factors @ logs).reshape(-1, len(choices)))
        choices[:] = normalise(found[-1])
    return found, logs
