"""A manager that hands real values to a sub-agent, under one budget.

EARNEST_MODEL=openai:NAME python examples/manager.py
"""

from dataclasses import dataclass

from earnest import Budget, CodeAgent, Run
from earnest.events import Event, StepFinished

TASK = "Which service has the worse 95th percentile of response time, and what is it?"


@dataclass
class Spread:
    median: float
    p95: float


def response_times() -> dict[str, list[float]]:
    """Yesterday's response times in milliseconds, by service."""
    return {
        "search": [40.0 + number % 20 for number in range(2000)],
        "checkout": [900.0 if number % 10 == 0 else 30.0 for number in range(2000)],
    }


def show(event: Event) -> None:
    if isinstance(event, StepFinished):
        print(f"{'    ' * event.depth}step {event.step.number}: {event.step.code!r}")


def main(model=None) -> Run:
    statistician = CodeAgent(model, instructions="Use the statistics module.").as_tool(
        name="statistician",
        description="Work out the median and the 95th percentile of a list of numbers.",
        output_type=Spread,
    )
    manager = CodeAgent(
        model,
        tools=[response_times, statistician],
        name="manager",
        instructions="Leave all statistics to the statistician.",
        budget=Budget(steps=12),
        listeners=[show],
    )
    run = manager.run(TASK, output_type=str)
    print(run.answer)
    return run


if __name__ == "__main__":
    main()
