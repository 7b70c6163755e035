import shutil

import pytest

from reconmil_core.review.worklist import open_worklist


@pytest.fixture(autouse=True)
def own_places(small_run, tmp_path, monkeypatch):
    """Each test is a new user, who has been told of no file."""
    monkeypatch.setenv("RECONMIL_DATA", str(tmp_path / ".data"))


@pytest.fixture
def run(small_run, tmp_path):
    """A copy of `small_run` to correct."""
    return open_worklist(shutil.copytree(small_run.out, tmp_path / "run"))
