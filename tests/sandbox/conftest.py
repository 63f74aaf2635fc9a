import pytest

from earnest import Policy, Sandbox


@pytest.fixture
def sandbox():
    """Makes sandboxes, taking policy settings as keywords, and closes them afterwards."""
    made = []

    def make(tools=(), *, preload=(), approver=None, **settings):
        made.append(Sandbox(Policy(**settings), tools, preload=preload, approver=approver))
        return made[-1]

    yield make
    for box in made:
        box.close()


@pytest.fixture
def box(sandbox):
    return sandbox()
