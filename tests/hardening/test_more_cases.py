"""Small inputs that have misled other monitors, in the respects that their own areas' tests leave open."""

import math
import socket
import tracemalloc

import numpy as np
import pytest

from monitor.config import load
from rules.core.errors import InputError
from tests.support.acting import incident, opened, replica, rules
from tests.support.daemon import daemon
from tests.support.engine import START, play, ready
from tests.support.programs import eventually
from tests.support.servers.pages import page
from tests.support.servers.receivers import pagerduty, slack


def test_pagerduty_hears_of_every_incident_while_slack_is_still_waited_for(tmp_path):
    with slack() as chat, pagerduty() as pager:
        chat.always = (429, {"Retry-After": 600})
        with replica(tmp_path, rules({"team": chat.webhook, "oncall": pager.receiver})) as acting:
            acting.tick(opened(incident()))
            eventually(lambda: chat.requests)
            acting.tick(opened(incident("a2", region="us")))
            eventually(lambda: {"a1", "a2"} <= set(pager.pages))
    assert len(chat.requests) == 1


def test_a_slack_that_refuses_the_connection_is_named_and_its_url_is_not(tmp_path, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        chat = {"type": "slack", "webhook_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/hookSecret"}
        with replica(tmp_path, rules({"team": chat})) as acting:
            acting.tick(opened(incident()))
            eventually(lambda: acting.receiver("team")["error"] and "receiver team" in caplog.text)
            assert acting.receiver("team")["pending"] == 1
            assert "hookSecret" not in caplog.text + str([acting.status(), acting.timeline("a1")])


def test_a_selector_that_has_never_matched_is_named_in_the_status(tmp_path):
    with page("requests_total 100\n") as served:
        counters = {"bad": "falures_total", "all": "requests_total"}
        file = {
            "sources": {"s": {"type": "scrape", "url": served.url, "every": "100ms", "counters": counters}},
            "constraints": [
                {"name": "c", "source": "s", "mean": {"count": "bad", "total": "all"}, "at_most": 0.1}
            ],
        }
        with daemon(tmp_path, file, in_process=True) as d:
            eventually(lambda: "falures_total" in str(d.status()["sources"]["s"]["readers"]))
            assert "`falures_total` has never matched" in d.cli("status").stdout
            assert "falures_total" in d.http.get("/").text


def test_the_online_multiplier_skips_a_nan_and_does_not_divide_by_a_limit_of_zero():
    source = {"time": "ts", "fields": {"cost": {"type": "number", "range": [0, 1]}}}
    costs = ready(START + 20 * np.arange(4), cost=[0, math.nan, 1, 1])
    with np.errstate(divide="raise"):
        played = play(source, {"mean": "cost", "at_most": 0}, costs)
    (status,) = played.status()
    assert (status.n, status.details["unusable"]) == (3, 1)
    assert 0 < status.details["online_multiplier"]["value"] < math.inf


def test_memory_does_not_grow_with_slice_values_past_max_slices():
    def kept(values):
        rows = ready(bad=np.zeros(100_000), g=[str(n % values) for n in range(100_000)])
        tracemalloc.start()
        try:
            played = play(
                {"fields": {"bad": "bool", "g": "text"}}, {"mean": "bad", "at_most": 0.1, "by": "g"}, rows
            )
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert len(played.status()) == 1001
        return held

    many = kept(2_000) and kept(100_000)  # the first run pays for imports
    assert many < 1.2 * kept(2_000)


def test_a_key_given_twice_is_an_error_with_both_lines(tmp_path):
    (file := tmp_path / "g.yaml").write_text("evaluate_every: 1s\nlease: 5s\nevaluate_every: 2s\n")
    with pytest.raises(InputError, match=r"g\.yaml:3: .*evaluate_every.*lines 1 and 3"):
        load(file, secrets=False)
