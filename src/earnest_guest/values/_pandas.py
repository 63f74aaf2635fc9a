"""DataFrames, Series and indexes, column by column. Nothing here needs pyarrow."""

from typing import Any

import numpy as np
import pandas as pd

from earnest_guest.preview import preview
from earnest_guest.values import _pandas_arrays, _pandas_scalars
from earnest_guest.values._format import (
    MAX_BYTES,
    Node,
    Tag,
    TooLarge,
    Unsupported,
    builds,
    check_count,
    require,
)
from earnest_guest.values._pandas_arrays import Column, column_of, require_column, sendable_labels

# pandas warns of a "highly fragmented" frame from 100 separate blocks, so wide ones are joined.
_MAX_SEPARATE_COLUMNS = 50
_MAX_RANGE = MAX_BYTES  # no column could be longer


def split(value: Any) -> Node:
    if type(value) is pd.DataFrame:
        return _split_frame(value)
    if type(value) is pd.Series:
        children = (value.index, value.name, value.attrs, column_of(value))
        return Node(Tag.SERIES, children, place=(".index", ".name", ".attrs", ".array").__getitem__)
    if isinstance(value, pd.Index):
        return _split_index(value)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _pandas_arrays.split(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        plain = "DataFrame" if isinstance(value, pd.DataFrame) else "Series"
        raise Unsupported(f"It is a subclass: convert it with pandas.{plain}(x).")
    return _pandas_scalars.split(value)


def _split_frame(frame: Any) -> Node:
    check_count(frame.shape[1] * Tag.ARRAY.items)

    def place(position: int) -> str:
        if position < 3:
            return (".index", ".columns", ".attrs")[position]
        return f"[{preview(frame.columns.tolist()[position - 3], 60)}].array"

    columns = [column_of(series) for _, series in frame.items()]
    return Node(Tag.FRAME, (frame.index, frame.columns, frame.attrs, *columns), place=place)


def _split_index(index: Any) -> Node:
    if isinstance(index, pd.RangeIndex):
        if range(index.start, index.stop, index.step)[_MAX_RANGE:]:
            raise TooLarge(f"is too large: it has more than {_MAX_RANGE:,} rows")
        return Node(Tag.RANGE_INDEX, (range(index.start, index.stop, index.step), index.name))
    if isinstance(index, pd.MultiIndex):
        levels = list(map(sendable_labels, index.levels, index.codes))
        children = (list(index.names), levels, list(index.codes))
        return Node(Tag.MULTI_INDEX, children, place=(".names", ".levels", ".codes").__getitem__)
    timed = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    freq = index.freq if timed and _pandas_scalars.is_portable(index.freq) else None
    return Node(
        Tag.INDEX, (column_of(index), index.name, freq), place=("", ".name", "").__getitem__
    )


@builds(Tag.FRAME, pd.Index, pd.Index, dict, rest=True)
def _build_frame(index: Any, labels: Any, attrs: dict[Any, Any], *columns: Any) -> object:
    require(len(labels) == len(columns), "A DataFrame has the wrong number of columns.")
    for column in columns:
        require_column(column, len(index))
    # A bare array of objects would have its dtype guessed anew.
    data = [_series(c) if c.dtype == np.dtype(object) else c for c in columns]
    frame = pd.DataFrame(
        dict(enumerate(data)),
        index=pd.RangeIndex(len(index)),
        copy=len(columns) > _MAX_SEPARATE_COLUMNS,
    )
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


@builds(Tag.SERIES, pd.Index, object, dict, Column)
def _build_series(index: Any, name: object, attrs: dict[Any, Any], column: Any) -> object:
    require_column(column, len(index))
    series = _series(column)
    series.index, series.name, series.attrs = index, name, attrs
    return series


def _series(column: Any) -> Any:
    return pd.Series(column, dtype=object if column.dtype == np.dtype(object) else None, copy=False)


@builds(Tag.INDEX, Column, object, pd.offsets.BaseOffset | None)
def _build_index(column: Any, name: object, freq: object) -> object:
    require_column(column, len(column))
    dtype = object if column.dtype == np.dtype(object) else None
    index = pd.Index(column, dtype=dtype, name=name, copy=False, tupleize_cols=False)
    if freq is not None:
        require(isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex), "An index is malformed.")
        # The public setter checks by stepping through every date in Python, which can take hours.
        (index if "_freq" in dir(index) else index.array)._freq = freq
    return index


@builds(Tag.RANGE_INDEX, range, object)
def _build_range_index(rows: range, name: object) -> object:
    require(not rows[_MAX_RANGE:], "An index has too many rows.")
    return pd.RangeIndex(rows.start, rows.stop, rows.step, name=name)


@builds(Tag.MULTI_INDEX, list, list, list)
def _build_multi_index(names: list[Any], levels: list[Any], codes: list[Any]) -> object:
    require(len(names) == len(levels) == len(codes), "An index is malformed.")
    for level, level_codes in zip(levels, codes, strict=True):
        _pandas_arrays.require_codes(level_codes, level)
        require(len(level_codes) == len(codes[0]) and level.nlevels == 1, "An index is malformed.")
    # pandas's own check fills a hash table, which chosen numbers can flood.
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)
