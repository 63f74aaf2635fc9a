"""CPython's own tests, run in plain CPython and in a sandbox with the default grants.

Usage: python benchmarks/cpython_suite.py [MODULE ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from earnest import Policy, Sandbox

MODULES = """
    grammar unpack augassign scope keywordonlyarg positional_only_arg named_expressions patma
    fstring generators yield_from coroutines asyncgen with exception_group except_star class super
    decorators property dict list set tuple range long float complex bytes iter sort enum
    dataclasses collections heapq bisect operator contextlib copy re textwrap csv fractions
    statistics struct base64 fileio glob
"""

PROGRAM = """
import io, json, unittest, warnings
warnings.simplefilter("ignore")
suite = unittest.defaultTestLoader.loadTestsFromName("test.test_{module}")
result = unittest.TextTestRunner(io.StringIO()).run(suite)
outcomes = {{test.id(): text for test, text in result.failures + result.errors}}
outcomes |= {{test.id(): "skipped" for test, _ in result.skipped}}
with open("outcomes.json", "w") as file:
    json.dump([result.testsRun, outcomes], file)
"""


def compare(module: str) -> tuple[int, dict[str, str]]:
    """How many tests ran, and for each that differs, the denial or else its last line."""
    program = PROGRAM.format(module=module)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-X", "utf8", "-c", program]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        expected_count, expected = json.loads(Path(folder, "outcomes.json").read_text())
    with Sandbox(Policy(step_timeout=280)) as box:
        result = box.run(program)
    assert result.failure is None, result.failure
    [file] = [file for file in result.output_files if file.name == "outcomes.json"]
    count, actual = json.loads(file.read_text())
    differences = {} if count == expected_count else {module: f"{count} of {expected_count} ran"}
    for test in sorted(expected.keys() | actual.keys()):
        ours, theirs = actual.get(test, "passed"), expected.get(test, "passed")
        if _verdict(ours) != _verdict(theirs):
            differences[test] = _cause(ours)
    return count, differences


def _verdict(outcome: str) -> str:
    return outcome if outcome in ("passed", "skipped") else "failed"


def _cause(outcome: str) -> str:
    if "PermissionError" in outcome:
        return "denied: runs a program" if "subprocess.py" in outcome else "denied"
    return outcome.strip().splitlines()[-1]


def main() -> None:
    modules = sys.argv[1:] or MODULES.split()
    total = 0
    print("| Test that differs | Why |\n|---|---|")
    for module in modules:
        count, differences = compare(module)
        total += count
        for test, cause in differences.items():
            print(f"| `{test.removeprefix('test.')}` | {cause} |", flush=True)
    print(f"\n{total:,} tests in {len(modules)} modules, on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    main()
