"""Models of any size, for scaling work. The same key gives the same model on any machine."""

from typing import Any

import numpy as np

from jaxsample.core import portable
from jaxsample.core.bits import Purpose, derive, host_key, host_uniforms
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.factors import as_floats
from jaxsample.models.markov import MarkovNet

_BYTES_PER_VARIABLE = 400  # names, graph and indices, while the model is built
_LARGEST_LOG_POTENTIAL = 700  # exp of it is still a normal float64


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

    gammas = -portable.log(host_uniforms(seed, 1, (count, *[num_states] * (num_parents + 1))))
    # Multiples of 2^-52 add up exactly in any order, so the network has no cause to rescale them.
    tables = np.floor(portable.normalised(gammas) * 2**52) / 2**52
    tables[..., -1] += 1 - tables.sum(axis=-1)
    return BayesNet.from_arrays(parents, tables)


def ising_grid(
    shape: int | tuple[int, int],
    coupling: Any = 0.3,
    field: Any = 0.0,
    *,
    periodic: bool = True,
    disorder: float = 0.0,
    key: Any = None,
) -> MarkovNet:
    """Spins in {-1, 1} with log-weight sum_edges J s_i s_j + sum_i h s_i.

    Spins are named `s{row}_{column}`. `field` is one number or one for each spin. With `disorder`
    and a `key`, each edge's J is uniform within `coupling` plus or minus `disorder`.
    """
    spins = np.array([-1, 1])
    return _grid(
        shape, spins.tolist(), np.outer(spins, spins), coupling, disorder, key, periodic,
        fields=as_floats(field, "field")[..., None] * spins,
    )  # fmt: skip


def potts_grid(
    shape: int | tuple[int, int],
    num_states: int,
    coupling: Any = 0.3,
    field: Any = 0.0,
    *,
    periodic: bool = True,
    disorder: float = 0.0,
    key: Any = None,
) -> MarkovNet:
    """Spins in 0..q-1 with log-weight sum_edges J [s_i = s_j] + sum_i h[s_i].

    `field` broadcasts to `(rows, columns, q)`. The rest is as in `ising_grid`.
    """
    num_states = require_count("num_states", num_states, least=1, most=4096)
    return _grid(
        shape, list(range(num_states)), np.eye(num_states), coupling, disorder, key, periodic,
        fields=as_floats(field, "field"),
    )  # fmt: skip


def _grid(
    shape: int | tuple[int, int],
    states: list[int],
    interaction: np.ndarray,
    coupling: Any,
    disorder: float,
    key: Any,
    periodic: bool,
    fields: np.ndarray,
) -> MarkovNet:
    sides = shape if isinstance(shape, tuple | list) else (shape, shape)
    if len(sides) != 2:
        raise ArgumentError(f"shape must be a side or (rows, columns), not {shape!r}.")
    rows, columns = (require_count("A side of the grid", side, least=1) for side in sides)
    require_memory(
        rows * columns * (_BYTES_PER_VARIABLE + 32 * interaction.size),
        f"A grid of {rows:,} by {columns:,}",
        "Ask for a smaller one.",
    )
    sites = np.arange(rows * columns).reshape(rows, columns)
    edges = np.concatenate([_edges_along_rows(grid, periodic) for grid in (sites, sites.T)])

    couplings = as_floats(coupling, "coupling")
    if couplings.ndim:
        raise ArgumentError("coupling must be one number; for more, use MarkovNet.from_arrays.")
    if disorder:
        if key is None:
            raise ArgumentError("Random couplings need a key: pass key=jax.random.key(0).")
        uniforms = host_uniforms(derive(host_key(key), Purpose.GENERATE), 0, (len(edges), 1, 1))
        couplings = couplings + disorder * (2 * uniforms - 1)
    factors = [(edges, _potentials("coupling", couplings * interaction))]

    if fields.any():
        try:
            fields = np.broadcast_to(fields, (rows, columns, len(states)))
        except ValueError:
            raise ArgumentError(f"field does not fit a grid of {rows} by {columns}.") from None
        factors.append((sites.reshape(-1, 1), _potentials("field", fields.reshape(sites.size, -1))))
    return MarkovNet.from_arrays(
        np.full(sites.size, len(states)),
        factors,
        names=(f"s{row}_{column}" for row in range(rows) for column in range(columns)),
        states=[states] * sites.size,
    )


def _edges_along_rows(sites: np.ndarray, periodic: bool) -> np.ndarray:
    edges = np.stack([sites, np.roll(sites, -1, axis=1)], axis=-1)
    wraps = periodic and sites.shape[1] > 2  # shorter rows would get a loop or a double edge
    return (edges if wraps else edges[:, :-1]).reshape(-1, 2)


def _potentials(name: str, logs: np.ndarray) -> np.ndarray:
    if not (np.abs(logs) <= _LARGEST_LOG_POTENTIAL).all():
        raise ArgumentError(f"{name} must be a number within ±{_LARGEST_LOG_POTENTIAL}.")
    return portable.exp(logs)
