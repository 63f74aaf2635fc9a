from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest

from earnest import UsageError, tool
from earnest.lint import lint


@dataclass
class Receipt:
    total: Decimal


def define(signature, docstring):
    names = {"Annotated": Annotated, "Any": Any, "Decimal": Decimal, "Literal": Literal}
    names["Receipt"] = Receipt
    exec(f"def {signature}: ...", names)
    return tool(names[signature.partition("(")[0]], description=docstring)


def rules(*tools, **options):
    return [finding.rule for finding in lint(tools, embeddings=False, **options).findings]


@pytest.mark.parametrize(
    ("rule", "signature", "docstring"),
    [
        ("vague-description", "get_user(user_id: int) -> Receipt", "Gets the user."),
        ("vague-description", "get_user(user_id: int) -> Receipt", ""),
        (
            "docstring-mismatch",
            "greet(name: str) -> str",
            "Say hello.\n\n:param user: Whom.\n:param name: Whom.",
        ),
        (
            "docstring-mismatch",
            "greet(name: str) -> str",
            "Say hello.\n\nArgs:\n    name (int): Whom.",
        ),
        (
            "docstring-mismatch",
            "top(n: int = 5) -> str",
            "Best sellers.\n\nArgs:\n    n: Defaults to 10.",
        ),
        (
            "docstring-mismatch",
            "top(n: int) -> str",
            "Best sellers.\n\nArgs:\n    n: Optional count.",
        ),
        ("docstring-mismatch", "top() -> None", "Best sellers.\n\nReturns:\n    Their names."),
        ("docstring-mismatch", "top() -> int", "Returns a list of best sellers."),
        (
            "docstring-mismatch",
            "top(by: Literal['a', 'b']) -> str",
            "Best sellers.\n\n:param by: 'a' or 'c'.",
        ),
        ("untyped-parameter", "greet(name) -> str", "Say hello."),
        ("undocumented-parameter", "greet(q: str) -> str", "Say hello."),
        ("undocumented-parameter", "greet(mode: str) -> str", "Say hello."),
        ("undocumented-parameter", "sales(start_date: str) -> int", "Units sold."),
        (
            "undocumented-parameter",
            "greet(name: str, title: str) -> str",
            "Say hello.\n\n:param name: Whom.",
        ),
        ("missing-unit", "ping(host: str, timeout: float) -> bool", "Whether a host answers."),
        ("missing-unit", "pay(amount: int) -> Receipt", "Charge the saved card."),
        ("missing-unit", "get_temperature(city: str) -> float", "How warm it is outside."),
        (
            "closed-set",
            "paint(colour: str) -> None",
            "Paint a wall.\n\n:param colour: 'red' or 'blue'.",
        ),
        (
            "closed-set",
            "tickets(status: str) -> int",
            "Count tickets. status is one of open, closed.",
        ),
        (
            "closed-set",
            "tickets(level: Annotated[str, 'low, medium or high']) -> int",
            "Count them.",
        ),
        ("undescribed-result", "weather(city: str) -> dict", "Today's forecast."),
        ("undescribed-result", "hits(text: str) -> list[dict[str, Any]]", "Search the wiki."),
        ("undescribed-result", "weather(city: str)", "Today's forecast."),
        ("unbounded-result", "history() -> list[Receipt]", "Return all orders ever placed."),
        ("unbounded-result", "export(table: str) -> str", "Dump the entire table as CSV."),
        ("shadows-builtin", "open(door: int) -> None", "Release a door's lock."),
    ],
)
def test_each_fault_gives_its_own_finding_and_no_other(rule, signature, docstring):
    assert rules(define(signature, docstring)) == [rule]


@pytest.mark.parametrize(
    ("signature", "docstring"),
    [
        ("round_price(price: Decimal) -> Decimal", "Round a price to whole cents."),
        ("round_price(price: float) -> float", "Round a price to whole cents."),
        (
            "refund(order_id: int, amount: Decimal) -> Receipt",
            "Refund part or all of a paid order.",
        ),
        ("add(a: int, b: int) -> int", "Add two numbers."),
        ("ping(host: str, timeout_ms: int) -> bool", "Whether a host answers."),
        ("ping(timeout: float) -> bool", "Try the gateway.\n\n:param timeout: In seconds."),
        ("ask(prompt: str, temperature: float) -> str", "Sample a completion."),
        ("paint(colour: str) -> None", "Paint a wall.\n\n:param colour: Such as 'red' or 'blue'."),
        ("find(key: str) -> int", "Locate a page.\n\n:param key: The page (title or permalink)."),
        ("top(n: int = 5) -> str", "Best sellers.\n\nArgs:\n    n (int, optional): Defaults to 5."),
        ("sales(start_date: str) -> int", "Units sold since a day, given as YYYY-MM-DD."),
        ("weather(city: str) -> dict", "Today's forecast, with keys `low` and `high`."),
        ("stock() -> dict[str, int]", "Units left of each SKU."),
        ("history(limit: int = 20) -> list[Receipt]", "Return all orders, newest first."),
        ("purge() -> int", "Delete all orders older than a year."),
    ],
)
def test_a_sound_tool_has_no_findings(signature, docstring):
    assert rules(define(signature, docstring)) == []


def test_rules_can_be_silenced_for_one_tool():
    first = define("find_customer(email: str) -> Receipt", "Look up a customer by email.")
    second = define("get_client(email: str) -> Receipt", "Fetch the client with this e-mail.")
    assert rules(first, second) == ["overlap"]
    assert rules(first, tool(second, lint_ignore="overlap")) == []
    assert rules(first, second, ignore=["overlap:get_client"]) == []
    assert rules(first, second, ignore=["closed-set:get_client"]) == ["overlap"]
    with pytest.raises(UsageError, match="no rule `overlaps` to ignore for `get_client`"):
        rules(tool(second, lint_ignore=["overlaps"]))
    with pytest.raises(UsageError, match="no tool `client`"):
        rules(first, ignore=["overlap:client"])


def test_a_conversion_and_its_reverse_do_not_overlap():
    pair = [
        define(f"to_{b.lower()}({a.lower()}: float) -> float", f"Convert a {a} temperature to {b}.")
        for a, b in [("Celsius", "Fahrenheit"), ("Fahrenheit", "Celsius")]
    ]
    assert "overlap" not in rules(*pair)
