"""Finding what will confuse a model in a set of tools."""

from earnest.lint._finding import Finding
from earnest.lint._linter import Report, lint

__all__ = ["Finding", "Report", "lint"]
