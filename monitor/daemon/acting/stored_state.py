"""The memory of decisions, between the store and the pure functions that make them."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from monitor.model.acting_state import ActingState, Effects
from monitor.store import alert_groups as cases
from monitor.store import audit_log, enforcement, incidents, outbox, silences, switch_history, switches


@contextmanager
def deciding(
    connection: sa.Connection, source: str | None, now: float
) -> Iterator[tuple[ActingState, Effects]]:
    """Lend out the memory under the shared lock, and then write what changed along with the effects.

    It holds the cases of one source, or with None those of all.
    """
    switches.lock(connection)
    texts = cases.stored(connection, source)
    memory, effects = _memory(connection, texts, now), Effects()
    latches, retrained = dict(memory.latches), dict(memory.retrained)
    history = memory.switch_history
    yield memory, effects
    cases.save(connection, texts, memory.cases)
    switch_history.save(connection, history, memory.switch_history)
    switches.save(connection, latches, memory.latches)
    switches.save_retrained(connection, dict(memory.retrained.items() - retrained.items()))
    incidents.save(connection, effects.amended)
    outbox.add(connection, effects.letters)
    audit_log.add(connection, effects.entries, effects.links, now)


def recalled(connection: sa.Connection, now: float) -> ActingState:
    """The memory of all sources, for reading only. It takes no lock."""
    return _memory(connection, cases.stored(connection, None), now)


def _memory(connection: sa.Connection, texts: dict[str, str], now: float) -> ActingState:
    latches = switches.load(connection)
    shared = latches, switches.retrained(connection), silences.active(connection, now)
    return ActingState(
        cases.parse(texts),
        *shared,
        switch_history=switch_history.load(connection),
        deliveries=enforcement.load(connection, latches.values()),
    )
