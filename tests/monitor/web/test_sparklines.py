"""The small chart beside each constraint."""

import json

import pandas as pd
from typer.testing import CliRunner

from monitor.cli import build
from monitor.web.charts import drawing
from rules.core.quantities import DAY, MINUTE
from tests.support.engine import START
from tests.support.every_kind import replay_words


def test_steady_spending_does_not_seem_to_fall_in_an_interval_that_is_not_over(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(drawing, "sparkline_svg", lambda plot: drawn.append(plot) or "")
    rules = {
        "sources": {"chat": {"type": "http", "time": "ts", "fields": {"cost": "number"}}},
        "constraints": [{"name": "budget", "source": "chat", "total": "cost", "at_most": 10**6}],
    }
    events = pd.DataFrame({"ts": range(int(START), int(START + DAY + 7 * MINUTE), 60), "cost": 1})
    words = [*replay_words(tmp_path, json.dumps(rules), {"chat": events}), "--report", tmp_path / "r.html"]
    assert CliRunner().invoke(build(["replay"]), list(map(str, words)), catch_exceptions=False).exit_code == 0
    ((line,),) = (plot.lines for plot in drawn)
    assert set(line.values) == {line.step / MINUTE} and len(line.values) * line.step == DAY
