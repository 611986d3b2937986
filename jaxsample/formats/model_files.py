"""Loading and saving a model in the format that its file's suffix names."""

import importlib
import os
from types import ModuleType
from typing import Any

from jaxsample.core.errors import ArgumentError, FileError
from jaxsample.core.files import PathLike, expanded, format_suffix, read_bytes
from jaxsample.formats.limits import MAX_FILE_BYTES
from jaxsample.formats.parsing import naming_file, read_lines
from jaxsample.formats.writing import write_lines
from jaxsample.models.bayes import BayesNet
from jaxsample.models.examples import EXAMPLES
from jaxsample.models.markov import MarkovNet
from jaxsample.models.network import refuse_continuous, require_network

_TEXT_FORMATS = {".bif": "bif", ".net": "hugin", ".uai": "uai"}
_READ_ONLY_FORMATS = {".dne": "netica", ".dnet": "netica", ".dsc": "dsc"}
_XML_FORMATS = {".xdsl": "xdsl", ".xmlbif": "xmlbif", ".bifxml": "xmlbif", ".xml": "xmlbif"}
_WRITTEN_FORMATS = _TEXT_FORMATS | _XML_FORMATS


def load(source: PathLike) -> BayesNet | MarkovNet:
    """The model in a file, which may be gzipped, or the built-in example of that name.

    >>> load("asia").parents("either")
    ('lung', 'tub')
    """
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"A model is loaded from a path or an example's name, not {source!r}.")
    if os.fspath(source) in EXAMPLES:
        return EXAMPLES[os.fspath(source)]()
    examples = f" The built-in examples are {', '.join(EXAMPLES)}."
    if not os.path.exists(expanded(source)):  # noqa: PTH110 - Path's may raise
        raise FileError(f"There is no file {source}.{examples}")
    module = _module(source, _WRITTEN_FORMATS | _READ_ONLY_FORMATS, examples)
    read = read_bytes if format_suffix(source) in _XML_FORMATS else read_lines
    content = read(source, max_bytes=MAX_FILE_BYTES)
    with naming_file(source):
        return module.read(content)


def save(net: Any, path: PathLike) -> None:
    """Write a model in the format that the suffix names, gzipped if `.gz` follows it.

    The file appears whole or not at all. States are saved as text, and a name that the format
    cannot hold is an error.
    """
    refuse_continuous(net, "A model file")
    if not (hasattr(net, "log_weight") and isinstance(path, str | os.PathLike)):
        kinds = f"{type(net).__name__} and {type(path).__name__}"
        raise ArgumentError(f"save takes a network and then a path, not {kinds}.")
    write_lines(path, format_of(path).write(require_network(net)))


def format_of(path: PathLike) -> ModuleType:
    """The module that writes a model to this path."""
    if format_suffix(path) in _READ_ONLY_FORMATS:
        raise FileError(f"The format of {path} is only read. Save it as .bif or .net.")
    return _module(path, _WRITTEN_FORMATS)


def _module(path: PathLike, formats: dict[str, str], advice: str = "") -> ModuleType:
    """A format's module is imported on first use, so that BIF does not pay for XML."""
    if (name := formats.get(format_suffix(path))) is None:
        raise FileError(
            f"Cannot tell the format of {path} from its suffix. It must be one of "
            f"{', '.join(formats)}, with or without .gz after it.{advice}"
        )
    return importlib.import_module(f"jaxsample.formats.{name}")
