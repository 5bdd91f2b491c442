"""What the store last said of switches, silences and receivers: for the status and the metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from monitor.config import Config
from monitor.daemon.acting.switch_cache import SwitchCache
from monitor.model.alert_group import NO_SOURCE
from monitor.model.enforcer_delivery import Deliveries
from monitor.model.silence import Silence
from monitor.policy import enforcement
from monitor.store.acting import alert_groups, outbox, silences, switch_history, switches
from monitor.store.acting.enforcement import load as load_deliveries
from monitor.store.database import clock
from rules.model.verdicts import json_time


@dataclass(frozen=True)
class StatusCache:
    at: float
    revision: int
    switch_cache: SwitchCache
    silences: list[Silence]
    failing: set[str]
    receivers: dict[str, dict[str, Any]]
    config: Config
    deliveries: Deliveries

    def under(self, config: Config) -> "StatusCache":
        return replace(
            self,
            switch_cache=SwitchCache(config, self.switch_cache.kills, self.switch_cache.history),
            config=config,
        )

    def switches(self) -> list[dict[str, Any]]:
        """Every switch, with how far its enforcers have carried out its kills and releases."""
        found: dict[str, dict[str, Any]] = {
            switch["name"]: switch | {"slices": [], "releasing": []} for switch in self.switch_cache.as_json()
        }
        for kill in self.switch_cache.kills:
            progress = enforcement.as_json(self.config, self.switch_cache.history, kill, self.deliveries)
            found[self.switch_cache.name(kill.switch)]["slices"].append(kill.as_json() | progress)
        for one in enforcement.unconfirmed_releases(self.config, self.deliveries):
            name = self.switch_cache.name(one.switch)
            removed = {"name": name, "mode": None, "by": list(one.slice), "slices": [], "releasing": []}
            waiting = {"slice": one.slice, "receiver": one.receiver, "error": one.error}
            found.setdefault(name, removed)["releasing"].append(waiting)
        return list(found.values())

    def status(self) -> dict[str, Any]:
        return {
            "switches": self.switches(),
            "silences": [silence.as_json() for silence in self.silences],
            "receivers": {
                name: state | {"waiting_since": json_time(state["waiting_since"])}
                for name, state in self.receivers.items()
            },
        }


def read(connection: sa.Connection, config: Config, last: StatusCache | None) -> StatusCache:
    """Cheap while nothing has changed since the `last`, since every replica does this every second."""
    now, revision = clock(connection), switches.revision(connection)
    if last and last.revision == revision:
        switch_cache, failing, deliveries = last.switch_cache, last.failing, last.deliveries
        active = [silence for silence in last.silences if silence.until > now]
    else:
        switch_cache = SwitchCache(
            config, switches.load(connection).values(), switch_history.load(connection)
        )
        active = silences.active(connection, now)
        failing = alert_groups.names(connection, NO_SOURCE)
        deliveries = load_deliveries(connection, switch_cache.kills)
    quiet: dict[str, Any] = {"pending": 0, "failed": 0, "waiting_since": None, "error": None}
    receivers = {name: dict(quiet) for name in config.receivers}
    for name, state, count, oldest, error in outbox.counts(connection):
        receiver = receivers.setdefault(name, dict(quiet))
        receiver |= {state: count, "error": error or receiver["error"]}
        if state == "pending":
            receiver["waiting_since"] = oldest
    for name, receiver in receivers.items():
        receiver["failing"] = name in failing
    return StatusCache(now, revision, switch_cache, active, failing, receivers, config, deliveries)


def families(view: StatusCache, attempts: Mapping[str, Mapping[str, int]]) -> Iterator[Metric]:
    def gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(f"guardband_{name}", text, labels=[label])
        for key, value in values.items():
            family.add_metric([key], value)
        return family

    def kills(engaged: bool) -> dict[str, int]:
        some = [
            view.switch_cache.name(kill.switch) for kill in view.switch_cache.kills if kill.engaged == engaged
        ]
        return {name: some.count(name) for name in view.switch_cache.fields}

    def each(key: str) -> dict[str, float]:
        return {name: float(state[key]) for name, state in view.receivers.items()}

    waited = {name: view.at - (state["waiting_since"] or view.at) for name, state in view.receivers.items()}
    yield gauge("switch_engaged", "Slices for which a switch is engaged.", "switch", kills(True))
    listed = view.switches()
    behind = {one["name"]: sum(slice["enforced"] is False for slice in one["slices"]) for one in listed}
    yield gauge("switch_not_enforced", "Engaged slices that an enforcer has not confirmed.", "switch", behind)
    releasing = {one["name"]: len(one["releasing"]) for one in listed}
    yield gauge("switch_releasing", "Releases that an enforcer has not confirmed.", "switch", releasing)
    yield gauge("switch_awaiting_approval", "Slices whose kill waits for a person.", "switch", kills(False))
    yield gauge("receiver_failing", "1 while notices do not get through.", "receiver", each("failing"))
    yield gauge("outbox_pending", "Notices that wait to be delivered.", "receiver", each("pending"))
    yield gauge("outbox_failed", "Notices that were given up, and can be resent.", "receiver", each("failed"))
    yield gauge("outbox_oldest_seconds", "How long the oldest notice has waited.", "receiver", waited)
    yield GaugeMetricFamily("guardband_silences", "Silences in force.", len(view.silences))
    yield GaugeMetricFamily(
        "guardband_switches_read_timestamp_seconds", "When this replica last read the switches.", view.at
    )
    tries = CounterMetricFamily(
        "guardband_deliveries",
        "Attempts of this replica to deliver a notice.",
        labels=["receiver", "outcome"],
    )
    for name, counts in attempts.items():
        for outcome in ("sent", "retried", "failed"):
            tries.add_metric([name, outcome], counts.get(outcome, 0))
    yield tries
