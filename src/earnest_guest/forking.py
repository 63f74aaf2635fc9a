"""Forking for Earnest's own ends, which the code should not notice."""

import os
import sys
import warnings


def quiet_fork() -> int:
    """`os.fork`, without its warning about threads and without reseeding `random`."""
    random = sys.modules.get("random")
    state = random.getstate() if hasattr(random, "getstate") and random else None
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if random and state and pid == 0:
        random.setstate(state)
    return pid
