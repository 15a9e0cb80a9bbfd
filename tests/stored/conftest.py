import pytest

from cl_orl.runs.run_code import built_in_hashes


@pytest.fixture(autouse=True)
def _as_a_release(monkeypatch):
    """Stored runs meet this source as its users will, even before it has been recorded."""
    hashes = built_in_hashes()
    monkeypatch.setattr("cl_orl.code.built_in.recorded_hashes", lambda: hashes)
