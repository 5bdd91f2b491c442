"""Searches for the causes of incidents in the background, once they are committed, so that no kill waits.

A quick search of the newest events completes an incident's first notice, which waits for at most `PAGE_WAIT`.
The full search follows. It is repeated at growing intervals while the incident lasts, and when it closes.
"""

import logging
import queue
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.config.cause_search_fields import searchable
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.read_kept_events import open_kept
from monitor.daemon.shared_services import Services
from monitor.engine.incident_events.search_causes import MOST_INCIDENTS, prepare_search
from monitor.engine.source_pipeline import News
from monitor.policy.cause_notices import record_causes
from monitor.policy.whom_to_notify_and_when import Notifications
from monitor.presentation.notices import lead_of, with_causes, worst_first
from monitor.store.acting import incidents, outbox
from monitor.store.acting.load_and_save_state import deciding
from rules.analysis.causes.incident_events import still_measured
from rules.core.quantities import HOUR, MINUTE
from rules.evaluation.incidents_after_rebuild import as_proved
from rules.model.constraint import Constraint
from rules.model.incident_causes import Explanation
from rules.model.statuses_and_incidents import Incident, Transition
from rules.state import safe_cause

log = logging.getLogger(__name__)

POLL = 1.0
MOST_ROWS = 1_000_000
"""How many of an incident's newest events are searched, and how many from before it."""
PAGE_ROWS = 25_000
"""The same limit as `MOST_ROWS`, for the quick search."""
# The wait between two searches of an incident is at least this many times the CPU time of the last one.
_WAIT_FACTOR = 10


@dataclass
class _Followed:
    due: float = 0.0
    """When the incident is next searched, on the monotonic clock."""
    position: int = -1
    """The end of the kept events at its last search."""
    had_cause: bool = False


