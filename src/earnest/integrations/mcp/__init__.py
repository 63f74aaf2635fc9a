"""The tools of MCP servers, as functions that a model's code can call."""

from importlib.util import find_spec

from earnest.core._errors import UsageError

if find_spec("mcp") is None:
    raise UsageError('MCP needs the `mcp` extra: run `pip install ".[mcp]"` in a clone of Earnest.')

from earnest.integrations.mcp._client import MCPTools, list_tools
from earnest.integrations.mcp._errors import MCPServerError, MCPToolError

__all__ = ["MCPServerError", "MCPToolError", "MCPTools", "list_tools"]
