"""Stored state: a NumPy `.npz` archive of plain arrays and one JSON header, with no pickle."""

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from jaxsample.core.errors import FileError, TooLargeError
from jaxsample.core.files import PathLike, atomic_write, expanded

_ZIP_SIGNATURE = b"PK\x03\x04"
# What zipfile, NumPy and JSON raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class ArchiveFormat(NamedTuple):
    """One kind of archive. Its header records `name` and `version`; readers migrate older ones."""

    name: str
    version: int
    content: str
    """What such a file holds, for messages: "topic model"."""

    def write(
        self, path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, ArrayLike]
    ) -> None:
        """Replace `path` only once the new file is complete."""
        text = json.dumps({"format": self.name, "version": self.version, **header}, default=_plain)
        members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
        with atomic_write(path) as file:
            np.savez(file, **members)

    @contextlib.contextmanager
    def read(self, path: PathLike) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
        """The header, and the arrays, each of which is read when it is looked up.

        Decode and check them inside the block: a built-in error there is reported as damage.
        """
        try:
            file = expanded(path).open("rb")
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}.") from None
        try:
            with file:
                if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
                    raise self._foreign(path)
                file.seek(0)
                with np.load(file, allow_pickle=False) as arrays:
                    yield self._header(arrays, path), arrays
        except MemoryError:
            raise TooLargeError(f"The {self.content} in {path} does not fit in memory.") from None
        except _DAMAGE as error:
            raise FileError(
                f"The {self.content} in {path} is truncated or damaged ({error})."
            ) from None

    def _header(self, arrays: Mapping[str, np.ndarray], path: PathLike) -> dict[str, Any]:
        header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
        if header.get("format") != self.name:
            raise self._foreign(path)
        if header["version"] not in range(1, self.version + 1):
            raise FileError(
                f"{path} is in version {header['version']} of its format, and this release reads "
                f"up to version {self.version}. Load it with the release that wrote it."
            )
        return header

    def _foreign(self, path: PathLike) -> FileError:
        return FileError(f"{path} is not a {self.content} that jaxsample saved.")


def require_same_run(path: PathLike, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse a checkpoint of another run, naming what differs. The values are JSON's."""
    differences = [
        f"{name} ({saved.get(name)} there, {value} here)"
        for name, value in wanted.items()
        if saved.get(name) != value
    ]
    if differences:
        raise FileError(
            f"The checkpoint {path} is from another run. It differs in {', '.join(differences)}. "
            "Repeat the call that wrote it, or name another file."
        )


def fingerprint(*arrays: ArrayLike) -> str:
    """A short hash of the arrays' types, shapes and values, to tell one input from another."""
    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()[:16]


def counts_fingerprint(counts: "scipy.sparse.csr_array") -> str:
    """Of a corpus, whichever type SciPy chose for its indices."""
    parts = counts.shape, counts.indptr, counts.indices, counts.data
    return fingerprint(*(np.asarray(part, np.int32) for part in parts))


def _plain(value: Any) -> Any:
    """A value that JSON has no type for, such as a date, is saved as text."""
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
