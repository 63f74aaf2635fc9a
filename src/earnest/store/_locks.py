"""Which runs are alive.

Whoever writes a run holds a kernel lock on one byte of a file beside the store. Unlike a recorded
process id, a lock cannot outlive its process, so reused ids, zombies, reboots and containers need
no special care. These are open-file-description locks, so they also exclude other threads.
"""

import fcntl
import hashlib
import os
import struct
import threading
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid

_held: set["RunLock"] = set()
_held_guard = threading.RLock()


def _request(kind: int, run_id: str) -> bytes:
    digest = hashlib.blake2b(run_id.encode(errors="surrogatepass"), digest_size=7).digest()
    return _FLOCK.pack(kind, os.SEEK_SET, int.from_bytes(digest), 1, 0)


class RunLock:
    """The sole right to write one run. Raises `BlockingIOError` if another has it."""

    def __init__(self, path: Path, run_id: str) -> None:
        self._run_id = run_id
        with _held_guard:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, _request(fcntl.F_WRLCK, run_id))
            except BaseException:
                os.close(self._descriptor)
                raise
            _held.add(self)

    def release(self) -> None:
        with _held_guard:
            if self in _held:
                _held.remove(self)
                # Closing is not enough: a child between fork and exec shares the descriptor.
                unlock = _request(fcntl.F_UNLCK, self._run_id)
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, unlock)
                os.close(self._descriptor)


def is_locked(path: Path, run_id: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _request(fcntl.F_WRLCK, run_id))
    finally:
        os.close(descriptor)
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _disown_in_child() -> None:
    """A forked child must not keep its dead parent's runs looking alive."""
    while _held:
        os.close(_held.pop()._descriptor)
    _held_guard.release()


os.register_at_fork(
    before=_held_guard.acquire, after_in_parent=_held_guard.release, after_in_child=_disown_in_child
)
