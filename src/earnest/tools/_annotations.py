"""Turning annotations, however they were written, into real types."""

import ast
import builtins
import functools
import importlib.util
import inspect
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin

UNTYPED: Any = inspect.Parameter.empty
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


class Unresolved(type):
    """Stands for a type that exists only for type checkers. It is shown by name, not checked."""

    def __getattr__(cls, name: str) -> "Unresolved":
        if name.startswith("_"):
            raise AttributeError(name)
        return unresolved(f"{cls.__name__}.{name}")

    def __getitem__(cls, arguments: Any) -> Any:
        return types.GenericAlias(cls, arguments)


def unresolved(name: str) -> Unresolved:
    return Unresolved(name, (), {})


class Namespace(dict[str, Any]):
    """The names that annotations written in one place can use."""

    def __init__(self, module: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        super().__init__(local)
        self._module = module

    def __missing__(self, name: str) -> Any:
        for scope in (self._module, vars(builtins)):
            if name in scope:
                return scope[name]
        imported = _imported_for_type_checkers(self._module, name)
        return imported or (getattr(typing, name) if name in typing.__all__ else unresolved(name))


def module_names(module: str | None) -> Mapping[str, Any]:
    return getattr(sys.modules.get(module or ""), "__dict__", {})


def resolve(annotation: Any, names: Namespace, within: tuple[Any, ...] = ()) -> Any:
    """`annotation` with no strings, aliases or qualifiers. An alias inside itself becomes `Any`."""
    if annotation is None:
        return types.NoneType
    if isinstance(annotation, ForwardRef):
        if annotation.__forward_module__:
            names = Namespace(module_names(annotation.__forward_module__), names)
        annotation = annotation.__forward_arg__
    origin, arguments = get_origin(annotation), get_args(annotation)
    alias = origin or annotation
    if isinstance(annotation, str):
        if annotation in within:
            return Any
        return resolve(evaluate(annotation, names), names, (*within, annotation))
    if type(alias).__name__ == "TypeAliasType":
        if alias in within:
            return Any
        value = resolve(alias.__value__, names, (*within, alias))
        given = (resolve(argument, names, within) for argument in arguments)
        return substitute(value, dict(zip(alias.__type_params__, given, strict=False)))
    if qualifier(annotation):
        return resolve(arguments[0], names, within)
    return map_arguments(annotation, lambda argument: resolve(argument, names, within))


def evaluate(source: str, names: Namespace) -> Any:
    """What an annotation written as a string stands for, one level deep."""
    try:
        return eval(source, {}, names)  # as `typing.get_type_hints` does: this is the user's code
    except Exception:
        try:
            return unresolved(ast.unparse(ast.parse(source, mode="eval")))
        except (SyntaxError, ValueError):
            return Annotated[Any, source]


def qualifier(annotation: Any) -> str | None:
    name = getattr(get_origin(annotation), "_name", None)
    return name if name in _QUALIFIERS else None


def map_arguments(annotation: Any, change: typing.Callable[[Any], Any]) -> Any:
    """A generic type with `change` applied to each type in its brackets."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return annotate(change(arguments[0]), arguments[1:])
    if origin is Literal or not arguments:
        return annotation
    changed = tuple(
        [change(item) for item in argument] if isinstance(argument, list) else change(argument)
        for argument in arguments
    )
    if is_union(annotation):
        return union(changed)
    try:
        return origin[changed]
    except TypeError:
        return annotation


def substitute(annotation: Any, values: Mapping[Any, Any]) -> Any:
    """Fill in type variables."""
    if isinstance(annotation, TypeVar):
        return values.get(annotation, annotation)
    return map_arguments(annotation, lambda argument: substitute(argument, values))


def annotate(annotation: Any, metadata: Iterable[Any]) -> Any:
    extras = tuple(metadata)
    return Annotated[(annotation, *extras)] if extras else annotation


def split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type, and what `Annotated` adds to it."""
    if get_origin(annotation) is Annotated:
        return annotation.__origin__, annotation.__metadata__
    return annotation, ()


def union(members: Iterable[Any]) -> Any:
    return Union[tuple(members)]  # noqa: UP007


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, types.UnionType)


def alternatives(annotation: Any) -> list[Any]:
    """The bare types that a value may have: a union's members, or the type itself."""
    bare = split(annotation)[0]
    if is_union(bare):
        return [found for member in get_args(bare) for found in alternatives(member)]
    return [bare]


def _imported_for_type_checkers(module: Mapping[str, Any], name: str) -> Any:
    """What an import under `if TYPE_CHECKING:` would bind, if that costs no third-party import."""
    source, attribute = _imports(module.get("__name__", "")).get(name, ("", None))
    try:
        if source.startswith("."):
            source = importlib.util.resolve_name(source, module.get("__package__"))
        if source not in sys.modules and source.partition(".")[0] not in sys.stdlib_module_names:
            return None
        found = importlib.import_module(source)
    except ImportError:
        return None
    return getattr(found, attribute, None) if attribute else found


@functools.lru_cache(maxsize=64)
def _imports(module: str) -> dict[str, tuple[str, str | None]]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError, SyntaxError):
        return {}
    found: dict[str, tuple[str, str | None]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.asname or alias.name: (alias.name, None) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            found |= {alias.asname or alias.name: (source, alias.name) for alias in node.names}
    return found
