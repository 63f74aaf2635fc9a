"""Real CPython, confined by the kernel."""

from earnest.sandbox._sandbox import Sandbox

__all__ = ["Sandbox"]
