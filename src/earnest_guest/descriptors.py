"""What happens to the code's open descriptors across a checkpoint.

A fork shares each descriptor with its parent: offsets, locks, and the ends of pipes. So the paused
copy lets go of them at once, and on a restore each file is either put back exactly or closed.
"""

import contextlib
import ctypes
import fcntl
import gc
import io
import os
import select
import socket
import stat
import struct
from typing import NamedTuple

from earnest_guest.kernel.confine import MAX_DESCRIPTORS
from earnest_guest.kernel.libc import libc

_POLL_ENTRY = struct.Struct("ihh")
_EVERY = b"".join(_POLL_ENTRY.pack(number, 0, 0) for number in range(MAX_DESCRIPTORS))
_FLOCK = struct.Struct("hhqqi4x")
_F_OFD_GETLK = 36
_SQLITE_HEADER = b"SQLite format 3\0"


class Open(NamedTuple):
    number: int
    status: os.stat_result
    flags: int
    offset: int


class Scanner:
    """Lists the descriptors that code has opened, in a few microseconds when there are none."""

    def __init__(self, *, linux: bool) -> None:
        self._linux = linux
        self._entries = ctypes.create_string_buffer(_EVERY, len(_EVERY))
        self._poll = libc.poll
        self._ours = self._open_numbers()

    def scan(self) -> list[Open]:
        found = []
        for number in self._open_numbers() - self._ours:
            with contextlib.suppress(OSError):
                status = os.fstat(number)
                offset = os.lseek(number, 0, os.SEEK_CUR) if stat.S_ISREG(status.st_mode) else 0
                found.append(Open(number, status, fcntl.fcntl(number, fcntl.F_GETFL), offset))
        return found

    def _open_numbers(self) -> set[int]:
        if not self._linux or self._poll(self._entries, MAX_DESCRIPTORS, 0) < 0:
            return {number for number in range(MAX_DESCRIPTORS) if _is_open(number)}
        # /proc cannot be listed from inside, but `poll` marks each closed descriptor.
        marks = self._entries.raw[6 :: _POLL_ENTRY.size].translate(_IS_OPEN)
        numbers, number = set(), -1
        while (number := marks.find(1, number + 1)) >= 0:
            numbers.add(number)
        return numbers


_IS_OPEN = bytes(not mark & select.POLLNVAL for mark in range(256))


def _is_open(number: int) -> bool:
    try:
        os.fstat(number)
    except OSError:
        return False
    return True


def holds_lock(opened: list[Open]) -> bool:
    """Whether a file is locked, as in an open SQLite transaction. A fork does not inherit that."""
    query = _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)
    for file in opened:
        if stat.S_ISREG(file.status.st_mode):
            try:
                kind, _, _, _, holder = _FLOCK.unpack(fcntl.fcntl(file.number, _F_OFD_GETLK, query))
            except OSError:
                return True
            # The kernel shows one holder only, so with any lock there we may be among them.
            if kind != fcntl.F_UNLCK and holder:
                return True
    return False


def detach(opened: list[Open]) -> None:
    """In the paused copy: hold nothing that the running code could wait on."""
    for file in opened:
        mode = file.status.st_mode
        if stat.S_ISREG(mode):
            with contextlib.suppress(OSError):
                keep = os.O_ACCMODE | os.O_APPEND
                _replace(file.number, os.open(f"/proc/self/fd/{file.number}", file.flags & keep))
        elif not stat.S_ISCHR(mode) and not stat.S_ISDIR(mode):
            _disable(file.number)


def restore(opened: list[Open]) -> list[int]:
    """Put files back where they were, and return the descriptors that could not be."""
    lost = []
    for file in opened:
        mode = file.status.st_mode
        if stat.S_ISREG(mode) and _is_usable(file):
            os.lseek(file.number, file.offset, os.SEEK_SET)
        elif not stat.S_ISCHR(mode) and not stat.S_ISDIR(mode):
            _disable(file.number)
            lost.append(file.number)
    return lost


def flush_files(opened: list[Open]) -> None:
    """Write out what file objects still hold, as CPython does when it exits."""
    writable = (file for file in opened if file.flags & os.O_ACCMODE != os.O_RDONLY)
    numbers = {file.number for file in writable if stat.S_ISREG(file.status.st_mode)}
    for item in gc.get_objects() if numbers else ():
        if issubclass(type(item), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                if item.fileno() in numbers:
                    item.flush()


def close_objects(numbers: list[int]) -> list[str]:
    """Close the files and sockets on these descriptors, so that using one is a clear error."""
    names = set()
    for item in gc.get_objects() if numbers else ():
        with contextlib.suppress(OSError, ValueError):
            if type(item) is io.FileIO and item.fileno() in numbers:
                names.add(item.name if isinstance(item.name, str) else "a pipe or unnamed file")
                item.close()  # beneath any buffer, whose bytes may already have been written
            elif issubclass(type(item), socket.SocketType) and item.fileno() in numbers:
                names.add("a socket")
                item.close()
    return sorted(names) or (["a pipe or raw descriptor"] if numbers else [])


def _is_usable(file: Open) -> bool:
    now, then = os.fstat(file.number), file.status
    if (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns):
        return True
    # SQLite, holding no lock, checks for others' changes and for a hot journal by itself.
    readable = file.flags & os.O_ACCMODE != os.O_WRONLY
    return readable and os.pread(file.number, len(_SQLITE_HEADER), 0) == _SQLITE_HEADER


def _disable(number: int) -> None:
    """Make reads and writes fail, while keeping the number from being reused."""
    _replace(number, os.open(os.devnull, getattr(os, "O_PATH", os.O_RDONLY)))


def _replace(number: int, replacement: int) -> None:
    os.dup2(replacement, number, inheritable=False)
    os.close(replacement)
