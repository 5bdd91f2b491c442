"""Rules that act, incidents made to order, and the acting service on a real store without the engine."""

import contextlib
import time
from dataclasses import replace

import yaml

from alerting import RECEIVERS
from alerting.receiver import Attempt
from monitor.config import load
from monitor.daemon.acting.service import ActingService
from monitor.daemon.periodic_jobs import new_schedule
from monitor.presentation.notices import about_incidents
from monitor.store.database import Database
from monitor.store.migrate import migrate
from rules.model.actions_taken import Action
from rules.model.constraint import Limit
from rules.model.evidence import Proof
from rules.model.statuses_and_incidents import Incident, Transition

NOW = 1_767_225_600.0
# For rules that are only read. Nothing is ever sent to these.
UNUSED = "http://127.0.0.1:9"
QUIET = {
    "team": {"type": "slack", "webhook_url": UNUSED},
    "oncall": {"type": "pagerduty", "routing_key": "unused", "url": UNUSED},
    "nightly": {"type": "webhook", "url": UNUSED, "cooldown": "24h"},
    "edge": {"type": "webhook", "url": UNUSED},
}


def rules(receivers=QUIET, mode="automatic", switch=None, constraint=None, **keys):
    """One hard constraint, which uses whichever of the receivers of `QUIET`'s names are given."""
    harm = {
        "name": "harm",
        "source": "chat",
        "mean": "bad",
        "at_most": "2%",
        "by": ["region"],
        "unit": "user",
    }
    harm |= {
        "hard": True,
        "kill": "serving",
        "notify": [name for name in ("team", "oncall") if name in receivers],
    }
    harm |= {"retrain": "nightly"} if "nightly" in receivers else {}
    fields = {"model": "text", "region": "text", "user": "text", "bad": "bool"}
    return {
        "sources": {"chat": {"type": "http", "id": "id", "version": "model", "fields": fields}},
        "constraints": [harm | (constraint or {})],
        "receivers": receivers,
        "switches": {"serving": {"mode": mode, "enforce": ["edge"] * ("edge" in receivers)} | (switch or {})},
    } | keys


def configured(folder, file):
    (folder / "guardband.yaml").write_text(yaml.safe_dump(file))
    return load(folder / "guardband.yaml", secrets=True)


def events(count, bad, model="v2", region="eu", tag=""):
    """Each of a user of its own."""
    names = (f"{tag}{model}-{region}-{int(bad)}-{n}" for n in range(count))
    return [{"id": name, "user": name, "model": model, "region": region, "bad": bad} for name in names]


def actions(*texts):
    return tuple(map(Action.parse, texts))


def incident(key="a1", model="v2", region="eu", **changes):
    proof = Proof(NOW - 600, 2000, 0.07, 0.039, 0.112)
    figures = {
        "estimate": 0.07,
        "proof": proof,
        "examples": ("r1", "r2"),
        "actions": actions("kill:as-asked"),
    }
    slice = {"model": model, "region": region}
    return replace(
        Incident(key, "harm", "chat", slice, True, "mean of bad", Limit(None, 0.02), True, NOW, **figures),
        **changes,
    )


def opened(one, at=NOW):
    return Transition("opened", replace(one, opened_at=at), at)


def closed(one, at=NOW):
    return Transition("closed", replace(one, closed_at=at, closed_why="recovered"), at)


def notice(folder, one=None, event="opened"):
    one = one or incident()
    file = rules(
        constraint={"runbook": "https://wiki.example.com/harm"}, external_url="https://gb.example.com"
    )
    return about_incidents(configured(folder, file), one.key, 1, event, [one], NOW, 1)


def send(keys, notice, memo=None):
    """One attempt, by the channel alone."""
    memo = {} if memo is None else memo

    def remember(new):
        memo.clear()
        memo.update(new)

    RECEIVERS[keys["type"]].model_validate(keys).send(
        Attempt(notice, time.time(), memo=dict(memo), remember=remember)
    )


class Replica(ActingService):
    def __init__(self, config, name):
        self.database = Database.of(config, name)
        migrate(self.database)
        self.schedule = new_schedule()
        self.schedule.start()
        super().__init__(self.database, config, name, self.schedule)

    def tick(self, *news, catching_up=False):
        with self.database.write() as connection:
            done = self.respond(connection, "chat", list(news), time.time(), catching_up)
        self.committed()
        return done

    def receiver(self, name):
        return self.status()["receivers"][name]


@contextlib.contextmanager
def replica(folder, file, name="one", start=True):
    made = Replica(configured(folder, file), name)
    try:
        if start:
            made.start()
        yield made
    finally:
        made.stop()
        made.schedule.shutdown()
        made.database.close()
