"""A value's repr where it fits, and its structure where it does not."""

from collections import OrderedDict
from typing import Any

from earnest_guest.preview._shapes import (
    BRACKETS,
    MAPPINGS,
    children_of,
    container_type,
    fields_of,
    is_text,
    may_fit,
)
from earnest_guest.preview._summary import cut, digits, summary, type_name
from earnest_guest.preview._tables import array_ends, frame_preview, is_array, is_frame

_MAX_NESTING = 4
_LEAST_ROOM = 24  # for one item of a container
_ITEMS_SHOWN = 4  # items are cut short, if need be, to show this many
_KEYS_SHOWN = 50  # and values, to show every key of a mapping up to this size


def preview(value: object, limit: int) -> str:
    """`repr(value)` if that fits in `limit` characters, else the value's structure within them.

    A DataFrame's preview always has its shape and columns: they precede a repr that hides some.
    Only an interrupt is raised, whatever the value's `__repr__` does.
    """
    return _preview(value, limit, 0)


def _preview(value: object, limit: int, nesting: int) -> str:
    try:
        if is_frame(value):
            return cut(frame_preview(value, limit, _label), limit)
        text = _repr_if_it_may_fit(value, limit)
        if text is not None and len(text) <= limit:
            return text
        return cut(_outline(value, text, limit, nesting), limit)
    except (Exception, SystemExit) as error:
        return cut(f"<{type_name(value)} whose repr raised {type_name(error)}>", limit)


def _label(label: object) -> str:
    return cut(repr(label[:40]), 40) if type(label) is str else _preview(label, 40, _MAX_NESTING)


def _repr_if_it_may_fit(value: object, limit: int) -> str | None:
    try:
        return repr(value) if may_fit(value, limit) else None
    except (Exception, SystemExit):
        # An outline still shows the other items, or an int with too many digits to print.
        if children_of(value) is not None or type(value) is int or is_array(value):
            return None
        raise


def _outline(value: Any, text: str | None, limit: int, nesting: int) -> str:
    if type(value) is int:
        sign = "negative " if value < 0 else ""
        return f"<{sign}int of {digits(value)}, ending {abs(value) % 10**9:09}>"
    if is_text(value):
        return _text(value, limit)
    roomy = nesting < _MAX_NESTING and limit >= 2 * _LEAST_ROOM
    if roomy and children_of(value) is not None:
        return _container(value, limit, nesting)
    if roomy and is_array(value):
        return _array(value, limit, nesting)
    if not roomy or text is None:
        return f"<{summary(value)}>"
    heading = f"<{summary(value) if hasattr(type(value), 'shape') else type_name(value)}> "
    tail = max(limit - len(heading) - 5, 0) // 3
    return f"{heading}{text[: 2 * tail]} ... {text[len(text) - tail :]}"


def _text(value: Any, limit: int) -> str:
    unit = "characters" if isinstance(value, str) else "bytes"
    heading = f"<{type_name(value)} of {len(value):,} {unit}>"
    keep = min(limit - len(heading) - 10, len(value) - 1)
    while keep >= 3:
        tail = keep // 3
        text = f"{heading} {value[: keep - tail]!r} ... {value[-tail:]!r}"
        if len(text) <= limit:
            return text
        keep = min(keep - 1, keep * (limit - len(heading)) // (len(text) - len(heading)))
    return heading


def _array(array: Any, limit: int, nesting: int) -> str:
    heading = f"<{summary(array)}>"
    share = max((limit - len(heading)) // 3, _LEAST_ROOM)
    shown = [
        "..." if item is ... else _preview(item, share, nesting + 1) for item in array_ends(array)
    ]
    while len(text := f"{heading} [{', '.join(shown)}]") > limit and len(shown) > 2:
        middle = (len(shown) - 1) // 2
        shown[middle - 1 : middle + 2] = ["..."]
    return text if len(text) <= limit else heading


def _container(value: Any, limit: int, nesting: int) -> str:
    fields, base = fields_of(value), container_type(value)
    keyed = fields is not None or base in MAPPINGS
    entries: Any = value
    if fields is not None:
        entries, opening, closing = fields.items(), f"{type_name(value)}(", ")"
    else:
        if keyed:
            entries = value.items() if base is OrderedDict else dict.items(value)
        brackets = BRACKETS.get(base or dict, "{}")
        count = f"{len(value):,} {'key' if keyed else 'item'}{'s' * (len(value) != 1)}"
        opening, closing = f"<{type_name(value)} of {count}> {brackets[0]}", brackets[1]

    def show(entry: Any, room: int) -> str:
        if not keyed:
            return _preview(entry, room, nesting + 1)
        key, held = entry
        label = f"{key}=" if fields else f"{_preview(key, room * 2 // 3, nesting + 1)}: "
        return label + _preview(held, room - len(label), nesting + 1)

    size = len(entries)
    room = limit - len(opening) - len(closing) - (len(f"... {size:,} more ...") if size > 1 else 0)
    every_key = keyed and size <= min(_KEYS_SHOWN, room // _LEAST_ROOM)
    wanted = size if every_key else min(size, _ITEMS_SHOWN)
    share = min(max(room // max(wanted, 1) - 2, (2 if keyed else 6) * _LEAST_ROOM), room - 2)
    if every_key:
        # Short entries leave more room for the long ones.
        short = [len(show(entry, share)) for entry in entries if may_fit(entry, share // 2)]
        share = max(share, (room - sum(short) - 2 * size) // max(size - len(short), 1))

    first: list[str] = []
    last: list[str] = []
    turns = [(first, iter(entries))] * 2
    if not isinstance(entries, set | frozenset):
        turns.insert(1, (last, reversed(entries)))
    for turn in range(size if share >= _LEAST_ROOM // 2 else 0):
        shown, source = turns[turn % len(turns)]
        text = show(next(source), share)
        room -= len(text) + 2
        if room < 0:
            break
        shown.append(text)
    hidden = size - len(first) - len(last)
    middle = [f"... {hidden:,} more ..."] if hidden else []
    return opening + ", ".join([*first, *middle, *reversed(last)]) + closing
