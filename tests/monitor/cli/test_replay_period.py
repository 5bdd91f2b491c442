"""A replay says what period it covered, and a stray time does not move that period."""

import json
import re

import pytest
import yaml
from typer.testing import CliRunner

from monitor.cli import build
from rules.core.quantities import DAY, show_time

START = 1_767_225_600
TRUTH = {"fields": {"wrong": "bool"}, "sampling": "random"}


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, *words, of="bad", **keys):
        source = {"type": "http", "id": "id", "time": "ts", "fields": {"bad": "bool"}} | keys
        rule = {"name": "harm", "source": "chat", "mean": of, "at_most": "10%"}
        file = {"sources": {"chat": {k: v for k, v in source.items() if v}}, "constraints": [rule]}
        (tmp_path / "guardband.yaml").write_text(yaml.safe_dump(file))
        (tmp_path / "e.jsonl").write_text(
            "\n".join(json.dumps({"id": n} | row) for n, row in enumerate(rows))
        )
        done = CliRunner().invoke(
            build(["replay"]), ["replay", "--input", "e.jsonl", *words], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def calm(count, **more):
    return [{"ts": START + n, "bad": False} | more for n in range(count)]


def test_a_row_from_the_future_is_rejected_as_by_the_daemon(replay):
    result = json.loads(replay([*calm(200), {"ts": "2162-01-01T00:00:00Z", "bad": False}], "--json"))
    (series,), source = result["constraints"], result["sources"]["chat"]
    assert (series["verdict"], series["n"], source["rejected"]) == ("holds", 200, 1)
    assert "'2162-01-01T00:00:00Z' lies" in source["reasons"][0] and "in the future" in source["reasons"][0]
    assert result["period"] == {"from": show_time(START), "to": show_time(START + 199)}


def test_a_label_time_from_the_future_does_not_move_the_end(replay):
    rows = calm(200, wrong=False, seen=START + 200)
    rows[0]["seen"] = "2162-01-01T00:00:00Z"
    result = json.loads(replay(rows, "--json", of="wrong", truth=TRUTH | {"time": "seen"}))
    assert result["constraints"][0]["n"] == 200 and result["sources"]["chat"]["unreadable"] == {"seen": 1}


@pytest.mark.slow
def test_the_table_and_the_headline_give_the_period_and_its_incidents(replay, tmp_path):
    rows = [{"ts": START + n * DAY // 200, "bad": 200 <= n < 300} for n in range(14 * 200)]
    table = " ".join(replay(rows, "--report", "r.html").split())
    period = f"1 incident from {show_time(START)} to {show_time(rows[-1]['ts'])}, now closed"
    scope = "cover only the last window of that period (7d)"
    assert period in table and scope in table and " holds " in table
    page = (tmp_path / "r.html").read_text()
    assert period in re.search("<h1>.*?</h1>", page, re.DOTALL)[0] and scope in page


def test_input_without_times_has_no_period(replay):
    assert json.loads(replay(calm(5), "--json", time=None))["period"] is None
    assert "incidents from" not in replay(calm(5), time=None)


@pytest.mark.parametrize(("time", "label_time"), [("ts", None), ("ts", "ts"), (None, "ts"), (None, None)])
def test_a_report_is_written_whichever_feeds_have_times(replay, tmp_path, time, label_time):
    (tmp_path / "l.csv").write_text(f"id,wrong,ts\n0,true,{START + 900}\n1,false,{START + 901}\n")
    rows, truth = [{"ts": START + 600 * n, "bad": False} for n in range(2)], TRUTH | {"time": label_time}
    words = ("--labels", "l.csv", "--report", "r.html", "--json")
    (series,) = json.loads(replay(rows, *words, of="wrong", time=time, truth=truth))["constraints"]
    assert (series["n"], series["estimate"]) == (2, 0.5) and "harm" in (tmp_path / "r.html").read_text()
