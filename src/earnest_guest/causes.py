"""Reading an exception: where it was raised, and which other exceptions it came from."""

import opcode
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType

from earnest_guest.steps import is_ours, is_step

_RAISE = opcode.opmap["RAISE_VARARGS"]
_MAX_CAUSES = 50


def entries(error: BaseException) -> list[TracebackType]:
    """The traceback, outermost first, without Earnest's own frames."""
    found = []
    entry = error.__traceback__
    while entry:
        if not is_ours(entry.tb_frame.f_code.co_filename):
            found.append(entry)
        entry = entry.tb_next
    return found


def innermost(error: BaseException) -> TracebackType | None:
    return next(reversed(entries(error)), None)


def raised_by_step(error: BaseException) -> bool:
    """Whether a `raise` statement in the model's own code made `error`."""
    if (entry := innermost(error)) is None:
        return False
    code = entry.tb_frame.f_code
    return is_step(code.co_filename) and code.co_code[entry.tb_lasti] == _RAISE


def chain(error: BaseException) -> list[BaseException]:
    """`error` and the exceptions that it wraps, but not one that was merely being handled."""
    found = [error]
    for current in found:
        wrapped = [current.__cause__, *current.args[:5]]
        if isinstance(current, BaseExceptionGroup):
            wrapped += current.exceptions
        if (context := current.__context__) and _wraps(current, context):
            wrapped.append(context)
        for other in wrapped:
            is_new = isinstance(other, BaseException) and all(other is not seen for seen in found)
            if is_new and len(found) < _MAX_CAUSES:
                found.append(other)  # type: ignore[arg-type]
    return found


def _wraps(error: BaseException, context: BaseException) -> bool:
    if (caught := context.__traceback__) is None:
        return False
    if not is_step(caught.tb_frame.f_code.co_filename):
        return True
    last = innermost(error)
    return raised_by_step(error) and last is not None and last.tb_frame is caught.tb_frame


def message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def strings_near(error: BaseException) -> Iterator[str]:
    """The string constants and variables of the model's frames."""
    for entry in entries(error):
        frame = entry.tb_frame
        if is_step(frame.f_code.co_filename):
            candidates = (*frame.f_code.co_consts, *frame.f_locals.values())
            yield from (value for value in candidates if type(value) is str)


def caller_outside_earnest() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
