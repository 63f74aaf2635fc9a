"""A value's repr where it fits, and its structure where it does not."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from earnest_guest.preview._summary import cut, digits, is_exactly, is_record, summary, type_name

_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", deque: "[]"}
_BRACKETS |= {type(view): "[]" for view in ({}.keys(), {}.values(), {}.items())}
_MAPPINGS = (dict, Counter, OrderedDict, defaultdict)
_TEXTS = (str, bytes, bytearray)
_MAX_NESTING = 4
_LEAST_ROOM = 24  # for one item of a container
_ITEMS_SHOWN = 6  # items are cut short, if need be, to show this many


def preview(value: object, limit: int) -> str:
    """`repr(value)` if that fits in `limit` characters, else the value's structure within them.

    A DataFrame's preview always has its shape and columns: they follow a repr that hides them.
    Raises no `Exception`, whatever the value's `__repr__` does.
    """
    return _preview(value, limit, 0)


def _preview(value: object, limit: int, nesting: int) -> str:
    try:
        text = _repr_if_it_may_fit(value, limit)
        if _is_frame(value):
            return cut(_frame(value, text, limit), limit)
        if text is not None and len(text) <= limit:
            return text
        return cut(_outline(value, text, limit, nesting), limit)
    except Exception as error:
        return cut(f"<{type_name(value)} whose repr raised {type_name(error)}>", limit)


def _repr_if_it_may_fit(value: object, limit: int) -> str | None:
    if not _may_fit(value, limit):
        return None
    try:
        return repr(value)
    except Exception:
        # An outline still shows the other items, or an int with too many digits to print.
        if _children(value) is not None or type(value) is int:
            return None
        raise


def _may_fit(value: object, room: int) -> bool:
    """False if the repr is certainly longer than `room`. Visits at most `room` items."""
    pending = [(0, iter((value,)))]
    inside = set()
    while pending and room >= 0:
        owner, items = pending[-1]
        item = next(items, pending)
        if item is pending:
            inside.discard(owner)
            pending.pop()
        elif isinstance(item, _TEXTS) and type(item).__repr__ in _TEXT_REPRS:
            room -= len(item) + 2
        elif type(item) is int:
            room -= max(item.bit_length() * 3 // 10, 1)
        elif id(item) not in inside and (children := _children(item)) is not None:
            room -= 2
            inside.add(id(item))
            pending.append((id(item), iter(children)))
        else:
            room -= 1
    return room >= 0


_TEXT_REPRS = [kind.__repr__ for kind in _TEXTS]


def _children(value: Any) -> Iterable[object] | None:
    """The values whose reprs are all part of this one's, if that is known."""
    if (fields := _fields(value)) is not None:
        return dict.values(fields)
    base = _container_type(value)
    if base in _MAPPINGS:
        return chain.from_iterable(dict.items(value))
    return value if base else None


def _container_type(value: object) -> type | None:
    """The standard container that `value` is, or whose repr it inherits."""
    kind = type(value)
    if kind in _BRACKETS or kind in _MAPPINGS:
        return kind
    bases = (*_BRACKETS, *_MAPPINGS)
    return next((b for b in bases if issubclass(kind, b) and kind.__repr__ is b.__repr__), None)


def _fields(value: Any) -> dict[str, Any] | None:
    """The fields of a value whose repr is a generated `Name(field=...)`."""
    kind = type(value)
    if is_record(value):
        return value  # type: ignore[no-any-return]
    maker = getattr(kind.__repr__, "__module__", None)
    if maker in ("collections", "earnest_guest.values._named_tuples") and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, value, strict=False))
    inner = getattr(kind.__repr__, "__wrapped__", None)
    if hasattr(kind, "__dataclass_fields__") and "__create_fn__" in getattr(
        inner, "__qualname__", ""
    ):
        import dataclasses

        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    return None


def _outline(value: Any, text: str | None, limit: int, nesting: int) -> str:
    name = type_name(value)
    if type(value) is int:
        return (
            f"<{'negative ' * (value < 0)}int of {digits(value)}, ending {abs(value) % 10**9:09}>"
        )
    if text is None and isinstance(value, _TEXTS):
        return _text(value, limit)
    if _children(value) is not None:
        if nesting >= _MAX_NESTING or limit < 2 * _LEAST_ROOM:
            return f"<{summary(value)}>"
        return _container(value, limit, nesting)
    if type(value) in _TEXTS:
        return _text(value, limit)
    heading = f"<{summary(value) if hasattr(type(value), 'shape') else name}> "
    return heading + _ends(text or "", limit - len(heading))


