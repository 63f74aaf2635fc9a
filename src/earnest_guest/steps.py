"""Compiling and running a step, as CPython would run it as a script."""

import ast
import contextlib
import inspect
import io
import linecache
import os
import sys
import traceback
import warnings
from types import CodeType, FrameType, TracebackType
from typing import Any

STEP_PREFIX = "<step "
_PACKAGE = os.path.dirname(__file__) + os.sep
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class StepOver(SystemExit):
    """Unwinds the step after `final_answer`, as `sys.exit` would."""


class StepInterrupted(KeyboardInterrupt):
    """Stops a step at a limit."""


def is_step(filename: str) -> bool:
    return filename.startswith(STEP_PREFIX)


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


class Interpreter:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.sources: dict[str, str] = {}
        self.filename = ""
        self.event_loop: Any = None

    def remember(self, filename: str, source: str) -> None:
        """Let tracebacks and `inspect` show these lines, in this step and in later ones."""
        self.sources[filename] = source
        lines = io.StringIO(source + "\n", newline=None).readlines()
        linecache.cache[filename] = (len(source), None, lines, filename)

    def run(self, filename: str, source: str) -> Any:
        """Run `source`, and return the value of its last statement if that is an expression."""
        self.filename = filename
        self.remember(filename, source)
        codes = _compile(source, filename)
        if any(code.co_flags & inspect.CO_COROUTINE for code in codes):
            return self._run_async(codes)
        for code in codes:
            value = eval(code, self.namespace)
        return value

    def current_line(self) -> int | None:
        """The line of this step that led to the caller."""
        frame: FrameType | None = sys._getframe(1)
        line = None
        while frame:
            if frame.f_code.co_filename == self.filename:
                line = frame.f_lineno
                if frame.f_code.co_name == "<module>":
                    break
            frame = frame.f_back
        return line

    def _run_async(self, codes: list[CodeType]) -> Any:
        import asyncio

        async def run_codes() -> Any:
            for code in codes:
                value = eval(code, self.namespace)
                if code.co_flags & inspect.CO_COROUTINE:
                    value = await value
            return value

        # One loop serves all steps, so that a client or task made in one works in the next.
        if self.event_loop is None or self.event_loop.is_closed():
            self.event_loop = asyncio.new_event_loop()
        loop = self.event_loop
        earlier = asyncio.all_tasks(loop)
        main = run_codes()
        try:
            return loop.run_until_complete(main)
        except (SystemExit, KeyboardInterrupt) as error:
            frames = traceback.walk_tb(error.__traceback__)
            in_step = any(is_step(frame.f_code.co_filename) for frame, _ in frames)
            if not in_step and (waiting := _waiting_at(main)):
                error.__traceback__ = waiting
            # These leave the loop at once; the step's tasks must not go on in a later step.
            unfinished = asyncio.all_tasks(loop) - earlier
            for task in unfinished:
                task.cancel()
            if unfinished:
                ending = asyncio.gather(*unfinished, return_exceptions=True)
                while not ending.done():
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):
                        loop.run_until_complete(ending)
            raise


def _waiting_at(coroutine: Any) -> TracebackType | None:
    """A traceback of the awaits in which `coroutine` is suspended."""
    if (frame := getattr(coroutine, "cr_frame", None)) is None:
        return None
    return TracebackType(_waiting_at(coroutine.cr_await), frame, frame.f_lasti, frame.f_lineno)


def _compile(source: str, filename: str) -> list[CodeType]:
    source = source.removeprefix("\ufeff")
    try:
        tree = compile(source, filename, "exec", _FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        if not tree.body or not isinstance(last := tree.body[-1], ast.Expr):
            return [compile(tree, filename, "exec", _FLAGS, dont_inherit=True)]
        tree.body.pop()
        return [
            compile(tree, filename, "exec", _FLAGS, dont_inherit=True),
            compile(ast.Expression(last.value), filename, "eval", _FLAGS, dont_inherit=True),
        ]
    except RecursionError:
        pass  # CPython compiles deeper nesting from text than it can pass through `ast` objects
    except SyntaxError as error:
        if error.text is None and error.lineno:  # the compiler looked for a real file
            error.text = linecache.getline(filename, error.lineno)
        raise
    with warnings.catch_warnings(action="ignore"):
        return [compile(source, filename, "exec", _FLAGS, dont_inherit=True)]
