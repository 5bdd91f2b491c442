"""Applies the policy to each tick, keeps the switches in memory, and runs the delivery workers."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import Metric
from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.daemon.acting import metrics, switch_and_receiver_status
from monitor.daemon.acting.switch_cache import SwitchCache
from monitor.daemon.delivery.heartbeat import HeartbeatSender
from monitor.daemon.delivery.reconcile_switches import reconcile
from monitor.daemon.delivery.worker import DeliveryWorker
from monitor.daemon.periodic_jobs import Worker, stop_all
from monitor.engine.source_pipeline import News
from monitor.model.alert_group import NO_SOURCE
from monitor.model.decision_effects import Effects
from monitor.policy import receiver_health
from monitor.policy.cause_notices import PAGE_WAIT, hold_pages
from monitor.policy.decide_tick import decide
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.store.acting import alert_groups, audit_log, outbox, silences
from monitor.store.acting.load_and_save_state import deciding
from monitor.store.database import Database, cause
from rules.core.quantities import HOUR
from rules.model.statuses_and_incidents import LiveSlices

log = logging.getLogger(__name__)

POLL = 1.0
"""Seconds between reads of the switches from the store, and so how long replicas may disagree on one."""


class ActingService:
    def __init__(self, database: Database, config: Config, replica: str, schedule: Any) -> None:
        self.pages_wait = False
        """Whether an incident's first notice is held briefly, so that `CauseSearch` can add its cause."""
        self._database, self._config, self._replica = database, config, replica
        self._cache: switch_and_receiver_status.StatusCache | None = None
        self._reading = threading.Lock()
        self._decided = threading.local()  # passes a thread's effects from `respond` to `committed`
        self._delivery_workers: dict[str, DeliveryWorker] = {}
        self._dispatcher = Worker("dispatch", self._dispatch, schedule, POLL)
        self._pruner = Worker("prune outbox", self._prune, schedule, HOUR)
        # These jobs write to the store and may wait for a lock, so they are kept off the dispatcher, which
        # must keep the switches in memory up to date.
        self._maintenance = [
            Worker("outbox claims", self._renew_claims, schedule, outbox.CLAIM / 4),
            Worker("new enforcers", self._tell_new_enforcers, schedule, outbox.CLAIM / 4),
            Worker("reconcile", self._reconcile, schedule, outbox.CLAIM / 4),
            self._pruner,
        ]
        heartbeat = HeartbeatSender(database, lambda: self._config, schedule)
        self._workers = [self._dispatcher, *self._maintenance, heartbeat.worker]
        self._reconciled: Config | None = None
        self.reload(config)

    def start(self) -> None:
        """Start the workers. The switches are loaded when this returns, unless the store is down."""
        self.refresh()
        for job in (self._recover, self._tell_new_enforcers, self._reconcile):
            _attempt(job, quietly=True)
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        """Stop the workers, and wait up to one second for requests in flight.

        A notice whose request takes longer is sent again later, with the same idempotency key.
        """
        deadline = time.monotonic() + 1
        for worker in self._delivery_workers.values():
            worker.stop()
        stop_all(self._workers, deadline)
        for worker in self._delivery_workers.values():
            worker.wait(deadline)

    def reload(self, config: Config) -> None:
        for worker in self._delivery_workers.values():
            worker.reload(config)
        new = config.receivers.keys() - self._delivery_workers.keys()
        self._delivery_workers = self._delivery_workers | {
            n: DeliveryWorker(self._database, config, self._replica, n, self._dispatcher.wake) for n in new
        }
        with self._reading:
            self._config = config
            self._cache = self._cache and self._cache.under(config)
        _attempt(self._reconcile, quietly=True)
        self._dispatcher.wake()

    def respond(
        self,
        connection: sa.Connection,
        source: str,
        news: News,
        now: float,
        catching_up: bool,
        live: LiveSlices = (),
    ) -> News:
        """Apply the policy to the news, in the tick's transaction. Returns the news with its actions."""
        config, self._decided.effects = self._config, None
        alert_groups.note_evaluated(connection, source)
        if not news and not alert_groups.any_open(connection, source):
            return news
        with deciding(connection, source, now) as (state, effects):
            news = decide(config, state, effects, news, now, catching_up, live)
            if self.pages_wait:
                hold_pages(config, state, effects)
        self._decided.effects = effects if news or effects.messages or effects.entries else None
        return news

    def committed(self) -> None:
        """Follow up on `respond` once its transaction is committed.

        When this returns, this replica's answers to gateways reflect any new kill.
        """
        effects, self._decided.effects = getattr(self._decided, "effects", None), None
        if effects:
            self.follow(effects)

    def follow(self, effects: Effects) -> None:
        """After `effects` are committed, log the switch changes, reread the switches and start delivery."""
        for entry in effects.entries:
            if entry.switch:
                about = {"switch": entry.switch, "slice": entry.slice, "who": entry.who, "why": entry.reason}
                log.warning("switch %s", entry.action, extra=about)
        if any(message.hold == PAGE_WAIT for message in effects.messages):
            # The shared schedule follows the wall clock, and would delay the page if that were set back.
            threading.Timer(PAGE_WAIT, self._dispatcher.wake).start()
        self.refresh()
        self._dispatcher.wake()

    def refresh(self) -> None:
        """Reread the switches, silences and receivers. If the store fails, keep the previous copy."""
        _attempt(self._read)

    @property
    def switch_cache(self) -> SwitchCache | None:
        """None until the switches have been read once."""
        return self._cache.switch_cache if self._cache else None

    def switches(self) -> list[dict[str, Any]]:
        return self._cache.switches() if self._cache else []

    def enforcement(self, kill_id: str) -> dict[str, Any]:
        """The enforcement status of the kill with this id, as the keys that `switches` adds to a slice."""
        cache = self._cache
        kill = cache and next((one for one in cache.switch_cache.kills if one.key == kill_id), None)
        return cache.enforcement.as_json(kill) if cache and kill else {}

    def status(self) -> dict[str, Any]:
        return self._cache.status() if self._cache else {}

    def collect(self) -> Iterator[Metric]:
        if self._cache:
            attempts = {name: worker.attempts for name, worker in self._delivery_workers.items()}
            yield from metrics.families(self._cache, attempts)

    def timeline(self, key: str) -> list[dict[str, Any]]:
        """What was done and sent about an incident, oldest first.

        An entry of `kind` action has `action`, `who`, `reason`, `switch` and `slice`; one of `kind` notice
        has `receiver`, `event`, `summary`, `state`, `attempts` and `error`. Both have `at`.
        """
        with self._database.read() as connection:
            keys = audit_log.keys_of(connection, key)
            entries = [entry | {"kind": "action"} for entry in audit_log.about(connection, keys)]
            entries += [entry | {"kind": "notice"} for entry in outbox.about(connection, keys)]
        return sorted(entries, key=lambda entry: entry["at"])

    def log(
        self, switch: str | None = None, before: int | None = None, limit: int = 100
    ) -> list[dict[str, Any]]:
        """The audit log, newest first. `before` is an entry's `id`."""
        with self._database.read() as connection:
            return audit_log.newest(connection, switch, before, limit)

    def _read(self) -> set[str]:
        """Refresh the cache from the store, and return the receivers that have notices ready to send.

        The lock keeps a slow, older read from overwriting the result of a newer one.
        """
        with self._reading, self._database.read() as connection:
            self._cache = switch_and_receiver_status.read(connection, self._config, self._cache)
            return outbox.ready(connection)

    def _dispatch(self) -> None:
        """Refresh the switches in memory, and wake the delivery workers that have something to send."""
        for name in self._read() & self._delivery_workers.keys():
            self._delivery_workers[name].wake()
        # Every delivery wakes the dispatcher. The pause makes a burst of them cost only a few reads.
        self._dispatcher.pause(POLL / 20)

    def _recover(self) -> None:
        with self._database.write() as connection:
            outbox.recover(connection, self._replica)

    def _renew_claims(self) -> None:
        if rows := [row for worker in self._delivery_workers.values() if (row := worker.in_flight)]:
            with self._database.write() as connection:
                outbox.renew(connection, rows)

    def _tell_new_enforcers(self) -> None:
        config, cache, now = self._config, self._cache, time.time()
        if not (cache and any(map(cache.enforcement.new_enforcers, cache.switch_cache.kills))):
            return
        with self._database.write() as connection, deciding(connection, NO_SOURCE, now) as (state, effects):
            SwitchTransitions(config, state, effects, now).notify_new_enforcers()
        self.follow(effects)

    def _reconcile(self) -> None:
        config, cache = self._config, self._cache
        if cache and cache.failing - config.receivers.keys():
            self._pruner.wake()  # It closes the alerts about receivers that were removed from the file.
        new_file = config is not self._reconciled
        if cache and (new_file or cache.enforcement.stalled(cache.switch_cache.kills)):
            with self._database.write() as connection:
                reconcile(connection, config, new_file)
            self._reconciled = config
            self._dispatcher.wake()

    def _prune(self) -> None:
        config, now = self._config, time.time()
        with self._database.write() as connection:
            with deciding(connection, NO_SOURCE, now) as (state, effects):
                for name in {group.name for group in state.groups.values()} - config.receivers.keys():
                    receiver_health.close_alert(config, state, effects, name, now)
            outbox.abandon(connection, list(config.receivers), now - HOUR)
            outbox.prune(connection, now - config.retention.incidents)
            audit_log.prune(connection, now - config.retention.incidents)
            silences.prune(connection, now)


def _attempt(work: Callable[[], object], quietly: bool = False) -> None:
    """Run `work` without raising. A failure need not reach the caller, since a worker will try again."""
    try:
        work()
    except SQLAlchemyError as error:
        if not quietly:
            log.warning("the switches are answered from memory while the store fails: %s", cause(error))
    except Exception:
        log.exception("acting failed, and will try again")
