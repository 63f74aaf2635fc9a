from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One fault in one tool, or in two that clash."""

    rule: str
    tools: tuple[str, ...]
    message: str
    fix: str
    location: str
    """Where the first tool is defined: `file.py:12`, a JSON file or a server."""

    def __str__(self) -> str:
        return f"{self.location}: {self.rule}: {self.message}\n    Fix: {self.fix}"
