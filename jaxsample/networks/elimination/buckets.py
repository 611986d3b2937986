"""Bucket elimination (Dechter 1999), on the host in float64 and in logs.

Summing out the variables one by one rewrites a product of tables as a product of conditionals. A
bucket that would be too large is split into mini-buckets, each summed alone with Hölder's
inequality (Liu and Ihler 2011). The result is then an upper bound U on the total, and

    product of the tables = U * prod over buckets, prod over their R parts, of q_r^(1/R),

where each q_r is a conditional of the bucket's variable. Drawing from the mixture of the q_r gives
importance weights of at most U (Liu, Fisher and Ihler 2015). With a maximum in place of a sum, U
is the weight of the likeliest state, or a bound on it.
"""

import collections
import math
from dataclasses import dataclass, field

import numpy as np

from jaxsample.models.factors import Stack, blocks, log, peak
from jaxsample.networks.elimination.factorisation import Factorisation, calibrate
from jaxsample.networks.elimination.tree import BucketTree, Rows

_FAINTEST = 1e-12  # a state that is faint downstream must not look impossible
_MOST_ADDED_IN_LOGS = 2**8  # `logaddexp` is one call where a shifted sum is eight, but is slow


def eliminate(logs: list[Stack], tree: BucketTree, passes: int = 1) -> Factorisation:
    """Eliminate the variables of a tree from the product of tables, which are given as logs.

    Each further pass tightens the bound, using what the last one found downstream of each split.
    """
    tightening = _Tightening()
    best = last = _pass_up(logs, tree, tightening)
    for _ in range(passes - 1 if tightening.shifts and best.log_bound > -np.inf else 0):
        tightening.look_downstream(last)
        del last
        last = _pass_up(logs, tree, tightening)
        best = min(best, last, key=lambda found: float(found.log_bound))
    return best


@dataclass
class _Tightening:
    """What the mini-buckets remember from one pass to the next, all as logs."""

    shifts: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """By group and row: added to a part, and taken from the other parts of its bucket."""
    totals: dict[int, np.ndarray] = field(default_factory=dict)
    """By group: the last sums over each part's variable."""
    downstream: dict[int, np.ndarray] = field(default_factory=dict)
    """By group: what the later buckets make of each state of a part's other variables."""

    def look_downstream(self, last: Factorisation) -> None:
        self.downstream.clear()
        beliefs = [np.exp(t) if g in self.totals else t.copy() for g, t in enumerate(last.tables)]
        calibrate(last.tree, beliefs)
        while self.totals:
            group, totals = self.totals.popitem()
            self.downstream[group] = np.log(beliefs[group].sum(axis=1) + _FAINTEST) - totals


class _PartTables:
    """The sum of the logs that each part has received.

    A large table is left unbuilt until its turn, since its terms can then be added from the
    smallest up, with few passes over the whole.
    """

    def __init__(self, tree: BucketTree) -> None:
        self._groups = tree.groups
        self._terms: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        self.arrays = [np.zeros(0 if g.large else (len(g.scopes), *g.shape)) for g in tree.groups]

    def add(self, group: int, rows: Rows, logs: np.ndarray) -> None:
        """Add a table to each of the rows, among which equal ones must be together."""
        if not isinstance(rows, slice):
            firsts = np.flatnonzero(np.diff(rows, prepend=-1))
            if len(firsts) < len(rows):
                rows, logs = rows[firsts], np.add.reduceat(logs, firsts)
        if self._groups[group].large:
            self._terms[group].append(logs)
        else:
            self.arrays[group][rows] += logs

    def __getitem__(self, group: int) -> np.ndarray:
        if not self.arrays[group].size:
            shape, total = (1, *self._groups[group].shape), np.zeros(())
            for term in sorted(self._terms.pop(group, []), key=np.size):
                total = np.add(total, term, out=total if total.shape == shape else None, order="C")
            self.arrays[group] = total if total.shape == shape else np.full(shape, total)
        return self.arrays[group]


def _pass_up(logs: list[Stack], tree: BucketTree, tightening: _Tightening) -> Factorisation:
    tables, splits = _PartTables(tree), tree.splits()
    for placed in tree.place(logs):
        tables.add(*placed)
    for height, number, rows, link, receivers in tree.steps():
        for places in splits.pop(height, ()):
            _match_marginals(tree, tables, places, tightening)
        group, table = tree.groups[number], tables[number][rows]
        if group.maximised:
            message = table.max(axis=1) / group.num_parts
        elif group.num_parts > 1:
            if number not in tightening.totals:
                tightening.totals[number] = np.empty((len(group.scopes), *group.shape[1:]))
            totals = _log_sum(table, (1,))
            table -= (finite := _finite(totals))
            tightening.totals[number][rows], message = finite[:, 0], totals / group.num_parts
        elif group.large:
            message = normalise(table.swapaxes(0, 1))
        elif table.size <= _MOST_ADDED_IN_LOGS:
            message = np.logaddexp.reduce(table, axis=1)
        else:
            message = _log_sum(table, (1,))
        tables.add(link.group, receivers, message.reshape(link.shape))

    # Small tables become conditionals only now, many steps' worth at a time.
    for number, (group, table) in enumerate(zip(tree.groups, tables.arrays, strict=True)):
        if not (group.large or group.maximised or group.num_parts > 1 or number == tree.root):
            for block in blocks(table):
                normalise(table[block].swapaxes(0, 1))
    return Factorisation(tree, tables.arrays, tables[tree.root][0].copy())


def _match_marginals(
    tree: BucketTree, tables: _PartTables, places: list[tuple[int, int]], tightening: _Tightening
) -> None:
    """Raise each part to the power R, and shift mass so that they agree on what they share."""
    scopes = [tree.groups[group].scopes[row].tolist() for group, row in places]
    shared, beliefs = set.intersection(*map(set, scopes)), []
    for (group, row), scope in zip(places, scopes, strict=True):
        table = tables[group][row]
        table *= len(places)
        if (group, row) in tightening.shifts:
            table += tightening.shifts[group, row]
            table = table + tightening.downstream[group][row]
        others = tuple(axis for axis, variable in enumerate(scope) if variable not in shared)
        by_max = tree.groups[group].maximised
        beliefs.append(table.max(others, keepdims=True) if by_max else _log_sum(table, others))
    mean = sum(belief.ravel() for belief in beliefs) / len(beliefs)
    for (group, row), belief in zip(places, beliefs, strict=True):
        shift = np.reshape(mean, belief.shape) - _finite(belief)
        tables[group][row] += shift
        tightening.shifts[group, row] = tightening.shifts.get((group, row), 0) + shift


def normalise(logs: np.ndarray) -> np.ndarray:
    """Turn logs into a conditional of the first axis, in place, and return the log of each sum."""
    highest = peak(logs, axis=0)
    np.exp(np.subtract(logs, highest, out=logs), out=logs)
    totals = logs.sum(axis=0, keepdims=True)
    highest[totals == 0] = -math.inf
    logs /= np.maximum(totals, 1, out=totals)  # a total is at least 1, or else 0
    return np.add(highest, np.log(totals, out=totals), out=highest)[0]


def _log_sum(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    highest = peak(logs, axes)
    shifted = logs - highest
    return log(np.exp(shifted, out=shifted).sum(axis=axes, keepdims=True)) + highest


def _finite(logs: np.ndarray) -> np.ndarray:
    """With 0 for -inf, so that subtracting it from a table leaves its zeros alone."""
    return np.where(logs == -np.inf, 0, logs)
