"""numpy arrays, scalars and dtypes."""

import math
import re
import sys
from operator import itemgetter
from typing import Any

import numpy as np

from earnest_guest.values._format import (
    OWN_PART,
    Node,
    Tag,
    TooLarge,
    Unsupported,
    builds,
    check_count,
    check_size,
    require,
)

# An array with no data costs nothing to send, but its rows cost memory once they are listed.
MAX_EMPTY_ROWS = 1_000_000
_MAX_DIMENSIONS = 64
_MAX_FIELD_NESTING = 8
# A time unit's multiplier of zero would make numpy divide by it.
_SIMPLE_DTYPE = re.compile(
    r"[<>|]([biufc][0-9]{1,2}|[SUV][0-9]{1,9}|O|[mM]8(\[([1-9][0-9]{0,5})?[A-Za-z]{1,2}\])?)"
)


def split(value: Any) -> Node:
    if type(value) is np.ndarray or type(value) is np.memmap:
        return _split_array(np.asarray(value))
    if isinstance(value, np.ma.MaskedArray):
        raise Unsupported("Convert it with x.filled(...), or give x.data and x.mask.")
    if isinstance(value, np.ndarray):
        raise Unsupported("Convert it with numpy.asarray(x).")
    if isinstance(value, np.generic) and type(value) is value.dtype.type:
        data = _raw_bytes(np.asarray(value))[: value.dtype.itemsize]
        return Node(Tag.NUMPY_SCALAR, (_dtype_child(value.dtype),), data)
    if isinstance(value, np.dtype):
        return _split_dtype(value)
    raise Unsupported


def _split_array(array: Any) -> Node:
    if not array.nbytes and _rows(array.shape) > MAX_EMPTY_ROWS:
        raise TooLarge(f"is too large: it has no data but over {MAX_EMPTY_ROWS:,} rows")
    if array.dtype.kind in "OT":
        if hasattr(array.dtype, "na_object"):
            raise Unsupported("Convert it with x.astype(object).")
        check_count(array.size)
        children = (array.dtype.kind == "T", array.shape, *array.ravel().tolist())
        return Node(Tag.OBJECT_ARRAY, children, place=lambda at: _subscript(at - 2, array.shape))
    check_size(array.nbytes)
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    data = _raw_bytes(array.T if fortran else array)
    children = (_dtype_child(array.dtype), fortran, *array.shape)
    return Node(Tag.ARRAY, children, data, lambda _: ".dtype")


def _subscript(position: int, shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, np.unravel_index(position, shape))) or '()'}]"


def _rows(shape: tuple[int, ...]) -> int:
    return math.prod(filter(None, shape))


