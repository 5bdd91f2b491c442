import pytest


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test reads or writes the kills that are saved in the user's home."""
    monkeypatch.setenv("GUARDBAND_STATE_DIR", str(tmp_path / "state"))
    for name in ("GUARDBAND_URL", "GUARDBAND_TOKEN"):
        monkeypatch.delenv(name, raising=False)
