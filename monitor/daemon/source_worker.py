"""Judges one leased source at every tick, and commits all that follows from it at once.

Between ticks the lane equals what the store holds. Whenever that is in doubt, it is dropped and loaded anew.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from connectors.source import Pulled
from monitor.config import Config
from monitor.config.outline import armings
from monitor.daemon import clock_recovery as clock
from monitor.daemon.commands import COMMANDS
from monitor.daemon.health.source_faults import find_faults, open_faults
from monitor.daemon.ingest import batches
from monitor.daemon.ingest.backfill import BackfillDetector, PostedHistory
from monitor.daemon.services import Services, new_pipeline
from monitor.daemon.workers import Worker
from monitor.engine.clock_rewind import Rewind
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.model.feeds import Delivery
from monitor.store.database import OUTAGES
from monitor.store.sources import checkpoints, commands, history, inbox
from monitor.store.sources.inbox import Waiting
from rules.evaluation.evaluator import next_tick
from rules.model.health_causes import HealthCause
from rules.model.verdicts import HEALTH_ALERT, Status
from rules.state import safe_cause

log = logging.getLogger(__name__)

PAGE_BYTES = 8 * 2**20  # folded at once
ROUND_BYTES = 256 * 2**20  # folded for one commit
ROUND_ROWS = 20_000


class SourceWorker:
    def __init__(self, services: Services, source: str, epoch: int) -> None:
        self._services, self.source, self.epoch = services, source, epoch
        self._config, self._feeds = services.config, services.feeds[source]
        self._busy = threading.Lock()
        self._pipeline: SourcePipeline | None = None
        self._revision, self._ticked = 0, 0.0
        self._accounts: dict[str, Any] = {}
        self._backfill = BackfillDetector(source)
        self._progressed = math.inf
        self._most = ROUND_ROWS  # halved after a fault, until the batch that causes it stands alone
        self._behind_since: float | None = None
        self._retry_set_aside = True
        self.worker = Worker(f"judge {source}", self._turn, services.schedule, self._config.evaluate_every)

    def statuses(self, config: Config, revision: int, now: float) -> list[Status] | None:
        """Those of the lane in memory, if it is at rest at this revision, under these rules."""
        # A turn ends soon after its commit, and waiting for that costs less than loading a copy.
        if not self._busy.acquire(timeout=0.1):
            return None
        try:
            same = self._revision == revision and self._config is config
            return self._pipeline.status(now) if self._pipeline and same else None
        finally:
            self._busy.release()

    def stalled(self) -> float:
        """For how many seconds the turn in hand has made no progress."""
        return max(0.0, time.monotonic() - self._progressed)

    def _turn(self) -> None:
        with self._busy:
            try:
                self._progressed = time.monotonic()
                self._follow_file()
                self._follow_clock()
                self._catch_up()
                self._obey()
            except checkpoints.Fenced:
                self._pipeline = None
                self.worker.stop()
            except Exception as error:
                self._pipeline = None
                if not isinstance(error, OUTAGES):
                    self.report_fault(safe_cause(error))
                raise
            finally:
                self._progressed = math.inf

    def _follow_file(self) -> None:
        old, new = self._config, self._services.config
        if new is not old and self.source in new.sources:
            before, after = (
                [c.evaluate_every, c.sources[self.source], c.constraints, armings(c)] for c in (old, new)
            )
            self._config, self._feeds = new, batches.feeds_of(new.sources[self.source])
            self._pipeline, self._retry_set_aside = self._pipeline if before == after else None, True
            self.worker.reschedule(new.evaluate_every)
        if self._retry_set_aside:
            with self._services.database.write() as connection:
                checkpoints.fence(connection, self.source, self.epoch)
                inbox.try_again(connection, self.source)
            self._retry_set_aside = False

    def _follow_clock(self) -> None:
        """If the clock has been set back, judge what arrived before that, and then rewind the source."""
        config, database, now = self._config, self._services.database, time.time()
        if self._pipeline and self._ticked - now <= clock.tolerance(config):
            return
        with database.read() as connection:
            head = checkpoints.head(connection, self.source)
            if not (head and head.ticked and clock.was_ahead(connection, config, head.ticked, now)):
                return
            waiting = inbox.waiting(connection, self.source, math.inf, 2**31 - 1)
        early = [row for row in waiting if row.received > now + clock.tolerance(config)]
        was = max([head.ticked, *(float(next_tick(row.received, config.evaluate_every)) for row in early)])
        self._round(early, was, [] if self._pipeline else self._load(was), behind=False)
        self._pipeline, self._backfill.posted = None, PostedHistory()
        tick = math.floor(now / config.evaluate_every) * config.evaluate_every
        with database.write() as connection:
            checkpoints.fence(connection, self.source, self.epoch, revision=self._revision + 1, ticked=tick)
            clock.rewind_source(connection, self.source, config.sources[self.source], Rewind(was, tick))
        self._ticked = tick
        log.warning("the clock was set back", extra={"source": self.source, "seconds": round(was - now)})

    def _catch_up(self) -> None:
        every, behind = self._config.evaluate_every, False
        while not self.worker.stopping:
            # A timer may fire a hair early.
            tick = math.floor((time.time() + 1e-3) / every) * every
            if self._pipeline and tick <= self._ticked and not behind:
                return
            with self._services.database.read() as connection:
                waiting = inbox.waiting(connection, self.source, max(tick, self._ticked), ROUND_ROWS + 1)
            taken = next(_cut(waiting[: self._most], ROUND_BYTES), [])
            behind = len(taken) < len(waiting)
            now = min(tick, float(next_tick(taken[-1].received, every))) if behind else tick
            news = [] if self._pipeline else self._load(now)
            try:
                self._round(taken, now, news, behind)
                self._most = min(2 * self._most, ROUND_ROWS)
            except (*OUTAGES, checkpoints.Fenced):
                raise
            except Exception:
                if not taken:
                    raise
                self._isolate(taken, now)
                behind = True
            if not behind:
                return

    def _isolate(self, taken: list[Waiting], now: float) -> None:
        """Halve a round that failed. A batch is blamed only if the same tick succeeds without it."""
        self._pipeline, self._most = None, max(len(taken) // 2, 1)
        if len(taken) == 1:
            self._round([], now, self._load(now), behind=True, blamed=taken[0].id)
            log.exception("a batch was set aside", extra={"source": self.source, "batch": taken[0].id})

    def _load(self, now: float) -> News:
        pipeline = new_pipeline(self._config, self.source)
        with self._services.database.read() as connection:
            head = checkpoints.head(connection, self.source)
            if head is None or head.epoch != self.epoch:
                raise checkpoints.Fenced
            parts = checkpoints.load(connection, self.source, join=True)
        self._revision, self._ticked = head.revision, head.ticked or 0.0
        self._accounts = head.report.get("accounts", {})
        closed = pipeline.load(parts, max(now, self._ticked))
        edited = pipeline.follow_edits(armings(self._config), max(now, self._ticked))
        self._pipeline = pipeline
        return [*closed, *edited]

    def _round(
        self, taken: list[Waiting], now: float, news: News, behind: bool, blamed: int | None = None
    ) -> None:
        assert self._pipeline
        services, pipeline, now = self._services, self._pipeline, max(now, self._ticked)
        started, accounts = time.perf_counter(), self._accounts
        for page in _cut(taken, PAGE_BYTES):
            if self.worker.stopping:  # the lease is being given up, and the batches stay for its next holder
                raise checkpoints.Fenced
            with services.database.read() as connection:
                rows = inbox.fetch(connection, [row.id for row in page])
            self._take(pipeline, [found for row in rows if (found := batches.delivery(row, self._feeds))])
            for row in rows:
                accounts = batches.accounted(accounts, row)
        news = [*news, *pipeline.tick(now)]
        self._backfill.posted.note_proofs(news, now)
        changed, samples = pipeline.dump(), history.due(services.database, pipeline, now)
        with services.database.write() as connection:
            before = self._fence(connection)
            inbox.remove(connection, [row.id for row in taken])
            if blamed is not None:
                inbox.set_aside(connection, blamed)
            checkpoints.save(connection, self.source, changed)
            faults = open_faults(self.source, before)
            own = faults.update(find_faults(connection, services, self.source, faults), now)
            catching_up, unread = self._backfill.state(connection, now, self._config.evaluate_every, behind)
            news = services.announce(connection, self.source, [*news, *own], now, catching_up)
            history.record(connection, samples)
            report = {
                "counts": pipeline.counts(),
                "rows": pipeline.accounts(now),
                "accounts": accounts,
                "troubles": [HEALTH_ALERT.encode(health_alert) for health_alert in pipeline.health_alerts()],
                "faults": faults.as_json(),
                "ids": pipeline.joiner.ids,
                "catching_up": catching_up,
                "unread": unread,
                "took": time.perf_counter() - started,
            }
            revision = self._revision + bool(changed)
            checkpoints.fence(
                connection, self.source, self.epoch, revision=revision, ticked=now, report=report
            )
        self._revision, self._ticked, self._accounts = revision, now, accounts
        services.announced(news)

    def _take(self, pipeline: SourcePipeline, deliveries: list[Delivery]) -> None:
        pipeline.take(deliveries)
        self._progressed = time.monotonic()
        if pipeline.source.time and not isinstance(pipeline.source, Pulled):
            for delivery in deliveries:
                self._backfill.posted.note_delivery(delivery, self._config.evaluate_every)

    def _fence(self, connection: sa.Connection) -> dict[str, Any]:
        """Lock the source's row, and give its report, to which another thread may have added a fault."""
        checkpoints.fence(connection, self.source, self.epoch)
        report: dict[str, Any] = checkpoints.head(connection, self.source).report
        return report

    def _obey(self) -> None:
        with self._services.database.read() as connection:
            asked = [command for command in commands.pending(connection) if command.source == self.source]
        for command in asked if self._pipeline else ():
            try:
                self._carry_out(command)
            except (*OUTAGES, checkpoints.Fenced):
                raise
            except Exception as error:
                log.exception("a command failed", extra={"source": self.source, "command": command.name})
                self._pipeline = None
                with self._services.database.write() as connection:
                    commands.reply(connection, command.key, {"error": type(error).__name__})
                self._catch_up()

    def _carry_out(self, command: Any) -> None:
        assert self._pipeline
        services, now = self._services, max(time.time(), self._ticked)
        result, news = COMMANDS[command.name](self._pipeline, now, **command.arguments)
        changed, counts = self._pipeline.dump(), self._pipeline.counts()
        with services.database.write() as connection:
            report = {**self._fence(connection), "counts": counts}
            checkpoints.fence(connection, self.source, self.epoch, revision=self._revision + 1, report=report)
            checkpoints.save(connection, self.source, changed)
            news = services.announce(connection, self.source, news, now, report["catching_up"])
            commands.reply(connection, command.key, {"result": result})
        self._revision += 1
        services.announced(news)

    def report_fault(self, error: str) -> None:
        """Tell the receivers, once for each spell. The next tick that is committed ends it."""
        services, now = self._services, time.time()
        with services.database.write() as connection:
            report = self._fence(connection)
            held = report.get("catching_up", False)
            catching_up = self._backfill.actions_wait(
                held
            )  # with no tick to end it, a hold must still run out
            faults = open_faults(self.source, report)
            if HealthCause.EVALUATION_FAILED in faults.by_name and catching_up == held:
                return
            own = faults.update(find_faults(connection, services, self.source, faults, error), now)
            report |= {"faults": faults.as_json(), "catching_up": catching_up}
            checkpoints.fence(connection, self.source, self.epoch, report=report)
            news = services.announce(connection, self.source, [*own], now, catching_up)
        services.announced(news)


def _cut(rows: list[Waiting], limit: int) -> Iterator[list[Waiting]]:
    """Runs of rows that reach about this many bytes."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += row.size
        if size >= limit or end == len(rows):
            yield rows[start:end]
            start, size = end, 0
