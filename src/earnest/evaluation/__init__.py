"""Runs an agent over many tasks, scores the answers, and compares one batch with another."""

from earnest.evaluation._compare import Comparison, compare
from earnest.evaluation._evaluate import evaluate
from earnest.evaluation._report import Progress, Report, Result, read_report
from earnest.evaluation._scorers import Verdict
from earnest.evaluation._task import Task
from earnest.evaluation._task_files import read_tasks

__all__ = [
    "Comparison",
    "Progress",
    "Report",
    "Result",
    "Task",
    "Verdict",
    "compare",
    "evaluate",
    "read_report",
    "read_tasks",
]
