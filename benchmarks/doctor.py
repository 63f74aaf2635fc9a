"""How long the doctor and the pages take as runs grow.

    python benchmarks/doctor.py [smolagents_runs.jsonl]

The runs are generated: one in five has a fault, and no two programs are alike. With the path of a
log, its findings are listed too, and its runs are copied to 10,000 and timed.
"""

import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from earnest import Store
from earnest.doctor import diagnose
from tests.doctor.runs import denied, failed, prose, run, step, tool_fails, uses

SIZES = (2_500, 5_000, 10_000)


def generated(count):
    rng = random.Random(1)
    for n in range(count):
        work = [
            uses("search", f"result {n} " * 30, query=f"question {n}"),
            step(f"rows = [r for r in data if r.amount > {n}]\nprint(len(rows))", f"{n}\n"),
            step(f"total = sum(r.amount for r in rows) / {n}\nprint(round(total, 2))", "7.5\n"),
        ]
        faults = [
            [tool_fails("search", f"ConnectionError: request {n} failed", query=f"q{n}")] * 2,
            [failed(f"x = rows[{n} + {k}]['total']", "KeyError: 'total'") for k in range(3)],
            [failed(f"wiki({n})", "NameError: name 'wiki' is not defined")],
            [denied(f"open('/data/{n}.csv')", "read", f"/data/{n}.csv", "read")],
            [prose(f"It is {n}.")],
            [step(f"text = search('{n}')\nprint(text)", "x" * 12_000)],
            [step(f"def to_cents(s):\n    return round(float(s.strip('$').strip()) * 100) + {n}")],
        ]
        fault = rng.choice(faults) if n % 5 == 0 else []
        yield run(*fault, *work[: rng.randint(1, 3)], tools=["search"])


def copies(runs, count):
    for n in range(count):
        original = runs[n % len(runs)]
        steps = [replace(s, code=s.code and f"{s.code}\n# {n}") for s in original.steps]
        yield replace(original, id=f"copy{n}", steps=tuple(steps))


def command(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "earnest", *arguments], capture_output=True)
    assert done.returncode in (0, 1) and b"Traceback" not in done.stderr, done.stderr
    return time.perf_counter() - start


def measure(label, runs, folder, view=False):
    path = folder / f"{label}-{len(runs)}.db"
    with Store(path) as store:
        for one in runs:
            store.add(one)
    start = time.perf_counter()
    findings = diagnose(runs)
    alone = time.perf_counter() - start
    whole = command("doctor", "--store", path)
    pages = f"{command('view', '--no-open', '--store', path):.1f} s" if view else ""
    print(
        f"| {label} | {len(runs):,} | {len(findings)} | {alone:.2f} s | {whole:.2f} s | {pages} |"
    )


def main(folder):
    print("| Runs | Count | Findings | `diagnose` | `earnest doctor` | `earnest view` |")
    print("|---|---|---|---|---|---|")
    for size in SIZES:
        measure("generated", list(generated(size)), folder, view=size == SIZES[-1])
    if len(sys.argv) < 2:
        return
    command("import", sys.argv[1], "--store", folder / "log.db")
    with Store(folder / "log.db") as store:
        runs = list(store.runs())
    measure("copied", list(copies(runs, SIZES[-1])), folder)
    print(f"\n| Finding in the log's {len(runs)} runs | Runs | Tokens wasted |\n|---|---|---|")
    for finding in diagnose(runs):
        print(f"| {finding.summary} | {len(finding.runs)} | {finding.tokens_wasted:,} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
