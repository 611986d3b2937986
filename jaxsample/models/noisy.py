"""Noisy-MAX and noisy-OR nodes, whose size grows with the number of parents and not its power.

Each parent has an effect, drawn independently given its state, and the variable is the greatest
of the effects and a leak. A network keeps such a node as a chain of hidden running maxima, one
small table for each parent, so that every sampler handles it like any other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxsample.core.errors import ModelError, TooLargeError
from jaxsample.models.factors import Stack, as_floats, log, rows_by_pattern, sums_to_one, unrounded
from jaxsample.models.variables import State, Variables

_LARGEST_EXPANSION = 2**26


class Effects(NamedTuple):
    """A checked noisy node. Columns are the variable's states, and `ranks` orders them."""

    links: list[np.ndarray]
    leak: np.ndarray
    ranks: np.ndarray

    @property
    def num_entries(self) -> int:
        return len(self.leak) * math.prod(map(len, self.links))

    def expand(self) -> np.ndarray:
        """The full table."""
        if self.num_entries > _LARGEST_EXPANSION:
            raise TooLargeError(
                f"The full table of a noisy node with {len(self.links)} parents would have more "
                f"than {_LARGEST_EXPANSION:,} entries."
            )
        table = self.leak
        for link in self.links:
            table = np.tensordot(table, self._running_max(link), axes=1)
        return table

    def log_probability(self, xp: Any, parents: Any, child: Any) -> Any:
        """log P(child | parents) for rows of codes: no effect is above it, less none reaches it."""
        rows = np.vstack([self.leak, *self.links])
        firsts = np.cumsum([1, *map(len, self.links[:-1])])
        chosen = xp.column_stack([xp.zeros_like(child), parents + firsts[None]]), child[:, None]
        at_most = rows @ (self.ranks[:, None] <= self.ranks)
        share = np.divide(rows, at_most, out=np.ones_like(rows), where=at_most > 0)
        with np.errstate(divide="ignore"):
            none_above, none_at = (
                xp.asarray(logs)[chosen].sum(axis=1) for logs in (log(at_most), np.log1p(-share))
            )
            return none_above + xp.log(-xp.expm1(none_at))

    def chain(self, parents: Sequence[int], holders: np.ndarray) -> list[Stack]:
        """Tables that put the running maximum in `holders`, whose last is the variable itself."""
        order = np.argsort(parents)  # nodes with common parents then line up for elimination
        sources, links = np.asarray(parents)[order], [self.links[number] for number in order]
        first = np.tensordot(self.leak, self._running_max(links[0]), axes=1)
        stacks = [Stack(holders[:1], np.array([[sources[0], holders[0]]]), first[None])]
        for _, rows in rows_by_pattern(np.array([len(link) for link in links[1:]])[:, None]):
            scopes = np.column_stack([holders[rows], sources[rows + 1], holders[rows + 1]])
            values = self._running_max(np.array([links[row + 1] for row in rows]))
            stacks.append(Stack(holders[rows + 1], scopes, values))
        return stacks

    def _running_max(self, links: np.ndarray) -> np.ndarray:
        """P(new maximum | old maximum, parent's state), with any leading axes kept."""
        above = self.ranks[None, :] > self.ranks[:, None]
        stays = np.swapaxes(links @ ~above.T, -1, -2)[..., None] * np.eye(len(above))[:, None, :]
        return stays + links[..., None, :, :] * above[:, None, :]


@dataclass(frozen=True)
class NoisyMax:
    """A `Node.table` for a variable that is the greatest of its parents' independent effects.

    `links[j][s]` is the distribution, over the variable's states, of the effect of parent `j` in
    its state number `s`. `leak` is that of all other causes, and by default never rises above the
    lowest state. `order` lists the states from lowest to highest, by default as declared.
    """

    links: Sequence[Any]
    leak: Any = None
    order: Sequence[State] | None = None

    def effects(self, domain: Variables, parents: Sequence[int], child: int) -> Effects:
        name, size = domain.names[child], len(domain.states[child])
        order = domain.states[child] if self.order is None else self.order
        codes = [domain.code(child, state) for state in order]
        if sorted(codes) != list(range(size)):
            raise ModelError(f"The order of {name!r} must list each of its states once.")
        _check_count(name, len(self.links), parents)
        leak = np.arange(size) == codes[0] if self.leak is None else self.leak
        links = [
            _rows(link, (len(domain.states[p]), size), f"The link {domain.names[p]!r} -> {name!r}")
            for p, link in zip(parents, self.links, strict=True)
        ]
        return Effects(links, _rows(leak, (size,), f"The leak of {name!r}"), np.argsort(codes))


@dataclass(frozen=True)
class NoisyOr:
    """A `Node.table` for a binary variable that any of its parents may turn on.

    A parent in the state `on` puts the variable in the state `on` with its probability in
    `strengths`, and other causes do so with probability `leak`.
    """

    strengths: Sequence[float]
    on: State
    leak: float = 0.0

    def effects(self, domain: Variables, parents: Sequence[int], child: int) -> Effects:
        name = domain.names[child]
        if len(domain.states[child]) != 2:
            raise ModelError(f"A noisy-OR has two states, unlike {name!r}: use js.NoisyMax.")
        what = f"The strengths and the leak of {name!r}"
        chances = np.append(as_floats(self.strengths, what), as_floats(self.leak, what))
        _check_count(name, len(chances) - 1, parents)
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ModelError(f"{what} must lie between 0 and 1.")
        is_on = np.arange(2) == domain.code(child, self.on)
        *active, leak = np.where(is_on, chances[:, None], 1 - chances[:, None])
        links = [np.full((len(domain.states[p]), 2), ~is_on, np.float64) for p in parents]
        for link, parent, row in zip(links, parents, active, strict=True):
            link[domain.code(parent, self.on)] = row
        return Effects(links, leak, is_on.astype(np.int64))


def _check_count(name: str, count: int, parents: Sequence[int]) -> None:
    if count != len(parents):
        raise ModelError(f"{name!r} has {len(parents)} parents, but effects for {count}.")
    if len(set(parents)) < len(parents):
        raise ModelError(f"{name!r} has the same parent twice.")


def _rows(given: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    rows = as_floats(given, what)
    if rows.shape != shape:
        raise ModelError(f"{what} has shape {rows.shape}, but needs shape {shape}.")
    rows = unrounded(rows)
    if not (rows.min() >= 0 and sums_to_one(rows)):
        raise ModelError(f"{what} must have rows of probabilities that sum to 1.")
    return rows / rows.sum(axis=-1, keepdims=True)
