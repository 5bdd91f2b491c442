"""Reads an incident's offending events from the store, on any replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from monitor.daemon.read_kept_events import open_kept
from monitor.daemon.shared_services import Services
from monitor.engine.incident_events.offending_events import OffendingEvents
from monitor.engine.join.kept.reader import KeptReader
from monitor.model.errors import NO_INCIDENT, NotFound
from monitor.presentation.events_as_json_and_csv import CONSTRAINT_REMOVED, EventRecords
from monitor.presentation.status_notes import JsonObject
from monitor.store.acting import incidents
from rules.core.frame import Frame
from rules.spec.source_schema import Schema

_EARLIER_INCIDENTS = 1000


class EventPage(NamedTuple):
    events: list[JsonObject]
    total: int
    note: str | None
    """Why events are missing, if they may be."""


class IncidentEventReader:
    """Reads an incident's offending events, oldest first, so that new events seldom shift earlier pages."""

    def __init__(self, services: Services, key: str) -> None:
        self._database, self._config = services.database, services.config
        with self._database.read() as connection:
            if not (incident := incidents.find(connection, key)):
                raise NotFound(NO_INCIDENT)
            others = incidents.newest(connection, open=False, name=incident.name, limit=_EARLIER_INCIDENTS)
        self.incident, rule = incident, self._config.constraint(incident.name)
        self._offending, self.records = None, EventRecords(Schema.model_validate({}), {})
        if rule and rule.source == incident.source:
            schema = self._config.source_of(rule)
            self._offending = OffendingEvents(rule, schema, incident, others)
            fields = schema.all_fields if rule.needs_truth(schema) else schema.event_fields
            self.records = EventRecords(schema, fields)

    @contextmanager
    def _kept(self) -> Iterator[KeptReader]:
        rule = self._config.constraint(self.incident.name)
        assert rule is not None
        with open_kept(self._database, self._config, rule.source) as kept:
            yield kept.of(rule)

    def page(self, offset: int, limit: int) -> EventPage:
        if not (offending := self._offending):
            return EventPage([], 0, CONSTRAINT_REMOVED)
        with self._kept() as kept:
            if obstacle := offending.obstacle(kept):
                return EventPage([], 0, obstacle)
            events, total = [], 0
            if (spared := offending.spared(kept)) is not None:
                events, total = self.records.of(spared.slice(offset, limit)), len(spared)
            for period in offending.periods(kept):
                # Most periods are only counted, which needs few of the fields.
                found = offending.within(kept, period, offending.needed)
                size = 0 if found is None else len(found)
                on_page = len(events) < limit and total + size > max(offset, total)
                if on_page and (whole := offending.within(kept, period)) is not None:
                    events += self.records.of(whole.slice(max(offset - total, 0), limit - len(events)))
                total += size
            return EventPage(events, total, offending.gap(kept))

    def frames(self) -> Iterator[Frame]:
        """All of the events. No connection is held between two frames, since their reader may be slow."""
        if not (offending := self._offending):
            return
        with self._kept() as kept:
            if offending.obstacle(kept):
                return
            spared, periods = offending.spared(kept), offending.periods(kept)
        if spared is not None:
            yield spared
        for period in periods:
            with self._kept() as kept:
                found = offending.within(kept, period)
            if found is not None:
                yield found
