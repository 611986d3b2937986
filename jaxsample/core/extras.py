"""Libraries that only some features need."""

import importlib
from types import ModuleType

from jaxsample.core.errors import JaxsampleError


class MissingExtraError(JaxsampleError, ImportError):
    """An optional library is not installed."""


def import_extra(module: str, extra: str, needed_by: str = "This") -> ModuleType:
    """An optional library, or an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{needed_by} needs the `{extra}` extra: pip install "jaxsample[{extra}]" ({error}).'
        ) from None
