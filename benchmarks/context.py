"""What the loop sends and costs: characters beside smolagents, overhead by step, and a store.

Every model here is scripted, so these figures describe the frameworks and not any model.
"""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import smolagents

from earnest import Budget, CodeAgent, Usage
from earnest.models import Reply, Request
from earnest.testing import ScriptedModel

TASK = "Read the report page by page, and count its pages."
STEPS = 25
PAGE_CHARACTERS = 2_900
DUMP_AT = 13
ROUNDS = 5


def read_page(number: int) -> str:
    """Read one page of the report.

    Args:
        number: The page, from 1.
    """
    line = f"Page {number} says that sales in the northern region rose again this quarter.\n"
    return (line * 100)[:PAGE_CHARACTERS]


def dump_log() -> str:
    """Read the whole server log."""
    return ("GET /reports/quarterly 200 served from the cache\n" * 50_000)[:2_000_000]


def job(dump: str) -> list[str]:
    steps = [f"print(read_page({number}))" for number in range(1, STEPS)]
    steps[DUMP_AT - 1] = dump
    return [*steps, f"final_answer({STEPS - 2})"]


def fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def earnest_requests(steps: list[str]) -> list[str]:
    model = ScriptedModel(map(fenced, steps))
    agent = CodeAgent(model, [read_page, dump_log], budget=Budget(steps=STEPS + 5))
    assert agent.run(TASK).answer == STEPS - 2
    return ["".join(message.text for message in request) for request in model.requests]


def smolagents_requests(steps: list[str]) -> list[str]:
    requests = []

    class Scripted(smolagents.Model):
        def generate(self, messages, **_):
            requests.append("".join(part["text"] for m in messages for part in m.content))
            code = steps[len(requests) - 1]
            return smolagents.ChatMessage(role="assistant", content=f"<code>\n{code}\n</code>")

    tools = [smolagents.tool(read_page), smolagents.tool(dump_log)]
    agent = smolagents.CodeAgent(tools, Scripted(), max_steps=STEPS + 5, verbosity_level=-1)
    assert agent.run(TASK) == STEPS - 2
    return requests


def step_times(steps: list[str], store: Path | None = None) -> list[float]:
    """Milliseconds from each request to the next. The model itself takes none."""
    model = Instant([*steps, "final_answer(1)"])
    assert CodeAgent(model, budget=Budget(steps=None), store=store).run(TASK).answer == 1
    return [(later - earlier) * 1000 for earlier, later in itertools.pairwise(model.moments)]


class Instant:
    """`ScriptedModel` counts each request's tokens, which would be timed as the loop's work."""

    name = "instant"

    def __init__(self, steps: list[str]) -> None:
        self.moments: list[float] = []
        self._replies = map(fenced, steps)

    def complete(self, request: Request) -> Reply:
        self.moments.append(time.perf_counter())
        return Reply(next(self._replies), usage=Usage(requests=1, input_tokens=1, output_tokens=1))


def characters() -> None:
    print(f"| {STEPS} steps; the 2 MB result of step {DUMP_AT} is | Earnest | smolagents | Ratio |")
    print("|---|---|---|---|")
    uses = {"printed": "print(dump_log())", "kept in a variable": "log = dump_log()\nlen(log)"}
    for use, code in uses.items():
        ours, theirs = earnest_requests(job(code)), smolagents_requests(job(code))
        for label, measure in (("characters sent", sum), ("largest request", max)):
            a, b = measure(map(len, ours)), measure(map(len, theirs))
            print(f"| {use}: {label} | {a:,} | {b:,} | {a / b:.2f} |")


def overhead(folder: Path) -> None:
    print("\n| Mean time of a step that prints 2,900 characters | Steps 10-59 | 451-500 | Ratio |")
    print("|---|---|---|---|")
    steps = [f"print({number}, 'some words ' * 263)" for number in range(500)]
    for label, store in (("no store", None), ("with a store", folder / "long.db")):
        runs = [step_times(steps, store) for _ in range(3)]
        early = statistics.median(statistics.mean(times[9:59]) for times in runs)
        late = statistics.median(statistics.mean(times[450:]) for times in runs)
        print(f"| {label} | {early:.2f} ms | {late:.2f} ms | {late / early:.2f} |")


def store_cost(folder: Path) -> None:
    print("\n| A trivial step | No store | With a store | More |\n|---|---|---|---|")
    steps = [f"x = {number}" for number in range(200)]
    bare, stored = [], []
    for _ in range(ROUNDS):
        bare += step_times(steps)[5:]
        stored += step_times(steps, folder / "trivial.db")[5:]
    for label, measure in (("median", statistics.median), ("mean", statistics.mean)):
        a, b = measure(bare), measure(stored)
        print(f"| {label} | {a:.2f} ms | {b:.2f} ms | {b - a:.2f} ms |")


if __name__ == "__main__":
    characters()
    with tempfile.TemporaryDirectory() as temporary:
        overhead(Path(temporary))
        store_cost(Path(temporary))
