"""What one decoding remembers, and the work that it may still do."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import thread_time
from typing import Any

from earnest_guest.values._format import DecodeError, require

MAX_CLASSES = 1_000
_SLOW_SECONDS = 2.0


class Context:
    """Most work is in proportion to a value's size. The rest shares one allowance of CPU time."""

    def __init__(self) -> None:
        self.enums: dict[int, Any] = {}
        self._classes: dict[Hashable, Any] = {}
        self._seconds = _SLOW_SECONDS

    def class_for(self, find: Callable[..., Any], *description: Hashable) -> Any:
        """`find(*description)`, which may make a class, and so is called only so often."""
        key = find, description
        if (found := self._classes.get(key)) is None:
            require(
                len(self._classes) < MAX_CLASSES, f"The value has over {MAX_CLASSES:,} classes."
            )
            with self.timed("many large classes"):
                found = self._classes[key] = find(*description)
        return found

    def allow(self, seconds: float) -> None:
        self._seconds += seconds

    @contextmanager
    def timed(self, what: str) -> Iterator[None]:
        """Charge a short piece of work to the allowance."""
        start = thread_time()
        yield
        self._seconds -= thread_time() - start
        if self._seconds < 0:
            raise DecodeError(f"The value takes too long to build: it holds {what}.")
