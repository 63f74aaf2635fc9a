"""Which paths a sandbox may read and write. The kernel enforces this; both sides explain by it."""

from collections.abc import Iterable


class Grants:
    def __init__(self, read: Iterable[str], write: Iterable[str]) -> None:
        """Paths are absolute, with symlinks resolved. Writing implies reading."""
        self._write = tuple(path.rstrip("/") + "/" for path in write)
        self._read = self._write + tuple(path.rstrip("/") + "/" for path in read)

    def allow(self, operation: str, path: str) -> bool:
        return (path + "/").startswith(self._read if operation == "read" else self._write)
