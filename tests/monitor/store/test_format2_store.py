"""The store of release 6f8c1be, the first in format 2, opens whole."""

import gzip
import json

import pandas as pd
import pytest

from rules.core.quantities import HOUR, MINUTE, show_time
from tests.support.clock import set_clock
from tests.support.engine import rounded
from tests.support.kind_examples import story
from tests.support.programs import eventually
from tests.support.servers.receivers import webhook
from tests.support.stores.format2_store import FOLDER, MADE_AT, UNLABELLED, answers

pytestmark = pytest.mark.slow


@pytest.fixture
def reopen(start, tmp_path, monkeypatch):
    """Starts a daemon on the store at a given time, and returns it with its receiver.

    The file of the reference is absent, so only the stored copy can serve.
    """
    (tmp_path / "guardband.db").write_bytes(gzip.decompress((FOLDER / "guardband.db.gz").read_bytes()))
    with webhook() as team:
        monkeypatch.setenv("TEAM", team.receiver["url"])

        def at(moment):
            set_clock(monkeypatch, moment)
            d = start((FOLDER / "guardband.yaml").read_text())
            # Until a source's first tick, its status is the stored report, and not made from its state.
            eventually(
                lambda: min(s["judged_at"] for s in d.status()["sources"].values()) > show_time(moment)
            )
            return d, team

        yield at


def test_it_gives_the_answers_that_the_release_gave_and_pages_nobody_again(reopen):
    d, team = reopen(MADE_AT + 5 * MINUTE)
    eventually(lambda: team.bodies and d.status()["switches"][0]["slices"][-1]["enforced"])
    now, was = rounded([answers(d), json.loads((FOLDER / "answers.json").read_text())], digits=9)
    for answer in (now, was):
        # The hour that `total` sums has moved on since then.
        answer["figures"] = [row[:3] if row[0] == "total" else row for row in answer["figures"]]
    assert now == was
    # The enforcer has a new port, so it is sent the kill that stands.
    assert [body["type"] for body in team.bodies] == ["switch.engaged"]


def test_its_waiting_events_meet_their_labels_and_its_incidents_close(reopen):
    d, _ = reopen(MADE_AT + 2 * HOUR)
    d.post("feeds", [{"id": n, "flagged": False} for n in UNLABELLED], "labels/judge")
    audits = d.http.post("/v1/sources/feeds/audits", json={"count": 10}).json()["audits"]
    d.post("feeds", [{"id": one["id"], "harmful": False} for one in audits], "labels/review")
    d.post("story", pd.DataFrame(story()).query(f"ts >= {MADE_AT}").to_dict("records"))
    d.judged()
    assert [d.series(name)["n"] for name in ("judged", "reviewed", "missed")] == [600, 15, 15]
    assert d.series("mean", model="v1")["n"] == story()["model"].count("v1")
    eventually(lambda: d.series("value", model="v2")["verdict"] == "holds")
    (closed,) = d.get("/v1/incidents", constraint="value", state="all")["incidents"]
    assert closed["opened_at"] < "2026-01-01T04" < closed["closed_at"]
