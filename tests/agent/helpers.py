import time

from earnest import CodeAgent
from earnest.testing import ScriptedModel


def py(code):
    return f"```python\n{code}\n```"


def scripted(*steps, **options):
    """A model whose replies are these pieces of code. Anything but text is passed as it is."""
    return ScriptedModel([py(s) if isinstance(s, str) else s for s in steps], **options)


def prose(text):
    return (text, "stop")


def run_script(*steps, **settings):
    model = scripted(*steps)
    return CodeAgent(model, **settings).run("Do the task."), model


def told(model, request=-1):
    """The last message of a request."""
    return model.requests[request][-1].text


def seen(model, request=-1):
    """All that a request held."""
    return "\n".join(message.text for message in model.requests[request])


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.005)
