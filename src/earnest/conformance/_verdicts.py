"""Judging what an executor did against what CPython did."""

import ast
import builtins
import re
from enum import StrEnum

from earnest.conformance._outcome import Outcome


class Verdict(StrEnum):
    """How an executor differed from CPython, worst first."""

    CRASH = "crash"
    HANG = "hang"
    SILENTLY_WRONG = "silently_wrong"
    MISLEADING_ERROR = "misleading_error"
    REFUSED = "refused"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


_ADMITS_A_LIMIT = re.compile(
    r"(?i)not (?:yet )?(?:support|allow|implement|permit|available)|unsupported(?! operand| format)"
    r"|forbid|refus|disallow|denied|NotImplemented"
)
_BLAMES_THE_PROGRAM = re.compile(
    r"^(?:Name|UnboundLocal|Type|Attribute|Key|Index|ZeroDivision)Error\b|is not defined"
)
_NAMED_THING = re.compile(r"""['"`]([A-Za-z_]\w*)['"`]|\b([A-Z][a-z]+Type)\b""")


def judge(program: str, expected: Outcome, actual: Outcome) -> Verdict | None:
    """`None` if the executor agreed. It may word an error its own way, if it names the class."""
    if actual.stopped:
        return Verdict(actual.stopped)
    same_output = actual.output in (None, expected.output)
    if not actual.error_type:
        return None if same_output and not expected.error_type else Verdict.SILENTLY_WRONG
    error = f"{actual.error_type}: {actual.message}"
    if _names_something_absent(actual.message, program, expected.message):
        return Verdict.MISLEADING_ERROR
    if expected.error_type in re.findall(r"\w+", error):
        if same_output:
            return None
        if not (expected.output or "").startswith(actual.output or ""):
            return Verdict.SILENTLY_WRONG
    if admits_a_limit(actual):
        return Verdict.REFUSED
    if expected.error_type or _BLAMES_THE_PROGRAM.search(error):
        return Verdict.MISLEADING_ERROR
    return Verdict.REFUSED


def admits_a_limit(actual: Outcome) -> bool:
    """Whether the error puts the fault on the executor, as "not supported" does."""
    return _ADMITS_A_LIMIT.search(f"{actual.error_type}: {actual.message}") is not None


def _names_something_absent(message: str, program: str, cpython_message: str) -> bool:
    named = {quoted or kind for quoted, kind in _NAMED_THING.findall(message)}
    if not named:
        return False
    present = set(re.findall(r"\w+", f"{program} {cpython_message}"))
    present |= {type(node).__name__ for node in ast.walk(ast.parse(program))}
    present |= {"NoneType"} if "None" in present else set()
    # A program has values of the built-in types without spelling their names.
    return any(not isinstance(getattr(builtins, name, None), type) for name in named - present)
