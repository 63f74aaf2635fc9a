"""smolagents' tools in Earnest's own agent."""

import PIL.Image
import smolagents

from earnest import CodeAgent
from earnest.testing import ScriptedModel
from tests.smolagents_bridge.helpers import Till, shout


def script(*steps):
    return ScriptedModel([f"```python\n{code}\n```" for code in steps])


def test_they_are_described_validated_and_called():
    till = Till()
    model = script("ring_up('lots')", "final_answer([ring_up(2, count=3), shout('a', 2)])")
    run = CodeAgent(model=model, tools=[till, shout]).run("Go.")
    assert (run.answer, till.total) == ([6, "AA"], 6)
    assert run.steps[0].result.calls[0].status == "invalid"
    prompt = model.requests[0][0].text
    assert "def ring_up(" in prompt
    assert "price: float" in prompt
    assert "How many were sold." in prompt


def test_an_image_arrives_as_an_image():
    @smolagents.tool
    def draw() -> PIL.Image.Image:
        """Draw a red square."""
        return smolagents.AgentImage(PIL.Image.new("RGB", (4, 4), "red"))

    model = script("final_answer(draw().getpixel((0, 0)))")
    assert CodeAgent(model=model, tools=[draw]).run("Go.").answer == (255, 0, 0)
