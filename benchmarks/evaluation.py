"""Tasks a second and peak memory of a batch, with a scripted model and three steps a task.

Each size runs in a fresh process, from reading the file to the doctor's findings, with a real
sandbox for each task and every event stored. Sizes may be given as arguments.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from earnest import CodeAgent
from earnest.evaluation import evaluate
from earnest.models import Reply

SIZES = (1_000, 10_000)


class ThreeSteps:
    """Unlike `ScriptedModel` it keeps no requests, which would be measured as our memory."""

    name = "scripted"

    def complete(self, request):
        number = request.messages[1].text.partition("Double ")[2].partition(".")[0]
        step = sum(message.role == "assistant" for message in request.messages)
        code = (f"n = {number}", "doubled = 2 * n\nprint(doubled)", "final_answer(doubled)")[step]
        return Reply(f"```python\n{code}\n```")


def measure(size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tasks.jsonl")
        with path.open("w") as file:
            for n in range(size):
                print(json.dumps({"task": f"Double {n}.", "answer": 2 * n}), file=file)
        started = time.perf_counter()
        report = evaluate(CodeAgent(ThreeSteps()), path, store=Path(folder, "runs.db"))
        report.findings()
        seconds = time.perf_counter() - started
    assert (report.correct, report.steps) == (size, 3 * size), report
    own = resource.getrusage(resource.RUSAGE_SELF)
    cpu = (own.ru_utime + own.ru_stime) / size * 1000
    print(f"| {size:,} | {size / seconds:.0f} | {cpu:.1f} | {own.ru_maxrss / 1024:.0f} |")


def main(sizes):
    print("| Tasks | Tasks a second | Host CPU a task (ms) | Host's peak memory (MiB) |")
    print("|--:|--:|--:|--:|", flush=True)
    for size in sizes:
        subprocess.run([sys.executable, __file__, "--one", str(size)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(int(sys.argv[2]))
    else:
        main(sys.argv[1:] or SIZES)
