"""Fast, reproducible sampling-based inference in pure JAX."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that a command imports only what it needs.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("plot")  # `import *` and `help` must not need matplotlib


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
