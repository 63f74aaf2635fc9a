"""Binding a call's arguments to a tool's parameters, and checking each against its type."""

import difflib
import enum
import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from earnest.core._errors import UsageError
from earnest.core._text import counted, shorten
from earnest.tools._annotations import UNTYPED, split
from earnest.tools._conversions import Loss, Place, check_nothing_lost, real_members
from earnest.tools._interface import Interface, Parameter
from earnest.tools._notes import constraints_of, description_of
from earnest.tools._structures import NO_DEFAULT
from earnest.tools._type_text import type_text

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

_Kind = inspect.Parameter
_JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}
_MOST_PROBLEMS = 5


class ToolArgumentError(TypeError):
    """A call's arguments do not fit the tool, so the call was not made."""


class Validator:
    def __init__(self, interface: Interface, signature: str) -> None:
        self._interface = interface
        self._signature = shorten(signature, 600)
        self._checks = [_Check(parameter, interface) for parameter in interface.parameters]
        by_kind = {parameter.kind: parameter.name for parameter in interface.parameters}
        self._rest = by_kind.get(_Kind.VAR_POSITIONAL)
        self._extra = by_kind.get(_Kind.VAR_KEYWORD)
        self._positional = self._named(_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        self._keywords = frozenset(self._named(_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY))

    def _named(self, *kinds: object) -> list[str]:
        return [p.name for p in self._interface.parameters if p.kind in kinds]

    def validate(self, args: Any, kwargs: Any) -> dict[str, Any]:
        given = self._bind(args, kwargs)
        arguments: dict[str, Any] = {}
        problems: list[str] = []
        missing: list[str] = []
        for check in self._checks:
            parameter = check.parameter
            name = parameter.name
            if name in given:
                value = given[name]
                is_exact = type(value) is check.exact
                arguments[name] = value if is_exact else check.argument(value, problems)
            elif parameter.default is NO_DEFAULT:
                missing.append(f"`{name}`")
            elif parameter.fills_default:
                arguments[name] = parameter.factory() if parameter.factory else parameter.default
        if missing:
            count = counted(len(missing), "required argument")
            raise self._misfit(f"is missing {count}: {', '.join(missing)}")
        if problems:
            more = len(problems) - _MOST_PROBLEMS
            shown = problems[:_MOST_PROBLEMS] + ([f"And {more:,} more."] if more > 0 else [])
            raise ToolArgumentError(f"{self._interface.name}(): {' '.join(shown)}")
        return arguments

    def _bind(self, args: Any, kwargs: Any) -> dict[str, Any]:
        given = dict(zip(self._positional, args, strict=False))
        count = len(self._positional)
        if self._rest:
            given[self._rest] = tuple(args[count:])
        elif len(args) > count:
            raise self._misfit(f"takes {counted(count, 'positional argument')}, not {len(args)}")
        extra = {}
        for name, value in kwargs.items():
            if name in self._keywords:
                if name in given:
                    raise self._misfit(f"got multiple values for argument `{name}`")
                given[name] = value
            elif self._extra and name not in self._interface.hidden:
                extra[name] = value
            else:
                raise self._unexpected(str(name))
        if self._extra:
            given[self._extra] = extra
        return given

    def unbind(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Validated arguments, laid out again as a call."""
        kwargs = dict(arguments)
        args = []
        for name in self._positional:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        if self._rest:
            args += kwargs.pop(self._rest, ())
        if self._extra:
            kwargs.update(kwargs.pop(self._extra, {}))
        return args, kwargs

    def _unexpected(self, name: str) -> ToolArgumentError:
        if name in self._positional:
            return self._misfit(f"takes `{name}` by position only")
        name = shorten(name, 80)
        close = difflib.get_close_matches(name, self._keywords, n=1)
        hint = f" (did you mean `{close[0]}`?)" if close else ""
        return self._misfit(f"got an unexpected keyword argument `{name}`{hint}")

    def _misfit(self, problem: str) -> ToolArgumentError:
        name = self._interface.name
        return ToolArgumentError(f"{name}() {problem}. Its signature is {self._signature}")

    def json_schema(self) -> dict[str, Any]:
        properties: dict[str, Any] = {}
        definitions: dict[str, Any] = {}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        for check in self._checks:
            entry = check.json_schema()
            definitions |= entry.pop("$defs", {})
            name = check.parameter.name
            if name == self._extra:
                schema["additionalProperties"] = entry or True
            else:
                properties[name] = (
                    {"type": "array", "items": entry} if name == self._rest else entry
                )
        schema["required"] = [
            parameter.name
            for parameter in self._interface.parameters
            if parameter.default is NO_DEFAULT and not parameter.is_variadic
        ]
        return schema | {"$defs": definitions} if definitions else schema


class _Check:
    """One parameter's validation."""

    def __init__(self, parameter: Parameter, interface: Interface) -> None:
        self.parameter = parameter
        self._interface = interface
        bare, metadata = split(parameter.annotation)
        described_only = all(isinstance(item, str) for item in metadata)
        self._unchecked = bare in (UNTYPED, Any, object) and described_only
        self._plain = next((cls for cls in _JSON_TYPES if cls is bare and described_only), None)
        self.exact = None if parameter.is_variadic else self._plain
        """A value of just this type needs no further check, and no import of pydantic."""
        self._enums = {
            cls.__name__: cls for cls in interface.types.values() if issubclass(cls, enum.Enum)
        }

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        from earnest.tools._adapters import adapter_for

        try:
            return adapter_for(self.parameter.annotation, self._interface.local)
        except Exception as error:
            raise UsageError(
                f"The type of `{self.parameter.name}` in tool `{self._interface.name}` cannot be "
                f"validated: {shorten(str(error), 300)}"
            ) from error

    def argument(self, value: Any, problems: list[str]) -> Any:
        name, kind = self.parameter.name, self.parameter.kind
        if self._unchecked:
            return value
        if kind is _Kind.VAR_POSITIONAL:
            return tuple(self._one(v, f"{name}[{i}]", problems) for i, v in enumerate(value))
        if kind is _Kind.VAR_KEYWORD:
            return {key: self._one(item, key, problems) for key, item in value.items()}
        return self._one(value, name, problems)

    def _one(self, value: Any, name: str, problems: list[str]) -> Any:
        adapter = self._adapter
        try:
            given = real_members(value, self._enums) if self._enums else value
            valid = adapter.validator.validate_python(given, by_alias=True, by_name=True)
            check_nothing_lost(given, valid)
        except Loss as loss:
            problems.append(self._problem(name, loss.place, loss.given, loss.reason))
        except ValueError as error:
            problems += self._explain(name, value, error)  # type: ignore[arg-type]
        except (TypeError, ArithmeticError, RecursionError) as error:  # from a constructor
            problems.append(self._problem(name, (), value, f"{type(error).__name__}: {error}"))
        else:
            return valid
        return value

    def _explain(self, name: str, value: Any, error: "ValidationError") -> list[str]:
        by_place: dict[Place, tuple[Any, list[str]]] = {}
        for detail in error.errors(include_url=False, include_context=False)[:100]:
            place, found = _follow(value, detail["loc"])
            reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            if detail["type"] == "missing":
                reason = f"`{detail['loc'][-1]}` is missing"
            elif detail["type"] == "extra_forbidden":
                reason = "there is no such field"
            elif detail["loc"][-1:] == ("[key]",):
                reason = f"as for its key, {reason}"
            by_place.setdefault(place, (found, []))[1].append(reason)
        # Where one member of a union got further, the others' complaints only distract.
        deepest = [place for place in by_place if place] or [()]
        if deepest != [()] and any("is missing" in r for r in by_place.get((), (0, []))[1]):
            deepest.insert(0, ())
        return [
            self._problem(name, place, by_place[place][0], "; ".join(dict.fromkeys(reasons)))
            for place in deepest
            for reasons in [by_place[place][1]]
        ]

    def _problem(self, name: str, place: Place, given: Any, reason: str) -> str:
        from earnest_guest.preview import preview

        annotation = self.parameter.annotation
        expected = shorten(type_text(annotation, {}), 300)
        if limits := constraints_of(annotation):
            expected += f" ({', '.join(limits)})"
        path = name + "".join(f"[{preview(key, 40)}]" for key in place)
        found = f"`{path}` is" if place else "got"
        return (
            f"Argument `{name}` must be {expected}, but {found} {preview(given, 120)} "
            f"({type(given).__name__}): {shorten(reason, 300)}."
        )

    def json_schema(self) -> dict[str, Any]:
        parameter = self.parameter
        schema: dict[str, Any] = {}
        if self._plain:
            schema = {"type": _JSON_TYPES[self._plain]}
        elif not self._unchecked:
            from earnest.tools._adapters import json_schema_of

            schema = json_schema_of(self._adapter)
        entry = self._interface.docstring.parameters.get(parameter.name)
        if text := description_of(parameter.annotation) or (entry and entry.text):
            schema["description"] = text
        default = parameter.default
        default = default.value if isinstance(default, enum.Enum) else default
        is_finite = not isinstance(default, float) or abs(default) < float("inf")
        if (default is None or type(default) in _JSON_TYPES) and is_finite:
            schema["default"] = default
        return schema


def _follow(value: Any, location: Place) -> tuple[Place, Any]:
    """The part of pydantic's location that is in `value`; the rest labels a union's members."""
    place = []
    for key in location:
        in_dict = isinstance(value, dict) and key in value
        if in_dict or (isinstance(value, list | tuple) and key in range(len(value))):
            place.append(key)
            value = value[key]
    return tuple(place), value