def _ends(text: str, limit: int) -> str:
    if len(text) <= limit or limit < _LEAST_ROOM:
        return cut(text, limit)
    tail = (limit - 5) // 3
    return f"{text[: limit - 5 - tail]} ... {text[-tail:]}"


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


def _container(value: Any, limit: int, nesting: int) -> str:
    fields, base = _fields(value), _container_type(value)
    keyed = fields is not None or base in _MAPPINGS
    if fields is not None:
        entries: Any = dict.items(fields)
        opening, closing = f"{type_name(value)}(", ")"
    else:
        entries = (OrderedDict if base is OrderedDict else dict).items(value) if keyed else value
        opening, closing = _BRACKETS.get(base or dict, "{}")
        count = f"{len(value):,} {'key' if keyed else 'item'}{'s' * (len(value) != 1)}"
        opening = f"<{type_name(value)} of {count}> {opening}"
    size = len(entries)
    room = limit - len(opening) - len(closing) - len(f", ... {size:,} more ..., ")

    def show(entry: Any, room: int) -> str:
        if not keyed:
            return _preview(entry, room, nesting + 1)
        key, held = entry
        label = (
            f"{key}=" if fields is not None else f"{_preview(key, room * 2 // 3, nesting + 1)}: "
        )
        return label + _preview(held, room - len(label), nesting + 1)

    # Keys tell more than values do, so a mapping spreads its room over more entries.
    sharing = min(size, max(room // (2 * _LEAST_ROOM), 1) if keyed and size <= 50 else _ITEMS_SHOWN)
    share = min(max(room // max(sharing, 1) - 2, (2 if keyed else 4) * _LEAST_ROOM), room - 2)
    first: list[str] = []
    last: list[str] = []
    ends = [(first, iter(entries))] * 2
    if hasattr(entries, "__reversed__") or isinstance(entries, tuple):
        ends.insert(1, (last, reversed(entries)))
    for turn in range(size if share >= 8 else 0):
        shown, source = ends[turn % len(ends)]
        text = show(next(source), share)
        room -= len(text) + 2
        if room < 0:
            break
        shown.append(text)
    hidden = size - len(first) - len(last)
    middle = [f"... {hidden:,} more ..."] if hidden else []
    return opening + ", ".join([*first, *middle, *reversed(last)]) + closing


def _is_frame(value: object) -> bool:
    return is_exactly(value, "pandas", "DataFrame") or is_exactly(value, "polars", "DataFrame")


def _frame(frame: Any, text: str | None, limit: int) -> str:
    rows, width = frame.shape
    text = text or ""
    # Both libraries mark the columns that they leave out with an ellipsis in the header.
    header = "\n".join(
        text.split("\n", 4)[:4] if text.startswith("shape:") else text.split("\n")[:1]
    )
    if len(text) <= limit and "..." not in header and "…" not in header and rows:
        return text
    heading = f"<DataFrame of {rows:,} rows x {width:,} columns>"
    room = max((limit - len(heading)) * 2 // 3, min(limit - len(heading) - 2, 200))
    names = [_preview(name, 40, _MAX_NESTING) for name in islice(frame.columns, room // 3 + 1)]
    typed = [f"{name}: {dtype}" for name, dtype in zip(names, frame.dtypes, strict=False)]
    columns = ", ".join(typed)
    if len(columns) > room:
        columns = ", ".join(names)
    while names and (len(columns) > room or (len(names) < width and "more" not in columns[-4:])):
        names.pop()
        columns = ", ".join([*names, f"... {width - len(names):,} more"])
    heading = f"{heading} {columns}"
    room = limit - len(heading) - 1
    lines = text.split("\n")
    for keep in range(len(lines), 1, -1):
        tail = keep // 3
        gap = ["..."] if keep < len(lines) else []
        body = "\n".join([*lines[: keep - tail], *gap, *lines[len(lines) - tail :]])
        if len(body) <= room:
            return f"{heading}\n{body}"
    return heading
