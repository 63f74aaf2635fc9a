"""The codec for values that cross the sandbox's boundary. See docs/values.md for the types."""

from earnest_guest.values._decode import decode
from earnest_guest.values._encode import encode
from earnest_guest.values._format import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_ITEMS,
    MAX_PARTS,
    DecodeError,
    weight,
)
from earnest_guest.values._records import Record, record_type
from earnest_guest.values._storage import dumps, loads

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "MAX_ITEMS",
    "MAX_PARTS",
    "DecodeError",
    "Record",
    "decode",
    "dumps",
    "encode",
    "loads",
    "record_type",
    "weight",
]
