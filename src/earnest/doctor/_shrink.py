"""Cutting a program down to the least that still shows a fault."""

import ast
import time
from collections.abc import Callable, Iterator

_SECONDS = 15
_SHORT_ENOUGH_LINES = 4
_PLAIN_VALUES = ("1", "'ab'", "[1, 2]", "[(1, 2)]", "{'a': 1}")


def shrink(source: str, still_shows: Callable[[str], bool]) -> str:
    """Simplify the program for as long as what is left still shows the fault."""
    deadline = time.monotonic() + _SECONDS
    while True:
        for candidate in _simpler(source):
            if time.monotonic() > deadline:
                return source
            if still_shows(candidate):
                source = candidate
                break
        else:
            return source


def _simpler(source: str) -> Iterator[str]:
    """Larger cuts come first. A cut inside a block comes last, as it may make a loop endless."""
    tree = ast.parse(source)
    yield from _without_statements(tree, tree.body)
    if len(source.splitlines()) > _SHORT_ENOUGH_LINES:
        yield from _with_plain_values(tree)
    for node in list(ast.walk(tree))[1:]:
        if isinstance(block := getattr(node, "body", None), list):
            yield from _without_statements(tree, block)


def _without_statements(tree: ast.Module, block: list[ast.stmt]) -> Iterator[str]:
    whole = block.copy()
    size = 0 if all(isinstance(statement, ast.Pass) for statement in whole) else len(whole)
    while size:
        for start in range(0, len(whole), size):
            block[:] = whole[:start] + whole[start + size :] or [ast.Pass()]
            yield ast.unparse(tree)
        size //= 2
    block[:] = whole


def _with_plain_values(tree: ast.Module) -> Iterator[str]:
    """The program with a literal for one computed value, which frees the code that computed it."""
    for node in reversed(tree.body):
        field = "iter" if isinstance(node, ast.For) else "value"
        value = getattr(node, field, None)
        if value is None or not any(isinstance(part, ast.Name) for part in ast.walk(value)):
            continue
        for plain in _PLAIN_VALUES:
            setattr(node, field, ast.parse(plain, mode="eval").body)
            yield ast.unparse(tree)
        setattr(node, field, value)
