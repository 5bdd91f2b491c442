"""Small inputs that have misled other monitors, through a daemon and as far as its receivers."""

import time

import pytest

from rules.core.quantities import DAY, show_time
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty, slack
from tests.support.stepped import stepped


def file(receiver, source=None, **constraint):
    fields = {"bad": "bool", "g": "text"}
    rule = {"name": "c", "source": "s", "mean": "bad", "at_most": "5%", "notify": "team"}
    return {
        "sources": {"s": {"type": "http", "fields": fields} | (source or {})},
        "constraints": [rule | constraint],
        "receivers": {"team": receiver},
    }


@pytest.fixture
def watching(tmp_path):
    return lambda *arguments, **keys: daemon(tmp_path, file(*arguments, **keys), in_process=True)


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


def test_an_incident_whose_input_stops_is_stale_and_never_resolved(tmp_path):
    with pagerduty() as pager, stepped() as d:
        d.begin(tmp_path, file(pager.receiver, {"stale_after": "1m"}, window="2m"))
        d.http.post("/v1/sources/s/events", json=[{"bad": 1}] * 100).raise_for_status()
        for _ in range(10):
            d.run(30)
        (row,) = d.http.get("/v1/status").json()["constraints"]
        d.kill()
        assert (len(pager.triggers), row["n"]) == (2, 0)  # the violation, and the silence
        assert (row["verdict"], row["details"]["stale"], pager.resolves) == ("violated", True, [])


def test_null_and_empty_are_one_slice_in_every_output(watching):
    with slack() as chat, watching(chat.webhook, by="g") as d:
        d.post("s", [{"g": g, "bad": 1} for g in (None, "")] * 50)
        eventually(lambda: chat.texts)
        (row,), (incident,) = d.judged()["constraints"], d.status()["incidents"]
        assert (row["slice"], incident["slice"], row["n"]) == ({"g": ""}, {"g": ""}, 100)
        for shown in (*chat.texts, d.http.get("/").text, d.cli("status").stdout):
            assert "(unknown)" in shown and "None" not in shown
