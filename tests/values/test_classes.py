"""Records, enums and named tuples: values whose classes stay behind."""

import copy
import enum
import json
import pickle
import pprint
import subprocess
import sys

import cloudpickle
import pandas as pd
import pydantic
import pytest

from earnest_guest.values import Record, decode, dumps, encode, loads, record_type
from tests.values.samples import Access, Color, Order, Point, cross

ELSEWHERE = """
import collections, enum, sys
from earnest_guest.values import dumps
class Size(enum.IntEnum): S = 1; SMALL = 1; L = 2
class Mode(enum.StrEnum): FAST = "fast"
class Unit(str, enum.Enum): name = "n"; KG = "kg"
class Perm(enum.Flag): R = 1; W = 2
class Config(enum.Enum): A = [1]; B = {"b": Size.L}
Pair = collections.namedtuple("Pair", "left count")
sys.stdout.buffer.write(dumps([Size.L, Mode.FAST, Unit.KG, Perm.R | Perm.W, Config.B, Pair(1, 2)]))
"""


def python(code, given=b""):
    done = subprocess.run([sys.executable, "-c", code], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.fixture(scope="module")
def foreign():
    return python(ELSEWHERE)


def test_a_dataclass_becomes_a_record():
    order = cross(Order(1, ["tea"]))
    assert isinstance(order, Record)
    assert type(order) is record_type("Order")
    assert (order.id, order["id"], order.items, order.get("id")) == (1, 1, ["tea"], 1)
    assert repr(order) == "Order(id=1, items=['tea'])"
    order.id = 2
    assert order == {"id": 2, "items": ["tea"]}
    with pytest.raises(AttributeError, match=r"no field 'total'\. Its fields: id, items"):
        _ = order.total


def test_a_field_called_items_does_not_break_libraries():
    class Model(pydantic.BaseModel):
        items: list[str]
        keys: int

    plain = {"items": ["tea"], "keys": 1}
    record = record_type("R")(**plain)
    assert json.loads(json.dumps(record)) == json.loads(json.dumps(record, indent=1)) == plain
    assert dict(record) == {**record} == plain
    assert "tea" in pprint.pformat(record, width=1)
    assert Model.model_validate(record).model_dump() == plain
    assert pd.DataFrame([record]).to_dict("records") == [plain]


def test_a_pydantic_model_gives_the_fields_that_it_would_dump():
    class User(pydantic.BaseModel, extra="allow"):
        name: str
        token: str = pydantic.Field(exclude=True)
        _session: str = "private"

        @pydantic.computed_field
        @property
        def initial(self) -> str:
            return self.name[0]

    assert repr(cross(User(name="a", token="t", age=3))) == "User(name='a', age=3, initial='a')"


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, Record.copy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_a_record_survives_copying(clone):
    record = record_type("R")(items=[1], __class__=2, __reduce_ex__=3)
    assert (type(clone(record)), clone(record)) == (type(record), record)


def test_our_own_classes_come_back_as_themselves():
    assert cross(Color.RED) is Color.RED
    assert cross(Access.READ | Access.WRITE) is Access(3)
    assert type(cross(Point(1, 2))) is Point


def test_foreign_enums_behave_like_the_originals(foreign):
    size, mode, unit, perm, config, _ = loads(foreign)
    assert (repr(size), size + 1, type(size).SMALL) == ("<Size.L: 2>", 3, type(size)(1))
    assert (f"{mode}", str(unit), unit) == ("fast", "Unit.KG", "kg")
    assert repr(perm & ~type(perm).R) == "<Perm.W: 2>"
    assert config.value["b"] is size
    assert loads(foreign)[0] is size


def test_a_foreign_named_tuple_behaves_like_the_original(foreign):
    pair = loads(foreign)[-1]
    assert (pair, pair.count, pair._asdict()) == ((1, 2), 2, {"left": 1, "count": 2})
    assert repr(pair._replace(left=5)) == repr(type(pair)(5, count=2)) == "Pair(left=5, count=2)"


def test_members_return_as_themselves_from_another_process():
    echo = "import sys; from earnest_guest.values import *; v = loads(sys.stdin.buffer.read());"
    echo += "sys.stdout.buffer.write(dumps([v, type(v).GREEN]))"
    assert loads(python(echo, dumps(Color.RED))) == [Color.RED, Color.GREEN]


def test_stand_ins_and_their_classes_survive_cloudpickle(foreign):
    held = [*loads(foreign), record_type("R")(a=1)]
    check = f"""
import pickle, sys
from earnest_guest.values import loads, record_type
fresh = [*loads({foreign!r}), record_type("R")(a=1)]
held, classes = pickle.loads(sys.stdin.buffer.read())
assert held == fresh and classes == [type(v) for v in held] == [type(v) for v in fresh]
print(len(held))
"""
    assert python(check, cloudpickle.dumps((held, [type(v) for v in held]))) == b"7\n"


def test_an_enums_definition_is_sent_once():
    country = enum.Enum("Country", {f"C{n}": n for n in range(250)})
    rows = [[country.C1, *range(300)]] * 50 + [country.C1] * 1_000
    parts = encode(rows)
    assert parts[0].count(b"C249") == 1
    assert decode(parts) == rows


def test_an_enum_of_dataclasses_crosses():
    presets = enum.Enum("Preset", {"TEA": Order(1, ["tea"]), "NONE": Order(2, [])})
    assert cross(presets.TEA) is presets.TEA
