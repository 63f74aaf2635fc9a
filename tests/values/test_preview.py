import collections
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earnest_guest.preview import preview, summary
from earnest_guest.values import record_type
from tests.values.samples import SAMPLES, Color, Order, Point
from tests.values.test_round_trip import seeded, values


class Broken:
    def __repr__(self):
        raise SystemExit


class Page(pydantic.BaseModel):
    body: object


@settings(seeded, max_examples=40)
@given(values, st.integers(0, 300))
def test_it_is_the_repr_exactly_when_that_fits(value, limit):
    text = repr(value)
    assert preview(value, len(text)) == text
    assert len(preview(value, limit)) <= limit


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_keeps_to_every_limit(name):
    for limit in (0, 2, 30, 60, 200, 1_000):
        text = preview(SAMPLES[name], limit)
        assert len(text) <= limit
        assert "raised" not in text
    assert len(summary(SAMPLES[name]).splitlines()) == 1


def test_a_cycle_has_its_usual_repr():
    value = [1]
    value.append({"self": value})
    assert preview(value, 20) == "[1, {'self': [...]}]"


def test_a_long_list_shows_its_length_and_both_ends():
    assert preview(list(range(10**6)), 70) == (
        "<list of 1,000,000 items> [0, 1, 2, ... 999,996 more ..., 999999]"
    )


def test_one_long_value_does_not_hide_the_other_keys():
    text = preview({"body": "x" * 10**7, "rows": [0] * 10**5, "status": 200}, 250)
    for fact in ("'body': <str of 10,000,000", "'rows': <list of 100,000", "'status': 200"):
        assert fact in text


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: [inner, inner],
        lambda inner: dict.fromkeys(range(50), inner),
        lambda inner: collections.OrderedDict(a=inner, b=inner),
        lambda inner: Point(inner, inner),
        lambda inner: Order(inner, inner),
        lambda inner: Page(body=[inner, inner]),
        lambda inner: record_type("R")(items=inner, values=inner),
    ],
)
def test_a_value_whose_repr_would_never_end(wrap):
    value = 0
    for _ in range(100):
        value = wrap(value)
    assert type(value).__name__ in preview(value, 4_000)[:20]


def test_an_int_too_long_to_print():
    assert preview([10**100_000 + 7], 10**6) == (
        "<list of 1 item> [<int of about 100,001 digits, ending 000000007>]"
    )


def test_a_broken_repr_costs_only_its_own_item():
    assert preview([1, Broken()], 99) == (
        "<list of 2 items> [1, <Broken whose repr raised SystemExit>]"
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_tells_the_columns_that_its_repr_hides(library):
    frame = library.DataFrame({f"column{n}": range(100) for n in range(30)})
    text = preview(frame, 4_000)
    assert "100 rows x 30 columns" in text
    assert all(f"'column{n}': " in text for n in range(30))
    assert (
        preview(frame, 70)
        == "<DataFrame of 100 rows x 30 columns> 'column0', 'column1', ... 28 more"
    )


def test_lifted_print_options_do_not_print_everything():
    with np.printoptions(threshold=10**12), pd.option_context("display.max_rows", None):
        assert preview(np.broadcast_to(1, (10**5, 10**5)), 50) == (
            "<ndarray 100000x100000 int64> [1, 1, ..., 1, 1]"
        )
        assert "999999" in preview(pd.DataFrame({"a": range(10**6)}), 500)


async def fetch(url, /, *more, timeout=1, **options):
    pass


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (42, "int 42"),
        (None, "None"),
        ("a\nb", "str 'a\\nb'"),
        ([{}] * 1_200, "list of 1,200 dict"),
        ([1] * 5_000 + [None], "list of 5,001 int | NoneType"),
        (set(), "empty set"),
        ({"a": 1, "b": 2}, "dict with keys [a, b]"),
        (dict.fromkeys(range(30), ""), "dict of 30 int -> str"),
        (record_type("Receipt")(id=1, keys=2), "Receipt with fields [id, keys]"),
        (Color.RED, "Color.RED"),
        (fetch, "async function fetch(url, *more, timeout, **options)"),
        (Order, "class Order"),
        (np, "module numpy"),
        (np.zeros((3, 4)), "ndarray 3x4 float64"),
        (pd.DataFrame(0, range(1_000), list("abc")), "DataFrame 1000x3 [a, b, c]"),
    ],
    ids=lambda given: type(given).__name__,
)
def test_summary(value, expected):
    assert summary(value) == expected


def test_summary_runs_none_of_the_values_code():
    ran = []
    hooks = (
        "repr",
        "str",
        "len",
        "iter",
        "getattribute",
        "getitem",
        "eq",
        "hash",
        "bool",
        "format",
    )
    spies = {f"__{hook}__": lambda *_, hook=hook: ran.append(hook) for hook in hooks}
    meta = type("Meta", (type,), spies)
    spied = [meta("Spy", (base,), spies)() for base in (object, list, dict, int, str)]
    generator, counter = (n for n in range(3)), itertools.count()
    ran.clear()
    for value in (*spied, spied, type(spied[0]), generator, counter):
        assert summary(value)
    assert (ran, next(generator), next(counter)) == ([], 0, 0)
