"""Code runs as CPython runs it, and errors are CPython's own."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.sandbox.helpers import ok, run

CASES = Path(__file__).parents[1] / "cases" / "programs.jsonl"
PROGRAMS = {case["id"]: case["code"] for case in map(json.loads, CASES.read_text().splitlines())}
PROGRAMS |= {
    "main_module": "import pickle\nclass A: pass\nprint(__name__, type(pickle.loads(pickle.dumps(A()))))",
    "docstring": '"""Doc."""\nprint(__doc__)',
    "future": "from __future__ import annotations\nx: Missing = 1\nprint(__annotations__)",
    "long_sum": "print(" + " + ".join(["1"] * 900) + ")",
    "own_globals": "print([name for name in dir() if not name.startswith('__')])",
    "fork": "import os\nif os.fork():\n    print(os.wait()[1])\nelse:\n    print('child')",
    "no_children": "import os\ntry: os.wait()\nexcept ChildProcessError: print('none')",
    "first_descriptor": "import os\nprint(os.open(os.devnull, os.O_RDONLY))",
    "alarm": "import signal\nsignal.signal(14, lambda *_: print('rang'))\n"
    "signal.setitimer(0, 0.2)\nsignal.pause()",
    "recursion": "def f(n): return n and f(n - 1) + 1\nprint(f(950))",
    "stdout_kind": "import sys\nprint(sys.stdout.seekable(), sys.stdout.isatty(), sys.stdout.name)",
    "dev_stdout": "with open('/dev/stdout', 'w') as f: f.write('direct\\n')",
    "own_module": "open('m.py', 'w').write('v = 4')\nimport m\nprint(m.v)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_prints_what_cpython_prints(box, name, tmp_path):
    command = [sys.executable, "-S", "-X", "utf8", "-c", PROGRAMS[name]]
    expected = subprocess.run(command, capture_output=True, check=True, cwd=tmp_path)
    result = box.run(PROGRAMS[name])
    assert (result.failure, result.stdout, result.stderr) == (None, expected.stdout.decode(), "")
    assert result.denials == ()


def test_dict_spread(box):
    assert box.run('a = {"j": 0}\n{**a, "k": 1}').display == "{'j': 0, 'k': 1}"


def test_starred_target(box):
    assert box.run("scores = [3, 2, 1]\nbest, *rest = scores\nbest, rest").display == "(3, [2, 1])"


def test_string_unpacking(box):
    assert box.run('a, b = "hi"\na, b').display == "('h', 'i')"


def test_list_shaped_target(box):
    assert box.run("[a, b] = [1, 2]\na + b").display == "3"


def test_three_argument_pow(box):
    assert box.run("pow(7, 10**20, 13)").display == str(pow(7, 10**20, 13))


def test_state_persists_and_values_cross(box):
    box.set("rows", [1, 2, 3])
    result = box.run("total = sum(rows)\nprint(total)\ntotal * 2")
    assert (result.stdout, result.display, result.state) == ("6\n", "12", "kept")
    assert box.get("total") == 6
    assert box.run("_ + 1").display == "13"
    assert box.run("None").display is None


def test_get_and_set_name_their_problem(box):
    ok(box, "bad = {'a': [1, open]}")
    with pytest.raises(KeyError, match="no variable 'nope'"):
        box.get("nope")
    with pytest.raises(TypeError, match=r"bad\['a'\]\[1\]"):
        box.get("bad")
    with pytest.raises(ValueError, match="name of a variable"):
        box.set("not valid", 1)


def test_traceback_spans_steps_and_has_none_of_our_frames(box):
    ok(box, "def share(cost, heads):\n    return cost / heads")
    result = box.run("print('before')\nshare(8, 0)")
    failure = result.failure
    assert (failure.kind, failure.type, failure.line) == ("code", "ZeroDivisionError", 2)
    assert failure.message == "division by zero"
    assert result.stdout == "before\n"
    assert 'File "<step 2>", line 2, in <module>\n    share(8, 0)' in str(failure)
    assert 'File "<step 1>", line 2, in share\n    return cost / heads' in str(failure)
    assert "earnest" not in str(failure)
    assert box.run("pass").stdout == ""


def test_top_level_await_hides_the_event_loop(box):
    failure = run(box, "import asyncio\nawait asyncio.sleep(0)\n1 / 0").failure
    assert [frame.file for frame in failure.frames] == ["<step 1>"]
    assert ok(box, "await asyncio.sleep(0, 5)").display == "5"


@pytest.mark.parametrize(
    ("code", "line", "text"),
    [("print(1)\nx = (", 2, "x = ("), ("print(1)\n\nreturn 5", 3, "return 5")],
)
def test_syntax_error_runs_nothing(box, code, line, text):
    result = box.run(code)
    assert (result.failure.type, result.failure.line, result.stdout) == ("SyntaxError", line, "")
    assert text in str(result.failure)
    assert "none of it ran" in str(result.failure)


@pytest.mark.parametrize("code", ["x = '\ud800'", "x = 1\0"])
def test_source_that_cannot_be_compiled_is_a_failure(box, code):
    assert box.run(code).failure.kind == "code"


def test_exceptions_with_broken_parts(box):
    ok(box, "class Odd(Exception):\n    def __str__(self): raise RuntimeError")
    assert box.run("raise Odd").failure.type == "Odd"
    assert box.run("raise ValueError('\\ud800')").failure.message == "\\ud800"
    assert box.run("raise KeyboardInterrupt").failure.kind == "code"
    assert "ValueError: a" in str(box.run("raise ExceptionGroup('g', [ValueError('a')])").failure)
    assert box.run("def f(): f()\nf()").failure.type == "RecursionError"


def test_exit_ends_only_the_step(box):
    assert ok(box, "x = 1\nexit()\nx = 2").state == "kept"
    assert box.run("import sys; sys.exit(3)").failure.type == "SystemExit"
    assert box.get("x") == 1


def test_output_from_c_is_captured(box):
    result = ok(box, "import ctypes, os\nos.write(2, b'\\xff')\nctypes.CDLL(None).printf(b'c')")
    assert (result.stdout, result.stderr) == ("c", "\\xff")


def test_output_between_steps_belongs_to_neither(box, tmp_path):
    ok(box, "import threading\nt = threading.Timer(0.3, print, ['late'])\nt.start()")
    time.sleep(1.5)
    result = ok(box, "print('now')")
    assert result.stdout == "now\n"
    assert "late" in result.notes[0]


def test_long_output_is_cut_and_stays_reachable(box):
    result = ok(box, "print('a' * 1_000_000 + 'z')")
    assert len(result.stdout) <= 50_000
    assert result.stdout.endswith("az\n")
    assert result.output_size == 1_000_002
    path = result.stdout.split("the whole is in ")[1].split(" ...]")[0]
    assert ok(box, f"len(open({path!r}).read())").display == "1000002"


def test_redirected_stdout_is_pointed_out(box):
    assert "redirected" in ok(box, "import io, sys; sys.stdout = io.StringIO()").notes[0]


def test_sandboxes_share_nothing(sandbox):
    first, second = sandbox(), sandbox()
    ok(first, "import json, random; json.mark = 1; open('f', 'w').close()")
    seen = "import json, os; hasattr(json, 'mark'), os.listdir()"
    assert ok(second, seen).display == "(False, [])"
    draw = "import random; random.random()"
    assert ok(first, draw).display != ok(second, draw).display
