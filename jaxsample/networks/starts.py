"""The states at which a user starts chains, checked against the model and the evidence."""

from typing import Any

import numpy as np
from jaxtyping import Float64, UInt

from jaxsample.core.errors import ArgumentError
from jaxsample.models.bayes import BayesNet, NoisyNode
from jaxsample.models.codes import read_codes, refuse_tracers, sum_tables
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.evidence import Evidence
from jaxsample.models.network import Network


def read_start(
    net: Network | EnergyModel, evidence: Evidence, start: Any, num_chains: int
) -> UInt[np.ndarray, "variable chain"]:
    """A column for each chain, or one for all, with states for any hidden variables too."""
    refuse_tracers("start", start)
    sizes = net.structure.sizes if isinstance(net, EnergyModel) else net.sizes
    rows = np.atleast_2d(read_codes("start", start, sizes[: len(net)])[0])
    if rows.shape[:-1] not in ((1,), (num_chains,)):
        raise ArgumentError(
            f"start needs one row of codes, or one for each of the {num_chains:,} chains, "
            f"not the shape {rows.shape}."
        )
    for variable, likelihood in evidence.likelihoods:
        if not (allowed := np.take(likelihood, rows[:, variable])).all():
            given = net.domain.describe([variable], [rows[allowed.argmin(), variable]])
            raise ArgumentError(f"start has {given}, which the evidence rules out.")
    if (logs := net.log_weight(rows)).min() == -np.inf:
        raise ArgumentError(f"Row {logs.argmin()} of start has probability 0 in the model.")
    return with_hidden(net, rows)


def with_hidden(net: Network | EnergyModel, rows: np.ndarray) -> UInt[np.ndarray, "variable row"]:
    """Joint states as columns, with possible states for the hidden variables of noisy nodes."""
    sizes = net.structure.sizes if isinstance(net, EnergyModel) else net.sizes
    columns = np.zeros((len(sizes), len(rows)), np.min_scalar_type(sizes.max() - 1))
    columns[: len(net)] = rows.T
    for child, noisy in (net.noisy_nodes if isinstance(net, BayesNet) else {}).items():
        columns[noisy.hidden] = _running_maxima(noisy, rows, child)
    return columns


def log_weights(
    net: Network | EnergyModel, evidence: Evidence, rows: np.ndarray
) -> Float64[np.ndarray, " row"]:
    """Of joint states together with the evidence."""
    return net.log_weight(rows) + sum_tables(np, (s.log()[1:] for s in evidence.stacks), rows)


def _running_maxima(noisy: NoisyNode, rows: np.ndarray, child: int) -> np.ndarray:
    """Possible hidden states: each effect is the highest that it can be without passing `child`."""
    links, leak, ranks = noisy.effects
    chances = [
        leak[None],
        *(links[n][rows[:, noisy.parents[n]]] for n in np.argsort(noisy.parents)),
    ]
    reached = ranks <= ranks[rows[:, child], None]
    effects = [np.where(reached & (chance > 0), ranks, 0).max(axis=1) for chance in chances]
    return np.argsort(ranks)[np.maximum.accumulate(effects)[1:-1]]
