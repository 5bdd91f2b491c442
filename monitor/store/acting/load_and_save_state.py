"""Loads the `ActingState` for the pure policy functions, and saves what they change and ask for."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import Effects
from monitor.store.acting import (
    alert_groups,
    audit_log,
    enforcer_deliveries,
    incidents,
    kills_and_cooldowns,
    outbox,
    silences,
    switch_name_history,
)


@contextmanager
def deciding(
    connection: sa.Connection, source: str | None, now: float
) -> Iterator[tuple[ActingState, Effects]]:
    """Take the lock that all replicas share and load the state. On exit, save its changes and the effects.

    The state has the alert groups and open incidents of one source, or with None those of all.
    """
    kills_and_cooldowns.lock(connection)
    stored_groups = alert_groups.stored(connection, source)
    state, effects = _load(connection, stored_groups, now), Effects()
    old_incidents, old_kills, old_retrained = dict(state.incidents), dict(state.kills), dict(state.retrained)
    old_history = state.switch_history
    yield state, effects
    alert_groups.save(connection, stored_groups, state.groups)
    switch_name_history.save(connection, old_history, state.switch_history)
    kills_and_cooldowns.save(connection, old_kills, state.kills)
    kills_and_cooldowns.save_retrained(connection, dict(state.retrained.items() - old_retrained.items()))
    # Incidents are immutable, so one that has changed is a new object.
    changed = (one for key, one in state.incidents.items() if one is not old_incidents.get(key))
    incidents.save(connection, changed)
    outbox.add(connection, effects.messages)
    audit_log.add(connection, effects.entries, effects.links, now)


def snapshot(connection: sa.Connection, now: float) -> ActingState:
    """The state of all sources, for reading only. It takes no lock."""
    return _load(connection, alert_groups.stored(connection, None), now)


def _load(connection: sa.Connection, stored_groups: dict[str, str], now: float) -> ActingState:
    groups, kills = alert_groups.parse(stored_groups), kills_and_cooldowns.load(connection)
    return ActingState(
        groups=groups,
        incidents=incidents.load(connection, [key for group in groups.values() for key in group.members]),
        kills=kills,
        retrained=kills_and_cooldowns.retrained(connection),
        silences=silences.active(connection, now),
        switch_history=switch_name_history.load(connection),
        deliveries=enforcer_deliveries.load(connection, kills.values()),
    )
