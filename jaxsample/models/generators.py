"""Models of any size, for scaling work. The same key gives the same model on any machine."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive, host_key, host_uniforms
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import as_floats
from jaxsample.models.markov import MarkovNet
from jaxsample.models.network import Network

_BYTES_PER_VARIABLE = 400  # names, graph and indices, while the model is built
_BYTES_PER_SITE, _MOST_SIDES = 100, 16
_BY_NUMPY: WeakKeyDictionary[Network, Callable[[], Network]] = WeakKeyDictionary()


def random_dag(
    key: Any,
    num_variables: int,
    *,
    num_parents: int = 2,
    num_states: int = 2,
    window: int | None = None,
) -> BayesNet:
    """A Bayesian network with random edges and rows drawn uniformly from the simplex.

    Each variable takes `num_parents` parents, or as many as there are, uniformly from the
    variables before it. `window` limits the choice to the last so many, which makes the network
    deep; `window=1` gives a chain.
    """
    count = require_count("num_variables", num_variables, least=1)
    num_parents = require_count("num_parents", num_parents, most=30)
    num_states = require_count("num_states", num_states, least=1)
    reach = count if window is None else require_count("window", window, least=1)
    num_parents = min(num_parents, reach, count - 1)
    entries = num_states ** (num_parents + 1)
    require_memory(
        count * (_BYTES_PER_VARIABLE + 32 * entries),
        f"A network of {count:,} tables with {entries:,} entries each",
        "Ask for fewer variables, parents or states.",
    )
    seed = derive(host_key(key), Purpose.GENERATE)

    # Floyd's algorithm picks distinct distances back, for all the variables at once.
    variables = np.arange(count)
    choices = np.minimum(variables, reach)
    distances = np.zeros((count, num_parents), np.int64)
    for turn, uniforms in enumerate(host_uniforms(seed, 0, (num_parents, count))):
        top = np.maximum(choices - num_parents + turn + 1, 0)
        pick = np.ceil(uniforms * top).astype(np.int64)
        distances[:, turn] = np.where((distances == pick[:, None]).any(axis=1), top, pick)
    parents = np.where(distances > 0, variables[:, None] - distances, -1)

    uniforms = functools.partial(host_uniforms, seed, 1, (count, *[num_states] * (num_parents + 1)))
    gammas = -portable.log(uniforms())
    # Multiples of 2^-52 add up exactly in any order, so the network has no cause to rescale them.
    tables = np.floor(portable.normalised(gammas) * 2**52) / 2**52
    tables[..., -1] += 1 - tables.sum(axis=-1)

    def by_numpy() -> BayesNet:
        gammas = -np.log(uniforms())
        return BayesNet.from_arrays(parents, gammas / gammas.sum(axis=-1, keepdims=True))

    _BY_NUMPY[net := BayesNet.from_arrays(parents, tables)] = by_numpy
    return net


def as_first_generated(net: Network) -> Network:
    """A generated model with the last bits that NumPy gave it in 0.1.0; any other as it is.

    That release's checkpoints know their model by a hash of those bits.
    """
    return _BY_NUMPY[net]() if net in _BY_NUMPY else net


def ising_grid(
    shape: int | tuple[int, ...],
    coupling: Any = 0.3,
    field: Any = 0.0,
    *,
    periodic: bool = True,
    disorder: float = 0.0,
    key: Any = None,
) -> MarkovNet:
    """Spins in {-1, 1} with log-weight sum_edges J s_i s_j + sum_i h s_i.

    `shape` is the side of a square, or the sides in any number of dimensions. Spins are named
    `s{row}_{column}`. `coupling` is one number or one for each of `grid_edges`, and `field` one
    number or one for each spin. With `disorder` and a `key`, each edge's J is uniform within
    `coupling` plus or minus `disorder`.
    """
    spins = np.array([-1, 1])
    return _grid(
        shape, spins.tolist(), np.outer(spins, spins), coupling, disorder, key, periodic,
        fields=as_floats(field, "field")[..., None] * spins,
    )  # fmt: skip


def potts_grid(
    shape: int | tuple[int, ...],
    num_states: int,
    coupling: Any = 0.3,
    field: Any = 0.0,
    *,
    periodic: bool = True,
    disorder: float = 0.0,
    key: Any = None,
) -> MarkovNet:
    """Spins in 0..q-1 with log-weight sum_edges J [s_i = s_j] + sum_i h[s_i].

    `field` broadcasts to `(*shape, q)`. The rest is as in `ising_grid`.
    """
    num_states = require_count("num_states", num_states, least=1, most=4096)
    return _grid(
        shape, list(range(num_states)), np.eye(num_states), coupling, disorder, key, periodic,
        fields=as_floats(field, "field"),
    )  # fmt: skip


def _grid(
    shape: int | tuple[int, ...],
    states: list[int],
    interaction: np.ndarray,
    coupling: Any,
    disorder: float,
    key: Any,
    periodic: bool,
    fields: np.ndarray,
) -> MarkovNet:
    sides = _sides(shape, _BYTES_PER_VARIABLE + 32 * interaction.size)
    edges, count = grid_edges(sides, periodic=periodic), math.prod(sides)
    couplings = as_floats(coupling, "coupling")
    if couplings.shape not in ((), (len(edges),)):
        raise ArgumentError(
            f"coupling must be one number, or one for each of the {len(edges):,} edges that "
            f"js.grid_edges lists; its shape is {couplings.shape}."
        )
    if as_floats(disorder, "disorder"):
        if key is None:
            raise ArgumentError("Random couplings need a key: pass key=jax.random.key(0).")
        uniforms = host_uniforms(derive(host_key(key), Purpose.GENERATE), 0, (len(edges),))
        couplings = couplings + disorder * (2 * uniforms - 1)
    for name, values in ("coupling", couplings), ("field", fields):
        if not np.isfinite(values).all():
            raise ArgumentError(f"{name} must be a number, and finite.")
    factors = [(edges, np.multiply.outer(couplings, interaction))]
    if fields.any():
        try:
            fields = np.broadcast_to(fields, (*sides, len(states)))
        except ValueError:
            raise ArgumentError(f"field does not fit a grid of {_by(sides)}.") from None
        factors.append((np.arange(count)[:, None], fields.reshape(count, -1)))
    places = itertools.product(*(map(str, range(side)) for side in sides))
    net = MarkovNet.from_arrays(
        sizes := np.full(count, len(states)),
        factors,
        names=("s" + "_".join(place) for place in places),
        states=[states] * count,
        log=True,
    )
    _BY_NUMPY[net] = lambda: MarkovNet.from_arrays(sizes, [(s, np.exp(t)) for s, t in factors])
    return net


def grid_edges(shape: int | tuple[int, ...], *, periodic: bool = True) -> np.ndarray:
    """The pairs of neighbours in a grid whose sites are numbered row by row, for `js.Ising`.

    Those along the last axis come first.

    >>> grid_edges((2, 2)).tolist()
    [[0, 1], [2, 3], [0, 2], [1, 3]]
    """
    sides = _sides(shape, _BYTES_PER_SITE)
    sites, edges = np.arange(math.prod(sides)).reshape(sides), []
    for axis, side in reversed(list(enumerate(sides))):
        rows = np.moveaxis(sites, axis, -1).reshape(-1, side)
        pairs = np.stack([rows, np.roll(rows, -1, axis=1)], axis=-1)
        wraps = periodic and side > 2  # shorter rows would get a loop or a double edge
        edges.append((pairs if wraps else pairs[:, :-1]).reshape(-1, 2))
    return np.concatenate(edges)


def _sides(shape: Any, bytes_per_site: int) -> tuple[int, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape, shape)
    require_count("The number of sides", len(given), least=1, most=_MOST_SIDES)
    sides = tuple(require_count("A side of the grid", side, least=1) for side in given)
    num_bytes = math.prod(sides) * len(sides) // 2 * bytes_per_site
    require_memory(num_bytes, f"A grid of {_by(sides)}", "Ask for a smaller one.")
    return sides


def _by(sides: tuple[int, ...]) -> str:
    return " by ".join(f"{side:,}" for side in sides)
