"""One module a rule."""

from collections.abc import Callable, Iterable, Sequence

from earnest.lint._embeddings import Embedder
from earnest.lint._rules import (
    closed_set,
    docstring_mismatch,
    duplicate_name,
    missing_unit,
    overlap,
    shadows_builtin,
    unbounded_result,
    undescribed_result,
    undocumented_parameter,
    untyped_parameter,
    vague_description,
)
from earnest.lint._subject import Problem, Subject

Rule = Callable[[Sequence[Subject], Embedder | None], Iterable[Problem]]


def _each(check: Callable[[Subject], Iterable[Problem]]) -> Rule:
    return lambda subjects, _: (problem for subject in subjects for problem in check(subject))


RULES: dict[str, Rule] = {
    "duplicate-name": lambda subjects, _: duplicate_name.check(subjects),
    "vague-description": vague_description.check,
    "overlap": overlap.check,
    "docstring-mismatch": _each(docstring_mismatch.check),
    "untyped-parameter": _each(untyped_parameter.check),
    "undocumented-parameter": _each(undocumented_parameter.check),
    "missing-unit": _each(missing_unit.check),
    "closed-set": _each(closed_set.check),
    "undescribed-result": _each(undescribed_result.check),
    "unbounded-result": _each(unbounded_result.check),
    "shadows-builtin": _each(shadows_builtin.check),
}
