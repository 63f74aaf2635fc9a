"""Classes made here to stand in for ones that exist on the other side of the boundary."""

import copyreg
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from earnest_guest.values._format import require

MAX_NAME = 200
_KEPT_BYTES = 2**20
_LEAST_BYTES = 2**11
_numbers = count()


class StandIns:
    """One class for each key, for as long as it is in use or among the most recent."""

    def __init__(self, metaclass: type) -> None:
        self._alive: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._recent: OrderedDict[str, int] = OrderedDict()  # a class's module, and its size
        self._kept = 0
        self._renew_lock()
        if hasattr(os, "register_at_fork"):  # the thread that held it may not be in the child
            os.register_at_fork(after_in_child=self._renew_lock)
        copyreg.pickle(metaclass, _reduce_class)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def get(
        self, key: Hashable, make: Callable[[], Any], recipe: tuple[Any, ...], size: int = 0
    ) -> Any:
        """`recipe` is a function and its arguments, which find the class again in any process.

        `size` is that of the class's description, in bytes.
        """
        with self._lock:
            if (made := self._alive.get(key)) is None:
                made = self._alive[key] = make()
                made.__recipe__ = recipe
                made.__module__ = f"{__name__}_{next(_numbers)}"
            if made.__module__ in self._recent:
                self._recent.move_to_end(made.__module__)
            else:
                self._keep(made, max(size, _LEAST_BYTES))
            return made

    def _keep(self, made: type, size: int) -> None:
        # cloudpickle copies a class that it cannot find in its module, and a copy would be a
        # different class. One that it finds is left to `_reduce_class`.
        module = sys.modules[made.__module__] = ModuleType(made.__module__)
        vars(module).setdefault(made.__qualname__, made)
        self._recent[made.__module__] = size
        self._kept += size
        while self._kept > _KEPT_BYTES:
            name, size = self._recent.popitem(last=False)
            self._kept -= size
            sys.modules.pop(name, None)


def _reduce_class(made: type) -> Any:
    return vars(made).get("__recipe__") or made.__qualname__


def require_name(name: object) -> None:
    usable = type(name) is str and 0 < len(name) <= MAX_NAME and name.isprintable()
    require(usable, f"A class or member name must be 1 to {MAX_NAME} printable characters.")


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
