"""Runs a batch on two Ray nodes and kills one. Only `test_ray` starts this, in its namespaces."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

HOSTS = {"head": "127.0.0.2", "second": "127.0.0.3"}
ADDRESS = f"{HOSTS['head']}:6379"
SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41


def start_node(name, folder, *options):
    """A node sees nothing of the user's project, and all its processes die with the first."""
    hide = 'mount -t tmpfs none "$0" && exec "$@"'
    command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command += ["sh", "-c", hide, folder / "project", sys.executable, "-m", "ray.scripts.scripts"]
    command += ["start", "--block", "--num-cpus=1", "--object-store-memory=80000000"]
    command += ["--disable-usage-stats", f"--node-ip-address={HOSTS[name]}", *options]
    with open(folder / f"{name}.log", "w") as log:
        node = subprocess.Popen(
            command, cwd="/", env=os.environ | {"NODE": name}, stdout=log, stderr=log
        )
    wait_until(lambda: "--block" in (folder / f"{name}.log").read_text(), node)
    return node


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, f"{process.args} ended early"
        time.sleep(0.05)


def evaluate(folder, *options):
    command = [
        sys.executable,
        "-m",
        "earnest",
        "eval",
        "tasks.jsonl",
        "--agent",
        "shop.agent:agent",
    ]
    command += ["--store", folder / "runs.db", "--ray", ADDRESS, "--json", *options]
    return subprocess.Popen(command, cwd=folder / "project", stdout=subprocess.PIPE)


def main(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must reach nothing else"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
    for private in ("/dev/shm", os.environ["RAY_TMPDIR"]):
        subprocess.run(["mount", "-t", "tmpfs", "none", private], check=True)

    start_node("head", folder, "--head", "--port=6379", "--include-dashboard=false")
    second = start_node("second", folder, f"--address={ADDRESS}", "--min-worker-port=15000")
    driver = evaluate(folder, "--name", "lossy", "--total-tokens", "1000000")
    wait_until((folder / "second-is-busy").exists, driver)
    second.kill()
    second.wait()
    reports = {"lossy": json.loads(driver.communicate()[0]), "exit": driver.returncode}
    driver = evaluate(folder, "--name", "frugal", "--total-usd", "0.045", "--concurrency", "2")
    reports["frugal"] = json.loads(driver.communicate()[0])
    (folder / "reports.json").write_text(json.dumps(reports))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
