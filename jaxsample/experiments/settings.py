"""What a cell of an experiment may set, and the library calls that its settings stand for.

A setting has the name of the argument that it becomes, and goes to whichever call takes it.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import jaxsample as js
from jaxsample.core.checks import require_between, require_choice, require_count
from jaxsample.core.errors import ArgumentError, FileError, unknown_name
from jaxsample.core.files import expanded
from jaxsample.models.examples import EXAMPLES
from jaxsample.networks.gibbs.api import NUM_CHAINS, UPDATES
from jaxsample.networks.independent.api import PROPOSALS

Settings: TypeAlias = dict[str, Any]
Check: TypeAlias = Callable[[str, Any], Any]
"""From a setting's name and value to the value in its usual form, or an error."""

METHODS = ("forward", "rejection", "importance", "gibbs", "lda")
GENERATORS = ("random_dag", "ising_grid", "potts_grid")
PLANTED = "planted"


def _of_type(kind: type, description: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise ArgumentError(f"{name} must be {description}, not {value!r}.")
        return value

    return check


def _one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        require_choice(name, value, choices)
        return value

    return check


def _shape(name: str, value: Any) -> int | list[int]:
    return [_size(name, side) for side in value] if isinstance(value, list) else _size(name, value)


_size = functools.partial(require_count, least=1)
_number = functools.partial(require_between, low=-np.inf)
_switch = _of_type(bool, "true or false")
require_text = _of_type(str, "text in quotes")
require_table = _of_type(dict, "a table of names and values")
require_seed = functools.partial(require_count, most=2**32 - 1)

CHECKS: dict[str, Check] = {
    "model": require_text,
    "corpus": require_text,
    "method": _one_of(*METHODS),
    "devices": functools.partial(require_count, least=1, most=64),
    # Generators
    "input_seed": require_seed,
    "num_variables": _size,
    "num_parents": require_count,
    "num_states": _size,
    "window": _size,
    "shape": _shape,
    "coupling": _number,
    "field": _number,
    "disorder": _number,
    "periodic": _switch,
    "num_documents": _size,
    "num_words": _size,
    "planted_topics": _size,
    "document_length": _size,
    # Corpus files
    "format": require_text,
    "vocabulary": require_text,
    "column": require_text,
    "id_column": require_text,
    "min_length": _size,
    "min_documents": _size,
    "max_share": require_between,
    # Network samplers
    "num_draws": _size,
    "total_draws": _size,
    "evidence": require_table,
    "proposal": _one_of(*PROPOSALS),
    "estimator": _one_of("fraction", "ratio"),
    "max_draws": _size,
    "memory_budget": _size,
    "num_chains": _size,
    "burn_in": require_count,
    "thin": _size,
    "updates": _one_of(*UPDATES),
    "score": _switch,
    # LDA
    "num_topics": _size,
    "num_sweeps": _size,
    "alpha": require_between,
    "beta": require_between,
    "learn_priors": _switch,
    "sampler": _one_of("auto", "exact", "stepped", "full"),
    "warm_up": require_count,
    "held_out": functools.partial(require_between, high=1),
}


def checked(name: str, value: Any) -> Any:
    if name not in CHECKS:
        raise unknown_name("a setting", name, list(CHECKS))
    if isinstance(value, list) and name != "shape":
        raise ArgumentError(f"{name} takes one value. To try several, list them under [grid].")
    return CHECKS[name](name, value)


def cell_of(settings: Mapping[str, Any]) -> Settings:
    """Those of some checked settings that apply to their method and input. None may be missing."""
    if "method" not in settings:
        raise ArgumentError(f"No method is set. It must be one of {', '.join(METHODS)}.")
    method = settings["method"]
    kind, scoring = ("corpus", "held_out") if method == "lda" else ("model", "score")
    if kind not in settings:
        raise ArgumentError(f"The method {method!r} needs a {kind}: set {kind}.")
    wanted = {kind, "method", "devices", scoring}
    if "total_draws" in settings and method != "lda":
        wanted.add("total_draws")
        settings = _shared_among_chains(settings)
    for user, function in ((settings[kind], _source(settings)), (method, sampler(settings))):
        for name, parameter in inspect.signature(function).parameters.items():
            if name in CHECKS and name not in settings and parameter.default is parameter.empty:
                raise ArgumentError(f"{user!r} needs the setting {name}.")
            wanted.add("input_seed" if name == "key" and user != method else name)
    return {name: value for name, value in settings.items() if name in wanted}


def key_of(seed: int) -> np.ndarray:
    """`jax.random.key(seed)` as a raw key, which starts no device."""
    return np.array([0, seed], np.uint32)


def sampler(settings: Mapping[str, Any]) -> Callable[..., Any]:
    return js.lda.fit if settings["method"] == "lda" else getattr(js, settings["method"])


def arguments_for(function: Callable[..., Any], settings: Mapping[str, Any]) -> Settings:
    names = inspect.signature(function).parameters
    return {name: settings[name] for name in names if name in settings}


def input_settings(cell: Settings) -> Settings:
    """The settings that decide a cell's model or corpus."""
    named = {name: cell[name] for name in ("model", "corpus", "input_seed") if name in cell}
    return named | arguments_for(_source(cell), cell)


def input_path(cell: Settings, folder: Path) -> Path | None:
    """Where a cell's model or corpus is, unless it is built in."""
    name = _input_name(cell)
    return None if name in _built_in(cell) else folder / expanded(name)


def load_input(cell: Settings, folder: Path) -> Any:
    """A cell's model or corpus. The names of files are relative to `folder`."""
    source = _source(cell)
    arguments = arguments_for(source, cell)
    if "vocabulary" in arguments:
        arguments["vocabulary"] = folder / expanded(arguments["vocabulary"])
    if "key" in inspect.signature(source).parameters:
        return source(key=key_of(cell.get("input_seed", 0)), **arguments)
    if (path := input_path(cell, folder)) and not path.exists():
        not_built_in = unknown_name("built in", path.name, _built_in(cell))
        raise FileError(f"There is no file {path}, and {not_built_in}")
    return source(path or _input_name(cell), **arguments)


def _shared_among_chains(settings: Mapping[str, Any]) -> Settings:
    chains = settings.get("num_chains", NUM_CHAINS) if settings["method"] == "gibbs" else 1
    each = -(-settings["total_draws"] // chains)
    if settings.get("num_draws", each) != each:
        raise ArgumentError("Set num_draws or total_draws, not both.")
    return {**settings, "num_draws": each}


def _input_name(settings: Mapping[str, Any]) -> str:
    return settings["corpus" if settings["method"] == "lda" else "model"]


def _built_in(settings: Mapping[str, Any]) -> tuple[str, ...]:
    return (PLANTED,) if settings["method"] == "lda" else (*EXAMPLES, *GENERATORS)


def _source(settings: Mapping[str, Any]) -> Callable[..., Any]:
    name = _input_name(settings)
    if settings["method"] == "lda":
        return _planted if name == PLANTED else js.lda.read_corpus
    return getattr(js, name) if name in GENERATORS else js.load


def _planted(
    key: np.ndarray,
    num_documents: int,
    num_words: int,
    planted_topics: int,
    document_length: int = 100,
) -> "js.lda.Corpus":
    """`lda.generate`, without the names that `lda.fit` also takes."""
    return js.lda.generate(key, num_documents, num_words, planted_topics, document_length).corpus
