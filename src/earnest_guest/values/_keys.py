"""Filling dicts and sets with keys that may have been chosen to collide.

Only text has a secret hash. Numbers and tuples can be picked to share a hash, or just a probe
sequence, and then each insertion walks past all earlier keys. Only the clock shows the second
kind, so keys go in by the batch and each batch is timed.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from time import thread_time
from typing import Any

from earnest_guest.values._context import Context
from earnest_guest.values._format import SCALAR_TYPES, require

FEW_KEYS = 128
_BATCH = 512
_SECONDS_PER_KEY = 1e-6
_BULKY = 1_000


def make_dict(context: Context, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    require(len(keys) == len(values), "A dict has a key with no value.")
    result: dict[Any, Any] = {}
    for batch in _batches(context, keys):
        result.update(zip(keys[batch], values[batch], strict=True))
    return result


def set_members(context: Context, keys: list[Any]) -> Iterator[Any]:
    """`keys`, for a set or frozenset to be built from."""
    return chain.from_iterable(map(keys.__getitem__, _batches(context, keys)))


def _batches(context: Context, keys: list[Any]) -> Iterator[slice]:
    """Slices of `keys` to insert in turn. Raises `DecodeError` once that has taken too long."""
    kinds = set(map(type, keys))
    scalars = kinds <= SCALAR_TYPES
    if kinds <= {str, bytes} or (scalars and len(keys) <= FEW_KEYS):
        yield slice(None)
        return
    size = _BATCH
    if not scalars:
        start = thread_time()
        hashes = list(map(hash, keys))
        context.allow(2 * (thread_time() - start))  # inserting hashes them again
        if shared := _shared(hashes):
            require_comparable(
                key for key, code in zip(keys, hashes, strict=True) if code in shared
            )
            size = 1  # a single comparison of two large keys is slow
        elif len(keys) <= FEW_KEYS:
            yield slice(None)
            return
    context.allow(len(keys) * _SECONDS_PER_KEY)
    for first in range(0, len(keys), size):
        with context.timed("keys whose hashes collide"):
            yield slice(first, first + size)


def _shared(hashes: list[int]) -> set[int]:
    # Counted as text, since as ints they could flood this count too.
    if len(hashes) <= FEW_KEYS:
        return {code for code, count in Counter(hashes).items() if count > 1}
    return {int(code) for code, count in Counter(map(str, hashes)).items() if count > 1}


def require_comparable(values: Iterable[object]) -> None:
    """Refuse values of which a single `==` could take minutes or gigabytes.

    A Decimal converts the int that it is compared with, in quadratic time, and a numpy scalar
    makes an array of a tuple or range.
    """
    converts = bulky = False
    for value in values:
        size = 0
        for leaf in leaves(value):
            converts = converts or type(leaf).__module__ in ("decimal", "numpy")
            size += _size(leaf)
        bulky = bulky or size > _BULKY
    require(not (converts and bulky), "The value holds large keys whose hashes collide.")


def leaves(value: object) -> Iterator[object]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *dict.values(item)]
        elif isinstance(item, tuple | list | set | frozenset | deque):
            pending += item
        else:
            yield item


def _size(leaf: Any) -> int:
    if isinstance(leaf, str | bytes):
        return 1 + len(leaf)
    if isinstance(leaf, range):
        return 1 + len(leaf[:_BULKY])
    if isinstance(leaf, int) or type(leaf).__module__ == "fractions":
        return 1 + int(leaf.numerator.bit_length() + leaf.denominator.bit_length()) // 8
    return 1
