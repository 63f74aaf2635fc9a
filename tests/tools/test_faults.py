import types
import warnings

import pytest

from earnest import CodeAgent, tool
from earnest.testing import ScriptedModel
from earnest.tools import ToolWarning
from earnest.tools._modules import module_tools


def build(*tools):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CodeAgent(model=ScriptedModel([]), tools=tools)
    return [warning for warning in caught if warning.category is ToolWarning]


def test_certain_faults_give_one_warning_at_the_users_line():
    def stale(name: str):
        """Greet.

        Args:
            user: Whom.
        """

    tools = tool(lambda: 1, name="bare"), tool(stale, name="sum")
    (warning,) = build(*tools)
    assert warning.filename == __file__
    for fault in ("`bare` has no description", "hides Python's own `sum`", "documents `user`"):
        assert fault in str(warning.message)
    assert not build(*tools)


@pytest.mark.parametrize(
    "made",
    [
        tool(lambda x: x, name="process", description="Processes data."),
        tool(lambda: 1, name="bare", lint_ignore=["vague-description"]),
        tool(lambda **k: 1, name="f", description="Go.\n\nArgs:\n    speed: How fast."),
    ],
)
def test_doubtful_and_silenced_faults_give_none(made):
    assert not build(made)


def test_a_module_does_not_offer_a_guarded_function_bare():
    module = types.ModuleType("shop")
    source = """
from os.path import join
from earnest import tool
def refund(): ...
def price(): ...
def _private(): ...
def main(): ...
guarded = tool(refund, requires_approval=True)
"""
    exec(source, vars(module))
    assert module_tools(module) == [module.price, module.guarded]
