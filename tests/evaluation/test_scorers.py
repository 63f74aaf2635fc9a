from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from earnest.evaluation._scorers import auto, text
from earnest.evaluation._statistics import mcnemar_p_value, wilson_interval

CORRECT = [
    (18, "18"),
    (18.0, 18),
    (17.999999999999996, "18"),
    (0.1 + 0.2, 0.3),
    (0, "0"),
    (np.int64(18), 18),
    (np.float32(0.1), "0.1"),
    (Decimal("18.00"), "18"),
    (Fraction(3, 2), "1 1/2"),
    (1e23, 10**23),
    ("$1,234.00", 1234),
    ("1,234", "1234"),
    ("3,5", 3.5),
    ("\u22125", -5),
    ("-$5", -5),
    (".5", "1/2"),
    ("1e3", 1000),
    ("The answer is 18.", 18),
    ("She makes **18** dollars a day", "$18"),
    ("\\boxed{18}", 18),
    ("9 * 2 = 18\n#### 18", 18),
    (1234, "1,000 + 234 = 1,234\n#### 1,234"),
    ("5 m", 5),
    ("5 kilograms", "5 kg"),
    (5, "5kg"),
    ("50%", 0.5),
    (0.5, "50%"),
    (50, "50%"),
    ("  the  HAGUE. ", "The Hague"),
    ("Zu\u0308rich", "Zürich"),
    (True, "Yes"),
    ("false", False),
    ((1.0, "Paris"), [1, "paris"]),
    ([1, 2], "[1, 2]"),
    ([1, "a"], '[1,"a"]'),
    ({"a": 1}, '{"a": 1}'),
    ("yes", "TRUE"),
]
WRONG = [
    (True, 1),
    (np.True_, "1"),
    (0, False),
    (True, "no"),
    (float("nan"), 0),
    (float("inf"), 10**400),
    (Decimal("NaN"), 1),
    (None, 0),
    ("", 0),
    (-18, 18),
    ("-18", 18),
    (18.4, 18),
    (10**17 + 1, 10**17),
    (1_000_000_000.01, 1_000_000_000),
    (1e-13, 2e-13),
    ("180", 18),
    ("3 or 4", 18),
    ("1/0", 1),
    ("I could not tell", 18),
    (7, "007"),
    ("Lyon", "Paris"),
    ("Parish", "Paris"),
    ([2, 1], [1, 2]),
    ({"a": 1}, {"a": 1, "b": 2}),
]
UNCLEAR = [
    ("Failed after 3 attempts", 3),
    ("I was unable to answer question 3", 3),
    ("$5 B", 5),
    ("5 lakh", 5),
    ("5*5", 5),
    ("5 x 5", 5),
    ("17 or 18", 18),
    ("18 eggs for 2 dollars", 18),
    ("not 18", 18),
    ("less than 18", 18),
    ("- 18", 18),
    ("18 million", 18),
    ("18 million", 18_000_000),
    ("18k", 18),
    ("18k", 18_000),
    ("5M", 5),
    ("$5m", 5),
    ("1e999999999", 1),
    ("sqrt(4)", 4),
    ("2π", 2),
    ("x + 4", 4),
    ("eighteen", 18),
    ("50%", 50),
    ("5 lb", "5 kg"),
    ("5000 g", "5 kg"),
    ("€5", "$5"),
    ("1.234", 1234),
    (1 / 3, "0.33"),
    ([18], 18),
    ("It is not Paris", "Paris"),
    ("C", "C++"),
    ("Zurich", "Zürich"),
    (5, "5 May"),
]


@pytest.mark.parametrize(
    ("answer", "expected", "verdict"),
    [(*case, "correct") for case in CORRECT]
    + [(*case, "wrong") for case in WRONG]
    + [(*case, "unclear") for case in UNCLEAR],
    ids=lambda value: ascii(value)[:24],
)
def test_verdict(answer, expected, verdict):
    judgement = auto(answer, expected)
    assert judgement.verdict == verdict
    assert judgement.note or verdict != "unclear"


def test_the_text_scorer_does_no_arithmetic():
    assert text("1.10", "1.1").verdict == "wrong"
    assert text(18.0, "18").verdict == "correct"


@pytest.mark.parametrize(("correct", "total"), [(0, 20), (1, 1), (81, 263), (20, 20)])
def test_the_interval_agrees_with_scipy(correct, total):
    from scipy.stats import binomtest

    expected = binomtest(correct, total).proportion_ci(method="wilson")
    assert wilson_interval(correct, total) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("gained", "lost"), [(1, 0), (6, 0), (3, 3), (2, 9), (5200, 4900)])
def test_the_p_value_agrees_with_scipy(gained, lost):
    from scipy.stats import binomtest

    assert mcnemar_p_value(gained, lost) == pytest.approx(binomtest(gained, gained + lost).pvalue)
