"""What a tool is for, as far as its name and first sentence say: an action, on a topic."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from earnest.lint import _english as english
from earnest.lint._english import stem
from earnest.lint._subject import Subject
from earnest.tools._structures import NO_DEFAULT

_EMPTY = english.stems(
    "data info information detail content result tool function helper new old alt legacy thing "
    "set given specific return use using existing named someone something piece based match api"
)
_VERBS_IF_FIRST = english.stems(
    "search query capture display book log file record schedule store track notify alert translate "
    "summarize summarise condense calculate refund reimburse charge count open reserve plot email "
    "mail issue place purchase shorten"
)
_VERSION = re.compile(r"v\d+|\d|[a-z]")
_NOUN_FIRST = english.stems(
    "current latest recent total number the a an all how whether what which where list"
)

_Choices = dict[int, frozenset[int]]


@dataclass(frozen=True)
class Purpose:
    subject: Subject
    summary: str
    summary_words: list[str]
    actions: frozenset[str]
    """Empty where the verb is not a known one."""
    verb: str | None
    """The stem of the name's verb."""
    opening: str | None
    """The stem of the summary's verb."""
    topic: dict[str, str]
    """The other words of the name, by stem."""
    terms: dict[str, str]
    """Those and the summary's words, by stem."""
    said: frozenset[str]
    """The summary's stems alone."""
    inputs: tuple[frozenset[str], ...]
    """The stems in each required parameter's name."""
    choices: tuple[_Choices, _Choices]
    """Those of the name, and those of the name and summary together."""
    directions: frozenset[tuple[str, str]]
    """Each "x to y"."""

    @classmethod
    def of(cls, subject: Subject) -> "Purpose":
        summary = subject.sentences[0][:300] if subject.sentences else ""
        name, said = subject.name_words, english.words(summary)
        verb = next((word for word in (*name[:2], *name[-1:]) if _is_verb(word, name)), None)
        opening = said[0] if said and stem(said[0]) in english.ACTIONS else None
        actions = set(english.ACTIONS.get(stem(verb or opening or ""), ()))
        if verb and opening:  # nearly any tool may open with "Return" or "Get"
            actions |= english.PLAIN_ACTIONS.get(stem(opening), frozenset()) - {"read"}
        if not actions and said and stem(said[0]) in _NOUN_FIRST:
            actions = {"read", "compute"}
        topic = _content([word for word in name if word != verb])
        summarised = _content(said[1:] if opening else said)
        required = [
            parameter
            for parameter in subject.interface.parameters
            if parameter.default is NO_DEFAULT and not parameter.is_variadic
        ]
        return cls(
            subject=subject,
            summary=summary,
            summary_words=said,
            actions=frozenset(actions),
            verb=verb and stem(verb),
            opening=opening and stem(opening),
            topic=topic,
            terms=topic | summarised,
            said=frozenset(summarised),
            inputs=tuple(frozenset(map(stem, english.words(p.name))) for p in required),
            choices=(_choices(name), _choices([*name, *said])),
            directions=_directions(name) | _directions(said),
        )

    def speaks_of(self, key: str) -> bool:
        """Whether it has this stem, or one that can mean the same."""
        if key in self.terms or not self._groups.isdisjoint(english.SYNONYMS.get(key, ())):
            return True
        return any(english.same_root(key, own) for own in self._stems if own[:4] == key[:4])

    @cached_property
    def _stems(self) -> list[str]:
        return [*self.terms, self.verb] if self.verb else [*self.terms]

    @cached_property
    def _groups(self) -> frozenset[str]:
        return frozenset(group for key in self.terms for group in english.SYNONYMS.get(key, ()))

    @property
    def is_latin(self) -> bool:
        return sum(letter > "\u024f" for letter in self.summary) * 4 < len(self.summary)

    @property
    def text(self) -> str:
        return f"{' '.join(self.subject.name_words)}: {self.summary}"


def _is_verb(word: str, name: list[str]) -> bool:
    """Many verbs are nouns too. One that does not come first counts only if it is no noun."""
    key = stem(word)
    if key not in english.ACTIONS or word.endswith(("ing", "ed")) or english.is_plural(word):
        return False
    return key not in english.SYNONYMS or (word == name[0] and key in _VERBS_IF_FIRST)


def _content(said: list[str]) -> dict[str, str]:
    return {
        stem(word): word
        for word in said
        if word not in english.GRAMMAR and stem(word) not in _EMPTY and not _VERSION.fullmatch(word)
    }


def _choices(said: list[str]) -> _Choices:
    """For each family of alternatives that the words touch, which of them."""
    choices: _Choices = {}
    for word in said:
        for family, choice in english.CONTRASTS.get(stem(word), ()):
            choices[family] = choices.get(family, frozenset()) | {choice}
    return choices


def _directions(said: list[str]) -> frozenset[tuple[str, str]]:
    kept = [stem(word) for word in said if word not in ("a", "an", "the", "its")]
    return frozenset(
        (before, after)
        for (before, link), (_, after) in pairwise(pairwise(kept))
        if link in ("to", "into")
    )
