import ast
import json
import os
import subprocess
import sys

from earnest.conformance._generator import generate

RUN_ALL = """
import contextlib, io, json
from earnest.conformance._generator import generate
results = []
for index in range(1500):
    code = compile(program := generate(5, index), "<program>", "exec")
    error = None
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec(code, {"__name__": "__main__"})
        except Exception as raised:
            error = type(raised).__name__
    results.append((program, output.getvalue(), error))
print(json.dumps(results))
"""


def run_all(hash_seed):
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "-W", "ignore", "-c", RUN_ALL]
    return json.loads(subprocess.check_output(command, env=environment))


def test_programs_are_valid_end_and_print_the_same_in_any_process():
    results = run_all(1)
    assert results == run_all(2)
    assert len({program for program, _, _ in results}) > 1400
    errors = [error for _, _, error in results if error]
    assert 100 < len(errors) < 300
    assert len(set(errors)) >= 8


def test_seeds_give_different_programs():
    assert sum(generate(1, index) == generate(2, index) for index in range(100)) < 3


def test_the_grammar_covers_what_models_write():
    used = {type(n).__name__ for i in range(1500) for n in ast.walk(ast.parse(generate(0, i)))}
    assert used >= {
        "Starred", "ListComp", "DictComp", "SetComp", "GeneratorExp", "Lambda", "Nonlocal",
        "Yield", "YieldFrom", "ClassDef", "Try", "Raise", "With", "Match", "JoinedStr", "Pow",
        "NamedExpr", "Await", "Import", "ImportFrom", "While", "Delete",
    }  # fmt: skip
