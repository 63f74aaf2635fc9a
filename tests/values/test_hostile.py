import enum
import gc
import sys
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from earnest_guest.values import (
    MAX_DEPTH,
    MAX_PARTS,
    DecodeError,
    _context,
    decode,
    encode,
    record_type,
    weight,
)
from earnest_guest.values._format import FLAT, Tag
from tests.values.forge import forge, fuzz, node, raw
from tests.values.samples import SAMPLES

MODULUS = sys.hash_info.modulus


def array(dtype, *shape, data=b""):
    return node(Tag.ARRAY, dtype, False, *shape, buffer=data)


def member(name, members, base="Enum"):
    return node(Tag.ENUM, name, ("elsewhere:E", "E", base, members))


def arrow(kind, length, *buffers, children=()):
    wrapped = [None if data is None else pa.py_buffer(data) for data in buffers]
    return node(Tag.ARROW_ARRAY, kind, length, wrapped, list(children))


_map = pa.map_(pa.int8(), pa.int8())
_null_key = pa.StructArray.from_arrays(
    [pa.array([None], pa.int8()), pa.array([1], pa.int8())], fields=list(_map.field(0).type)
)
_offsets = np.array([0, 1], "i4").tobytes()

FRAMING = {
    "no parts": ([], "1 to 10,000 parts"),
    "too many parts": ([b""] * (MAX_PARTS + 1), "1 to 10,000 parts"),
    "empty": ([b""], "cut short"),
    "a list that claims four billion": (raw([0], b"\xdd\xff\xff\xff\xff"), "cut short"),
    "a nested list of scalars": (raw([0], [[1]]), "cannot be built"),
    "a count beyond the data": (raw([Tag.LIST | FLAT], [2**40]), "cut short"),
    "left-over scalars": (raw([0], [1, 2]), "left over"),
    "left-over parts": (raw([0], [1], b"x"), "left over"),
    "a buffer beyond the data": (raw([Tag.BYTES], [9, 0], b"x"), "wrong size"),
    "an unknown tag": (raw([127], [0]), "unknown kind"),
    "too deep": (raw([Tag.TUPLE] * 100_000, [1] * 100_000), f"{MAX_DEPTH} levels"),
    "too many frames": (raw([Tag.FRAME] * 100_000, [0] * 100_000), "20,000,000 items"),
}
VALUES = {
    "a deque of a huge range": (node(Tag.DEQUE, range(10**12), None), "malformed deque"),
    "a huge fraction": (node(Tag.FRACTION, 3**200_000, 7**200_000), "262,144 bits"),
    "a factory by name": (node(Tag.DEFAULT_DICT, {}, "eval"), "cannot be built"),
    "a Decimal compared with a huge int": (
        node(Tag.SET, Decimal(1), 1 + (MODULUS << 10**7)),
        "hashes collide",
    ),
    "a zone as a file": (node(Tag.NAMED_ZONE, "dateutil//etc/passwd"), "not the name of a time"),
    "a zone above its folder": (node(Tag.NAMED_ZONE, "Europe/../X"), "not the name of a time"),
    "an unknown zone": (node(Tag.NAMED_ZONE, "Mars/Olympus"), "no time zone"),
    "an enum that sets a hook": (member("a", {"a": 1, "_missing_": 2}), "cannot be called"),
    "an enum that sets a dunder": (member("a", {"a": 1, "__class__": 2}), "cannot be called"),
    "a str enum of a range": (member("a", {"a": range(9)}, "str"), "mixed values"),
    "a huge flag": (member(1, {"a": 1 << 100_000}, "Flag"), "1,024 bits"),
    "code as a field": (node(Tag.NAMED_TUPLE, "P", "x=print(1)", 1), "fields are malformed"),
    "too many classes": ([node(Tag.RECORD, f"R{n}") for n in range(1001)], "1,000 classes"),
    "pointers": (array("|O", 1, data=b"A" * 8), "cannot hold objects"),
    "pointers in a field": (node(Tag.DTYPE, 8, False, ("a", "|O", (), 0, None)), "hold objects"),
    "overlapping fields": (
        node(Tag.DTYPE, 8, False, ("a", "<i8", (), 0, None), ("b", "<i8", (), 0, None)),
        "overlap",
    ),
    "rows of no width": (array("<f8", 2**30, 0), "too many rows"),
    "items of no width": (array("|V0", 2**30), "too many rows"),
    "a time unit of zero": (array("<M8[0s]", 1, data=bytes(8)), "dtype is malformed"),
    "a character past Unicode": (array("<U1", 1, data=b"\xff" * 4), "invalid character"),
    "a code with no category": (
        node(Tag.CATEGORICAL, pd.Index(["a"]), np.array([99]), False),
        "no label",
    ),
    "a code with no level": (
        node(Tag.MULTI_INDEX, [None], [pd.Index([1])], [np.array([-7])]),
        "no label",
    ),
    "a huge index": (node(Tag.RANGE_INDEX, range(10**12), None), "too many rows"),
    "free nulls": (arrow(pa.null(), 2**40, None), "cut short"),
    "free structs": (arrow(pa.struct([]), 2**40, None), "cut short"),
    "text beyond its data": (arrow(pa.string(), 1, None, _offsets, b""), "cannot be built"),
    "text that is not UTF-8": (arrow(pa.string(), 1, None, _offsets, b"\xff"), "UTF8"),
    "a child of another type": (
        arrow(pa.list_(pa.int64()), 1, None, _offsets, children=[pa.array(["a"])]),
        "does not fit",
    ),
    "a null key": (arrow(_map, 1, None, _offsets, children=[_null_key]), "null keys"),
    "an extension type": (
        node(Tag.ARROW_FIELD, "a", pa.int8(), True, {b"ARROW:extension:name": b"x"}),
        "extension types",
    ),
    "an image bomb": (node(Tag.IMAGE, "L", 10**5, 10**5, None, {}, buffer=b""), "too large"),
    "an image of no width": (node(Tag.IMAGE, "L", 0, 10**9, None, {}, buffer=b""), "too large"),
    "an image without pixels": (node(Tag.IMAGE, "L", 9, 9, None, {}, buffer=b""), "wrong size"),
}


