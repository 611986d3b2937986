"""What one file may ask for. `docs/networks.md` states the same figures."""

import math
from collections.abc import Sequence

from jaxsample.core.errors import TooLargeError

MAX_FILE_BYTES = 2**27
MAX_PACKED_PARQUET_BYTES = 2**28
MAX_EVIDENCE_FILE_BYTES = 2**24
"""Sizes are counted after unpacking."""

MAX_ROW_LENGTH = 2**27
HEADER_WITHIN = 100
"""For delimited tables, in characters and in lines. Their number of rows has no limit."""

MAX_ENTRIES = 2**25
"""In all of a model's tables together. A few bytes can declare a table of any size."""

_MAX_AXES = 32
MAX_STATES = 2**20
"""For UAI, where one number declares them: the sum of the distinct numbers of states."""

_MAX_NESTING = 64
MAX_XML_ELEMENTS = 2**20


def check_nesting(depth: int, line: int) -> None:
    if depth > _MAX_NESTING:
        raise TooLargeError(f"Line {line} is nested deeper than the limit of {_MAX_NESTING}.")


def check_xml_elements(count: int) -> None:
    if count > MAX_XML_ELEMENTS:
        raise TooLargeError(f"The XML has more elements than the limit of {MAX_XML_ELEMENTS:,}.")


class EntryBudget:
    """Counts a model's table entries before any of them is allocated."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, shape: Sequence[int], what: str) -> int:
        """Admit one table, and return its number of entries."""
        if len(shape) > _MAX_AXES:
            raise TooLargeError(f"{what} has {len(shape):,} variables; the limit is {_MAX_AXES}.")
        entries = math.prod(shape)
        self._spent += entries
        if self._spent > MAX_ENTRIES:
            raise TooLargeError(
                f"{what} has {entries:,} entries, which is too large: "
                f"the limit for all tables together is {MAX_ENTRIES:,}."
            )
        return entries
