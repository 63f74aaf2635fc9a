"""Making the parts that only a hostile sender would."""

import contextlib
import random
from unittest import mock

import msgspec

from earnest_guest.values import DecodeError, _builtins, _encode, decode, encode
from earnest_guest.values._format import SCALAR_TYPES, Node, Tag
from tests.values.samples import SAMPLES

AWKWARD = [0, 1, -1, 2, 8, 2**31 - 1, 2**31, 2**63 - 1, -(2**63), 2**70, 0.5, None, True, "", "O"]
AWKWARD += ["|O", "<M8[0s]", "<U0", "__class__", "\0", b"", [], (), {}, range(10**12)]


def node(tag, *children, buffer=None):
    return Node(tag, children, buffer)


def forge(value):
    """Encode a value in which any `Node` is written as it stands."""
    with mock.patch.dict(_builtins.SPLITTERS, {Node: lambda given: given}):
        return [bytearray(part) for part in encode(value)]


def raw(ops, scalars, *buffers):
    packed = scalars if isinstance(scalars, bytes) else msgspec.msgpack.encode(scalars)
    return [len(ops).to_bytes(4, "little") + bytes(ops) + packed, *buffers]


def _split(value):
    if type(value) is dict:
        return node(Tag.DICT, *value, *value.values())
    if tag := _encode._CONTAINERS.get(type(value)):
        return node(Tag(tag), *value)
    return _encode._splitter(type(value))(value)


def _pieces(value):
    yield value
    if type(value) not in SCALAR_TYPES:
        for child in _split(value).children:
            yield from _pieces(child)


def _flip(data, chance):
    data = bytearray(data)
    at = chance.randrange(len(data) + 1)
    data[at : at + chance.choice((0, 1, 1, 1, 4))] = chance.choice(
        (b"", b"\xff", b"\x7f", b"\0", b"\xff\xff\xff\x7f", chance.randbytes(1))
    )
    return bytes(data)


def _mutate(value, pieces, chance):
    """The same tree with one node's tag, buffer or child changed."""
    if type(value) in SCALAR_TYPES:
        return chance.choice(chance.choice((AWKWARD, pieces)))
    tag, children, buffer, _ = _split(value)
    children, roll = list(children), chance.random()
    if buffer is not None and roll < 0.5:
        buffer = _flip(buffer, chance)
    elif roll > 0.85 or not children:
        similar = [piece for piece in pieces if type(piece) is type(value)]
        return chance.choice(chance.choice((AWKWARD, pieces, similar or pieces)))
    elif roll > 0.8:
        children.pop(chance.randrange(len(children)))
    else:
        at = chance.randrange(len(children))
        children[at] = _mutate(children[at], pieces, chance)
    return node(tag, *children, buffer=buffer)


def fuzz(seed, rounds):
    """Decode mutants, and return how many were accepted. Only `DecodeError` is caught."""
    chance = random.Random(seed)
    pieces = [piece for sample in SAMPLES.values() for piece in _pieces(sample)]
    targets = [piece for piece in pieces if type(piece) not in SCALAR_TYPES]
    accepted = 0
    for turn in range(rounds):
        target = chance.choice(targets)
        if turn % 3:
            parts = forge(_mutate(target, pieces, chance))
        else:
            parts = encode(target)
            at = chance.randrange(len(parts))
            parts[at] = _flip(parts[at], chance)
        with contextlib.suppress(DecodeError):
            decode(parts)
            accepted += 1
    return accepted
