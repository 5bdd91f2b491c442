"""An in-memory copy of the switches, silences and receivers' queues, for the status and the metrics."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from monitor.config import Config
from monitor.daemon.acting.switch_cache import SwitchCache
from monitor.model.alert_group import NO_SOURCE
from monitor.model.enforcer_delivery import Deliveries
from monitor.model.silence import Silence
from monitor.policy.enforcement_progress import Enforcement
from monitor.store.acting import alert_groups, kills_and_cooldowns, outbox, silences, switch_name_history
from monitor.store.acting.enforcer_deliveries import load as load_deliveries
from monitor.store.database import clock
from rules.model.statuses_and_incidents import json_time


@dataclass(frozen=True)
class StatusCache:
    at: float
    revision: int
    switch_cache: SwitchCache
    silences: list[Silence]
    failing: set[str]
    """The receivers about which a health alert is open."""
    receivers: dict[str, dict[str, Any]]
    config: Config
    deliveries: Deliveries

    def under(self, config: Config) -> "StatusCache":
        """A copy of this cache that uses a reloaded config, without reading the store again."""
        switch_cache = SwitchCache(config, self.switch_cache.kills, self.switch_cache.history)
        return replace(self, switch_cache=switch_cache, config=config)

    @property
    def enforcement(self) -> Enforcement:
        return Enforcement(self.config, self.switch_cache.history, self.deliveries)

    def switches(self) -> list[dict[str, Any]]:
        """Every switch, with how far its enforcers have carried out its kills and releases."""

        def entry(name: str, by: Iterable[str]) -> dict[str, Any]:
            mode = self.config.switches[name].mode if name in self.config.switches else None
            return {"name": name, "mode": mode, "by": list(by), "slices": [], "releasing": []}

        cache, enforcement = self.switch_cache, self.enforcement
        found = {name: entry(name, by) for name, by in cache.fields.items()}
        for kill in cache.kills:
            found[cache.name(kill.switch)]["slices"].append(kill.as_json() | enforcement.as_json(kill))
        for one in enforcement.unconfirmed_releases():
            name = cache.name(one.switch)
            waiting = {"slice": one.slice, "receiver": one.receiver, "error": one.error}
            found.setdefault(name, entry(name, one.slice))["releasing"].append(waiting)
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
    """Read the status from the store, reusing most of `last` if the store's revision has not changed.

    Every replica calls this every second, so that case must be cheap.
    """
    now, revision = clock(connection), kills_and_cooldowns.revision(connection)
    if last and last.revision == revision:
        switch_cache, failing, deliveries = last.switch_cache, last.failing, last.deliveries
        active = [silence for silence in last.silences if silence.until > now]
    else:
        switch_cache = SwitchCache(
            config, kills_and_cooldowns.load(connection).values(), switch_name_history.load(connection)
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
