import time

import numpy as np
import pyarrow as pa
import pytest

from monitor.daemon.ingest import backfill_detection
from monitor.engine.source_pipeline import SourcePipeline
from monitor.model.feeds_and_deliveries import Delivery, stamped
from monitor.store.sources import cursors
from rules.core.frame import TIME
from rules.core.quantities import DAY, HOUR
from rules.model.statuses_and_incidents import Transition
from tests.support.acting import incident
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("ages", "held"),
    [
        pytest.param(dict.fromkeys(range(60), 1), [], id="a live source"),
        pytest.param(dict.fromkeys(range(60), HOUR), [], id="a stream that is always an hour late"),
        pytest.param({5: DAY}, [15], id="a daily file"),
        pytest.param({at: DAY - 60 * at for at in range(40)}, [15, 30, 45], id="a backlog"),
        pytest.param(
            {at: max(1, 2000 - 60 * at) for at in range(60)}, [15], id="one that ends in the present"
        ),
        pytest.param({at: at % 2 * (DAY - 60 * at) for at in range(60)}, [], id="one beside live traffic"),
    ],
)
def test_pages_are_held_only_while_history_alone_arrives_faster_than_the_clock(ages, held):
    sender, found = backfill_detection.PostedHistory(), []
    for now in (15, 30, 45, 60):
        for at in ages.keys() & range(now - 15, now):
            frame = stamped(pa.table({TIME: np.array([at - ages[at]], float)}), "events", at)
            sender.note_delivery(Delivery("events", frame, at), 15)
        found += [now] * sender.catching_up(now, 15)
    assert found == held


def test_stragglers_among_live_events_hold_what_one_of_them_proved_for_one_tick_only():
    sender, found = backfill_detection.PostedHistory(), []
    for now, age in [(15, DAY), (30, HOUR), (45, HOUR), (60, HOUR)]:
        frame = stamped(pa.table({TIME: np.array([now - 1 - age, now - 1], float)}), "events", now - 1)
        sender.note_delivery(Delivery("events", frame, now - 1), 15)
        sender.note_proofs([Transition("opened", incident(), now - age)] * (now == 30), now)
        found += [now] * sender.catching_up(now, 15)
    assert found == [30]


@pytest.mark.parametrize("ended", [True, False])
def test_a_violation_in_a_posted_backlog_is_recorded_and_acted_on_only_if_it_lasts(start, monkeypatch, ended):
    monkeypatch.setattr(backfill_detection, "PAUSE", (60, 60))  # however slow the machine is
    day = time.time() - DAY
    with pagerduty() as pager:
        constraint = {"notify": ["oncall"], "hard": True, "kill": "serving", "unit": "region"}
        keys = {"receivers": {"oncall": pager.receiver}, "switches": {"serving": {"mode": "automatic"}}}
        d = start(rules({"time": "ts"}, constraint, **keys))
        for hour in range(20):
            rows = events(500, bad=not (ended and hour)) if hour else events(100, bad=True)
            stamp = day + hour * HOUR
            d.post("chat", [row | {"ts": stamp + 7 * n, "region": row["id"]} for n, row in enumerate(rows)])
            (incident,) = d.judged()["incidents"]
            assert incident["actions"] == []
        monkeypatch.setattr(backfill_detection, "PAUSE", (0, 0))
        eventually(lambda: not d.status()["sources"]["chat"]["catching_up"])
        (incident,) = d.status()["incidents"]
        assert (incident["closed_at"] is not None) == ended
        assert set(incident["actions"]) == (set() if ended else {"notify:oncall", "kill:serving"})
        eventually(lambda: len(pager.pages) == (not ended))
        eventually(lambda: d.http.get("/v1/switches/serving/allow").is_success == ended)


def test_a_fault_in_the_middle_of_a_backlog_holds_its_pages_no_longer_than_any_backlog(start, monkeypatch):
    monkeypatch.setattr(backfill_detection, "PAUSE", (60, 60))
    with pagerduty() as pager:
        d = start(rules({"time": "ts"}, {"notify": ["oncall"]}, receivers={"oncall": pager.receiver}))
        d.post("chat", events(100, bad=True, ts=time.time() - HOUR))
        assert d.judged()["sources"]["chat"]["catching_up"]
        monkeypatch.setattr(SourcePipeline, "tick", lambda pipeline, now: 1 / 0)
        eventually(lambda: d.status()["sources"]["chat"]["troubles"])
        monkeypatch.setattr(cursors, "MAX_HOLD", 0)
        eventually(lambda: len(pager.open) == 2)


def test_beside_live_traffic_what_history_proves_waits_and_what_is_proved_now_does_not(start, monkeypatch):
    monkeypatch.setattr(backfill_detection, "PAUSE", (60, 60))
    with pagerduty() as pager:
        constraint = {"notify": ["oncall"], "by": "region"}
        d = start(rules({"time": "ts"}, constraint, receivers={"oncall": pager.receiver}))
        d.post("chat", events(10, ts=time.time(), region="eu"))
        d.post("chat", events(100, bad=False, ts=time.time() - 2 * DAY, region="us"))
        assert not d.judged()["sources"]["chat"]["catching_up"]
        d.post("chat", events(100, bad=True, ts=time.time() - DAY, region="eu"))
        status = d.judged()
        assert (status["sources"]["chat"]["catching_up"], status["incidents"][0]["actions"]) == (True, [])
        d.post("chat", events(100, bad=True, ts=time.time(), region="asia"))
        assert d.judged()["incidents"][-1]["actions"] == ["notify:oncall"]
