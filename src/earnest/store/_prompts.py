"""A prompt as its difference from the run's previous one, so that history is stored once.

The stored form is a list of new messages and of `[start, stop]` slices of the previous prompt.
"""

from typing import Any

from earnest.core._messages import Message
from earnest.store._format import MESSAGE
from earnest.store._values import Sink, Source

Prompt = tuple[Message, ...]


def write_prompt(prompt: Prompt, previous: Prompt, sink: Sink) -> list[Any]:
    if previous and prompt[: len(previous)] == previous:
        return [[0, len(previous)], *(MESSAGE.write(new, sink) for new in prompt[len(previous) :])]
    places = {message: place for place, message in reversed(list(enumerate(previous)))}
    parts: list[Any] = []
    following = len(previous)  # the place that would extend the latest slice
    for message in prompt:
        if following < len(previous) and previous[following] == message:
            following = parts[-1][1] = following + 1
        elif (place := places.get(message)) is not None:
            following = place + 1
            parts.append([place, following])
        else:
            following = len(previous)
            parts.append(MESSAGE.write(message, sink))
    return parts


def read_prompt(parts: list[Any], previous: Prompt, source: Source) -> Prompt:
    prompt: list[Message] = []
    for part in parts:
        prompt += previous[slice(*part)] if type(part) is list else [MESSAGE.read(part, source)]
    return tuple(prompt)
