"""Executors that are CPython but for one fault, and sound ones in each shape a user may write."""

import ast
import contextlib
import io
import os
import signal
import subprocess
import sys
import time


def run(code):
    exec(compile(code, "<code>", "exec"), {"__name__": "__main__"})


def uses(code, kind):
    return any(isinstance(node, kind) for node in ast.walk(ast.parse(code)))


def sound():
    return run


def returns_output():
    def execute(code):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            run(code)
        return output.getvalue()

    return execute


class WithRunMethod:
    def run(self, code):
        run(code)


def asynchronous():
    async def execute(code):
        run(code)

    return execute


def in_a_subprocess(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def refuses_lambda():
    def execute(code):
        if uses(code, ast.Lambda):
            raise NotImplementedError("lambda is not supported")
        run(code)

    return execute


class _SwapOperands(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):
            node.left, node.right = node.right, node.left
        return node


def subtracts_backwards():
    return lambda code: run(_SwapOperands().visit(ast.parse(code)))


class _DropDel(ast.NodeTransformer):
    def visit_Delete(self, node):
        return ast.copy_location(ast.Pass(), node)


def ignores_del():
    return lambda code: run(_DropDel().visit(ast.parse(code)))


def blames_a_ghost():
    def execute(code):
        if uses(code, ast.DictComp):
            raise NameError("name 'ghost' is not defined")
        run(code)

    return execute


def loses_the_error_type():
    def execute(code):
        try:
            run(code)
        except Exception:
            raise OSError("it went wrong") from None

    return execute


def swallows_errors():
    def execute(code):
        with contextlib.suppress(Exception):
            run(code)

    return execute


def hangs_on_while():
    def execute(code):
        if uses(code, ast.While):
            time.sleep(600)
        run(code)

    return execute


def crashes_on_match():
    def execute(code):
        if uses(code, ast.Match):
            os.kill(os.getpid(), signal.SIGKILL)
        run(code)

    return execute


def has_three_faults():
    def execute(code):
        if uses(code, ast.Match):
            os._exit(3)
        if uses(code, ast.Lambda):
            raise NotImplementedError("lambda is not supported")
        subtracts_backwards()(code)

    return execute


def always_crashes():
    return lambda code: os._exit(7)


def hangs_with_a_child():
    def execute(code):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        with open(os.environ["CHILD_LOG"], "a") as log:
            print(child.pid, file=log)
        child.wait()

    return execute


def returns_a_number():
    return lambda code: 42


def cannot_start():
    raise ConnectionError("no licence")
