"""The arrays behind pandas's own dtypes."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from earnest_guest.values._format import Node, Tag, Unsupported, builds, check_count, require
from earnest_guest.values._pandas_scalars import period_dtype, zone_of
from earnest_guest.values._times import Zone

Column = np.ndarray | pd.api.extensions.ExtensionArray

_MASKED = {
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
    "b": pd.arrays.BooleanArray,
}


def column_of(holder: Any) -> Any:
    """The array in a Series or Index."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def sendable_labels(labels: Any, codes: Any) -> Any:
    """Levels or categories. A long range of unused ones is spelled out, so that it has a cost."""
    return pd.Index(labels.to_numpy(), name=labels.name) if _is_free(labels, codes) else labels


def _is_free(labels: Any, codes: Any) -> bool:
    return type(labels) is pd.RangeIndex and len(labels) > len(codes) + 100


def split(array: Any) -> Node:
    dtype = array.dtype
    if type(array) in _MASKED.values():
        # What lies under the mask is not part of the value, so it is not sent.
        data = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Node(Tag.MASKED_ARRAY, (data, array.isna()))
    if isinstance(dtype, pd.StringDtype):
        check_count(len(array))
        strings = array.to_numpy(object, na_value=None).tolist()
        return Node(Tag.STRING_ARRAY, (dtype.storage, dtype.na_value is pd.NA, strings))
    if type(array) is pd.Categorical:
        children = (
            sendable_labels(array.categories, array.codes),
            array.codes,
            bool(array.ordered),
        )
        return Node(Tag.CATEGORICAL, children, place=lambda _: ".categories")
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Node(Tag.TIME_ARRAY, (array.tz_convert(None).to_numpy(), zone_of(array)))
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return Node(Tag.TIME_ARRAY, (array.to_numpy(), None))
    if type(array) is pd.arrays.PeriodArray:
        return Node(Tag.PERIOD_ARRAY, (array.asi8, array.freqstr))
    if type(array) is pd.arrays.IntervalArray:
        sides = column_of(array.left), column_of(array.right)
        return Node(Tag.INTERVAL_ARRAY, (*sides, array.closed))
    if isinstance(dtype, pd.ArrowDtype):
        return Node(Tag.ARROW_BACKED_ARRAY, (array.__arrow_array__(),))
    raise Unsupported(f"Its dtype, {dtype}, is not supported: convert it with .astype(...).")


def require_column(column: Any, length: int) -> None:
    # pandas would turn fixed-width text into objects many times its size.
    usable = isinstance(column, Column) and not (
        type(column) is np.ndarray and column.dtype.kind in "UVT"
    )
    require(usable and column.shape == (length,), "A column is malformed.")


def require_codes(codes: Any, labels: Any) -> None:
    """pandas looks codes up without checking their bounds."""
    _require_vector(codes, "i")
    require(isinstance(labels, pd.Index) and not _is_free(labels, codes), "Labels are malformed.")
    require(len(labels) <= np.iinfo(codes.dtype).max, "Codes are too narrow for their labels.")
    in_bounds = not len(codes) or -1 <= codes.min() <= codes.max() < len(labels)
    require(in_bounds, "A code has no label.")


def _require_vector(array: Any, kinds: str) -> None:
    usable = type(array) is np.ndarray and array.ndim == 1 and array.dtype.isnative
    require(usable and array.dtype.kind in kinds, "A column is malformed.")


@builds(Tag.MASKED_ARRAY, np.ndarray, np.ndarray)
def _build_masked(data: Any, mask: Any) -> object:
    _require_vector(data, "iufb")
    return _MASKED[data.dtype.kind](data, mask)


@builds(Tag.STRING_ARRAY, str, bool, list)
def _build_strings(storage: str, uses_na: bool, strings: list[Any]) -> object:
    require({*map(type, strings)} <= {str, type(None)}, "A column of strings is malformed.")
    storage = "pyarrow" if storage != "python" and find_spec("pyarrow") else "python"
    dtype = pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, na_value=np.nan)
    return pd.array(np.fromiter(strings, object, len(strings)), dtype=dtype, copy=False)


@builds(Tag.CATEGORICAL, pd.Index, np.ndarray, bool)
def _build_categorical(categories: Any, codes: Any, ordered: bool) -> object:
    require_codes(codes, categories)
    # The public constructor fills a hash table, which chosen numbers can flood.
    return pd.Categorical.from_codes(
        codes, dtype=pd.CategoricalDtype._from_fastpath(categories, ordered)
    )


@builds(Tag.TIME_ARRAY, np.ndarray, Zone | None)
def _build_times(moments: Any, zone: Zone | None) -> object:
    _require_vector(moments, "mM")
    array = pd.array(moments, copy=False)
    return array if zone is None else array.tz_localize("UTC").tz_convert(zone)


@builds(Tag.PERIOD_ARRAY, np.ndarray, str)
def _build_periods(ordinals: Any, freq: str) -> object:
    _require_vector(ordinals, "i")
    require(ordinals.itemsize == 8, "A column is malformed.")
    return pd.arrays.PeriodArray(ordinals, dtype=period_dtype(freq))


@builds(Tag.INTERVAL_ARRAY, Column, Column, str)
def _build_intervals(left: Any, right: Any, closed: str) -> object:
    for side in (left, right):
        require_column(side, len(left))
        require(side.dtype.kind in "iufmM" and side.dtype == left.dtype, "Intervals are malformed.")
    return pd.arrays.IntervalArray.from_arrays(left, right, closed)


builds(Tag.ARROW_BACKED_ARRAY, object)(pd.arrays.ArrowExtensionArray)