def _raw_bytes(array: Any) -> memoryview:
    if array.dtype.hasobject:
        raise Unsupported("Its fields hold objects: convert it with x.tolist() or to a DataFrame.")
    if not array.nbytes:
        return memoryview(b"")
    if _used_bytes(array.dtype) < array.dtype.itemsize:
        # The gaps in a view such as `people[["name"]]` still hold the fields that it left out.
        array, source = np.zeros(array.shape, array.dtype), array
        _copy_fields(source, array)
    return memoryview(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _used_bytes(dtype: Any) -> int:
    if dtype.subdtype:
        return _used_bytes(dtype.base) * int(math.prod(dtype.shape))
    if dtype.names is None:
        return int(dtype.itemsize)
    return sum(_used_bytes(dtype[name]) for name in dtype.names)


def _copy_fields(source: Any, target: Any) -> None:
    if source.dtype.names is None:
        target[...] = source
    for name in source.dtype.names or ():
        _copy_fields(source[name], target[name])


def _dtype_child(dtype: Any) -> object:
    """Most dtypes are a short string, which is cheaper than a node."""
    return dtype.str if _is_simple(dtype) else dtype


def _is_simple(dtype: Any) -> bool:
    return bool(_SIMPLE_DTYPE.fullmatch(dtype.str)) and np.dtype(dtype.str) == dtype


def _split_dtype(dtype: Any) -> Node:
    if _is_simple(dtype):
        return Node(Tag.DTYPE, (dtype.str,))
    if dtype.names is None or not _is_sound(dtype):
        raise Unsupported("Use a numeric, string or time dtype, or separate fields of those.")
    fields = [
        (name, _dtype_child(field.base), field.shape, offset, title[0] if title else None)
        for name in dtype.names
        for field, offset, *title in [dtype.fields[name]]
    ]
    return Node(Tag.DTYPE, (dtype.itemsize, dtype.isalignedstruct, *fields))


def _is_sound(dtype: Any, nesting: int = 0) -> bool:
    """Whether each field has bytes of its own, so that the data's size bounds all work on it."""
    if dtype.names is None:
        return True
    end = 0
    for field, offset, *_ in sorted(map(dtype.fields.get, dtype.names), key=itemgetter(1)):
        if offset < end or not field.itemsize or field.hasobject or nesting >= _MAX_FIELD_NESTING:
            return False
        if not _is_sound(field.base, nesting + 1):
            return False
        end = offset + field.itemsize
    return True


def _dtype(described: object) -> Any:
    if isinstance(described, np.dtype):
        return described
    require(type(described) is str and _SIMPLE_DTYPE.fullmatch(described), "A dtype is malformed.")
    return np.dtype(described)


def _shape(shape: Any) -> tuple[int, ...]:
    sound = type(shape) is tuple and len(shape) <= _MAX_DIMENSIONS
    require(
        sound and all(type(n) is int and 0 <= n < 2**31 for n in shape), "A shape is malformed."
    )
    return tuple(shape)


@builds(Tag.DTYPE, str | int, rest=True)
def _build_dtype(head: str | int, aligned: object = False, *fields: Any) -> object:
    if isinstance(head, str):
        return _dtype(head)
    require(all(type(field) is tuple for field in fields), "A dtype is malformed.")
    layout: dict[str, list[object]] = {"names": [], "formats": [], "offsets": [], "titles": []}
    for name, base, shape, offset, title in fields:
        typed = type(name) is str and type(offset) is int and isinstance(title, str | None)
        require(typed, "A dtype is malformed.")
        layout["titles"].append(title)
        layout["names"].append(name)
        layout["formats"].append((_dtype(base), _shape(shape)))
        layout["offsets"].append(offset)
        require(not _dtype(base).hasobject, "A dtype's fields cannot hold objects.")
    dtype = np.dtype({**layout, "itemsize": head}, align=aligned is True)
    require(_is_sound(dtype), "A dtype's fields overlap, are empty or are nested too deeply.")
    return dtype


@builds(Tag.ARRAY, str | np.dtype, bool, rest=True)
def _build_array(buffer: memoryview, described: object, fortran: bool, *lengths: Any) -> Any:
    dtype, shape = _dtype(described), _shape(lengths)
    require(not dtype.hasobject, "An array of raw bytes cannot hold objects.")
    require(math.prod(shape) * dtype.itemsize == len(buffer), "An array's data has the wrong size.")
    order = "F" if fortran else "C"
    if not buffer:
        require(_rows(shape) <= MAX_EMPTY_ROWS, "An array with no data has too many rows.")
        return np.ndarray(shape, dtype, buffer=bytearray(), order=order)
    array = np.frombuffer(buffer, dtype).reshape(shape, order=order)
    # A view of the part that small buffers share would keep all of them alive.
    alone = len(buffer) >= OWN_PART
    if not (alone and array.flags.writeable and array.flags.aligned):
        array = array.copy(order)
    _check_elements(array)
    return array


def _check_elements(array: Any) -> None:
    """Not every pattern of bits is a character or a bool, and C code relies on that."""
    dtype = array.dtype
    for name in dtype.names or ():
        _check_elements(array[name])
    if dtype.kind == "U":
        codes = array[..., None].view(f"{dtype.str[0]}u4")
        require(codes.max() <= sys.maxunicode, "An array of strings holds an invalid character.")
    elif dtype.kind == "b" and array.view(np.uint8).max() > 1:
        array[...] = array.view(np.uint8) != 0


@builds(Tag.OBJECT_ARRAY, bool, tuple, rest=True)
def _build_object_array(strings: bool, lengths: object, *items: object) -> object:
    shape = _shape(lengths)
    require(items or _rows(shape) <= MAX_EMPTY_ROWS, "An array with no data has too many rows.")
    require(not strings or {*map(type, items)} <= {str}, "An array of strings is malformed.")
    array = np.fromiter(items, object, len(items)).reshape(shape)
    return array.astype(np.dtypes.StringDType()) if strings else array


@builds(Tag.NUMPY_SCALAR, str | np.dtype)
def _build_scalar(buffer: memoryview, described: object) -> object:
    dtype = _dtype(described)
    # Taking these out of an array would strip their trailing NULs.
    if dtype.kind == "U":
        return np.str_(str(buffer, f"utf-32-{sys.byteorder[0]}e", "surrogatepass"))
    if dtype.kind == "S":
        return np.bytes_(bytes(buffer))
    return _build_array(buffer, dtype, False)[()]
