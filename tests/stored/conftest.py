import pytest

from cl_orl.code import revisions


@pytest.fixture
def _as_if_unrevised(monkeypatch):
    """Leave out the revision that changed every run, to show that nothing else tells them apart."""
    monkeypatch.setattr(revisions, "CHANGES", revisions.CHANGES[:4])
