"""Evaluates one leased source at every tick, and commits everything that follows in one transaction.

Between ticks, the pipeline in memory equals what the store holds. Whenever that is in doubt, the pipeline is
dropped and loaded again.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from connectors.source import Pulled
from monitor.config import Config
from monitor.config.action_settings import serving_fields
from monitor.config.reload_settings_snapshot import armings
from monitor.daemon.ingest import inbox_rows
from monitor.daemon.ingest.backfill_detection import BackfillDetector, PostedHistory
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.shared_services import Services
from monitor.daemon.sources import clock_recovery as clock
from monitor.daemon.sources.commands_for_lease_holder import COMMANDS
from monitor.daemon.sources.connect_pipeline_to_store import spare_in_store, storage_of
from monitor.daemon.sources.flag_proxy_hidden_proofs import with_proxies
from monitor.daemon.sources.refresh_baselines import refresh_baselines
from monitor.daemon.sources.source_faults import find_faults, open_faults
from monitor.engine.saved_state.clock_rewind import Rewind
from monitor.engine.saved_state.feed_renames import FeedMove, plan_move
from monitor.engine.source_pipeline import News, SourcePipeline, new_pipeline
from monitor.model.feeds_and_deliveries import labels_of
from monitor.store.acting.incidents import resolved_by_people
from monitor.store.database import OUTAGES
from monitor.store.sources import chart_samples, checkpoints, command_queue, inbox, past_limits
from monitor.store.sources.inbox import Waiting
from monitor.store.sources.interval_sums import IntervalWriter
from rules.evaluation.ticks import next_tick
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import Status
from rules.state import safe_cause

log = logging.getLogger(__name__)

# A round is the inbox rows that are evaluated for one commit. They are read into memory a page at a time.
PAGE_BYTES = 8 * 2**20
ROUND_BYTES = 32 * 2**20
ROUND_ROWS = 20_000


class SourceWorker:
    """Evaluates one source while this replica holds its lease.

    `epoch` identifies the lease. Every write checks it, and raises `Fenced` if the lease has been lost.
    """

    def __init__(self, services: Services, source: str, epoch: int) -> None:
        self._services, self.source, self.epoch = services, source, epoch
        self._config, self._feeds = services.config, services.feeds[source]
        self._busy = threading.Lock()
        self._pipeline: SourcePipeline | None = None
        self._intervals: IntervalWriter  # made with each pipeline
        self._revision, self._ticked = 0, 0.0  # of the last commit: the checkpoint's number, and its tick
        self._input_errors: dict[str, Any] = {}
        self._backfill = BackfillDetector(source)
        self._progressed_at = math.inf
        self._max_rows = ROUND_ROWS  # halved after each failure, to find the batch that fails
        self._suspect: int | None = None  # the batch that last failed alone
        self._retry_set_aside = True
        self._limits_recorded = False
        self._may_rebuild = True  # false from a rebuild's failure until the next commit
        self.worker = Worker(f"judge {source}", self._turn, services.schedule, self._config.evaluate_every)

    def statuses(self, config: Config, revision: int, now: float) -> list[Status] | None:
        """The statuses from the pipeline in memory, or None unless it is idle at this revision and config."""
        # The lock is released soon after a commit. A short wait is cheaper than loading the pipeline from the
        # store.
        if not self._busy.acquire(timeout=0.1):
            return None
        try:
            same = self._revision == revision and self._config is config
            return self._pipeline.status(now) if self._pipeline and same else None
        finally:
            self._busy.release()

    def stalled(self) -> float:
        """For how many seconds the current run has made no progress. It is 0 between runs."""
        return max(0.0, time.monotonic() - self._progressed_at)

    def _note_progress(self) -> None:
        if self._progressed_at < math.inf:  # Other threads may read kept events between runs.
            self._progressed_at = time.monotonic()

    def _turn(self) -> None:
        """The worker's job: it runs at every tick, and whenever it is woken."""
        with self._busy:
            try:
                self._progressed_at = time.monotonic()
                self._apply_reload()
                self._recover_from_clock_change()
                self._catch_up()
                self._run_commands()
                # A rebuild advances one step per run, so that ticks and commands can run between the steps.
                if self._rebuilding:
                    self.worker.wake()
            except checkpoints.Fenced:
                self._pipeline = None
                self.worker.stop()
            except Exception as error:
                self._pipeline = None
                if not isinstance(error, OUTAGES):
                    self.report_fault(safe_cause(error))
                raise
            finally:
                self._progressed_at = math.inf

    @property
    def _rebuilding(self) -> bool:
        return bool(self._pipeline and self._pipeline.rebuilds.running)

    def _apply_reload(self) -> None:
        """Adopt a reloaded config. After a start or a reload, also retry the batches that were set aside."""
        old, new = self._config, self._services.config
        if new is not old and self.source in new.sources:
            if self._pipeline_settings(old) != self._pipeline_settings(new):
                self._pipeline = None
            self._config, self._feeds = new, inbox_rows.feeds_of(new.sources[self.source])
            self._retry_set_aside = True
            self.worker.reschedule(new.evaluate_every)
        if self._retry_set_aside:
            with self._services.database.write() as connection:
                checkpoints.fence(connection, self.source, self.epoch)
                inbox.try_again(connection, self.source)
            self._retry_set_aside = False

    def _pipeline_settings(self, config: Config) -> tuple[object, ...]:
        switches = armings(config), serving_fields(config, self.source)
        return config.evaluate_every, config.sources[self.source], config.constraints, switches

    def _recover_from_clock_change(self) -> None:
        """If the clock has been set back, evaluate what arrived before that, and then rewind the source."""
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
        self._commit_round(early, was, [] if self._pipeline else self._load(was), behind=False)
        self._pipeline, self._backfill.posted = None, PostedHistory()
        tick = math.floor(now / config.evaluate_every) * config.evaluate_every
        with database.write() as connection:
            checkpoints.fence(connection, self.source, self.epoch, revision=self._revision + 1, ticked=tick)
            clock.rewind_source(connection, self.source, config.sources[self.source], Rewind(was, tick))
        self._ticked = tick
        log.warning("the clock was set back", extra={"source": self.source, "seconds": round(was - now)})

    def _catch_up(self) -> None:
        """Commit rounds until the inbox has been evaluated up to the current tick."""
        every, behind = self._config.evaluate_every, False
        while not self.worker.stopping:
            # The timer may fire slightly early.
            tick = math.floor((time.time() + 1e-3) / every) * every
            if self._pipeline and tick <= self._ticked and not behind and not self._rebuilding:
                return
            with self._services.database.read() as connection:
                waiting = inbox.waiting(connection, self.source, max(tick, self._ticked), ROUND_ROWS + 1)
            taken = next(_chunks(waiting[: self._max_rows], ROUND_BYTES), [])
            behind = len(taken) < len(waiting)
            now = min(tick, float(next_tick(taken[-1].received, every))) if behind else tick
            news = [] if self._pipeline else self._load(now)
            rebuilding = self._rebuilding
            try:
                self._commit_round(taken, now, news, behind)
                behind |= bool(self._pipeline and self._pipeline.joiner.behind)
                self._max_rows = min(2 * self._max_rows, ROUND_ROWS)
            except (*OUTAGES, checkpoints.Fenced):
                raise
            except Exception:
                # Blame the rebuild, and retry without it. It must not stop the source or set a batch aside.
                if rebuilding:
                    log.exception("a rebuild failed", extra={"source": self.source})
                    self._pipeline, self._may_rebuild = None, False
                elif taken:
                    self._isolate_failure(taken, now)
                else:
                    raise
                behind = True
            if not behind:
                return

    def _isolate_failure(self, taken: list[Waiting], now: float) -> None:
        """Narrow a failed round down to one batch, by halving the size of the next round.

        A single batch is set aside once it has failed twice and the tick succeeds without it. One failure is
        not enough, since its cause may have been a transient fault of the engine.
        """
        self._pipeline, self._max_rows = None, max(len(taken) // 2, 1)
        if len(taken) > 1:
            return
        batch = taken[0].id
        failed_twice = batch == self._suspect
        self._commit_round([], now, self._load(now), behind=True, set_aside=batch if failed_twice else None)
        self._suspect = None if failed_twice else batch
        if failed_twice:
            log.exception("a batch was set aside", extra={"source": self.source, "batch": batch})

    def _load(self, now: float) -> News:
        """Load the pipeline from the store. Returns the changes to open incidents that config edits cause."""
        storage = storage_of(self._services.database, self._config, self.source, self._note_progress)
        pipeline = new_pipeline(self._config, self.source, storage)
        with self._services.database.read() as connection:
            head = checkpoints.head(connection, self.source)
            if head is None or head.epoch != self.epoch:
                raise checkpoints.Fenced
            parts = checkpoints.load(connection, self.source, join=True)
        if move := plan_move(parts, pipeline.source):
            self._move_feeds(move)
            return self._load(now)
        self._revision, self._ticked = head.revision, head.ticked or 0.0
        self._input_errors = head.report.get("accounts", {})
        closed = pipeline.load(parts, max(now, self._ticked), rebuild=self._may_rebuild)
        for name, rebuild in pipeline.rebuilds.running.items():
            with self._services.database.read() as connection:
                rebuild.note_resolved(resolved_by_people(connection, name))
        edited = pipeline.follow_edits(armings(self._config), max(now, self._ticked))
        self._pipeline, self._intervals = pipeline, IntervalWriter(pipeline)
        self._limits_recorded = False
        return [*closed, *edited]

    def _move_feeds(self, move: FeedMove) -> None:
        with self._services.database.write() as connection:
            checkpoints.fence(connection, self.source, self.epoch)
            checkpoints.rename(connection, self.source, move.moved)
            checkpoints.save(connection, self.source, move.changed)
            for old, new in move.feeds.items():
                inbox.rename_feed(connection, self.source, labels_of(old), labels_of(new))

    def _commit_round(
        self, taken: list[Waiting], now: float, news: News, behind: bool, set_aside: int | None = None
    ) -> None:
        """Evaluate these inbox rows at `now`, and commit. `behind` says that more rows are waiting."""
        assert self._pipeline
        services, pipeline, now = self._services, self._pipeline, max(now, self._ticked)
        started = time.perf_counter()
        refresh_baselines(services.database, self._config, pipeline)
        pipeline.joiner.fit(self._config.limits.kept_mib * 2**20, spare_in_store(services.database))
        input_errors = self._feed_pipeline(pipeline, taken)
        news = with_proxies(services.database, self._config, pipeline, [*news, *pipeline.tick(now)], now)
        self._backfill.posted.note_proofs(news, now)
        behind |= pipeline.joiner.behind
        changed, samples = pipeline.dump(), chart_samples.due(services.database, pipeline, now)
        with services.database.write() as connection:
            before = self._lock_report(connection)
            inbox.remove(connection, [row.id for row in taken])
            if set_aside is not None:
                inbox.set_aside(connection, set_aside)
            checkpoints.save(connection, self.source, changed)
            faults = open_faults(self.source, before)
            fault_news = faults.update(find_faults(connection, services, self.source, faults), now)
            catching_up, unread = self._backfill.state(connection, now, self._config.evaluate_every, behind)
            news = services.acting.respond(
                connection, self.source, [*news, *fault_news], now, catching_up, pipeline.live_slices()
            )
            chart_samples.record(connection, samples)
            self._intervals.record(connection, now)
            if not self._limits_recorded:
                past_limits.record(connection, pipeline, now)
            report = {
                "counts": pipeline.counts(),
                "rows": pipeline.accounts(now),
                "accounts": input_errors,
                "troubles": list(pipeline.alerts.as_json().values()),
                "faults": faults.as_json(),
                "ids": pipeline.joiner.ids,
                "ids_limit": pipeline.joiner.capacity,
                "kept": pipeline.joiner.kept.summary(),
                "catching_up": catching_up,
                "unread": unread,
                "took": time.perf_counter() - started,
            }
            revision = self._revision + bool(changed)
            checkpoints.fence(
                connection, self.source, self.epoch, revision=revision, ticked=now, report=report
            )
        self._revision, self._ticked, self._input_errors = revision, now, input_errors
        self._may_rebuild = self._limits_recorded = True
        services.committed(news)

    def _feed_pipeline(self, pipeline: SourcePipeline, taken: list[Waiting]) -> dict[str, Any]:
        """Pass these inbox rows to the pipeline. Returns each feed's totals of bad input, including them."""
        input_errors = self._input_errors
        if sum(row.size for row in taken) >= ROUND_BYTES:
            # Return to the OS the memory that other threads freed after a large post.
            pa.default_memory_pool().release_unused()
        for page in _chunks(taken, PAGE_BYTES):
            if self.worker.stopping:  # The lease is being given up. The batches stay for its next holder.
                raise checkpoints.Fenced
            with self._services.database.read() as connection:
                rows = inbox.fetch(connection, [row.id for row in page])
            deliveries = [delivery for row in rows if (delivery := inbox_rows.delivery(row, self._feeds))]
            pipeline.take(deliveries)
            self._progressed_at = time.monotonic()
            if pipeline.source.time and not isinstance(pipeline.source, Pulled):
                for delivery in deliveries:
                    self._backfill.posted.note_delivery(delivery, self._config.evaluate_every)
            for row in rows:
                input_errors = inbox_rows.add_input_errors(input_errors, row)
        return input_errors

    def _lock_report(self, connection: sa.Connection) -> dict[str, Any]:
        """Lock the source's row and return its report, to which the watchdog may have added a fault."""
        checkpoints.fence(connection, self.source, self.epoch)
        report: dict[str, Any] = checkpoints.head(connection, self.source).report
        return report

    def _run_commands(self) -> None:
        with self._services.database.read() as connection:
            pending = [
                command for command in command_queue.pending(connection) if command.source == self.source
            ]
        for command in pending if self._pipeline else ():
            try:
                self._run_command(command)
            except (*OUTAGES, checkpoints.Fenced):
                raise
            except Exception as error:
                log.exception("a command failed", extra={"source": self.source, "command": command.name})
                self._pipeline = None
                with self._services.database.write() as connection:
                    command_queue.reply(connection, command.key, {"error": type(error).__name__})
                self._catch_up()

    def _run_command(self, command: Any) -> None:
        assert self._pipeline
        services, now = self._services, max(time.time(), self._ticked)
        result, news = COMMANDS[command.name](self._pipeline, now, **command.arguments)
        changed, counts = self._pipeline.dump(), self._pipeline.counts()
        with services.database.write() as connection:
            report = {**self._lock_report(connection), "counts": counts}
            checkpoints.fence(connection, self.source, self.epoch, revision=self._revision + 1, report=report)
            checkpoints.save(connection, self.source, changed)
            news = services.acting.respond(
                connection, self.source, news, now, report["catching_up"], self._pipeline.live_slices()
            )
            command_queue.reply(connection, command.key, {"result": result})
        self._revision += 1
        services.committed(news)

    def report_fault(self, error: str) -> None:
        """Open a health alert that evaluation is failing, unless it is open. A committed tick closes it."""
        services, now = self._services, time.time()
        with services.database.write() as connection:
            report = self._lock_report(connection)
            held = report.get("catching_up", False)
            # The hold on actions during a backlog must expire even if no tick succeeds.
            catching_up = self._backfill.actions_wait(held)
            faults = open_faults(self.source, report)
            if HealthCause.EVALUATION_FAILED in faults.by_name and catching_up == held:
                return
            fault_news = faults.update(find_faults(connection, services, self.source, faults, error), now)
            report |= {"faults": faults.as_json(), "catching_up": catching_up}
            checkpoints.fence(connection, self.source, self.epoch, report=report)
            news = services.acting.respond(connection, self.source, [*fault_news], now, catching_up)
        services.committed(news)


def _chunks(rows: list[Waiting], limit: int) -> Iterator[list[Waiting]]:
    """Split rows into consecutive chunks of about `limit` bytes."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += row.size
        if size >= limit or end == len(rows):
            yield rows[start:end]
            start, size = end, 0
