"""Built-in types other than the plain containers, and those of `collections`."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from earnest_guest.values._context import Context
from earnest_guest.values._format import Node, Tag, TooLarge, builds, check_size, require
from earnest_guest.values._keys import make_dict

# Division and gcd take quadratic time, so the ints of a range or Fraction are bounded.
MAX_OPERAND_BITS = 2**18
_QUICK_OPERAND_BITS = 256

_FACTORIES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (bool, int, float, str, bytes, list, tuple, set, dict, Counter, OrderedDict, deque)
}


def split_operands(tag: Tag, *operands: int) -> Node:
    if max(map(int.bit_length, operands)) > MAX_OPERAND_BITS:
        raise TooLarge(f"is too large: its integers have more than {MAX_OPERAND_BITS:,} bits")
    return Node(tag, operands)


def build_from_operands(context: Context, kind: Callable[..., object], *operands: int) -> object:
    bits = max(map(int.bit_length, operands))
    if bits <= _QUICK_OPERAND_BITS:
        return kind(*operands)
    require(bits <= MAX_OPERAND_BITS, f"A {kind.__name__} has over {MAX_OPERAND_BITS:,} bits.")
    with context.timed("many huge fractions or ranges"):
        return kind(*operands)


def _split_int(value: int) -> Node:
    size = value.bit_length() // 8 + 1
    return Node(Tag.BIG_INT, buffer=value.to_bytes(size, "little", signed=True))


def _split_bytearray(value: bytearray) -> Node:
    check_size(len(value))
    # A copy, since a bytearray cannot be resized while a view of it is alive.
    return Node(Tag.BYTEARRAY, buffer=bytes(value))


def _split_default_dict(value: defaultdict[Any, Any]) -> Node:
    names = (name for name, factory in _FACTORIES.items() if factory is value.default_factory)
    return Node(Tag.DEFAULT_DICT, (dict(value), next(names, None)))


def _view_splitter(name: str) -> Callable[[Any], Node]:
    return lambda view: Node(Tag.DICT_VIEW, (name, list(view)))


SPLITTERS: dict[type, Callable[[Any], Node]] = {
    int: _split_int,
    str: lambda value: Node(Tag.SURROGATE_STR, buffer=value.encode(errors="surrogatepass")),
    bytes: lambda value: Node(Tag.BYTES, buffer=value),
    bytearray: _split_bytearray,
    complex: lambda value: Node(Tag.COMPLEX, (value.real, value.imag)),
    range: lambda value: split_operands(Tag.RANGE, value.start, value.stop, value.step),
    Counter: lambda value: Node(Tag.COUNTER, (dict(value),)),
    OrderedDict: lambda value: Node(Tag.ORDERED_DICT, (dict(value),)),
    defaultdict: _split_default_dict,
    deque: lambda value: Node(Tag.DEQUE, (list(value), value.maxlen)),
} | {
    type(getattr(mapping(), name)()): _view_splitter(name)
    for mapping in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}

builds(Tag.BYTES)(bytes)
builds(Tag.BYTEARRAY)(bytearray)
builds(Tag.COMPLEX, float, float)(complex)
builds(Tag.DEQUE, list, int | None)(deque)


@builds(Tag.BIG_INT)
def _build_int(buffer: memoryview) -> int:
    return int.from_bytes(buffer, "little", signed=True)


@builds(Tag.SURROGATE_STR)
def _build_str(buffer: memoryview) -> str:
    return str(buffer, "utf-8", "surrogatepass")


@builds(Tag.RANGE, int, int, int, context=True)
def _build_range(context: Context, start: int, stop: int, step: int) -> object:
    return build_from_operands(context, range, start, stop, step)


@builds(Tag.COUNTER, dict)
def _build_counter(counts: dict[Any, Any]) -> Counter[Any]:
    return Counter(_plain(counts))


@builds(Tag.ORDERED_DICT, dict)
def _build_ordered_dict(entries: dict[Any, Any]) -> OrderedDict[Any, Any]:
    return OrderedDict(_plain(entries))


@builds(Tag.DEFAULT_DICT, dict, str | None)
def _build_default_dict(entries: dict[Any, Any], factory: str | None) -> defaultdict[Any, Any]:
    return defaultdict(None if factory is None else _FACTORIES[factory], _plain(entries))


@builds(Tag.DICT_VIEW, str, list, context=True)
def _build_view(context: Context, name: str, members: list[Any]) -> object:
    if name == "keys":
        return make_dict(context, members, [None] * len(members)).keys()
    if name == "values":
        return dict(enumerate(members)).values()
    require(name == "items" and {*map(type, members)} <= {tuple}, "A dict view is malformed.")
    keys, values = [key for key, _ in members], [value for _, value in members]
    return make_dict(context, keys, values).items()


def _plain(entries: dict[Any, Any]) -> dict[Any, Any]:
    # Otherwise one large dict could be copied again at each of many levels.
    require(type(entries) is dict, "A mapping is malformed.")
    return entries
