import contextlib

import pytest

from earnest.integrations.smolagents import SandboxExecutor
from tests.smolagents_bridge.helpers import code_agent


@pytest.fixture
def sandboxed():
    """Makes a real smolagents agent on our executor."""
    with contextlib.ExitStack() as agents:

        def make(*replies, policy=None, **options):
            agent = code_agent(*replies, executor=SandboxExecutor(policy), **options)
            return agents.enter_context(agent)

        yield make
