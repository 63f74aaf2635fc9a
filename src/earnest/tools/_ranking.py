"""Ranking documents against a few words, by BM25F."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

_SATURATION = 1.6
_LENGTH_EFFECT = 0.6
_RELATED_WEIGHT = 0.5
_SHORTEST_PREFIX = 4

_CAMEL_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_STOP_WORDS = re.compile(
    "a|an|and|any|are|as|at|be|by|can|do|for|from|how|i|if|in|into|is|it|its|me|my|of|on|or|"
    "that|the|this|to|what|which|will|with|you|your"
)
# The words between which API authors choose freely.
_SYNONYMS = (
    "get fetch retrieve read show load",
    "search find lookup query",
    "create make new generate",
    "add insert append",
    "delete remove erase drop",
    "update edit modify change set",
    "write save store",
    "run execute",
    "calculate compute evaluate",
    "folder directory",
    "image picture photo",
    "chart graph plot",
    "info information details metadata",
    "url link",
    "merge combine join",
    "copy duplicate clone",
)


class Ranking:
    """Each document is a sequence of texts, one for each of `weights`."""

    def __init__(self, documents: Sequence[Sequence[str]], weights: Sequence[float]) -> None:
        self._size = len(documents)
        self._postings: dict[str, dict[int, float]] = {}
        for weight, texts in zip(weights, zip(*documents, strict=True), strict=True):
            counts = [Counter(terms(text)) for text in texts]
            usual = sum(count.total() for count in counts) / self._size or 1
            for number, count in enumerate(counts):
                length = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * count.total() / usual
                for term, times in count.items():
                    posting = self._postings.setdefault(term, {})
                    posting[number] = posting.get(number, 0) + weight * times / length
        self._synonyms = {term: group for group in map(terms, _SYNONYMS) for term in group}

    def rank(self, query: str) -> list[int]:
        """The positions of the documents that match at all, best first."""
        totals: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms(query)):
            best = self._scores(term)
            for related in self._related(term):
                for number, score in self._scores(related).items():
                    best[number] = max(best.get(number, 0), _RELATED_WEIGHT * score)
            for number, score in best.items():
                totals[number] += score
        return sorted(totals, key=lambda number: (-totals[number], number))

    def _scores(self, term: str) -> dict[int, float]:
        posting = self._postings.get(term, {})
        rarity = math.log(1 + (self._size - len(posting) + 0.5) / (len(posting) + 0.5))
        return {number: rarity * tf / (tf + _SATURATION) for number, tf in posting.items()}

    def _related(self, term: str) -> Iterable[str]:
        """Synonyms, and abbreviations either way: `repo` and `repository`."""
        yield from self._synonyms.get(term, ())
        if len(term) >= _SHORTEST_PREFIX and term.isalpha():
            yield from (term[:end] for end in range(_SHORTEST_PREFIX, len(term)))
            yield from (known for known in self._postings if known.startswith(term))


def words(text: str) -> list[str]:
    """Lowercase words, with `snake_case` and `camelCase` split and stop words left out."""
    found = []
    spaced = _CAMEL_BREAK.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    for run, word in _WORD.findall(spaced):
        if run:  # with no spaces to go by, each pair of characters stands for a word
            found += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
        elif not _STOP_WORDS.fullmatch(word):
            found.append(word)
    return found


def terms(text: str) -> list[str]:
    # `GitHub` must also match `github`, so a camel-case word counts whole as well as in parts.
    whole = [word.lower() for word in re.findall(r"\b[A-Za-z][a-z]+(?:[A-Z][a-z]+)+\b", text)]
    return [_stem(word[:40]) for word in words(text) + whole]


@lru_cache(maxsize=2**15)
def _stem(word: str) -> str:
    import snowballstemmer

    # A stemmer keeps state while it works, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))
