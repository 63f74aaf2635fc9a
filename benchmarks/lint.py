"""The linter's precision and recall on model-labelled cases, and its time on 1,000 tools.

Usage: python benchmarks/lint.py [FOLDER of tools/list results]

With a folder, its findings are counted too, and its tools are the ones that are timed.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from earnest.lint import lint

CASES = Path(__file__).parent.parent / "tests" / "lint" / "cases"
MODES = {"with the model": True, "words only": False}


def read_cases(part):
    lines = (CASES / f"{part}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def entries(case):
    """A case's tools as `tools/list` entries."""
    return [
        {
            "name": tool["name"],
            "description": tool["description"],
            "inputSchema": {
                "properties": {name: {"type": "string"} for name in tool["parameters"]},
                "required": tool["parameters"],
            },
        }
        for tool in case["tools"]
    ]


def score(cases, embeddings):
    """How many faults were found, how many findings there were, and how many faults."""
    outcomes = []
    for case in cases:
        report = lint(entries(case), embeddings=embeddings)
        if report.notes:
            raise RuntimeError(report.notes[0])
        outcomes.append((case["faulty"], any(f.rule == case["rule"] for f in report.findings)))
    faulty, flagged = zip(*outcomes, strict=True)
    return outcomes.count((True, True)), sum(flagged), sum(faulty)


def print_accuracy():
    print("| Cases | Rule | Mode | Precision | Recall |\n|---|---|---|---|---|")
    for part, rule, mode in itertools.product(
        ("unseen", "tuning"), ("vague-description", "overlap"), MODES
    ):
        cases = [case for case in read_cases(part) if case["rule"] == rule]
        right, flagged, faulty = score(cases, MODES[mode])
        print(
            f"| {len(cases)} {part} | {rule} | {mode} | {right / flagged:.2f} ({right}/{flagged}) "
            f"| {right / faulty:.2f} ({right}/{faulty}) |"
        )


def run_command(target, embeddings):
    flag = "--embeddings" if embeddings else "--no-embeddings"
    command = [sys.executable, "-m", "earnest", "lint", str(target), "--json", flag]
    started = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE).stdout
    return json.loads(output), time.perf_counter() - started


def print_speed(tools):
    # Each copy gets its own name and wording, so that no work can be reused.
    many = [
        tool
        | {
            "name": f"{tool['name']}_{number}",
            "description": f"Team {number}: {tool.get('description') or ''}",
        }
        for number, tool in zip(range(1000), itertools.cycle(tools))
    ]
    print("\n| `earnest lint` on 1,000 tools | Seconds, best of 3 |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tools.json")
        path.write_text(json.dumps({"tools": many}))
        for mode, embeddings in MODES.items():
            print(f"| {mode} | {min(run_command(path, embeddings)[1] for _ in range(3)):.1f} |")


def main():
    print_accuracy()
    tools = [entry for case in read_cases("tuning") for entry in entries(case)]
    if len(sys.argv) > 1:
        files = sorted(Path(sys.argv[1]).glob("*.json"))
        tools = [tool for file in files for tool in json.loads(file.read_bytes())["tools"]]
        print(f"\n| Rule | Findings in {len(tools)} tools |\n|---|---|")
        findings, _ = run_command(sys.argv[1], embeddings=True)
        for rule, count in Counter(finding["rule"] for finding in findings).most_common():
            print(f"| {rule} | {count} |")
    print_speed(tools)


if __name__ == "__main__":
    main()
