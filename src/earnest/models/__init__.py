"""Where replies come from: a provider's API, a model in this process, or your own class."""

from earnest.core._messages import Message, Reply
from earnest.models._load import load_model
from earnest.models._model import ContextLengthError, Model, ModelError, Request

__all__ = [
    "ContextLengthError",
    "Message",
    "Model",
    "ModelError",
    "Reply",
    "Request",
    "load_model",
]
