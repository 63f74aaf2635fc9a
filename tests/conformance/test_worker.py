import pytest

from earnest.conformance._worker import Died, Worker

SLOW_TO_EXPLAIN = """
import os, sys, time
print("{}", flush=True)
input()
os.close(1)
time.sleep(0.3)
print("out of patience", file=sys.stderr, flush=True)
os._exit(3)
"""


def test_a_reason_printed_after_the_pipe_closed_is_reported():
    worker = Worker("the executor", ["-c", SLOW_TO_EXPLAIN])
    with pytest.raises(Died, match=r"exit status 3\): out of patience"):
        worker.ask({}, timeout=30)
