"""Libraries that only some features need, or that are slow to import.

SciPy needs no help: after `import scipy`, it loads `scipy.sparse` and the rest on first use.
"""

import atexit
import gc
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxsample.core.errors import JaxsampleError


class MissingExtraError(JaxsampleError, ImportError):
    """An optional library is not installed."""


class _Deferred:
    """A module that is imported on first use. One from `importlib`'s `LazyLoader` would stand in
    `sys.modules`, where other libraries would touch it and threads could see it half loaded."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        found = vars(self)[attribute] = getattr(importlib.import_module(self._name), attribute)
        return found


if TYPE_CHECKING:
    import pandas as pd
else:
    pd = _Deferred("pandas")


def import_extra(module: str, extra: str, needed_by: str = "This") -> ModuleType:
    """An optional library, or an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{needed_by} needs the `{extra}` extra: pip install "jaxsample[{extra}]" ({error}).'
        ) from None


def collect_seldom() -> None:
    """For a process of our own. A fifth of a short one goes on searching modules for garbage."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
