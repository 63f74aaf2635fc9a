"""A description that says nothing beyond the tool's name, or only filler.

Length plays no part. The words that are left, once the name's own words and filler are taken out,
are what the description tells the model.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from earnest.core._text import shorten
from earnest.lint import _english as english
from earnest.lint._embeddings import Embedder
from earnest.lint._subject import Problem, Subject

_PLACEHOLDER = re.compile(
    r"(?i)^\W*(?:todo\s*[:.-]|todo$|tbd\b|fixme\b|no description|placeholder\W*$)"
)
_ENOUGH = 3
_WEIGHT_OF_FILLER = 0.5
_EMPTY_ENOUGH = 0.62
_FIX = "Say what it does to what, what comes back, and when to choose it."
# The kinds of emptiness, for the embedding model to compare with.
_EMPTY_SENTENCES = (
    "Does various things as needed.",
    "Handles the request appropriately.",
    "Processes the data and returns the result.",
    "A general-purpose helper for many tasks.",
    "A powerful solution that boosts productivity.",
    "Takes care of whatever needs to be done.",
    "Performs the necessary operations.",
    "Makes things work better.",
    "Manages everything for you in the background.",
    "See the documentation for more.",
)


def check(subjects: Sequence[Subject], embedder: Embedder | None) -> Iterator[Problem]:
    for subject in subjects:
        if not subject.interface.description:
            yield subject.problem("has no description.", _FIX)
        elif verdict := _verdict(subject, embedder):
            said = shorten(subject.prose or subject.interface.description, 100)
            yield subject.problem(f'{verdict}: "{said}"', _FIX)


def _verdict(subject: Subject, embedder: Embedder | None) -> str | None:
    if _PLACEHOLDER.match(subject.prose):
        return "has a placeholder for a description"
    # A full `Returns:` section says what the tool does as well as a summary would.
    if _Wording.of(subject, subject.result_text).substance >= _ENOUGH:
        return None
    wording = _Wording.of(subject, subject.prose)
    if wording.substance < 1:
        return "is described only by filler" if wording.filler > 1 else "only repeats its name"
    return "is described mostly by filler" if _is_padding(subject, wording, embedder) else None


@dataclass(frozen=True, slots=True)
class _Wording:
    substance: float
    """How many words tell something that the name does not."""
    inputs: float
    """How much of that only names parameters."""
    filler: int

    @classmethod
    def of(cls, subject: Subject, text: str) -> "_Wording":
        name = [english.stem(word) for word in subject.name_words]
        actions = {action for key in name for action in english.ACTIONS.get(key, ())}
        said = [word for word in english.words(text) if word not in english.GRAMMAR]
        weights: dict[str, float] = {}
        filler = 0
        for word in said:
            key = english.stem(word)
            if any(english.same_root(key, part) for part in name):
                continue
            if english.is_filler(word):
                filler += key not in english.PLUMBING
            elif not (word == said[0] and actions & english.ACTIONS.get(key, frozenset())):
                weights[key] = 0.5 if key in english.WEAK else 1
        named = {english.stem(parameter.name) for parameter in subject.interface.parameters}
        return cls(sum(weights.values()), sum(weights.get(key, 0) for key in named), filler)


def _is_padding(subject: Subject, wording: _Wording, embedder: Embedder | None) -> bool:
    """Whether the few other words are lost in filler. No word list holds every empty word."""
    substance = wording.substance - wording.inputs
    if wording.filler >= max(2, 2.5 * substance) and substance < _ENOUGH:
        return True
    if embedder is None or not wording.filler or substance > _ENOUGH + wording.filler:
        return False
    likeness = (embedder.embed(_EMPTY_SENTENCES) @ embedder.embed([subject.prose])[0]).max()
    share = wording.filler / (wording.filler + substance)
    return bool(likeness + share * _WEIGHT_OF_FILLER >= _EMPTY_ENOUGH)
