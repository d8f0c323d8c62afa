import pytest
from review_desk import unlabelled_task, write_project

from flawline.live import EVENTS
from flawline.web.review.desk import Desk


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder, and the current one."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def desk(project):
    write_project(belt=unlabelled_task())
    return Desk("belt", EVENTS)
