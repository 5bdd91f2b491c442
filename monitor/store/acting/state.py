"""The state of decisions, between the store and the pure functions that make them."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from monitor.model.acting_state import ActingState
from monitor.model.effects import Effects
from monitor.store.acting import (
    alert_groups,
    audit_log,
    enforcement,
    incidents,
    outbox,
    silences,
    switch_history,
    switches,
)


@contextmanager
def deciding(
    connection: sa.Connection, source: str | None, now: float
) -> Iterator[tuple[ActingState, Effects]]:
    """Lend out the state under the shared lock, and then write what changed along with the effects.

    It holds the groups of one source, or with None those of all.
    """
    switches.lock(connection)
    texts = alert_groups.stored(connection, source)
    state, effects = _state(connection, texts, now), Effects()
    kills, retrained = dict(state.kills), dict(state.retrained)
    history = state.switch_history
    yield state, effects
    alert_groups.save(connection, texts, state.groups)
    switch_history.save(connection, history, state.switch_history)
    switches.save(connection, kills, state.kills)
    switches.save_retrained(connection, dict(state.retrained.items() - retrained.items()))
    incidents.save(connection, effects.amended)
    outbox.add(connection, effects.messages)
    audit_log.add(connection, effects.entries, effects.links, now)


def recalled(connection: sa.Connection, now: float) -> ActingState:
    """The state of all sources, for reading only. It takes no lock."""
    return _state(connection, alert_groups.stored(connection, None), now)


def _state(connection: sa.Connection, texts: dict[str, str], now: float) -> ActingState:
    kills = switches.load(connection)
    shared = kills, switches.retrained(connection), silences.active(connection, now)
    return ActingState(
        alert_groups.parse(texts),
        *shared,
        switch_history=switch_history.load(connection),
        deliveries=enforcement.load(connection, kills.values()),
    )
