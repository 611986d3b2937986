"""What the manual of 0.1.0 shows keeps working. The list was taken from that release."""

import functools
import inspect
from pathlib import Path

import jaxsample as js

LINES = (Path(__file__).parent / "api_0_1_0.txt").read_text().splitlines()


def fault_of(line):
    name, _, parameters = line.removesuffix(")").partition("(")
    *path, last = name.split(".")
    owner = functools.reduce(getattr, path, js)
    if not (hasattr(owner, last) or last in getattr(owner, "__dataclass_fields__", ())):
        return "is gone"
    if not parameters:
        return None
    names, now = parameters.split(", "), inspect.signature(getattr(owner, last)).parameters
    positional = names[: names.index("*")] if "*" in names else names
    if list(now)[: len(positional)] != positional:
        return f"starts with {list(now)}"
    return None if {*names} - {"*"} <= {*now} else f"takes only {list(now)}"


def test_every_name_and_parameter_is_still_there():
    assert {line: fault for line in LINES if (fault := fault_of(line))} == {}


def test_the_imports_still_work():
    from jaxsample.kernels import gibbs, particles
    from jaxsample.lda import collapsed

    assert all(callable(module.step) for module in (gibbs, particles, collapsed))
