"""The descriptions and constraints that `Annotated` and `Field` attach to a type."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

from earnest.tools._annotations import is_union, split
from earnest.tools._structures import is_field_info

_CONSTRAINTS = {
    "gt": "> {}",
    "ge": ">= {}",
    "lt": "< {}",
    "le": "<= {}",
    "multiple_of": "a multiple of {}",
    "min_length": "length >= {}",
    "max_length": "length <= {}",
    "max_digits": "at most {} digits",
    "decimal_places": "at most {} decimal places",
    "pattern": "matches {}",
}


def metadata_of(annotation: Any) -> list[Any]:
    """What is attached to a type, or to the `X` of `X | None`."""
    bare, attached = split(annotation)
    members = [member for member in get_args(bare) if member is not type(None)]
    inner = metadata_of(members[0]) if is_union(bare) and len(members) == 1 else []
    return [*inner, *_flatten(attached)]


def _flatten(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        yield item
        if is_field_info(item):
            yield from item.metadata


def description_of(annotation: Any) -> str:
    texts = [
        item
        if isinstance(item, str)
        else getattr(item, "description", None) or getattr(item, "documentation", None)
        for item in metadata_of(annotation)
    ]
    return " ".join(dict.fromkeys(text for text in texts if isinstance(text, str) and text))


def constraints_of(annotation: Any) -> list[str]:
    found = [
        template.format(getattr(value, "pattern", value))
        for item in metadata_of(annotation)
        for name, template in _CONSTRAINTS.items()
        if (value := getattr(item, name, None)) is not None
    ]
    return list(dict.fromkeys(found))


def note_on(annotation: Any) -> str:
    """All that is attached, on one line: `How many rows. (>= 1, <= 50)`."""
    description, limits = description_of(annotation), ", ".join(constraints_of(annotation))
    note = f"{description} ({limits})" if description and limits else description or limits
    return " ".join(note.split())
