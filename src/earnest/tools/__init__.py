"""Your functions as the API that a model's code calls."""

from earnest.tools._faults import ToolWarning
from earnest.tools._tool import Tool, tool
from earnest.tools._validation import ToolArgumentError

__all__ = ["Tool", "ToolArgumentError", "ToolWarning", "tool"]
