"""Noticing that a container's contents have changed, cheaply and without running its code."""

import zlib
from itertools import islice
from typing import Any

from earnest_guest.preview._summary import is_exactly, summary

_MOST_ITEMS = 200
_MOST_ARRAY_BYTES = 1 << 20


def checksum(value: object) -> int:
    """Covers the first items of built-in containers, at any depth, and small arrays."""
    total = 0
    found: list[Any] = [value]
    for item in found:  # it grows as containers are opened
        room, kind = _MOST_ITEMS - len(found), type(item)
        if issubclass(kind, dict):
            found += islice(dict.values(item), room)
        elif kind is list or kind is tuple or kind is set:
            found += islice(item, room)
        elif is_exactly(item, "numpy", "ndarray") and item.nbytes <= _MOST_ARRAY_BYTES:
            total = zlib.crc32(item.tobytes(), total)
        else:
            total = zlib.crc32(summary(item).encode(), total)
    return total + len(found)
