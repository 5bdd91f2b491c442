"""Small inputs that have misled other monitors, through a daemon and as far as its receivers."""

import time

import pytest

from rules.core.quantities import DAY, show_time
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty, slack


@pytest.fixture
def watching(tmp_path):
    def started(receiver, source=None, **constraint):
        fields = {"bad": "bool", "g": "text"}
        rule = {"name": "c", "source": "s", "mean": "bad", "at_most": "5%", "notify": "team"}
        file = {
            "sources": {"s": {"type": "http", "fields": fields} | (source or {})},
            "constraints": [rule | constraint],
            "receivers": {"team": receiver},
        }
        return daemon(tmp_path, file, in_process=True)

    return started


def test_three_events_send_nothing_and_odd_times_do_not_move_the_clock(watching):
    with pagerduty() as pager, watching(pager.receiver, {"time": "ts"}) as d:
        now = time.time() - 1
        d.post("s", [{"ts": now, "bad": bad} for bad in (0, 0, 1)])
        odd = d.post("s", [{"ts": ts, "bad": 1} for ts in ("01-09-2018", show_time(now + 365 * DAY))])
        assert (odd["accepted"], odd["rejected"]) == (0, 2)
        assert "time_format" in str(odd["reasons"]) and "in the future" in str(odd["reasons"])
        (row,) = d.judged()["constraints"]
        assert (row["verdict"], row["n"]) == ("undecided", 3)
        d.post("s", [{"ts": now, "bad": 1}] * 100)
        eventually(lambda: pager.triggers)
        assert (len(pager.requests), d.series("c")["n"]) == (1, 103)


def test_an_incident_whose_input_stops_is_stale_and_never_resolved(watching):
    with pagerduty() as pager, watching(pager.receiver, {"stale_after": "1s"}, window="2s") as d:
        d.post("s", [{"bad": 1}] * 100)
        eventually(lambda: len(pager.triggers) == 2)  # the violation, and the silence
        eventually(lambda: d.series("c")["n"] == 0)
        row = d.series("c")
        assert (row["verdict"], row["details"]["stale"], pager.resolves) == ("violated", True, [])


def test_null_and_empty_are_one_slice_in_every_output(watching):
    with slack() as chat, watching(chat.webhook, by="g") as d:
        d.post("s", [{"g": g, "bad": 1} for g in (None, "")] * 50)
        eventually(lambda: chat.texts)
        (row,), (incident,) = d.judged()["constraints"], d.status()["incidents"]
        assert (row["slice"], incident["slice"], row["n"]) == ({"g": ""}, {"g": ""}, 100)
        for shown in (*chat.texts, d.http.get("/").text, d.cli("status").stdout):
            assert "(unknown)" in shown and "None" not in shown
