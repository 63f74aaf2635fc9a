import json
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
SHOP = [sys.executable, str(HERE / "shop_server.py")]


def entry(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": f"Do {name}.", "inputSchema": schema}


def plain_server(folder, tools, **script):
    """The `mcpServers` entry of a server that plays a script."""
    path = folder / f"script{len(list(folder.iterdir()))}.json"
    path.write_text(json.dumps({"tools": tools, **script}))
    return {"command": sys.executable, "args": [str(HERE / "plain_server.py"), str(path)]}


def by_name(tools):
    return SimpleNamespace(**{tool.name: tool for tool in tools})


def replies(*programs):
    return [f"```python\n{program}\n```" for program in programs]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def refusing_socket():
    """Holds a loopback port on which nothing listens."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder
