import contextlib
import random
import signal
import time

import httpx
import pytest

from tests.support.crashes import deliver, sending
from tests.support.daemon import daemon
from tests.support.engine import play
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import pagerduty, webhook

pytestmark = pytest.mark.slow

SOURCE = {
    "type": "http",
    "id": "id",
    "fields": {"region": "text"},
    "truth": {"fields": {"bad": "bool"}, "sampling": "random"},
}
RULE = {"mean": "bad", "at_most": "5%", "by": ["region"]}
SIZE = 20


def test_three_replicas_agree_with_a_replay_through_a_kill_a_freeze_and_a_restart_of_postgresql(tmp_path):
    with contextlib.ExitStack() as stack:
        server, pager, trainer = (stack.enter_context(part()) for part in (postgres, pagerduty, webhook))
        config = {
            "store": server.database(),
            "lease": "2s",
            "sources": {"chat": SOURCE},
            "constraints": [
                RULE | {"name": "harm", "source": "chat", "notify": ["oncall"], "retrain": "trainer"}
            ],
            "receivers": {"oncall": pager.receiver, "trainer": trainer.receiver},
            "switches": {"serving": {"mode": "approval"}},
        }
        # They start together, so they also race to make the tables.
        fleet = {
            name: stack.enter_context(
                daemon(tmp_path / name, config, wait=False, arguments=["--replica", name])
            )
            for name in "abc"
        }
        urls, sent = [d.ready().url for d in fleet.values()], {"events": [], "labels": []}

        def sender(feed, seed):
            rng = random.Random(seed)

            def step(http, number):
                ids = range(number * SIZE, (number + 1) * SIZE)
                rows = [{"id": n, "region": "ab"[n % 2], "bad": n % 4 == 0} for n in ids]
                rows = [{k: row[k] for k in ("id", "region" if feed == "events" else "bad")} for row in rows]
                deliver(http, rng.sample(urls, 3), f"/v1/sources/chat/{feed}", rows)
                sent[feed] += rows
                time.sleep(0.05)

            return step

        def judging(witness, but=None):
            """Who holds the source, once it is somebody else and has taken in more."""

            def source():
                return fleet[witness].status()["sources"]["chat"]

            flaky = (httpx.TransportError,)
            eventually(lambda: source()["judged_by"] not in (None, but), ignoring=flaky)
            before = eventually(source, ignoring=flaky)["accepted"]
            eventually(lambda: source()["accepted"] > before and not source()["error"], ignoring=flaky)
            return source()["judged_by"]

        def besides(name):
            return next(other for other in fleet if other != name)

        with sending(sender("events", 1), sender("labels", 2)):
            killed = judging("a")
            fleet[killed].kill()
            frozen = judging(besides(killed), but=killed)
            fleet[killed].start()
            fleet[frozen].signal(signal.SIGSTOP)
            judging(besides(frozen), but=frozen)
            fleet[frozen].signal(signal.SIGCONT)
            judging(frozen)
            server.stop()
            for d in fleet.values():
                assert d.http.get("/v1/switches/serving/allow").status_code == 200
                assert {row["verdict"] for row in d.status()["constraints"]} <= {"violated", "no_data"}
            server.start()
            judging("a")

        replayed = play(SOURCE, RULE, sent["events"], sent["labels"])
        for d in fleet.values():
            status = d.judged()
            assert [(r["slice"], r["n"], r["estimate"]) for r in status["constraints"]] == [
                (s.slice, s.n, pytest.approx(s.estimate)) for s in replayed.status()
            ]
            assert status["sources"]["chat"]["accepted"] == len(sent["events"])
            assert [(one["slice"], one["closed_at"]) for one in status["incidents"]] == [
                ({"region": "a"}, None)
            ]
        eventually(lambda: pager.pages and trainer.jobs)
        assert len({event["dedup_key"] for event in pager.bodies}) == len(trainer.jobs) == 1

        assert (
            fleet["a"]
            .http.post("/v1/switches/serving/engage", json={"name": "kim", "reason": "x"})
            .is_success
        )
        eventually(
            lambda: all(d.http.get("/v1/switches/serving/allow").status_code == 403 for d in fleet.values())
        )
        assert not any('"at":' in d.log for d in fleet.values()), [d.log for d in fleet.values()]
