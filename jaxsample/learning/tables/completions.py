"""Bucket elimination over the blank cells of many cases, written down once for any tables.

For one case, this is all that is wanted:

    fillings = np.array(list(itertools.product(*map(range, sizes[blank]))))
    rows = np.tile(case, (len(fillings), 1))
    rows[:, blank] = fillings
    weights = np.prod([table[*rows[:, scope].T] for scope, table in tables], axis=0)
    completed = rows[rng.choice(len(rows), p=weights / weights.sum())]

Learning does it thousands of times for every case, so the sum is factorised once, into a graph of
sums and products (an AND/OR graph; Dechter and Mateescu 2007). A *choice* sums over the states of
one blank, and each of its *options* is a product of table entries and earlier choices. In
a -> b -> c, the cases (?, ?, 1) and (?, 0, 0) give three choices of two options each:

    x0 = P(a=0) P(b=0|a=0) + P(a=1) P(b=0|a=1)
    x1 = P(a=0) P(b=1|a=0) + P(a=1) P(b=1|a=1)
    y  = x0 P(c=1|b=0) + x1 P(c=1|b=1)

Their likelihoods are y and x0 P(c=0|b=0), whose factors are the *roots*. A case is completed by
going down from its roots, and taking an option of each choice in proportion to its value. Cases
that meet a bucket with the same cells share its choices, so the graph grows at most linearly with
the cases, and not at all with duplicates. Entries and then choices are numbered as *nodes*.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import TooLargeError
from jaxsample.core.imports import pd
from jaxsample.learning.tables.parameters import ByChain, Parameters
from jaxsample.models.factors import spans_of
from jaxsample.networks.elimination.buckets import normalise
from jaxsample.networks.elimination.eliminator import CHEAP_ENTRIES
from jaxsample.networks.elimination.ordering import find_order
from jaxsample.networks.elimination.partition import partition

_BYTES_PER_LINK = 48
_MOST_LINKS = 2**31 - 2**27  # so that nodes can be numbered in 32 bits


class Stage(NamedTuple):
    """Choices with the same number of states, none of which needs another."""

    choices: slice
    options: slice
    """Those of every choice's first state, then those of its second, and so on."""
    factors: scipy.sparse.csr_array
    """For each option, the nodes that it is a product of."""
    uses: scipy.sparse.csr_array
    """For each choice, the options that it is a factor of."""


class Completions(NamedTuple):
    """Every way to fill the blanks of every case."""

    roots: Float[np.ndarray, " node"]
    """The likelihood of the cases is the product of the nodes, each to this power."""
    stages: list[Stage]
    entry_uses: scipy.sparse.csr_array
    """For each table entry, the options that it is a factor of."""

    @property
    def num_links(self) -> int:
        return sum(stage.factors.nnz for stage in self.stages)

    def upward(
        self, log_tables: ByChain
    ) -> tuple[list[Float[np.ndarray, "state choice"]], Float[np.ndarray, "node chain"]]:
        """Each option's probability once a case reaches its choice, and each node's log sum."""
        num_chains, num_entries = log_tables.shape
        logs, found = np.empty((len(self.roots), num_chains)), []
        logs[:num_entries] = log_tables.T
        for stage in self.stages:
            choices = logs[stage.choices].reshape(-1)
            found.append((stage.factors @ logs).reshape(-1, len(choices)))
            choices[:] = normalise(found[-1])
        return found, logs

    def log_likelihood(self, log_tables: ByChain) -> Float[np.ndarray, " chain"]:
        """Of the filled cells, with the blanks summed out."""
        used = self.roots > 0
        return self.roots[used] @ self.upward(log_tables)[1][used]


class _Term(NamedTuple):
    """A table or a message, as some cases see it. Cases that see the same have one pattern.

    States of the blanks in its scope select the node `offset + sum(stride * state)`.
    """

    scope: list[int]
    cases: Int[np.ndarray, " case"]
    patterns: Int[np.ndarray, " case"]
    offsets: Int[np.ndarray, " pattern"]
    strides: Int[np.ndarray, "pattern variable"]
    """0 for a variable that is not blank."""


_Links = tuple[Int[np.ndarray, " link"], Int[np.ndarray, "state link"]]
"""Choices, and for each of their states a node that is a factor of that option."""


def informed(
    parameters: Parameters, codes: Int[np.ndarray, "variable case"]
) -> Bool[np.ndarray, "variable case"]:
    """The cells that are filled, or have a filled descendant. The others sum to 1 by themselves."""
    found = codes >= 0
    for variable in np.argsort(-parameters.depths):
        for parent in parameters.scopes[variable][:-1]:
            found[parent] |= found[variable]
    return found


