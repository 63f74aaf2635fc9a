"""Arrow's types and fields, from a closed list that has no extension types."""

import re
from typing import Any

import pyarrow as pa

from earnest_guest.values._format import DecodeError, Node, Tag, Unsupported, builds, require
from earnest_guest.values._times import is_zone_key

_MAX_NESTING = 16  # each level is validated together with all that is below it
_UTC_OFFSET = re.compile(r"[+-][0-9]{2}:[0-9]{2}")
_EXTENSION = b"ARROW:extension"

_PLAIN = {
    str(kind): kind
    for kind in (
        *(pa.null(), pa.bool_(), pa.float16(), pa.float32(), pa.float64()),
        *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
        *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view()),
        *(pa.date32(), pa.date64(), pa.month_day_nano_interval()),
        *(pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
        *map(pa.duration, ("s", "ms", "us", "ns")),
    )
}


def split_type(kind: Any) -> Node:
    if _nesting(kind) > _MAX_NESTING:
        raise Unsupported(f"Arrow types may be nested at most {_MAX_NESTING} deep.")
    return Node(Tag.ARROW_TYPE, describe(kind))


def describe(kind: Any) -> tuple[Any, ...]:
    if not isinstance(kind, pa.BaseExtensionType):
        if not kind.num_fields and str(kind) in _PLAIN:
            return (str(kind),)
        if pa.types.is_timestamp(kind) and _is_zone(kind.tz):
            return "timestamp", kind.unit, kind.tz
        if pa.types.is_decimal(kind):
            return "decimal", kind.bit_width, kind.precision, kind.scale
        if pa.types.is_fixed_size_binary(kind):
            return "binary", kind.byte_width
        if pa.types.is_list(kind):
            return "list", kind.value_field
        if pa.types.is_large_list(kind):
            return "large_list", kind.value_field
        if pa.types.is_fixed_size_list(kind):
            return "list", kind.value_field, kind.list_size
        if pa.types.is_map(kind):
            return "map", kind.key_field, kind.item_field, kind.keys_sorted
        if pa.types.is_struct(kind):
            return "struct", *kind
        if pa.types.is_dictionary(kind):
            return "dictionary", kind.index_type, kind.value_type, kind.ordered
    raise Unsupported(f"The Arrow type {kind} is not supported: cast it to a plain one.")


def split_field(field: Any) -> Node:
    if _names_extension(field.metadata):
        raise Unsupported("Arrow extension types are not supported: cast it to a plain one.")
    return Node(Tag.ARROW_FIELD, (field.name, field.type, field.nullable, field.metadata))


def fields_of(kind: Any) -> list[Any]:
    return [kind.field(index) for index in range(kind.num_fields)]


def _nesting(kind: Any) -> int:
    if pa.types.is_dictionary(kind):
        return 1 + _nesting(kind.value_type)
    return 1 + max((_nesting(field.type) for field in fields_of(kind)), default=0)


def _is_zone(zone: object) -> bool:
    return (
        zone is None or is_zone_key(zone) or bool(type(zone) is str and _UTC_OFFSET.fullmatch(zone))
    )


def _names_extension(metadata: dict[bytes, bytes] | None) -> bool:
    return any(key.startswith(_EXTENSION) for key in metadata or ())


def checked_metadata(metadata: dict[Any, Any] | None) -> dict[bytes, bytes] | None:
    if metadata is not None:
        plain = {*map(type, [*metadata, *dict.values(metadata)])} <= {bytes}
        require(plain and not _names_extension(metadata), "Arrow extension types are refused.")
    return metadata


@builds(Tag.ARROW_FIELD, str, pa.DataType, bool, dict | None)
def _build_field(name: str, kind: Any, nullable: bool, metadata: dict[Any, Any] | None) -> object:
    return pa.field(name, kind, nullable, checked_metadata(metadata))


@builds(Tag.ARROW_TYPE, str, rest=True)
def _build_type(*described: Any) -> object:
    kind = _make_type(described)
    require(_nesting(kind) <= _MAX_NESTING, "An Arrow type is nested too deeply.")
    return kind


def _make_type(described: tuple[Any, ...]) -> Any:
    match described:
        case [name] if name in _PLAIN:
            return _PLAIN[name]
        case ["timestamp", str(unit), zone] if _is_zone(zone):
            return pa.timestamp(unit, zone)
        case ["decimal", int(bits), int(precision), int(scale)] if abs(scale) <= 76:
            if bits in (32, 64, 128, 256):
                return getattr(pa, f"decimal{bits}")(precision, scale)
        case ["binary", int(width)] if 0 <= width < 2**27:
            return pa.binary(width)
        case ["list", pa.Field() as item]:
            return pa.list_(item)
        case ["large_list", pa.Field() as item]:
            return pa.large_list(item)
        case ["list", pa.Field() as item, int(size)] if size >= 0:
            return pa.list_(item, size)
        case ["map", pa.Field() as key, pa.Field() as item, bool(is_sorted)]:
            return pa.map_(key, item, is_sorted)
        case ["struct", *fields] if all(type(field) is pa.Field for field in fields):
            return pa.struct(fields)
        case ["dictionary", pa.DataType() as index, pa.DataType() as value, bool(ordered)]:
            return pa.dictionary(index, value, ordered)
    raise DecodeError("An Arrow type is malformed.")
