"""What running a program came to."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Outcome:
    output: str | None = None
    """`None` where an executor that failed does not say what was printed first."""
    error_type: str | None = None
    message: str = ""
    stopped: Literal["hang", "crash"] | None = None
    """With `message`, how the executor itself failed."""

    def __str__(self) -> str:
        output = self.output or ""
        ending = ": ".join(filter(None, (self.stopped or self.error_type, self.message)))
        separator = "\n" if ending and output and not output.endswith("\n") else ""
        return output + separator + ending