def plan_completions(
    parameters: Parameters,
    codes: Int[np.ndarray, "variable case"],
    weights: Float[np.ndarray, " case"],
    memory_budget: int,
) -> Completions:
    """The graph for cases given as state codes, in which -1 is a blank."""
    needed, sizes = informed(parameters, codes), parameters.domain.sizes
    groups = _schedule(parameters, (needed & (codes < 0)).any(axis=1))
    builder = _Builder(parameters, [*itertools.chain(*groups)], weights, memory_budget)
    for variable, cases in enumerate(needed):
        builder.file(_table_term(parameters, variable, codes, np.flatnonzero(cases)))
    layers = []
    for group in groups:
        first = builder.num_nodes
        links = [link for variable in group for link in builder.eliminate(variable)]
        layers.append(_factors(links, slice(first, builder.num_nodes), sizes[group[0]]))
    return _connect(builder.roots(), layers, len(parameters))


def _schedule(parameters: Parameters, blank: Bool[np.ndarray, " variable"]) -> list[list[int]]:
    """An order for the variables that are ever blank, cut into groups that can share a stage."""
    sizes = parameters.domain.sizes
    blanks = [[variable for variable in scope if blank[variable]] for scope in parameters.scopes]
    scopes = [np.array([scope], np.int64) for scope in blanks]
    order = find_order(
        scopes, np.flatnonzero(blank), sizes, worth=CHEAP_ENTRIES, sweep=np.arange(len(sizes))
    ).variables
    groups = collections.defaultdict(list)
    for variable, height in zip(
        order.tolist(), partition(scopes, order, sizes).heights, strict=False
    ):
        groups[height, sizes[variable]].append(variable)
    return [groups[key] for key in sorted(groups)]


def _table_term(
    parameters: Parameters, variable: int, codes: np.ndarray, cases: np.ndarray
) -> _Term:
    scope, shape = list(parameters.scopes[variable]), np.array(parameters.shapes[variable])
    cells = np.zeros(len(cases), np.int64)
    for member, size in zip(scope, shape + 1, strict=True):
        cells = cells * size + codes[member].take(cases) + 1
    patterns, distinct = _number(cells)
    states = np.stack(np.unravel_index(distinct, shape + 1), axis=-1) - 1
    strides = _strides(shape)
    offsets = parameters.starts[variable] + states.clip(0) @ strides
    return _Term(scope, cases, patterns, offsets, strides * (states < 0))


class _Builder:
    """Terms wait in the bucket of their first blank. One without blanks is a root."""

    def __init__(
        self, parameters: Parameters, order: list[int], weights: np.ndarray, budget: int
    ) -> None:
        self._domain, self._weights, self._budget = parameters.domain, weights, budget
        self._rank = np.full(len(parameters.domain), len(order))
        self._rank[order] = np.arange(len(order))
        self._waiting: dict[int, list[_Term]] = collections.defaultdict(list)
        self._roots: list[tuple[np.ndarray, np.ndarray]] = []
        self._num_links, self.num_nodes = 0.0, len(parameters)

    def file(self, term: _Term) -> None:
        never = len(self._rank)
        ranks = np.where(term.strides > 0, self._rank[term.scope], never).min(1, initial=never)
        done, rank_of_case = ranks == never, ranks[term.patterns]
        counts = np.bincount(term.patterns, self._weights[term.cases])
        self._roots.append((term.offsets[done], counts[done]))
        for variable in term.scope:
            if len(mine := np.flatnonzero(rank_of_case == self._rank[variable])):
                share = term._replace(cases=term.cases[mine], patterns=term.patterns[mine])
                self._waiting[variable].append(share)

    def roots(self) -> np.ndarray:
        nodes, counts = map(np.concatenate, zip(*self._roots, strict=True))
        return np.bincount(nodes, counts, self.num_nodes).astype(np.float64)

    def eliminate(self, variable: int) -> Iterator[_Links]:
        """Make a choice for each pattern of the bucket and each state of its other blanks."""
        cases, patterns, views = _join(self._waiting.pop(variable), len(self._weights))
        scope = sorted({other for view in views for other in view.strides} - {variable})
        blank = np.zeros((patterns.max() + 1, len(scope)), bool)
        for view in views:
            for other in view.strides.keys() - {variable}:
                blank[view.holders, scope.index(other)] |= view.strides[other] > 0
        shapes, states = np.where(blank, self._domain.sizes[scope], 1), self._domain.sizes[variable]
        lengths = shapes.prod(axis=1, dtype=np.float64)
        self._reserve(variable, states * sum(lengths[view.holders].sum() for view in views))
        lengths, strides = lengths.astype(np.int64), _strides(shapes)
        offsets = self.num_nodes + np.cumsum(lengths) - lengths
        self.num_nodes += int(lengths.sum())
        self.file(_Term(scope, cases, patterns, offsets, strides * blank))

        for holders, first_nodes, steps in views:
            spans = lengths[holders]
            places = spans_of(0 * spans, spans)
            nodes = first_nodes.repeat(spans)
            for other in steps.keys() - {variable}:
                digits = places // strides[holders, scope.index(other)].repeat(spans)
                nodes += digits % self._domain.sizes[other] * steps[other].repeat(spans)
            nodes = nodes + np.arange(states)[:, None] * steps[variable].repeat(spans)
            yield offsets[holders].repeat(spans) + places, nodes.astype(np.int32)

    def _reserve(self, variable: int, num_links: float) -> None:
        self._num_links += num_links
        advice = "Use fewer cases, or leave out those with the most blanks."
        if self._num_links > min(self._budget / _BYTES_PER_LINK, _MOST_LINKS):
            raise TooLargeError(
                f"Summing over the blanks around {self._domain.names[variable]!r} would need over "
                f"{self._num_links * _BYTES_PER_LINK:.3g} bytes, more than the memory_budget of "
                f"{self._budget:,}. Raise that. {advice}"
            )
        require_memory(num_links * _BYTES_PER_LINK, "Summing over the blanks", advice)


class _View(NamedTuple):
    """A term, for each of a bucket's patterns that holds it."""

    holders: Int[np.ndarray, " holder"]
    offsets: Int[np.ndarray, " holder"]
    strides: dict[int, Int[np.ndarray, " holder"]]


def _join(terms: Sequence[_Term], num_cases: int) -> tuple[np.ndarray, np.ndarray, list[_View]]:
    """The cases that reach a bucket, and a pattern shared by those that bring the same terms."""
    labels, unused = np.zeros(num_cases, np.int64), 1
    for term in terms:
        refined, distinct = _number(labels[term.cases] * len(term.offsets) + term.patterns)
        labels[term.cases], unused = unused + refined, unused + len(distinct)
    cases = np.flatnonzero(labels)
    patterns, distinct = _number(labels[cases])
    labels[cases] = patterns

    def view(term: _Term) -> _View:
        seen = np.full(len(distinct), -1)
        seen[labels[term.cases]] = term.patterns
        holders = np.flatnonzero(seen >= 0)
        columns = zip(term.scope, term.strides[seen[holders]].T, strict=True)
        return _View(holders, term.offsets[seen[holders]], {v: c for v, c in columns if c.any()})

    return cases, patterns, list(map(view, terms))


def _factors(
    links: Sequence[_Links], choices: slice, num_states: int
) -> tuple[slice, scipy.sparse.csr_array]:
    owners, nodes = (np.concatenate(part, axis=-1) for part in zip(*links, strict=True))
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners - choices.start)
    ends = np.cumsum(np.append(0, np.tile(counts, num_states)), dtype=np.int32)
    entries = np.ones(nodes.size), nodes.take(order, axis=1).ravel(), ends
    return choices, scipy.sparse.csr_array(entries)


def _connect(
    roots: np.ndarray, layers: Sequence[tuple[slice, Any]], num_entries: int
) -> Completions:
    for _, factors in layers:
        factors.resize(factors.shape[0], len(roots))
    none = scipy.sparse.csr_array((0, len(roots)))
    uses = scipy.sparse.vstack([none, *(factors for _, factors in layers)]).T.tocsr()
    ends = [0, *itertools.accumulate(factors.shape[0] for _, factors in layers)]
    stages = [
        Stage(choices, slice(*options), factors, uses[choices])
        for (choices, factors), options in zip(layers, itertools.pairwise(ends), strict=True)
    ]
    return Completions(roots, stages, uses[:num_entries])


def _strides(shapes: Int[np.ndarray, "*batch axis"]) -> Int[np.ndarray, "*batch axis"]:
    return np.cumprod(shapes[..., ::-1], axis=-1)[..., ::-1] // shapes


def _number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys. pandas hashes them, several times faster than NumPy's sort."""
    numbers, distinct = pd.factorize(keys)
    return numbers, np.asarray(distinct)
