"""The agent: a model writes Python, a sandbox runs it, and the loop keeps both within bounds."""

from earnest.agent._agent import CodeAgent
from earnest.agent._conversation import Conversation

__all__ = ["CodeAgent", "Conversation"]
