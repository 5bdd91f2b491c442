"""`keep_serving` decides alike in the daemon and in a replay."""

import json

import pytest

from monitor.config import ConfigError
from monitor.engine.replays.all_sources import from_files, play
from tests.support.acting import NOW, configured, events, rules
from tests.support.servers.receivers import Webhook, serving
from tests.support.stepped import stepped

KILLED, ASKED = "kill:serving", "approval_requested:serving"
BAD = events(80, True)

# The switch's keys, what is posted at which second, and what is done about each version.
CASES = {
    "a canary beside a stable version": ({}, {5: events(9, False, "v1"), 65: BAD}, {"v2": KILLED}),
    "the only version": ({}, {5: BAD}, {"v2": ASKED}),
    "the old one has been retired": ({}, {5: events(9, False, "v1"), 365: BAD}, {"v2": ASKED}),
    "a successor comes only later": ({}, {5: BAD, 65: events(9, False, "v3")}, {"v2": ASKED}),
    "events with no version": ({}, {5: events(9, False, "") + BAD}, {"v2": ASKED}),
    "two must be left": ({"keep_serving": 2}, {5: events(9, False, "v1") + BAD}, {"v2": ASKED}),
    "the other is killed already": (
        {},
        {5: events(9, False, tag="early") + events(80, True, "v1"), 65: BAD},
        {"v1": KILLED, "v2": ASKED},
    ),
    "both fail at once, and the worse goes": (
        {},
        {5: events(80, True, "v1") + events(80, False, "v1") + BAD},
        {"v1": ASKED, "v2": KILLED},
    ),
    "the other serves another region": (
        {"by": ["model", "region"]},
        {5: events(9, False, "v1", "us") + BAD},
        {"v2": ASKED},
    ),
    "the other serves this region": (
        {"by": ["model", "region"]},
        {5: events(9, False, "v1") + BAD},
        {"v2": KILLED},
    ),
}


def done(incidents):
    return {one["slice"]["model"]: one["actions"][-1] for one in incidents}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_daemon_across_restarts_and_a_replay_do_the_same(tmp_path, case):
    switch, posts, expected = CASES[case]
    posts = {second: [row | {"ts": NOW + second} for row in rows] for second, rows in posts.items()}
    with stepped() as d, serving(Webhook()) as team:
        file = rules({"team": team.receiver}, switch={"keep_serving": 1} | switch)
        file["sources"]["chat"]["time"] = "ts"
        d.begin(tmp_path, file)
        for second, rows in posts.items():
            d.run(NOW + second - d.clock.now)
            d.http.post("/v1/sources/chat/events", json=rows).raise_for_status()
            d.run(15)
            d.kill()
            d.start()
        d.run(15)
        assert done(d.http.get("/v1/incidents").json()["incidents"]) == expected
        assert any("It asks because: the kill would leave" in one["text"] for one in team.bodies) == (
            ASKED in expected.values()
        )
        d.kill()
    log, config = tmp_path / "log.jsonl", configured(tmp_path, file)
    log.write_text("".join(f"{json.dumps(row)}\n" for rows in posts.values() for row in rows))
    assert done(play(config, from_files(config, {"chat": [log]}, {})).as_json()["incidents"]) == expected


def test_it_needs_a_switch_that_stops_one_version_at_a_time(tmp_path):
    with pytest.raises(ConfigError, match="must stop one version at a time"):
        configured(tmp_path, rules(switch={"keep_serving": 1, "by": []}))
