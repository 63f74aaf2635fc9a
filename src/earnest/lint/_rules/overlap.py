"""Two tools that a model could use interchangeably.

Similarity alone cannot find them, since opposites and siblings are the most similar pairs of all.
So similar pairs are only candidates, and a pair is reported if nothing tells the two apart.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from earnest.core._text import shorten
from earnest.lint import _english as english
from earnest.lint._distinctions import are_distinct
from earnest.lint._embeddings import Embedder
from earnest.lint._purpose import Purpose
from earnest.lint._subject import Problem, Subject

_NEIGHBOURS = 6
_MOST_USERS = 100  # of one word: past that, sharing it says little
_ROWS_AT_ONCE = 1_000
# Cosines between two words.
_SAME_WORD = 0.72
_NEAR_WORD = 0.6
_RELATED_WORD = 0.45
# The share of two summaries' words that must line up for them to be one sentence.
_PARALLEL = 0.55


class _Bar(NamedTuple):
    """The likeness that a pair needs. Among many tools, a weak likeness is often chance."""

    if_closest: float
    otherwise: float


_WITH_MODEL = _Bar(0.68, 0.95)
_BY_WORDS = _Bar(0.52, 0.78)


def check(subjects: Sequence[Subject], embedder: Embedder | None) -> Iterator[Problem]:
    purposes = [p for p in map(Purpose.of, subjects) if p.summary and p.terms]
    pairs = {
        (i, j): _Pair(purposes[i], purposes[j], cosine, embedder)
        for (i, j), cosine in sorted(_candidates(purposes, embedder).items())
        if purposes[i].subject.name != purposes[j].subject.name
    }
    closest = [0.0] * len(purposes)
    for places, pair in pairs.items():
        for place in places:
            closest[place] = max(closest[place], pair.likeness)
    suspects = [
        pair
        for (i, j), pair in pairs.items()
        if pair.is_suspect(are_closest=pair.likeness == closest[i] == closest[j])
    ]
    if embedder:
        embedder.prepare(word for pair in suspects for word in pair.words_to_compare())
    for pair in suspects:
        if not pair.are_variants():
            yield _problem(pair.a, pair.b)


def _problem(a: Purpose, b: Purpose) -> Problem:
    first, second = a.subject.name, b.subject.name
    elsewhere = "" if a.subject.location == b.subject.location else f", in {b.subject.location}"
    return Problem(
        (a.subject, b.subject),
        f'`{first}` ("{shorten(a.summary, 80)}") and `{second}` ("{shorten(b.summary, 80)}"'
        f"{elsewhere}) read as the same job.",
        f'Drop one, or say when to use which: "For ..., use `{second}` instead."',
    )


def _candidates(
    purposes: list[Purpose], embedder: Embedder | None
) -> dict[tuple[int, int], float | None]:
    """Each tool with its nearest neighbours, and the pair's cosine where the model can tell it."""
    # The model knows English only, and finds all text in another script alike.
    texts = {index: purpose.text for index, purpose in enumerate(purposes) if purpose.is_latin}
    if embedder:
        embedder.prepare(texts.values())
    pairs = set(_sharing_words(purposes))
    if embedder is None or not texts:
        return dict.fromkeys(pairs)
    vectors, indexes = embedder.embed(list(texts.values())), list(texts)
    for start in range(0, len(indexes), _ROWS_AT_ONCE):
        cosines = vectors[start : start + _ROWS_AT_ONCE] @ vectors.T
        nearest = cosines.argsort(axis=1)[:, -_NEIGHBOURS - 1 :].tolist()
        for index, row in zip(indexes[start:], nearest, strict=False):
            others = (indexes[near] for near in row if indexes[near] != index)
            pairs.update((min(index, other), max(index, other)) for other in others)
    rows = dict(zip(indexes, vectors, strict=True))
    return {(i, j): float(rows[i] @ rows[j]) if i in rows and j in rows else None for i, j in pairs}


def _sharing_words(purposes: list[Purpose]) -> Iterator[tuple[int, int]]:
    users: dict[str, list[int]] = {}
    for index, purpose in enumerate(purposes):
        votes: Counter[int] = Counter()
        for key in purpose.terms:
            lists = [users.setdefault(m, []) for m in sorted(english.SYNONYMS.get(key, (key,)))]
            votes.update(sorted({other for found in lists for other in found[-_MOST_USERS:]}))
            for found in lists:
                found.append(index)
        del votes[index]
        yield from ((other, index) for other, _ in votes.most_common(_NEIGHBOURS))