class CauseSearch:
    """Follows the incidents of the `leased` sources, which are those that this replica evaluates."""

    def __init__(self, services: Services, leased: Callable[[], Iterable[str]]) -> None:
        self._services, self._leased = services, leased
        self._opened: queue.SimpleQueue[list[Incident]] = queue.SimpleQueue()
        self._changed: queue.SimpleQueue[list[Incident]] = queue.SimpleQueue()
        self._followed: dict[str, dict[str, _Followed]] = {}  # by constraint, and then by incident
        self._loaded: tuple[Config, set[str]] | None = None
        self._quick = Worker("causes for pages", self._search_for_pages, services.schedule, MINUTE)
        self._full = Worker("causes", self._search_due, services.schedule, POLL)
        self.workers = [self._quick, self._full]

    def follow(self, news: News) -> None:
        """Queue searches for the incidents that have changed. Call it once the news is committed."""
        transitions = [one for one in news if isinstance(one, Transition)]
        if any(one.event == "opened" for one in transitions):
            self._opened.put([one.incident for one in transitions])
            self._quick.wake()
        elif transitions:
            self._follow([one.incident for one in transitions])

    def _follow(self, changed: list[Incident]) -> None:
        self._changed.put(changed)
        self._full.wake()

    def _search_due(self) -> None:
        config, leased = self._services.config, set(self._leased())
        rules = {rule.name: rule for rule in config.constraints if rule.source in leased}
        if not self._loaded or self._loaded[0] is not config or self._loaded[1] != leased:
            self._load(config, rules.values())
            self._loaded = config, leased
        while not self._changed.empty():
            self._add(self._changed.get())
        for name, followed in self._followed.items():
            due = [key for key, one in followed.items() if one.due <= time.monotonic()]
            if due and not self._full.stopping:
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
                followed.setdefault(incident.key, _Followed(had_cause=incident.cause is not None))
                followed[incident.key].due, followed[incident.key].position = 0.0, -1

    def _search_for_pages(self) -> None:
        """Search the newest events of the incidents whose first notices wait. A full search follows."""
        config, database, opened = self._services.config, self._services.database, []
        while not self._opened.empty():
            opened += self._opened.get()
        if not opened:
            return
        try:
            with database.write() as connection:
                leads = {lead_of(notice) for _, notice in outbox.held(connection, "opened")}
            for rule in config.constraints:
                if due := {one.key: one for one in opened if one.name == rule.name and one.key in leads}:
                    found = self._explain(config, rule, list(due.values()), PAGE_ROWS)
                    self._save(config, rule, due, found, found.keys(), for_pages=True)
        finally:
            self._follow(opened)

    def _search(self, config: Config, rule: Constraint, keys: list[str]) -> None:
        """Search these incidents in full, except those with no new events, and schedule their next search."""
        database, followed, started = self._services.database, self._followed[rule.name], time.thread_time()
        with database.read() as connection:
            stored = incidents.load(connection, keys)
        position = self._end_of_kept(config, rule)
        due = [one for one in stored.values() if followed[one.key].position != position]
        found = self._explain(config, rule, due, MOST_ROWS)
        unexplained = [key for key in found if not (followed[key].had_cause or stored[key].cause)]
        self._save(config, rule, stored, found, unexplained)
        took = time.thread_time() - started
        for key in keys:
            if key not in stored or not stored[key].open:
                del followed[key]
                continue
            age = time.time() - (stored[key].opened_at or 0)
            followed[key].position = position
            followed[key].due = time.monotonic() + max(
                config.evaluate_every, min(age / 4, HOUR), _WAIT_FACTOR * took
            )
            followed[key].had_cause |= bool(stored[key].cause or (key in found and found[key].causes))

    def _end_of_kept(self, config: Config, rule: Constraint) -> int:
        with open_kept(self._services.database, config, rule.source) as kept:
            return kept.of(rule).end(rule.needs_truth(config.sources[rule.source]))

    def _explain(
        self, config: Config, rule: Constraint, due: list[Incident], most_rows: int
    ) -> dict[str, Explanation]:
        """The explanations, by incident. If the search fails, that is logged and the incidents get none."""
        database = self._services.database
        found: dict[str, Explanation | None] = {}
        with database.read() as connection:
            others = incidents.newest(connection, name=rule.name, limit=10 * MOST_INCIDENTS)
        try:
            for by in {as_proved(rule, one.slice).by for one in due}:
                some = [one for one in due if as_proved(rule, one.slice).by == by]
                proved = as_proved(rule, some[0].slice)
                some = [one for one in some if still_measured(proved, config.sources[rule.source], one)]
                with open_kept(database, config, rule.source) as kept:
                    search = prepare_search(config, proved, kept, some, others, most_rows)
                found |= {one.key: search(one) for one in some if not self._full.stopping}
        except SQLAlchemyError:
            raise
        except Exception as error:
            log.error(
                "the search for causes failed", extra={"constraint": rule.name, "cause": safe_cause(error)}
            )
        return {key: explanation for key, explanation in found.items() if explanation}

    def _save(
        self,
        config: Config,
        rule: Constraint,
        searched: dict[str, Incident],
        found: dict[str, Explanation],
        unexplained: Collection[str],
        for_pages: bool = False,
    ) -> None:
        """Store the causes that were found, and release the notices that are held for these incidents.

        The quick search (`for_pages`) never overwrites a stored explanation, and releases only first notices.
        Retraining requests stay held for the full search.
        """
        services, now = self._services, time.time()
        if not (found or for_pages or rule.retrain):
            return
        with (
            services.database.write() as connection,
            deciding(connection, rule.source, now) as (state, effects),
        ):
            # Closed incidents are in no alert group, so the state lacks them.
            state.incidents |= incidents.load(connection, [*searched.keys() - state.incidents.keys()])
            known = {key: one.explanation for key, one in state.incidents.items() if one.explanation}
            found = {key: one for key, one in found.items() if not (for_pages and key in known)}
            unsent = set()
            for event in ("opened",) if for_pages else ("opened", "retrain"):
                for id, notice in outbox.held(connection, event):
                    if incident := searched.get(key := lead_of(notice)):
                        incident = replace(incident, explanation=found.get(key) or known.get(key))
                        outbox.release(connection, id, with_causes(notice, incident))
                        unsent.add(notice.key)
            record_causes(Notifications(config, state, effects, now), found, unexplained, unsent)
        services.acting.follow(effects)
