"""Run a smolagents agent's code in Earnest's sandbox, and record its runs for the doctor."""

from importlib.util import find_spec

if not find_spec("smolagents"):
    raise ImportError(
        'This needs the `smolagents` extra: run pip install ".[smolagents]" in a clone of Earnest.'
    )

from earnest.integrations.smolagents._executor import SandboxExecutor
from earnest.integrations.smolagents._recorder import RunRecorder

__all__ = ["RunRecorder", "SandboxExecutor"]
