"""pyarrow tables and arrays, as their buffers, which are validated in full on arrival.

Arrow's IPC format is not used. Its reader decompresses, revives extension types, and lets any
number of columns and names share the same bytes, all before anything can be checked.
"""

from typing import Any

import pyarrow as pa

from earnest_guest.preview import preview
from earnest_guest.values._arrow_types import (
    checked_metadata,
    describe,
    fields_of,
    split_field,
    split_type,
)
from earnest_guest.values._format import (
    OWN_PART,
    Node,
    Tag,
    Unsupported,
    builds,
    check_size,
    require,
)

# Views may overlap, so these cross in the plain layout and are converted back.
_WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def split(value: Any) -> Node:
    if isinstance(value, pa.Table | pa.RecordBatch):
        return _split_table(value)
    if isinstance(value, pa.ChunkedArray):
        return Node(Tag.ARROW_CHUNKS, (value.type, *value.chunks))
    if isinstance(value, pa.Array):
        return _split_array(value)
    if isinstance(value, pa.Buffer):
        return Node(Tag.ARROW_BUFFER, buffer=memoryview(value).cast("B") if value.size else b"")
    if isinstance(value, pa.DataType):
        return split_type(value)
    if isinstance(value, pa.Field):
        return split_field(value)
    raise Unsupported("Convert it with x.as_py()." if isinstance(value, pa.Scalar) else "")


def _split_table(table: Any) -> Node:
    def place(position: int) -> str:
        return f"[{preview(table.column_names[(position - 2) % table.num_columns], 60)}]"

    children = (isinstance(table, pa.Table), table.schema.metadata, *table.schema, *table.columns)
    return Node(Tag.ARROW_TABLE, children, place=place)


def _split_array(array: Any) -> Node:
    kind = array.type
    describe(kind)  # refuses a type before its layout is relied on
    if pa.types.is_dictionary(kind):
        return Node(Tag.ARROW_ARRAY, (kind, len(array), [], [array.indices, array.dictionary]))
    if kind.id in _WITHOUT_VIEWS:
        return Node(Tag.ARROW_ARRAY, (kind, len(array), [], [array.cast(_WITHOUT_VIEWS[kind.id])]))
    check_size(max(array.nbytes, len(array) // 8))
    # A slice's buffers still hold the rows that it left out.
    array = pa.concat_arrays([array])
    buffers = array.buffers()[: kind.num_buffers]
    if not _has_bytes_per_row(kind) and buffers[0] is None:
        buffers[0] = pa.py_buffer(b"\xff" * -(-len(array) // 8))
    if pa.types.is_struct(kind):
        children = [array.field(index) for index in range(kind.num_fields)]
    else:
        children = [array.values] if kind.num_fields else []
    return Node(Tag.ARROW_ARRAY, (kind, len(array), buffers, children))


def _has_bytes_per_row(kind: Any) -> bool:
    """The other types always carry a validity bitmap, so that no row is free to send."""
    return bool(kind.num_buffers > 1 and not pa.types.is_fixed_size_binary(kind))


@builds(Tag.ARROW_BUFFER)
def _build_buffer(buffer: memoryview) -> object:
    shared = pa.py_buffer(buffer)
    usable = len(buffer) >= OWN_PART and shared.address % 16 == 0
    return shared if usable else pa.py_buffer(bytes(buffer))


@builds(Tag.ARROW_ARRAY, pa.DataType, int, list, list)
def _build_array(kind: Any, length: int, buffers: list[Any], children: list[Any]) -> object:
    # Arrow aborts the process on a layout that does not fit the type, so that is checked here.
    require(all(isinstance(child, pa.Array) for child in children), "An Arrow array is malformed.")
    if pa.types.is_dictionary(kind):
        _require_types(children, [kind.index_type, kind.value_type])
        array = pa.DictionaryArray.from_arrays(*children, ordered=kind.ordered)
    elif kind.id in _WITHOUT_VIEWS:
        _require_types(children, [_WITHOUT_VIEWS[kind.id]])
        array = children[0].cast(kind)
    else:
        _require_types(children, [field.type for field in fields_of(kind)])
        array = _from_buffers(kind, length, buffers, children)
    array.validate(full=True)
    return array


def _require_types(arrays: list[Any] | tuple[Any, ...], kinds: list[Any]) -> None:
    require([array.type for array in arrays] == kinds, "An Arrow array does not fit its type.")


def _from_buffers(kind: Any, length: int, buffers: list[Any], children: list[Any]) -> Any:
    typed = all(buffer is None or isinstance(buffer, pa.Buffer) for buffer in buffers)
    require(typed and len(buffers) == kind.num_buffers, "An Arrow array is malformed.")
    sized = buffers[1 if _has_bytes_per_row(kind) else 0]
    require(0 <= length <= 8 * (0 if sized is None else sized.size), "An Arrow array is cut short.")
    if pa.types.is_null(kind):
        return pa.Array.from_buffers(kind, length, [None])
    if pa.types.is_map(kind):
        entries = children[0]
        require(not entries.null_count and not entries.field(0).null_count, "A map has null keys.")
    return pa.Array.from_buffers(kind, length, buffers, children=children)


@builds(Tag.ARROW_CHUNKS, pa.DataType, rest=True)
def _build_chunks(kind: Any, *chunks: Any) -> object:
    require(all(isinstance(chunk, pa.Array) for chunk in chunks), "An Arrow array is malformed.")
    _require_types(chunks, [kind] * len(chunks))
    return pa.chunked_array(chunks, kind)


@builds(Tag.ARROW_TABLE, bool, dict | None, rest=True)
def _build_table(chunked: bool, metadata: dict[Any, Any] | None, *rest: Any) -> object:
    fields, columns = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    table_type, column_type = (pa.Table, pa.ChunkedArray) if chunked else (pa.RecordBatch, pa.Array)
    require(all(type(field) is pa.Field for field in fields), "An Arrow table is malformed.")
    require(all(isinstance(c, column_type) for c in columns), "An Arrow table is malformed.")
    _require_types(columns, [field.type for field in fields])
    table = table_type.from_arrays(
        list(columns), schema=pa.schema(fields, checked_metadata(metadata))
    )
    table.validate()
    return table
