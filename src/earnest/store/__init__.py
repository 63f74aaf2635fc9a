"""Runs kept in SQLite: journalled as they happen, or imported from other frameworks' logs."""

from earnest.store._database import StoreError
from earnest.store._queries import RunSummary
from earnest.store._store import Store
from earnest.store._values import Omitted

__all__ = ["Omitted", "RunSummary", "Store", "StoreError"]
