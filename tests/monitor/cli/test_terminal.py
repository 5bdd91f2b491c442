"""Tables fit a terminal of any width without splitting a word."""

import pytest

from monitor.cli.fit_to_terminal import print_fitted

HEADERS = ("Key", "Incident", "Opened", "Closed", "Proof")
ROW = (
    "3f2a9c1e5b7d8a604c1f2e3d",
    "harm [model=v2, region=eu]",
    "2026-01-02T03:42:45Z",
    "-",
    "7% (2% to 17%)",
)


@pytest.mark.parametrize("width", range(36, 110, 3))
def test_every_word_stays_whole_and_an_empty_column_is_left_out(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    print_fitted(HEADERS, [ROW, ROW], right=(), colours={})
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= width
    assert set(" ".join(ROW).split()) - {"-"} <= set(shown.split())
    assert "Closed" not in shown
