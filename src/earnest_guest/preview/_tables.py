"""Previews of arrays and frames, whose reprs depend on print options that code may have lifted."""

import math
import sys
from collections.abc import Callable
from typing import Any

from earnest_guest.preview._summary import is_exactly

_ENDS = 5  # rows or items shown from each end
_MAX_COLUMNS = 20


def is_frame(value: object) -> bool:
    return is_exactly(value, "pandas", "DataFrame") or is_exactly(value, "polars", "DataFrame")


def is_array(value: object) -> bool:
    return is_exactly(value, "numpy", "ndarray") or is_exactly(value, "pandas", "Series")


def printed_cells(value: Any) -> int:
    """At least how many cells the repr of an array or frame has, under the options in force."""
    if is_exactly(value, "numpy", "ndarray"):
        options = sys.modules["numpy"].get_printoptions()
        if value.size <= options["threshold"]:
            return int(value.size)
        return int(math.prod(min(length, 2 * options["edgeitems"]) for length in value.shape))
    if is_exactly(value, "pandas", "DataFrame", "Series"):
        cells = 1
        for length, axis in zip(value.shape, ("rows", "columns"), strict=False):
            most = sys.modules["pandas"].get_option(f"display.max_{axis}")
            cells *= length if most is None or length <= most else 1
        return cells
    return 0


def array_ends(array: Any) -> list[Any]:
    """The first and last items, with `...` between them if there are more."""
    items = array.iloc if hasattr(array, "iloc") else array.flat
    pieces = [items[:]] if array.size <= 2 * _ENDS else [items[:_ENDS], items[-_ENDS:]]
    # `tolist` gives plain numbers, but for a time in nanoseconds that is a bare int.
    first, *last = (list(p) if array.dtype.kind in "mM" else p.tolist() for p in pieces)
    return [*first, ..., *last[0]] if last else list(first)


def frame_preview(frame: Any, limit: int, show_label: Callable[[object], str]) -> str:
    rows, width = frame.shape
    whole = printed_cells(frame) <= limit
    try:
        text = repr(frame) if whole else _corners(frame)
    except Exception:  # a cell's repr is broken, but the shape and columns can still be told
        text, whole = "", False
    if whole and len(text) <= limit and not _hides_columns(text):
        return text
    heading = f"<DataFrame of {rows:,} rows x {width:,} columns> "
    room = limit - len(heading)
    heading += _columns(frame, max(room * 2 // 3, min(room, 200)), show_label)
    return f"{heading}\n{_outer_lines(text, limit - len(heading) - 1)}".rstrip()


def _corners(frame: Any) -> str:
    return str(frame.to_string(max_rows=2 * _ENDS, max_cols=_MAX_COLUMNS, max_colwidth=50))


def _hides_columns(text: str) -> bool:
    lines = text.split("\n", 3)
    if text.startswith("shape:"):
        return "…" in "".join(lines[:3])
    return "..." in lines[1 if text.startswith("Empty DataFrame") else 0]


def _columns(frame: Any, room: int, show_label: Callable[[object], str]) -> str:
    """Names with dtypes if all fit, else as many names as do."""
    width = frame.shape[1]
    names = [show_label(name) for name in frame.columns[: max(room, 0) // 3]]
    if len(names) == width:
        typed = [f"{name}: {dtype}" for name, dtype in zip(names, frame.dtypes, strict=True)]
        for text in (", ".join(typed), ", ".join(names)):
            if len(text) <= room:
                return text
    room -= len(f"... {width:,} more")
    shown = [name for name in names if (room := room - len(name) - 2) >= 0]
    return ", ".join([*shown, f"... {width - len(shown):,} more"])


def _outer_lines(text: str, room: int) -> str:
    lines = text.split("\n")
    if len(text) <= room:
        return text
    for keep in range(min(len(lines) - 1, 4 * _ENDS), 1, -1):
        tail = keep // 3
        body = "\n".join([*lines[: keep - tail], "...", *lines[len(lines) - tail :]])
        if len(body) <= room:
            return body
    return ""
