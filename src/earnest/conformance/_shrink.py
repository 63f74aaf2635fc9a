"""Cutting a program down to the few lines on which the target differs."""

import ast
import re
from collections.abc import Iterator

from earnest.conformance._construct_names import PLAIN
from earnest.conformance._constructs import constructs
from earnest.conformance._edits import edited_sources, printed
from earnest.conformance._expressions import FROM_MODULES, MODULES
from earnest.conformance._trials import Bench, Skipped, Trial
from earnest.conformance._verdicts import Verdict

_MAX_ATTEMPTS = 3_000
_HARMLESS_MODULES = {
    *MODULES, *FROM_MODULES.values(), "abc", "base64", "calendar", "csv", "hashlib", "html",
    "html.parser", "io", "pprint", "random", "struct", "time", "traceback", "typing",
    "unicodedata", "urllib.parse",
}  # fmt: skip
_REACHES_OUT = re.compile(r"\b(?:open|FileIO|exec|eval|__import__|subprocess\w*|\w*_connection)\b")


def shrink(bench: Bench, trial: Trial) -> Trial:
    """A program on which the target still differs, and which no single edit makes simpler."""
    seen = bench.observe(trial)
    allowed = constructs(trial, seen) | PLAIN
    whole = ast.unparse(ast.parse(trial.code)) + "\n"
    tried: set[str] = set()
    resume_at = 0
    while len(tried) < _MAX_ATTEMPTS:
        size = _size(trial.code)
        for position, source in edited_sources(ast.parse(trial.code), seen.literals, resume_at):
            if source in tried or _size(source) >= size:
                continue
            tried.add(source)
            # A user's program runs unconfined, and an edit could aim it at another file.
            if trial.from_user and not (whole.startswith(source) or _is_harmless(source)):
                continue
            if smaller := _still_differs(bench, source, trial):
                smaller_seen = bench.observe(smaller)
                # A new construct could be the start of another bug.
                if constructs(smaller, smaller_seen) <= allowed:
                    trial, seen, resume_at = smaller, smaller_seen, position
                    break
        else:
            if resume_at == 0:
                break
            resume_at = 0
    return trial


def presentable(bench: Bench, trial: Trial) -> Trial | None:
    """The trial as a program that prints the difference itself, or `None` if there is none now."""
    for program in _printing_forms(trial):
        try:
            shown = bench.run(
                program, from_user=trial.from_user, variables=False, like=trial, patient=True
            )
        except Skipped:
            continue
        if _is_as_bad(shown, trial):
            return shown
    return None


def _printing_forms(trial: Trial) -> Iterator[str]:
    """The program with as little of its epilogue as may do."""
    if trial.expected.error_type:
        yield trial.code
        return
    tree = ast.parse(trial.code)
    last = tree.body[-1] if tree.body else None
    if "print(" in trial.code:
        yield trial.code
    elif isinstance(last, ast.Expr):
        tree.body[-1] = printed(last.value)
        yield ast.unparse(tree) + "\n"
    if variables := re.findall(r"(?m)^print\(\[?(.*?)\]?\)$", trial.epilogue):
        yield f"{trial.code}print({', '.join(variables)})\n"
        yield trial.program
    else:
        yield trial.code + "print('done')\n"
    yield trial.code


def _still_differs(bench: Bench, source: str, trial: Trial) -> Trial | None:
    try:
        smaller = bench.run(source, from_user=trial.from_user, like=trial)
    except Skipped:
        return None
    return smaller if _is_as_bad(smaller, trial) else None


def _is_as_bad(candidate: Trial, trial: Trial) -> bool:
    """An error may be the late effect of a wrong value, so it may turn into another verdict."""
    if trial.verdict in (Verdict.REFUSED, Verdict.MISLEADING_ERROR):
        return candidate.verdict is not None and not candidate.actual.stopped
    return candidate.verdict is trial.verdict


def _size(source: str) -> tuple[float, int]:
    """Literals weigh least, so that putting a value in place of its computation is progress."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return float("inf"), 0
    return sum(map(_weight, ast.walk(tree))), len(source)


def _weight(node: ast.AST) -> int:
    if isinstance(node, ast.List) and isinstance(node.ctx, ast.Store):
        return 20
    if isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.Pass):
        return 1
    if isinstance(node, ast.Name) and node.id == "print":
        return 1
    return 0 if isinstance(node, ast.expr_context | ast.unaryop) else 10


def _is_harmless(source: str) -> bool:
    tree = ast.parse(source)
    modules = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    modules |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body)
    return only_imports or (modules <= _HARMLESS_MODULES and not _REACHES_OUT.search(source))
