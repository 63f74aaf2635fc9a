"""How often three executors agree with CPython: python benchmarks/conformance.py [PROGRAMS]"""

import platform
import sys
import time
from importlib.metadata import version

from earnest.conformance import Verdict, fuzz

SEED = 1
TARGETS = {"earnest": "earnest", "smolagents": "smolagents", "monty": "pydantic-monty"}


def main(programs: int = 2_000) -> None:
    print(f"{programs:,} programs, seed {SEED}, CPython {platform.python_version()}\n")
    verdicts = [verdict.label.capitalize() for verdict in reversed(Verdict)]
    header = ["Executor", "Agrees", *verdicts, "Causes", "Seconds"]
    print("|", " | ".join(header), "|")
    print("|---" + "|---:" * (len(header) - 1) + "|")
    for target, package in TARGETS.items():
        started = time.perf_counter()
        report = fuzz(target, seed=SEED, programs=programs)
        row = [
            f"{package} {version(package)}",
            f"{report.agreed:,} ({report.agreed / report.compared:.1%})",
            *(f"{report.differed[verdict]:,}" for verdict in reversed(Verdict)),
            str(len(report.findings)),
            f"{time.perf_counter() - started:.0f}",
        ]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