@pytest.mark.parametrize("name", FRAMING)
def test_bad_framing_is_refused(name):
    parts, message = FRAMING[name]
    with pytest.raises(DecodeError, match=message):
        decode(parts)


@pytest.mark.parametrize("name", VALUES)
def test_hostile_value_is_refused(name):
    value, message = VALUES[name]
    with pytest.raises(DecodeError, match=message):
        decode(forge(value))


def keys_on_one_probe_sequence(bits=17):
    """Distinct small ints, of which the later ones each walk past most of the earlier."""
    mask, keys, slot = 2**bits - 1, [], 1
    for _ in range(2**bits // 3):
        keys.append(slot)
        slot = (5 * slot + 1) & mask
    return keys + [key + (n << bits) for n in range(1, 9) for key in keys[:5000]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: node(Tag.SET, *(n * MODULUS for n in range(60_000))),
        lambda: node(Tag.FROZENSET, *((n * MODULUS,) for n in range(60_000))),
        lambda: node(Tag.DICT, *2 * keys_on_one_probe_sequence()),
        lambda: [node(Tag.FRACTION, 3**160_000, 7**90_000)] * 500,
    ],
    ids=["one hash", "one hash in tuples", "one probe sequence", "gcds"],
)
def test_slow_work_is_cut_off(make, monkeypatch):
    monkeypatch.setattr(_context, "_SLOW_SECONDS", 0.05)
    with pytest.raises(DecodeError, match="takes too long"):
        decode(forge(make()))


def test_a_numpy_key_is_never_compared_with_a_huge_range():
    rows = next(r for n in range(99) if 0 < hash(r := range(n, 10**12)) < MODULUS)
    with pytest.raises(DecodeError, match="hashes collide"):
        decode(forge(node(Tag.SET, np.int64(hash(rows)), rows)))


def test_stand_in_classes_do_not_pile_up():
    for n in range(1_500):
        decode(forge(member("a", {"a": n})))
    gc.collect()
    assert len([kind for kind in enum.Enum.__subclasses__() if kind.__name__ == "E"]) <= 512


@pytest.mark.filterwarnings("ignore")
def test_mutants_raise_only_decode_errors():
    assert 300 < fuzz(seed=0, rounds=6_000) < 5_000


@pytest.mark.parametrize(
    "make",
    [
        lambda: [set() for _ in range(5_000)],
        lambda: {str(n) for n in range(20_000)},
        lambda: {(n,) for n in range(20_000)},
        lambda: dict.fromkeys(map(str, range(22_000)), "é😀"),
        lambda: "a" * 100_000 + "é€😀",
        lambda: "a" * 100_000 + "é\ud800😀",
        lambda: [Fraction(n, 7) for n in range(2_000)],
        lambda: [record_type("R")(a=n) for n in range(2_000)],
        lambda: member("m0", {f"m{n}": n for n in range(3_000)}),
        lambda: pd.DataFrame(np.zeros((10_000, 60))),
        lambda: [*SAMPLES.values()],
    ],
)
def test_weight_is_an_upper_bound(make):
    decode(encode(SAMPLES))  # imports are not counted
    parts = list(map(bytes, forge(make())))
    tracemalloc.start()
    try:
        decode(parts)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= weight(parts)
