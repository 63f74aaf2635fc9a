"""Ready-made tools. An agent has none of them unless you give them to it."""

from earnest.toolbox._ask import ask_user
from earnest.toolbox._reader import PageReader
from earnest.toolbox._search import WebSearch

__all__ = ["PageReader", "WebSearch", "ask_user", "web_search"]

web_search: WebSearch


def __getattr__(name: str) -> WebSearch:
    # Made on first use, since it needs the `web` extra and `ask_user` does not.
    if name != "web_search":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    made = globals()[name] = WebSearch()
    return made
