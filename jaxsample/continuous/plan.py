"""Networks with continuous nodes, and dynamic ones, as arrays that one loop walks through."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.tree import static
from jax.typing import ArrayLike
from jaxtyping import Float, Int32

from jaxsample.continuous.dynamic import DynamicNet
from jaxsample.continuous.nodes import Conditional, Form, Functions
from jaxsample.core.categorical import to_thresholds
from jaxsample.models.factors import log
from jaxsample.networks.sweep.lookups import Lookups, require_addressable
from jaxsample.runtime.tiling import current_tiling

_RARE_SHARE_OF_A_NODE = 0.02
_RARE_SHARE_OF_ALL = 0.1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HybridPlan:
    """Nodes in the order in which they are drawn."""

    variables: Int32[ArrayLike, " node"]
    forms: Int32[ArrayLike, " node"]
    """Each node's position in `distinct_forms`."""
    num_states: Int32[ArrayLike, " node"]
    lookups: Lookups
    """Where the row starts that a node's discrete parents choose. The entries are thresholds."""
    parameters: Float[ArrayLike, " entry"]
    """In the same layout: a table's log probabilities, or a Gaussian's log density at its mean,
    intercept, sd and slopes."""
    corrections: Float[ArrayLike, " entry"] | None
    """Likewise the log weight of each state, where the thresholds are not the model's own."""
    inputs: Int32[ArrayLike, " input"]
    first_input: Int32[ArrayLike, " node+1"]
    distinct_forms: tuple[Form, ...] = static()
    switching: bool = static()
    """Whether any Gaussian has a discrete parent."""
    num_variables: int = static()
    num_rows: int = static()
    """Of the kernel's values: the named variables, and then its own."""

    @property
    def is_discrete(self) -> bool:
        return self.distinct_forms == ("table",)

    @property
    def is_custom(self) -> bool:
        return any(isinstance(form, Functions) for form in self.distinct_forms)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FilterPlan:
    slices: HybridPlan
    """The nodes of the first slice, and then those of the later one."""
    num_first: Int32[ArrayLike, ""]
    carried: Int32[ArrayLike, " carried"]
    """The variables that the next step finds in the rows after the named ones."""
    sizes: tuple[int, ...] = static()
    """Each variable's number of states; 0 if it is continuous."""
    drifting: tuple[int, ...] = static()
    """The carried variables that are continuous."""
    kept_alive: tuple[int, ...] = static()
    """The discrete ones, if resampling is to keep each of their states alive."""


def lay_out(nodes: Sequence[Conditional], num_variables: int, *, lift: bool) -> HybridPlan:
    """With `lift`, rare states are drawn more often than the model says, and weigh less."""
    nodes = [_with_log_peak(node) if node.form == "gaussian" else node for node in nodes]
    num_tables = sum(node.form == "table" for node in nodes)
    share = lift * min(_RARE_SHARE_OF_A_NODE, _RARE_SHARE_OF_ALL / max(1, num_tables))
    require_addressable(sum(node.table.size for node in nodes))
    thresholds, parameters, corrections = (
        np.concatenate([*(part.ravel() for part in parts), np.zeros(1, parts[0].dtype)])
        for parts in zip(*(_entries(node, share) for node in nodes), strict=True)
    )
    forms = {form: number for number, form in enumerate(dict.fromkeys(n.form for n in nodes))}
    return HybridPlan(
        variables=np.array([node.variable for node in nodes], np.int32),
        forms=np.array([forms[node.form] for node in nodes], np.int32),
        num_states=np.array([node.table.shape[-1] for node in nodes], np.int32),
        lookups=_lookups(nodes, thresholds),
        parameters=parameters,
        corrections=corrections if corrections.any() else None,
        inputs=_joined([node.inputs for node in nodes]),
        first_input=_starts([len(node.inputs) for node in nodes]),
        distinct_forms=tuple(forms),
        switching=any(node.form == "gaussian" and bool(node.given) for node in nodes),
        num_variables=num_variables,
        num_rows=1 + max(max(n.variable, *n.given, *n.inputs, 0) for n in nodes),
    )


def lay_out_filter(net: DynamicNet, *, lift: bool) -> FilterPlan:
    stand_ins = range(len(net), len(net.later))
    later = [node for node in net.later.conditionals if node.variable not in stand_ins]
    return FilterPlan(
        slices=lay_out([*net.first.conditionals, *later], len(net), lift=lift),
        num_first=np.int32(len(net.first.conditionals)),
        carried=np.array(net.carried, np.int32),
        sizes=tuple(net.domain.sizes.tolist()),
        drifting=tuple(v for v in net.carried if not net.domain.states[v]),
        kept_alive=tuple(v for v in net.carried if lift and net.domain.states[v]),
    )


def _entries(node: Conditional, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A node's thresholds, parameters and corrections.

    A fault of probability 1e-6 that explains the evidence would never be drawn, and nothing in
    the weights would show it. So the possible states get at least `share` of the draws in all.
    """
    table = node.table
    if node.form != "table":
        return np.zeros(table.shape, np.uint32), table, np.zeros(table.shape)
    floor = share / table.shape[-1]
    if not (rare := (table > 0) & (table < floor)).any():
        return to_thresholds(table), log(table), np.zeros(table.shape)
    proposal = np.where(rare, floor, table)
    proposal /= proposal.sum(axis=-1, keepdims=True)
    ratios = np.divide(table, proposal, out=np.ones(table.shape), where=table > 0)
    return to_thresholds(proposal), log(table), log(ratios)


def _with_log_peak(node: Conditional) -> Conditional:
    log_peak = -log(node.table[..., 1:2] * math.sqrt(2 * math.pi))
    return node._replace(table=np.concatenate([log_peak, node.table], axis=-1))


def _lookups(nodes: Sequence[Conditional], thresholds: np.ndarray) -> Lookups:
    arity = np.array([len(node.given) for node in nodes], np.int32)
    strides = [
        [math.prod(node.table.shape[axis + 1 :]) for axis in range(len(node.given))]
        for node in nodes
    ]
    return Lookups(
        entries=thresholds,
        offsets=_starts([node.table.size for node in nodes])[:-1, None],
        first=_starts(arity.tolist())[:-1],
        arity=arity,
        sources=_joined([node.given for node in nodes])[:, None],
        strides=_joined(strides)[:, None],
        most_sources=int(arity.max()),
        unroll=current_tiling().unroll,
    )


def _starts(lengths: Sequence[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int32)


def _joined(lists: Sequence[Sequence[int]]) -> np.ndarray:
    """With a spare element, since XLA cannot index an empty array."""
    return np.array([*itertools.chain.from_iterable(lists), 0], np.int32)
