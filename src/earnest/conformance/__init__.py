"""A differential fuzzer with one rule: if CPython runs it and the executor differs, it is a bug."""

from earnest.conformance._fuzz import Finding, Report, checker, fuzz
from earnest.conformance._verdicts import Verdict

__all__ = ["Finding", "Report", "Verdict", "checker", "fuzz"]
