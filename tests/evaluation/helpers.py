import threading
import time

from earnest import CodeAgent, Usage
from earnest.evaluation import Task
from earnest.models import Reply


class Parrot:
    """A scripted model that replies with the task's last line as code, at a fixed cost."""

    name = "parrot"
    priced = True

    def __init__(self, delay=0.0, before=lambda code: None):
        self.delay, self.before = delay, before
        self.asked, self.times = [], []
        self.most_at_once = self._at_once = 0
        self._lock = threading.Lock()

    def complete(self, request):
        code = next(x[4:] for x in request.messages[1].text.splitlines() if x.startswith("Do: "))
        with self._lock:
            self.asked.append(code)
            self.times.append(time.monotonic())
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            self.before(code)
            request.scope.sleep(self.delay)
        finally:
            with self._lock:
                self._at_once -= 1
        usage = Usage(requests=1, input_tokens=90, output_tokens=10, usd=0.01)
        return Reply(f"```python\n{code}\n```", usage=usage)


def parrot(model=None, **settings):
    return CodeAgent(model or Parrot(), **settings)


def says(value, expected, **options):
    return Task(f"Do: final_answer({value!r})", expected, **options)


def numbered(count):
    return [says(n, n) for n in range(count)]


def verdicts(report):
    return [str(result.verdict) for result in report.results()]
