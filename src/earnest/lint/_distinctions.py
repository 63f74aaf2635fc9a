"""What tells two alike-sounding tools apart. Any one of `_TESTS` is enough."""

import re
from collections.abc import Callable

from earnest.lint import _english as english
from earnest.lint._purpose import Purpose

_NEGATIONS = ("un", "de", "dis", "in", "non")
_PARTICLES = ({"up", "down"}, {"in", "out"}, {"on", "off"}, {"to", "from"})
_SEEKS = english.stems("search find lookup query locate seek browse")
_KEYS = {
    "id": english.stems("id number identifier key sku"),
    "email": english.stems("email mail"),
    "phone": english.stems("phone mobile"),
    "coordinates": english.stems("latitude lat"),
    "city": english.stems("city town"),
    "words": english.stems("query q keyword term search question phrase"),
}


def are_distinct(a: Purpose, b: Purpose) -> bool:
    return any(test(a, b) or test(b, a) for test in _TESTS)


def _acts_differently(a: Purpose, b: Purpose) -> bool:
    if a.actions and b.actions and a.actions.isdisjoint(b.actions):
        return True
    if (
        a.verb and not a.actions and b.actions - {"convert", "start"}
    ):  # `follow_user` does more than any `get_user`
        return not b.speaks_of(a.verb)
    if a.topic.keys() != b.topic.keys() or not a.verb or not b.verb or a.verb == b.verb:
        return False
    # Names that differ only in the verb were meant to differ, unless the verbs plainly agree.
    if _plain(a.verb) & _plain(b.verb) or english.synonymous(a.verb, b.verb):
        return False
    return _plain(a.opening).isdisjoint(_plain(b.opening))


def _plain(verb: str | None) -> frozenset[str]:
    return english.PLAIN_ACTIONS.get(verb or "", frozenset())


def _is_an_alternative(a: Purpose, b: Purpose) -> bool:
    """`csv` against `pdf`, `open` against `closed`."""
    return any(
        ours[family] - theirs[family] and theirs[family] - ours[family]
        for ours, theirs in zip(a.choices, b.choices, strict=True)
        for family in ours.keys() & theirs.keys()
    )


def _is_the_reverse(a: Purpose, b: Purpose) -> bool:
    first, second = set(a.subject.name_words), set(b.subject.name_words)
    ours, theirs = first - second, second - first
    return (
        any(prefix + word in theirs for word in first for prefix in _NEGATIONS)
        or any(word.startswith(("en", "in")) and f"de{word[2:]}" in theirs for word in ours)
        or (not ours.isdisjoint({"reverse", "inverse", "undo", "not"}) and not theirs)
        or any(ours & pair and theirs & pair for pair in _PARTICLES)
        or (a.directions != b.directions and any((y, x) in b.directions for x, y in a.directions))
    )


def _needs_other_inputs(a: Purpose, b: Purpose) -> bool:
    """One needs nothing, and the other needs something that the first does not even take."""
    if a.inputs or not b.inputs:
        return False
    names = " ".join(parameter.name for parameter in a.subject.interface.parameters)
    offered = set(map(english.stem, english.words(names)))
    return all(offered.isdisjoint(name) for name in b.inputs)


def take_other_ids(a: Purpose, b: Purpose) -> bool:
    """`order_id` against `customer_id`. Only a hint, since the two words may be synonyms."""
    ours, theirs = _identified(a), _identified(b)
    return bool(ours and theirs) and not any(english.synonymous(x, y) for x in ours for y in theirs)


def _identified(purpose: Purpose) -> set[str]:
    return {key for name in purpose.inputs if "id" in name for key in name - {"id"}}


def _finds_another_way(a: Purpose, b: Purpose) -> bool:
    """By id against by email, or searching against fetching."""
    if "read" not in a.actions & b.actions:
        return False
    ours, theirs = _key_kinds(a), _key_kinds(b)
    if a.verb == "search" and ours == {"words"} and b.verb and b.inputs:
        return theirs != ours and _SEEKS.isdisjoint({b.verb, b.opening})
    if a.verb == "list" and b.verb in ("search", "describ") and "words" not in ours:
        return True
    return bool(ours and theirs and ours.isdisjoint(theirs))


def _key_kinds(purpose: Purpose) -> set[str]:
    return {kind for kind, keys in _KEYS.items() for name in purpose.inputs if name & keys}


def _counts_differently(a: Purpose, b: Purpose) -> bool:
    """`list_orders` against `get_order`."""
    key = next(reversed(a.topic), "")
    if key not in b.topic or not english.is_plural(a.topic[key]) or english.is_plural(b.topic[key]):
        return False
    if a.verb == "list":
        return True
    is_its_subject = key == next(reversed(b.topic))
    return is_its_subject and (a.inputs != b.inputs and _SEEKS.isdisjoint({a.verb, b.verb}))


def _says_when(a: Purpose, b: Purpose) -> bool:
    if _names(a.subject.prose, b.subject.name):
        return True
    # "Use this when you need the weather" sets it apart from no other weather tool.
    return any(not b.speaks_of(key) and key not in b.advice for key in a.advice)


def _names(text: str, name: str) -> bool:
    if name not in text:
        return False
    escaped = re.escape(name)
    if re.search(r"[_\-A-Z]", name[1:]):
        return bool(re.search(rf"(?<![\w-]){escaped}(?![\w-])", text))
    # An ordinary word names the tool only where it is marked as one.
    return bool(re.search(rf"(?i)(?:`|\b(?:use|see|call) ){escaped}\b|{escaped}\(", text))


_TESTS: tuple[Callable[[Purpose, Purpose], bool], ...] = (
    _acts_differently,
    _is_an_alternative,
    _is_the_reverse,
    _needs_other_inputs,
    _finds_another_way,
    _counts_differently,
    _says_when,
)
