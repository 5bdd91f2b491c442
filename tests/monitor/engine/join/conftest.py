import pytest

from monitor.engine.join.log import segment_list


@pytest.fixture
def segment_rows(monkeypatch):
    """Sets after how many rows a segment is sealed."""
    return lambda rows: monkeypatch.setattr(segment_list, "SEGMENT_ROWS", rows)
