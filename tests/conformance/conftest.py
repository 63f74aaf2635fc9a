import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def executors_in_the_current_folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("executors.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
