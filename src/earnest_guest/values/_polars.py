"""polars frames and series, whose columns cross as Arrow arrays."""

from importlib.util import find_spec
from typing import Any

import polars as pl

from earnest_guest.preview import preview
from earnest_guest.values._format import DecodeError, Node, Tag, Unsupported, builds, require

# What polars itself writes. It panics on some of the other Arrow types.
_FLAT_TYPES = frozenset(
    {"null", "bool", "halffloat", "float", "double", "large_string", "large_binary"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    | {"date32[day]", "time64[ns]", "duration[ms]", "duration[us]", "duration[ns]"}
)


def split(value: Any) -> Node:
    if type(value) is pl.DataFrame:
        columns = value.get_columns()
        return Node(
            Tag.POLARS_FRAME, columns, place=lambda at: f"[{preview(columns[at].name, 60)}]"
        )
    if type(value) is pl.Series:
        return _split_series(value)
    raise Unsupported("Run it with x.collect()." if isinstance(value, pl.LazyFrame) else "")


def _split_series(series: Any) -> Node:
    if not find_spec("pyarrow"):
        raise Unsupported("It needs pyarrow, which is not installed. Convert it to lists.")
    dtype = series.dtype
    # polars keeps these two dtypes in Arrow metadata, which it parses without care.
    labels = dtype.categories.to_list() if dtype == pl.Enum else dtype == pl.Categorical
    plain = series.cast(pl.String) if labels is not False else series
    try:
        if dtype != pl.Object and _build_series("", _arrow(plain.clear()), labels).dtype == dtype:
            return Node(Tag.POLARS_SERIES, (series.name, _arrow(plain), labels))
    except (ValueError, pl.exceptions.PolarsError):
        pass
    raise Unsupported(f"Its dtype, {dtype}, is not supported: convert it with .cast(...).")


def _arrow(series: Any) -> Any:
    return series.to_arrow(compat_level=pl.CompatLevel.oldest())


def _is_native(kind: Any) -> bool:
    from earnest_guest.values._arrow_types import describe

    match describe(kind):
        case ["large_list" | "struct", *fields]:
            pass
        case ["list", field, size] if size:
            fields = [field]
        case ["timestamp", unit, _]:
            return bool(unit != "s")
        case ["decimal", bits, precision, scale]:
            return bool(bits == 128 and 0 <= scale <= precision)
        case _:
            return str(kind) in _FLAT_TYPES
    return len({field.name for field in fields}) == len(fields) and all(
        "\0" not in field.name and not field.metadata and _is_native(field.type) for field in fields
    )


@builds(Tag.POLARS_SERIES, str, object, bool | list)
def _build_series(name: str, array: Any, labels: bool | list[Any]) -> Any:
    """`labels` is an Enum's categories, or whether the dtype is Categorical."""
    import pyarrow as pa

    require(isinstance(array, pa.Array) and _is_native(array.type), "A column is malformed.")
    require(labels is False or array.type == pa.large_string(), "A column is malformed.")
    try:
        series = pl.Series(array).alias(name)
        if isinstance(labels, list):
            require({*map(type, labels)} <= {str}, "A column is malformed.")
            return series.cast(pl.Enum(labels))
        return series.cast(pl.Categorical) if labels else series
    except pl.exceptions.PanicException as panic:  # not an Exception
        raise DecodeError(f"polars refused a column: {str(panic)[:200]}") from None


@builds(Tag.POLARS_FRAME, rest=True)
def _build_frame(*columns: Any) -> object:
    require(all(type(column) is pl.Series for column in columns), "A column is malformed.")
    require(len({*map(len, columns)}) <= 1, "A DataFrame's columns differ in length.")
    by_name = {column.name: column for column in columns}  # a list would rename the unnamed one
    require(len(by_name) == len(columns), "A DataFrame has two columns of one name.")
    return pl.DataFrame(by_name)
