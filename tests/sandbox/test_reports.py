import pytest

from tests.sandbox.helpers import ok


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    return str(tmp_path / "secret.csv")


@pytest.mark.parametrize(
    "code",
    [
        "open(path)",
        "import pathlib; pathlib.Path(path).read_text()",
        "import shutil; shutil.copy(path, 'here')",
        "try: open(path)\nexcept OSError as e: raise RuntimeError('no') from e",
        "from concurrent.futures import *; ThreadPoolExecutor().submit(open, path).result()",
        "import multiprocessing as m\nwith m.Pool(1) as p: p.map(open, [path])",
        "import sqlite3; sqlite3.connect(path)",
        "import pandas; pandas.read_csv(path)",
        "import polars; polars.read_csv(path)",
        "import duckdb; duckdb.read_csv(path)",
        "import pyarrow.csv; pyarrow.csv.read_csv(path)",
    ],
)
def test_a_denial_is_named_however_it_is_wrapped(box, secret, code):
    box.set("path", secret)
    result = box.run(code)
    assert (result.failure.kind, result.failure.subject) == ("denied", "read"), str(result.failure)
    assert f"{secret}. Policy `read` allows only the working folder" in str(result.failure)
    assert secret in [denial.target for denial in result.denials]


@pytest.mark.parametrize(
    ("code", "rule", "words"),
    [
        ("open(folder + '/absent')", "read", "reading"),
        ("open(folder + '/new', 'w')", "write", "writing to"),
        ("os.makedirs(folder + '/a/b')", "write", "writing to"),
        ("os.listdir(folder)", "read", "reading"),
        ("os.chdir(folder); os.listdir()", "read", "reading"),
        ("import multiprocessing as m; m.Manager()", "sandbox", "Manager"),
        ("import multiprocessing as m; m.get_context('spawn').Pool(1)", "sandbox", "than fork"),
        (
            "import multiprocessing as m; m.get_context('spawn').Process().start()",
            "sandbox",
            "fork",
        ),
        ("import multiprocessing.shared_memory as s; s.ShareableList([1])", "sandbox", "/dev/shm"),
        ("os.chmod(folder, 0o700)", "write", "writing to"),
        ("import subprocess; subprocess.run(['ls'])", "subprocesses", "running ls"),
        ("import socket; socket.socket().bind(('127.0.0.1', 0))", "sandbox", "binding"),
        ("import socket; socket.socket(type=socket.SOCK_DGRAM)", "sandbox", "not TCP"),
    ],
)
def test_each_operation_names_its_rule(box, tmp_path, code, rule, words):
    failure = box.run(f"import os; folder = '{tmp_path}'\n{code}").failure
    assert (failure.kind, failure.subject, failure.line) == ("denied", rule, 2)
    assert words in str(failure)


def test_swallowed_denials_are_listed(box, secret):
    code = f"import glob, os\ntry: open({secret!r})\nexcept OSError: pass\nos.system('true')"
    result = ok(box, code + f"\nglob.glob(os.path.dirname({secret!r}) + '/*')")
    assert [denial.operation for denial in result.denials] == ["read", "exec", "read"]
    assert result.denials[0].message in result.notes
    assert ok(box, "pass").denials == ()


@pytest.mark.parametrize(
    "code",
    [
        "raise PermissionError(13, 'Permission denied', path)",
        "try: open(path)\nexcept OSError: pass\nraise PermissionError('mine')",
        "try: open(path)\nexcept OSError: 1 / 0",
        "import json\ntry: open(path)\nexcept OSError: json.loads('{')",
        "import os; os.close(os.open('own', os.O_CREAT, 0)); open('own')",
        "open('absent.csv')",
        "import os; os.system('true'); int('x')",
    ],
)
def test_a_denial_is_not_blamed_for_other_failures(box, secret, code):
    box.set("path", secret)
    failure = box.run(code).failure
    assert failure.kind == "code"
    assert "Denied" not in str(failure)


def test_facts(box):
    ok(box, "revenue = 1; open('sales.csv', 'w').close()")
    assert "revenue" in str(box.run("revenu").failure)
    assert "which holds: sales.csv" in str(box.run("open('Sales.csv')").failure)
    assert "`leftpad` is not installed" in str(box.run("import leftpad.core").failure)
    assert "not installed" not in str(box.run("import json.nope").failure)
    assert "no standard input" in str(box.run("input()").failure)


@pytest.mark.parametrize(
    "code",
    [
        "{}['k' * 2_000_000]",
        "raise ExceptionGroup('g', [ValueError('x' * 100_000)] * 500)",
        "e = ValueError(); e.add_note('n' * 2_000_000); raise e",
        "1 / 0  # " + "c" * 2_000_000,
        "x = ('" + "c" * 2_000_000,
        "def a(): b()\ndef b(): a()\na()",
        "raise type('N' * 100_000, (Exception,), {})",
        "open('/' + 'p' * 2_000_000)",
    ],
    ids=lambda code: code[:20],
)
def test_reports_are_bounded(box, code):
    failure = box.run(code).failure
    assert failure.kind != "crash"
    assert len(str(failure)) < 7_000
    assert len(failure.message) <= 2_000


def test_fingerprints_follow_the_cause_not_the_code(box, secret):
    def of(code):
        return box.run(code).failure.fingerprint

    assert of("int('abc')") == of("n = 'x y'\nprint(int(n))")
    assert of("{}['price']") == of("{}['cost']")
    assert of(f"open({secret!r})") == of(f"import sqlite3; sqlite3.connect({secret!r})")
    assert len({of(code) for code in ("int('a')", "float('a')", "first", "second", "1 / 0")}) == 5
