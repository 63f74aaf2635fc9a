"""A real MCP server on the SDK's high-level API: stdio, or `http` or `sse` on a free port."""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
meeting = asyncio.Barrier(3)


class Order(BaseModel):
    id: int
    total: float


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="get-order")
def get_order(id: int) -> Order:
    """One order, by its id."""
    if id < 0:
        raise ToolError(f"there is no order {id}")
    return Order(id=id, total=9.5)


@server.tool(name="import")
def import_orders(count: int) -> list[Order]:
    """Import orders."""
    return [Order(id=number, total=1) for number in range(count)]


@server.tool(structured_output=False)
def echo(value: Any):
    """The repr of a value."""
    return repr(value)


@server.tool(structured_output=False)
def photo(size: int, caption: str = ""):
    """A picture."""
    image = Image(data=b"\x89PNG" + b"x" * size, format="png")
    return [caption, image] if caption else image


@server.tool()
def process() -> dict[str, Any]:
    """This server's process id and environment."""
    return {"pid": os.getpid(), "env": dict(os.environ)}


@server.tool()
async def hang(folder: str) -> None:
    """Wait to be cancelled, and leave a file at each end of the wait."""
    Path(folder, "started").touch()
    try:
        await asyncio.sleep(600)
    finally:
        Path(folder, "cancelled").touch()


@server.tool()
async def meet() -> int:
    """Return once three calls are here at once."""
    return await meeting.wait()


@server.tool()
def die() -> None:
    """Exit."""
    print("fatal: bad key", os.environ.get("SHOP_KEY"), file=sys.stderr, flush=True)
    os._exit(3)


def serve_http(transport):
    import uvicorn
    from starlette.responses import Response

    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        known = (b"authorization", b"Bearer letmein-123") in scope.get("headers", ())
        chosen = app if known or scope.get("query_string") != b"guarded" else Response("", 401)
        await chosen(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http(sys.argv[1]) if sys.argv[1:] else server.run()
