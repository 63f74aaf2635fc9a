"""Reads runs and names the walls that they hit. It needs no model."""

from earnest.doctor._diagnose import Comparison, compare, diagnose
from earnest.doctor._explain import explain
from earnest.doctor._finding import Finding, FindingKind

__all__ = ["Comparison", "Finding", "FindingKind", "compare", "diagnose", "explain"]
