"""Searches for the causes of incidents, on a thread of its own, after they have been committed.

So no page and no kill waits for it. An incident is searched when it opens, ever more seldom while it lasts,
and once more when it closes.
"""

import logging
import queue
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.config.causes import searchable
from monitor.daemon.kept_events import open_kept
from monitor.daemon.services import Services
from monitor.daemon.workers import Worker
from monitor.engine.incident_causes import MOST_INCIDENTS, prepare_search
from monitor.engine.source_pipeline import News
from monitor.policy.causes import record_causes
from monitor.policy.notifications import Notifications
from monitor.presentation.notices import with_causes, worst_first
from monitor.store.acting import incidents, outbox
from monitor.store.acting.state import deciding
from rules.analysis.causes.incident_events import still_measured
from rules.core.quantities import HOUR
from rules.model.causes import Explanation
from rules.model.constraint import Constraint
from rules.model.verdicts import Incident, Transition
from rules.state import safe_cause

log = logging.getLogger(__name__)

POLL = 1.0
MOST_ROWS = 1_000_000
"""How many of an incident's newest events are searched, and how many from before it."""
_REST = 10  # an incident waits this many times as long as its last search kept a core busy


@dataclass
class _Followed:
    due: float = 0.0
    """On the monotonic clock."""
    position: int = -1
    """The end of the kept events at its last search."""
    named: bool = False
    """Whether it has ever had a cause."""


class CauseSearch:
    """`leased` gives the sources that this replica evaluates."""

    def __init__(self, services: Services, leased: Callable[[], Iterable[str]]) -> None:
        self._services, self._leased = services, leased
        self._changed: queue.SimpleQueue[list[Incident]] = queue.SimpleQueue()
        self._followed: dict[str, dict[str, _Followed]] = {}  # by constraint, and then by incident
        self._loaded: tuple[Config, set[str]] | None = None
        self.worker = Worker("causes", self._turn, services.schedule, POLL)

    def follow(self, news: News) -> None:
        """Call it once the news is committed."""
        if changed := [one.incident for one in news if isinstance(one, Transition)]:
            self._changed.put(changed)
            self.worker.wake()

    def _turn(self) -> None:
        config, leased = self._services.config, set(self._leased())
        rules = {rule.name: rule for rule in config.constraints if rule.source in leased}
        if not self._loaded or self._loaded[0] is not config or self._loaded[1] != leased:
            self._load(config, rules.values())
            self._loaded = config, leased
        while not self._changed.empty():
            self._add(self._changed.get())
        for name, followed in self._followed.items():
            due = [key for key, one in followed.items() if one.due <= time.monotonic()]
            if due and not self.worker.stopping:
                self._search(config, rules[name], due)

    def _load(self, config: Config, rules: Iterable[Constraint]) -> None:
        """Follow the open incidents, after a start, a reload or a change of leases."""
        names = [rule.name for rule in rules if searchable(config, rule).fields]
        self._followed = {name: self._followed.get(name, {}) for name in names}
        if names:
            with self._services.database.read() as connection:
                self._add(incidents.newest(connection, open=True))

    def _add(self, changed: list[Incident]) -> None:
        for incident in worst_first(changed):
            followed = self._followed.get(incident.name)
            if followed is not None and (incident.key in followed or len(followed) < MOST_INCIDENTS):
                followed.setdefault(incident.key, _Followed(named=incident.cause is not None))
                followed[incident.key].due, followed[incident.key].position = 0.0, -1

    def _search(self, config: Config, rule: Constraint, keys: list[str]) -> None:
        database, followed, started = self._services.database, self._followed[rule.name], time.thread_time()
        with database.read() as connection:
            stored = incidents.load(connection, keys)
        try:
            found = self._explain(config, rule, list(stored.values()))
        except SQLAlchemyError:
            raise
        except Exception as error:  # The incident stands without a cause.
            log.error(
                "the search for causes failed", extra={"constraint": rule.name, "cause": safe_cause(error)}
            )
            found = {}
        self._save(config, rule, stored, found)
        took = time.thread_time() - started
        for key in keys:
            if key not in stored or not stored[key].open:
                del followed[key]
                continue
            age = time.time() - (stored[key].opened_at or 0)
            followed[key].due = time.monotonic() + max(
                config.evaluate_every, min(age / 4, HOUR), _REST * took
            )
            followed[key].named |= key in found and bool(found[key].causes)

    def _explain(self, config: Config, rule: Constraint, due: list[Incident]) -> dict[str, Explanation]:
        """Those incidents that have no new events since their last search are passed over."""
        database, followed = self._services.database, self._followed[rule.name]
        with database.read() as connection:
            others = incidents.newest(connection, name=rule.name, limit=10 * MOST_INCIDENTS)
        due = [one for one in due if still_measured(rule, config.sources[rule.source], one)]
        with open_kept(database, config, rule.source) as kept:
            position = kept.end(rule.needs_truth(config.sources[rule.source]))
            due = [one for one in due if followed[one.key].position != position]
            search = prepare_search(config, rule, kept, due, others, MOST_ROWS)
        found = {one.key: search(one) for one in due if not self.worker.stopping}
        for key in found:
            followed[key].position = position
        return {key: explanation for key, explanation in found.items() if explanation}

    def _save(
        self, config: Config, rule: Constraint, stored: dict[str, Incident], found: dict[str, Explanation]
    ) -> None:
        """Store what was found, and let the retraining requests that wait for these incidents go."""
        services, now = self._services, time.time()
        if not found and not rule.retrain:
            return
        unexplained = {key for key in found if not self._followed[rule.name][key].named}
        with services.database.write() as connection:
            with deciding(connection, rule.source, now) as (state, effects):
                # Closed incidents are in no alert group, so the state lacks them.
                state.incidents |= incidents.load(connection, [*found.keys() - state.incidents.keys()])
                record_causes(Notifications(config, state, effects, now), found, unexplained)
            for id, request in outbox.held(connection):
                if incident := stored.get(key := request.data["incidents"][0]["key"]):
                    outbox.release(
                        connection, id, with_causes(request, replace(incident, explanation=found.get(key)))
                    )
        services.acting.follow(effects)
