"""pandas's single values: timestamps, periods, intervals, offsets and the missing ones."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from earnest_guest.values._format import DecodeError, Node, Tag, Unsupported, builds, require
from earnest_guest.values._times import Zone, standard_zone

_FREQUENCY = re.compile(r"(-?[0-9]{1,18})?[A-Za-z]{1,5}(-[A-Z0-9]{1,5}){0,4}")
_ENDPOINT = int | float | np.number | pd.Timestamp | pd.Timedelta


def split(value: Any) -> Node:
    kind = type(value)
    if value is pd.NA or value is pd.NaT:
        return Node(Tag.PANDAS_SCALAR, ("NA" if value is pd.NA else "NaT",))
    if kind is pd.Timestamp:
        return Node(Tag.PANDAS_SCALAR, ("Timestamp", value.asm8, zone_of(value)))
    if kind is pd.Timedelta:
        return Node(Tag.PANDAS_SCALAR, ("Timedelta", value.asm8))
    if kind is pd.Period:
        return Node(Tag.PANDAS_SCALAR, ("Period", value.ordinal, value.freqstr))
    if kind is pd.Interval:
        return Node(Tag.PANDAS_SCALAR, ("Interval", value.left, value.right, value.closed))
    if is_portable(value):
        described = (value.n, value.kwds) if kind is pd.DateOffset else (value.freqstr,)
        return Node(Tag.DATE_OFFSET, described)
    if isinstance(value, pd.api.extensions.ExtensionDtype):
        raise Unsupported("Convert it with str(x).")
    raise Unsupported


def zone_of(holder: Any) -> Zone | None:
    if holder.tz is None:
        return None
    if (zone := standard_zone(holder.tz)) is None:
        raise Unsupported("Its time zone has no IANA name: convert it with .tz_convert('UTC').")
    return zone


def is_portable(offset: Any) -> bool:
    """Whether this is an offset that its name, or its whole numbers of units, say all about."""
    if type(offset) is pd.DateOffset:
        return not offset.normalize and {*map(type, offset.kwds.values())} <= {int}
    return (
        isinstance(offset, pd.offsets.BaseOffset)
        and bool(_FREQUENCY.fullmatch(offset.freqstr))
        and to_offset(offset.freqstr) == offset
    )


def period_dtype(freq: str) -> Any:
    require(_FREQUENCY.fullmatch(freq), "A frequency is malformed.")
    return pd.PeriodDtype(freq)


@builds(Tag.PANDAS_SCALAR, str, rest=True)
def _build_scalar(*described: Any) -> object:
    match described:
        case ["NA"]:
            return pd.NA
        case ["NaT"]:
            return pd.NaT
        case ["Timestamp", np.datetime64() as moment, None]:
            return pd.Timestamp(moment)
        case ["Timestamp", np.datetime64() as moment, zone] if isinstance(zone, Zone):
            return pd.Timestamp(moment).tz_localize("UTC").tz_convert(zone)
        case ["Timedelta", np.timedelta64() as length]:
            return pd.Timedelta(length)
        case ["Period", int(ordinal), str(freq)]:
            return pd.Period(ordinal=ordinal, freq=period_dtype(freq).freq)
        case ["Interval", left, right, str(closed)]:
            require(
                isinstance(left, _ENDPOINT) and isinstance(right, _ENDPOINT),
                "An interval is malformed.",
            )
            return pd.Interval(left, right, closed)
    raise DecodeError("A pandas value is malformed.")


@builds(Tag.DATE_OFFSET, str | int, rest=True)
def _build_offset(*described: Any) -> object:
    match described:
        case [str(name)] if _FREQUENCY.fullmatch(name):
            return to_offset(name)
        case [int(times), dict(units)] if {*map(type, dict.values(units))} <= {int}:
            return pd.DateOffset(times, **units)
    raise DecodeError("A date offset is malformed.")
