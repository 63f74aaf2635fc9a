"""One short line about a value, found without running any code of the user's."""

import math
import sys
import types
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

_WIDTH = 100
_SAMPLE = 1_000
_VAR_POSITIONAL, _VAR_KEYWORD, _COROUTINE = 0x04, 0x08, 0x80  # `inspect` is slow to import
_SEQUENCES = (list, tuple, set, frozenset, deque)
# Types whose repr is the standard library's or a data library's, and holds no other value's.
_SHORT_REPRS = {
    "builtins": ("bool", "float", "complex"),
    "datetime": ("date", "timedelta"),
    "decimal": ("Decimal",),
    "uuid": ("UUID",),
    "pathlib": ("PosixPath", "PurePosixPath"),
    "pandas": ("Timestamp", "Timedelta", "Period"),
}


def summary(value: object) -> str:
    """Such as `list of 1,200 dict` or `function f(x)`. Never raises and consumes no iterator."""
    try:
        line = _describe(value)
    except Exception:
        line = type_name(value)
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[: _WIDTH + 1])
    return cut(line, _WIDTH)


def type_name(value: object) -> str:
    return _class_name(type(value))


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: max(limit - 3, 0)] + "...")[: max(limit, 0)]


def is_exactly(value: object, module: str, *names: str) -> bool:
    """Whether `value` is of a library's own type. Imports nothing."""
    found = vars(sys.modules[module]) if sys.modules.get(module) else {}
    return any(type(value) is found.get(name) for name in names)


def digits(number: int) -> str:
    """The size of an int, which may be far too long to print."""
    return f"about {int(math.log10(abs(number) or 1)) + 1:,} digits"


def is_record(value: object) -> bool:
    module = sys.modules.get("earnest_guest.values._records")
    return module is not None and issubclass(type(value), module.Record)


def _class_name(kind: type) -> str:
    # Through `type`, because a metaclass can make `__name__` run anything.
    return str(vars(type)["__name__"].__get__(kind))


def _describe(value: Any) -> str:
    kind, name = type(value), type_name(value)
    if value is None:
        return "None"
    if kind is int:
        return f"int {value}" if value.bit_length() <= 200 else f"int of {digits(value)}"
    if kind is str or kind is bytes or kind is bytearray:
        start = repr(value[:40] if kind is str else bytes(value[:40]))
        unit = "characters" if kind is str else "bytes"
        return (
            f"{name} {start}" if len(value) <= 40 else f"{name} of {len(value):,} {unit} {start}..."
        )
    if any(is_exactly(value, module, *names) for module, names in _SHORT_REPRS.items()):
        return f"{name} {value}"
    if is_exactly(value, "datetime", "datetime", "time"):
        return f"{name} {value.replace(tzinfo=None)}"  # a zone may be the user's own class
    if kind is range:
        return _repr_if_small(value, value.start, value.stop, value.step)
    if is_exactly(value, "fractions", "Fraction"):
        return _repr_if_small(value, *value.as_integer_ratio())
    if issubclass(kind, dict):
        return _describe_dict(value)
    for base in _SEQUENCES:
        if issubclass(kind, base):
            size = base.__len__(value)
            spread = kind is list or kind is tuple  # sample all along it where that is cheap
            items = value[:: -(size // _SAMPLE + 1)][::-1] if spread else base.__iter__(value)
            return f"{name} of {size:,}{_kinds(items)}" if size else f"empty {name}"
    return _describe_code(value) or _describe_data(value) or name


def _repr_if_small(value: object, *integers: int) -> str:
    largest = max(map(abs, integers))
    return repr(value) if largest < 10**40 else f"{type_name(value)} with {digits(largest)}"


def _describe_dict(value: dict[Any, Any]) -> str:
    name, size = type_name(value), dict.__len__(value)
    keys = list(islice(dict.keys(value), 20))
    if not size:
        return f"empty {name}"
    if size <= 20 and all(type(key) is str for key in keys):
        return f"{name} with {'fields' if is_record(value) else 'keys'} {_labels(keys, size)}"
    return f"{name} of {size:,}{_kinds(dict.keys(value))} ->{_kinds(dict.values(value))}"


def _kinds(items: Iterable[object]) -> str:
    names = list(dict.fromkeys(map(type_name, islice(items, _SAMPLE))))
    return f" {' | '.join(names)}" if len(names) <= 3 else " mixed items"


def _labels(labels: Iterable[object], count: int) -> str:
    shown: list[str] = []
    for label in islice(labels, 20):
        plain = type(label) is str or (type(label) is int and label.bit_length() < 64)
        shown.append(cut(str(label), 24) if plain else f"<{type_name(label)}>")
        if len(", ".join(shown)) > 50:
            break
    more = f", +{count - len(shown):,} more" if count > len(shown) else ""
    return f"[{', '.join(shown)}{more}]"


def _describe_code(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, type):
        return f"class {_class_name(value)}"
    if kind is types.ModuleType:
        name = vars(value).get("__name__")
        return f"module {name}" if type(name) is str else None
    if kind is types.FunctionType:
        prefix = "async " if value.__code__.co_flags & _COROUTINE else ""
        return f"{prefix}function {value.__name__}({_parameters(value.__code__)})"
    if kind is types.BuiltinFunctionType:
        return f"function {value.__name__}"
    if kind is types.GeneratorType:
        return f"generator {value.__name__}" + (" (exhausted)" if value.gi_frame is None else "")
    if "enum" in sys.modules and issubclass(kind, sys.modules["enum"].Enum):
        member = object.__getattribute__(value, "_name_")
        return f"{type_name(value)}.{member}" if type(member) is str else None
    return None


def _parameters(code: types.CodeType) -> str:
    named = code.co_argcount + code.co_kwonlyargcount
    starred = iter(code.co_varnames[named:])
    names = list(code.co_varnames[: code.co_argcount])
    if code.co_flags & _VAR_POSITIONAL:
        names.append(f"*{next(starred)}")
    elif code.co_kwonlyargcount:
        names.append("*")
    names += code.co_varnames[code.co_argcount : named]
    if code.co_flags & _VAR_KEYWORD:
        names.append(f"**{next(starred)}")
    return ", ".join(names)


def _describe_data(value: Any) -> str | None:
    name = type_name(value)
    if is_exactly(value, "pandas", "DataFrame") or is_exactly(value, "polars", "DataFrame"):
        rows, columns = value.shape
        return f"DataFrame {rows}x{columns} {_labels(value.columns[:20], columns)}"
    if is_exactly(value, "pyarrow", "Table", "RecordBatch"):
        rows, columns = value.shape
        return f"{name} {rows}x{columns} {_labels(value.column_names, columns)}"
    if is_exactly(value, "pandas", "Series", "Index") or is_exactly(value, "polars", "Series"):
        return f"{name} of {len(value):,} {value.dtype}"
    if is_exactly(value, "numpy", "ndarray"):
        return f"ndarray {'x'.join(map(str, value.shape)) or '0-d'} {value.dtype}"
    if is_exactly(value, "numpy", name) and issubclass(type(value), sys.modules["numpy"].generic):
        return f"{name} {value}" if value.dtype.kind in "biufcmM" else None
    if is_exactly(value, "PIL.Image", "Image"):
        return f"Image {value.width}x{value.height} {value.mode}"
    return None