class _Pair:
    def __init__(
        self, a: Purpose, b: Purpose, cosine: float | None, embedder: Embedder | None
    ) -> None:
        self.a, self.b, self._embedder = a, b, embedder
        self._bar = _BY_WORDS if cosine is None else _WITH_MODEL
        self._is_copy = a.subject.prose == b.subject.prose and len(a.said) > 1
        shared = (_coverage(a, b) + _coverage(b, a)) / 2
        self.likeness = shared if cosine is None else max(cosine, 0.25) + shared / 2
        self.likeness += 0.1 * (len(a.inputs) == len(b.inputs))
        self.likeness += 0.15 * bool(a.special_actions & b.special_actions)

    def is_suspect(self, *, are_closest: bool) -> bool:
        bar = self._bar.if_closest if are_closest else self._bar.otherwise
        return (self.likeness >= bar or self._is_copy) and not are_distinct(self.a, self.b)

    def words_to_compare(self) -> list[str]:
        return [*self._comparable(self.a, self.b), *self._comparable(self.b, self.a)]

    def are_variants(self) -> bool:
        return not self._is_copy and (self._swaps_a_word() or self._are_siblings())

    @staticmethod
    def _comparable(purpose: Purpose, other: Purpose) -> list[str]:
        """Its name's words, and those of its summary that `other` does not account for."""
        terms = purpose.terms.items()
        return [word for key, word in terms if key in purpose.topic or not other.speaks_of(key)]

    def _swaps_a_word(self) -> bool:
        """Whether the summaries are one sentence with an unrelated word put in another's place."""
        a, b = self.a, self.b
        return self._wording.ratio() >= _PARALLEL and any(
            self._is_foreign(a.summary_words[start:end], a, b)
            and self._is_foreign(b.summary_words[other_start:other_end], b, a)
            for change, start, end, other_start, other_end in self._wording.get_opcodes()
            if change == "replace"
        )

    def _is_foreign(self, words: list[str], purpose: Purpose, other: Purpose) -> bool:
        keys = (set(map(english.stem, words)) & purpose.said).difference(*purpose.inputs)
        keys = {key for key in keys if not english.is_filler(purpose.terms[key])}
        return bool(keys) and all(self._closeness(k, purpose, other) < _RELATED_WORD for k in keys)

    def _are_siblings(self) -> bool:
        """Whether a name brings in a subject that the other tool never touches."""
        a, b = self.a, self.b
        ours, theirs = self._own_topics(a, b), self._own_topics(b, a)
        # Siblings are written by changing a word or two of each other.
        same_mould = (
            not set(a.subject.name_words).isdisjoint(b.subject.name_words)
            or self._wording.ratio() >= _PARALLEL
        )
        if (
            ours
            and theirs
            and (same_mould or min(*ours.values(), *theirs.values()) < _RELATED_WORD)
        ):
            return True
        is_subset = a.topic.keys() < b.topic.keys() or b.topic.keys() < a.topic.keys()
        if a.topic and b.topic and (is_subset or (a.verb and a.verb == b.verb)):
            return any(closeness < _NEAR_WORD for closeness in (ours | theirs).values())
        # A word that the summary repeats is what the tool is about, and not just a way to name it.
        return any(
            key in purpose.said and closeness < _RELATED_WORD
            for purpose, own in ((a, ours), (b, theirs))
            for key, closeness in own.items()
        )

    def _own_topics(self, purpose: Purpose, other: Purpose) -> dict[str, float]:
        """The name's words that `other` lacks, each with its closeness to the nearest it has."""
        closeness = {key: self._closeness(key, purpose, other) for key in purpose.topic}
        return {key: value for key, value in closeness.items() if value < _SAME_WORD}

    def _closeness(self, key: str, purpose: Purpose, other: Purpose) -> float:
        if other.speaks_of(key):
            return 1
        words = self._comparable(other, purpose)
        if self._embedder is None or self._bar is _BY_WORDS or not words:
            return 0
        vectors = self._embedder.embed([purpose.terms[key], *words])
        return float((vectors[1:] @ vectors[0]).max())

    @cached_property
    def _wording(self) -> "SequenceMatcher[str]":
        return SequenceMatcher(None, self.a.summary_words, self.b.summary_words)


def _coverage(purpose: Purpose, other: Purpose) -> float:
    return sum(map(other.speaks_of, purpose.terms)) / len(purpose.terms)
