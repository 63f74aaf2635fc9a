"""Reading other frameworks' logs as runs."""

from earnest.store.importers._import import ImportReport, import_file, read_runs
from earnest.store.importers._records import BadRecord

__all__ = ["BadRecord", "ImportReport", "import_file", "read_runs"]
