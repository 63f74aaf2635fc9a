"""`multiprocessing` without /dev/shm, which all of the machine's processes share.

The parts that cannot work would fail in a child process, and show here only as a broken pipe or
an `EOFError`. So they are refused up front, with the cause.
"""

import ctypes
import mmap
import os
from types import ModuleType
from typing import Any

from earnest_guest.attempts import deny
from earnest_guest.kernel.libc import libc
from earnest_guest.wire import Attempt

_SEMAPHORE_BYTES = 256
_NOT_FORKED = Attempt("use", "a multiprocessing start method other than fork")


def patch_semaphores(module: ModuleType) -> None:
    """Keep each semaphore in shared memory of our own: CPython needs only its address."""
    native = module.SemLock

    class SemLock(native):  # type: ignore[misc, valid-type]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if not unlink:
                deny(_NOT_FORKED)
            memory = mmap.mmap(-1, _SEMAPHORE_BYTES)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if libc.sem_init(ctypes.c_void_p(address), 1, value):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            semaphore = cls._rebuild(address, kind, maxvalue, None)
            semaphore._memory = memory
            return semaphore

    vars(module)["SemLock"] = SemLock


def patch_heap(module: ModuleType) -> None:
    module.Arena._dir_candidates = []


def patch_start_method(module: ModuleType) -> None:
    """The other methods start a new interpreter, which would not have the steps' functions."""
    module._default_context._default_context = module._concrete_contexts["fork"]


def refuse_spawning(module: ModuleType) -> None:
    vars(module)["spawnv_passfds"] = lambda *_: deny(_NOT_FORKED)


def refuse_managers(module: ModuleType) -> None:
    attempt = Attempt("use", "a multiprocessing Manager, which listens on a socket")
    module.BaseManager.start = lambda *_, **__: deny(attempt)


def refuse_shared_memory(module: ModuleType) -> None:
    attempt = Attempt("use", "shared memory in /dev/shm")
    vars(module)["shm_open"] = lambda *_, **__: deny(attempt)
