"""Nothing outlives its sandbox or its host."""

import gc
import os
import signal
import subprocess
import sys

import pytest

from earnest import Sandbox, SandboxError
from tests.sandbox.helpers import eventually, group_of, members, ok

DAEMON = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    if not os.fork():
        os.closerange(0, 1024)
        time.sleep(600)
    os._exit(0)
print(os.getpgrp(), os.getppid(), os.getcwd())
"""


def test_closing_ends_every_process_and_removes_scratch(sandbox):
    box = sandbox()
    group, _, folder = ok(box, DAEMON).stdout.split()
    eventually(lambda: len(members(int(group))) == 3)
    box.close()
    assert members(int(group)) == []
    assert not os.path.exists(folder)
    with pytest.raises(SandboxError, match="closed"):
        box.run("1")


def test_a_forgotten_sandbox_is_closed():
    group = group_of(Sandbox())
    gc.collect()
    assert members(group) == []


@pytest.mark.parametrize("server_too", [False, True])
def test_a_killed_host_leaves_nothing(tmp_path, server_too):
    program = (
        "import earnest, os, time\nbox = earnest.Sandbox()\n"
        f"where = box.run({DAEMON!r}).stdout.strip()\n"
        "child = os.fork() or (time.sleep(60), os._exit(0))\n"
        "print(child, where, flush=True)\nbox.run('sum(range(10**13))')"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment
    ) as host:
        child, group, server, folder = host.stdout.readline().decode().split()
        if server_too:
            os.kill(int(server), signal.SIGKILL)
        host.kill()
    try:
        eventually(lambda: members(int(group)) == members(int(server)) == [])
        assert os.path.exists(folder) or not server_too
        subprocess.run(
            [sys.executable, "-c", "import earnest; earnest.Sandbox()"], env=environment, check=True
        )
        assert os.listdir(tmp_path) == []
    finally:
        os.kill(int(child), signal.SIGKILL)


def test_a_dead_fork_server_is_replaced(sandbox):
    old = sandbox(preload=["colorsys"])
    server = int(ok(old, "import os; x = 1; os.getppid()").display)
    os.kill(server, signal.SIGKILL)
    assert int(ok(sandbox(preload=["colorsys"]), "import os; os.getppid()").display) != server
    assert old.run("os._exit(1)").state == "rolled_back"
    assert old.get("x") == 1


def test_a_dead_spare_is_replaced(sandbox):
    server = int(ok(sandbox(preload=["sched"]), "import os; os.getppid()").display)
    eventually(lambda: len(members(server)) == 2)
    [spare] = set(members(server)) - {server}
    os.kill(spare, signal.SIGKILL)
    eventually(lambda: members(server) == [server])
    box = sandbox(preload=["sched"])
    assert int(ok(box, "import os; os.getppid()").display) == server
    assert box.run("os._exit(3)").failure.message.endswith("status 3.")


def test_a_sandbox_killed_between_steps_says_so(box):
    worker = int(ok(box, "import os; x = 1; os.getpid()").display)
    eventually(lambda: len(members(worker)) == 2)
    box.get("x")
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{worker}"))
    result = ok(box, "x")
    assert result.display == "1"
    assert "SIGKILL" in result.notes[0]


def test_no_descriptor_leaks():
    program = """
import asyncio, earnest, os, time
async def wait(): await asyncio.sleep(0)
def cycle(n):
    with earnest.Sandbox(tools=[wait]) as box:
        box.run("wait(); open('f', 'w')")
        if n % 10 == 0:
            box.run("import os; os._exit(1)")
        return int(box.run("import os; os.getppid()").display)
server = cycle(0)
def count():  # the least of several looks, as the server may be in the middle of a fork
    looks = lambda pid: (time.sleep(0.02) or len(os.listdir(f"/proc/{pid}/fd")) for _ in range(10))
    return [min(looks(pid)) for pid in (os.getpid(), server)]
before = count()
for n in range(100): cycle(n)
assert count() == before, (before, count())
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_many_sandboxes_fit_under_the_usual_descriptor_limit():
    program = """
import earnest, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
boxes = [earnest.Sandbox() for _ in range(60)]
assert all(box.run("1").display == "1" for box in boxes)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_forked_host_has_its_own_sandboxes():
    program = """
import earnest, os, sys
box = earnest.Sandbox(); box.run("x = 1")
if not os.fork():
    assert earnest.Sandbox().run("2").display == "2"
    sys.exit()
assert os.wait()[1] == 0
assert box.run("open('f', 'w'); x").display == "1"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
