"""Removing secrets, email addresses and home folders from text that is to be published."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_NAME = (
    r"(?:(?:api|access|private|secret|account|license|signing|encryption|subscription)[_-]?key"
    r"|secret|token|passw(?:or)?d|pwd|passphrase|(?<=_)pass|credentials?)"
)
_LABEL = rf"(?:{_NAME}|authorization|cookie)"
_KEY_SHAPES = (
    r"[sprw]k[-_](?:live|test|proj|ant|or)[-_][\w-]{8,}|sk-[\w-]{12,}",
    r"(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|pypi-|gsk_|xai-|tvly-|whsec_|r8_)(?=[\w-]{16})"
    r"[a-z_-]*[A-Z0-9][\w-]*|(?:gh[pousr]|hf)_[a-z]{20,}",
    r"xox[a-z]-[\w-]{8,}|(?:AKIA|ASIA)[A-Z0-9]{12,}|AIza[\w-]{20,}|ya29\.[\w.-]{16,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*",
    r"(?:bot)?\d{8,10}:AA[\w-]{30,}",
)
# In each pattern the group `it` is what goes; the rest of a match is context, and stays.
_SECRETS = (
    r"(?s)(?P<it>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z))",
    r"://[^\s/:@\[]*:(?!\d+/)(?P<it>[^\s'\"]{1,200})@",
    r"://(?P<it>[\w.~%-]{16,})@",
    r"(?<![\w-])(?:-u|--user)[ =]['\"]?[\w.@-]+:(?!\[redacted)(?P<it>[^\s'\"]+)",
    r"(?i)hooks\.slack\.com/services/(?P<it>[\w/]+)",
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?P<it>{'|'.join(_KEY_SHAPES)})",
    # Headers and query strings.
    r"(?i)\bauthorization['\"]?\]? ?[:=] ?[bf]?['\"]?(?:(?:bearer|basic|token) +)?"
    r"(?P<it>[\w.~+/=-]{8,})",
    r"(?i)\bbearer +(?=[a-z]*[\d._-]\w|\w{20})(?P<it>[\w.~+/=-]{8,})",
    r"(?i)\bcookie['\"]?: *b?['\"]?(?P<it>[\w.-]+=[^'\"\n`]+)",
    r"(?i)[?&](?:key|appid|sig|signature|auth|x-amz-signature)=(?P<it>[\w.~+/%=-]{8,})",
    # A value under a telling name: quoted, after `=`, or in prose if it has letters and digits.
    rf"(?im){_NAME}\\?['\"]?\]? *[:=] *b?\\?(['\"])(?!\1|\[redacted)(?P<it>.+?)(?:\\?\1|$)",
    rf"(?i)(?:\(b?['\"]|['\"]--)[\w-]{{0,40}}{_LABEL}['\"], *b?(['\"])(?!\1|\[redacted)"
    r"(?P<it>.+?)\1",
    rf"(?i)<[\w:-]{{0,40}}{_NAME}>(?!\[redacted)(?P<it>[^<>\n]+)</",
    r"(?i)passw(?:or)?d['\"]: *(?P<it>\d{4,})",
    r"(?i)passw(?:or)?d=(?P<it>[^\s'\"`(\[]+[(\[][^\s'\"`)\]]+)(?![^\s`])",
    rf"(?i){_NAME}: +(?P<it>[a-z]{{16,}})\b",
    rf"(?i){_NAME}=(?![\w.]*[(\[])(?P<it>[^\s'\"`&,;()\[\]]{{4,}})",
    r"(?i)passw(?:or)?d: +(?P<it>[^\s'\"`,;\[]{4,})",
    rf"(?i)(?:{_NAME}|\bkey)(?: is| provided)?[:= ]+['\"]?(?=[\w+/.-]{{0,99}}\d)"
    r"(?=[\d.-]*[a-z])(?P<it>[\w+/=!@#$%.-]{7,}[\w=!])",
    # A long run of both cases and digits, which no word or hex id is.
    r"(?<![\w+/])(?=[\w+/]*[a-z]\d)(?=[\w+/]*[A-Z]{2})(?!/)"
    r"(?P<it>[A-Za-z0-9+/]{32,}={0,2})",
)
_EMAIL = r"(?<![\w.+%-])(?P<it>[\w.+%-]+(?:@|%40)[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,})"
_HOMES = (
    r"(?i)(?P<it>\b[a-z]:[\\/]+Users[\\/]+(?:[\w. -]+(?=[\\/])|[\w.-]+))",
    r"(?P<it>/(?:home|Users)/[\w.@-]*\w|(?<![\w.])/root\b)",
)
_RULES = tuple(
    (kind, re.compile(pattern))
    for kind, patterns in {"secret": _SECRETS, "email": [_EMAIL], "home": _HOMES}.items()
    for pattern in patterns
)
_MARKS = {"secret": "[redacted secret]", "email": "[redacted email]", "home": "~"}


@dataclass(frozen=True, slots=True)
class Redaction:
    """Something that was removed."""

    kind: str
    """`secret`, `email` or `home`."""
    shown: str
    """What it was. Of a secret, only its first characters and its length."""
    count: int


class Redactor:
    """Call it on each text. It remembers what it removed."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._rules = _RULES
        if len((home := Path.home()).parts) > 2:
            self._rules += (("home", re.compile(rf"(?P<it>{re.escape(str(home))})\b")),)

    def __call__(self, text: str) -> str:
        # A secret known by its context in one place is a secret wherever else it stands.
        known = [found for kind, found in self._counts if kind == "secret" and len(found) >= 6]
        for kind, pattern in self._rules:
            text = self._remove(kind, pattern, text)
        for secret in known:
            text = self._remove("secret", re.compile(f"(?P<it>{re.escape(secret)})"), text)
        return text

    def learn(self, text: str) -> None:
        """Note the secrets in `text`, without counting them as removed."""
        before = self._counts.copy()
        self(text)
        self._counts = Counter({key: before[key] for key in self._counts})

    @property
    def removed(self) -> tuple[Redaction, ...]:
        return tuple(
            Redaction(kind, _hint(found) if kind == "secret" else found, count)
            for (kind, found), count in self._counts.items()
            if count
        )

    def _remove(self, kind: str, pattern: re.Pattern[str], text: str) -> str:
        def mark(match: re.Match[str]) -> str:
            self._counts[kind, match["it"]] += 1
            before, after = (
                text[match.start() : match.start("it")],
                text[match.end("it") : match.end()],
            )
            return before + _MARKS[kind] + after

        return pattern.sub(mark, text)


def _hint(secret: str) -> str:
    return f"{secret[: min(len(secret) // 5, 6)]}... ({len(secret)} characters)"
