"""Evaluates one source with all of its constraints: the unit that is leased, saved and replayed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from connectors.source import Source
from monitor.config import Config
from monitor.config.action_settings import serving_fields
from monitor.engine import health_checks
from monitor.engine.incident_events.offenders_to_keep import IncidentOffenders
from monitor.engine.join import Joiner
from monitor.engine.join.kept.reader import KeptReader
from monitor.engine.join.log.segment import Storage
from monitor.engine.live_versions import LiveVersions
from monitor.engine.rebuild.coordinator import Rebuilds
from monitor.engine.rebuild.keep_open_after_by_added import ReslicedIncidents
from monitor.engine.reference.stored_reference import StoredReference
from monitor.engine.row_counts import SourceCounts, receipt, stuck_id_receipt
from monitor.engine.row_routing import RowRouter
from monitor.engine.saved_state.constraint_prefixes import prefix_of, renamed_prefixes, saved_prefixes
from monitor.engine.saved_state.feed_renames import FEEDS, feeds_part
from monitor.model.feeds_and_deliveries import Delivery, Joined, by_feed, in_order, truth_of
from monitor.model.health_alert_lifecycle import OpenAlerts
from monitor.presentation.kept_event_notes import REBUILD_FAILED
from rules.evaluation.coverage.row_outcomes import Receipt
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents import closed, saved_incidents
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import HealthAlert, Incident, LiveSlices, Status, Transition
from rules.model.version_order import Releases, incident_periods
from rules.state import UNUSED, Parts, dump_all, load_all, pack_json, prefixed, under, unpack_json
from rules.state.checkpoint_manifests import HOLDER_ONLY, Checkpoint
from rules.state.errors import reading
from rules.wording.closing_reasons import CONSTRAINT_REMOVED, REDEFINED

News = list[Transition | HealthAlert]
"""The events that a tick produces: incidents and health alerts that open, change or close."""
_OWN_PART = "lane"
"""The part with the source's counts and, as `troubles`, its open health alerts."""


class SourcePipeline:
    """Joins one source's deliveries and evaluates its constraints. It reads no clock and sends nothing.

    The daemon's pipelines are `live`: rows without a time are stamped on arrival, and silence is measured by
    arrivals. In a replay, the rows' own times are the only clock.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        constraints: Sequence[Constraint],
        every: float,
        live: bool,
        storage: Storage | None = None,
        serving: Sequence[str] = (),
    ) -> None:
        self.name, self.source, self._live = name, source, live
        self.timed = live or source.timed
        own = [rule.beside(constraints) for rule in constraints if rule.source == name]
        self.reference = StoredReference(source, own)
        self.releases = Releases(source, self.timed) if any(rule.uses_releases for rule in own) else None
        self._serving = LiveVersions(source, serving, self.timed) if serving else None
        self.declared = {
            rule.name: ConstraintEvaluator(rule, rule.narrowed(source), every, self.timed, self.releases)
            for rule in own
        }
        self.rebuilds, self._resliced = Rebuilds(), ReslicedIncidents(self.declared)
        self.joiner = Joiner(source, live, own, storage and storage.under("join"))
        self._router = RowRouter(self.joiner, self.reference, every)
        self._counts = SourceCounts(source)
        self.alerts = OpenAlerts(name)
        self._checkpoint = Checkpoint()
        self._saved = self._saved_feeds = b""
        self._pending_parts: Parts = {}

    @property
    def evaluators(self) -> dict[str, ConstraintEvaluator]:
        """The `declared` evaluators that are judged at each tick: all but those that await a rebuild."""
        if awaited := self.rebuilds.awaited:
            return {name: one for name, one in self.declared.items() if name not in awaited}
        return self.declared

    def take(self, deliveries: Sequence[Delivery]) -> None:
        """Join deliveries and add them to the evidence. Many small ones cost little more than one."""
        joined, labels = [], []
        for feed in sorted({delivery.feed for delivery in deliveries}):
            of_feed = [delivery for delivery in deliveries if delivery.feed == feed]
            frame = in_order([delivery.frame for delivery in of_feed])
            self._counts.add(feed, len(frame), sum(delivery.rejected for delivery in of_feed))
            self._account_for(of_feed, receipt(of_feed, self._live))
            combined = Delivery(feed, frame, max(one.received for one in of_feed))
            if feed == "events":
                joined.append(self.joiner.take(combined))
                if lost := self.joiner.stuck_ids.take_lost():
                    self._account_for(of_feed, stuck_id_receipt(lost))
            else:
                labels.append(combined)
        if labels:
            joined.append(self.joiner.take(*labels))
        if joined:
            self._fold(joined, max(delivery.received for delivery in deliveries))

    def tick(self, now: float) -> News:
        """Evaluate what was taken, at every tick that it covers, and advance time to `now`."""
        # In a replay, a row known exactly on a tick belongs to the next tick, wherever batches end.
        before = math.nextafter(now, -math.inf) if self.timed and not self._live else now
        self._router.last_tick = now
        rebuilt = self.rebuilds.advance(self._router, now)
        self._fold([self.joiner.advance(before)], now)
        transitions = self._router.take_transitions()
        # Which version is the previous one depends on the incidents of the other constraints.
        for evaluator in sorted(self._running(), key=lambda one: one.constraint.uses_releases):
            if evaluator.constraint.uses_releases:
                self._note_incident_periods(transitions)
            transitions += evaluator.judge(now)
        if self._resliced.evaluators:
            rebuilt, transitions = self._resliced.settle([*rebuilt, *transitions], now), []
        self._note_incident_periods([])
        if self._serving:
            transitions = self._serving.advance(transitions, now)
        if not self.rebuilds.running:  # A rebuild still reads the old segments.
            self.joiner.trim_kept(now, IncidentOffenders(self._running()))
        news: News = [*transitions, *health_checks.early_warnings(self.evaluators, self.alerts)]
        news.sort(key=lambda one: one.at or 0)
        for evaluator in self.evaluators.values() if self._live else ():
            evaluator.review(now)
        health = health_checks.update_alerts(self.alerts, self.evaluators, self.joiner, self.reference, now)
        return [*rebuilt, *news, *health]

    def conclude(self, now: float) -> list[HealthAlert]:
        """Open alerts for a replay's blind spots, after its last tick, so that batch sizes do not matter."""
        for evaluator in self.evaluators.values():
            evaluator.review(now, ended=True)
        _, findings = health_checks.blind_spots(self.evaluators, self.alerts)
        return [self.alerts.open(finding, now) for finding in findings]

    def accounts(self, now: float) -> dict[str, Any]:
        """For each constraint, how many of its rows were counted, and why the others were not."""
        return {name: evaluator.coverage.summary(now) for name, evaluator in self.evaluators.items()}

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        """Close the open incident with this key, if there is one. Call it only after a `tick`."""
        owners: list[ConstraintEvaluator | ReslicedIncidents] = [*self.evaluators.values(), self._resliced]
        if end := next(filter(None, (owner.resolve(key, now, why) for owner in owners)), None):
            self._resliced.settle([end], now)
            if rebuild := self.rebuilds.running.get(end.incident.name):
                rebuild.note_resolved([end.incident])
        return end or self.rebuilds.resolve(key, now, why)

    def status(self, now: float, ended: bool = False) -> list[Status]:
        judged = (status for evaluator in self.evaluators.values() for status in evaluator.status(now, ended))
        wider = (status for status in self._resliced.status(now) if status.name not in self.rebuilds.awaited)
        return [*judged, *wider, *self.rebuilds.status(self._resliced.incidents())]

    def incidents(self) -> list[Incident]:
        """The open incidents."""
        judged = (incident for evaluator in self.evaluators.values() for incident in evaluator.incidents())
        return [*judged, *self._resliced.incidents(), *self.rebuilds.incidents()]

    def live_slices(self) -> LiveSlices:
        """What was serving at the last tick, by the `serving` fields."""
        return self._serving.slices() if self._serving else ()

    def kept(self) -> KeptReader:
        """A snapshot of the kept events."""
        return self.joiner.kept.reader()

    def counts(self) -> dict[str, Any]:
        """The source's entry in the status."""
        return self._counts.status(self.joiner.counts())

    def dump(self) -> Parts:
        """The parts of the state that changed since the last call. Call it only after a `tick`."""
        parts, self._pending_parts = self._pending_parts | prefixed("join", self.joiner.dump()), {}
        for evaluator in self.evaluators.values():
            parts |= prefixed(prefix_of(evaluator), evaluator.dump())
        parts |= self._resliced.dump() | dump_all(reference=self.reference, rebuilds=self.rebuilds.saved)
        parts |= dump_all(serving=self._serving or UNUSED, releases=self.releases or UNUSED)
        if (own := pack_json(counts=self._counts.by_name, troubles=self.alerts.as_json())) != self._saved:
            parts[_OWN_PART] = self._saved = own
        has_feeds = self.source.feeds or self._saved_feeds
        if has_feeds and (feeds := feeds_part(self.source)) != self._saved_feeds:
            parts[FEEDS] = self._saved_feeds = feeds
        return self._checkpoint.seal(parts)

    def load(
        self, parts: dict[str, bytes], now: float, join: bool = True, rebuild: bool = True
    ) -> list[Transition]:
        """Restore a new pipeline, and close the incidents of constraints that were removed or redefined.

        If `rebuild`, the next ticks judge the kept events for new and redefined constraints, whose incidents
        stay open until then. With `join=False`, the parts of the join were not read, and the pipeline can
        only report its state. Raises `StateError` if the parts are not exactly those that were saved.
        """
        evaluators = {prefix_of(evaluator): evaluator for evaluator in self.evaluators.values()}
        moved = renamed_prefixes(parts, evaluators.values())
        constraints = {prefix: evaluator.constraint for prefix, evaluator in evaluators.items()}
        constraints |= {old: constraints[new] for old, new in moved.items()}
        parts = self._checkpoint.open(parts, self.source, constraints, without=() if join else HOLDER_ONLY)
        self._saved_feeds = parts.pop(FEEDS, b"")
        if _OWN_PART in parts:
            self._load_own(parts.pop(_OWN_PART))
        for old, new in moved.items():
            own = {name: parts.pop(f"{old}/{name}") for name in under(old, parts)}
            parts |= prefixed(new, own)
            self._pending_parts |= prefixed(old, dict.fromkeys(own)) | prefixed(new, own)
        saved = saved_prefixes(parts)
        obsolete = saved - evaluators.keys()
        own_parts = {"reference": self.reference if join else UNUSED, "releases": self.releases or UNUSED}
        load_all(
            parts,
            join=self.joiner,
            rebuilds=self.rebuilds.saved,
            serving=self._serving or UNUSED,
            **own_parts,
            **evaluators,
            **dict.fromkeys(obsolete, UNUSED),
        )
        obsolete -= self._resliced.load(parts, obsolete)
        self._note_incident_periods([])
        self.joiner.kept.begin(now if self._counts.events else -math.inf)
        if join:
            self.reference.begin_with(self.kept)
        unsaved = [evaluator for prefix, evaluator in evaluators.items() if prefix not in saved]
        for evaluator in unsaved:
            evaluator.added = self.joiner.clock
        if unsaved and self._counts.events:
            if join:
                self._begin_rebuilds(unsaved, now, rebuild)
            else:  # A constraint is first saved when its rebuild has ended.
                self.rebuilds.awaited = {one.constraint.name: one.constraint for one in unsaved}
        return self._abandon(parts, obsolete, now)

    def _load_own(self, blob: bytes) -> None:
        self._saved = blob
        with reading(_OWN_PART):
            own = unpack_json(blob, "counts", "troubles")
            self._counts.restore(own["counts"])
            self.alerts = OpenAlerts.from_json(self.name, own["troubles"])

    def _begin_rebuilds(self, unsaved: list[ConstraintEvaluator], now: float, rebuild: bool) -> None:
        """Start rebuilds for constraints that are new or changed, on a source that has had events."""
        kept = self.kept()
        for evaluator in unsaved:
            if rebuild:
                self.rebuilds.begin(evaluator, kept.of(evaluator.constraint), now)
            else:
                evaluator.earlier.record(None, REBUILD_FAILED, now + evaluator.context.window)
        if self.releases and self.releases.empty and self.source.version:
            for frame in kept.batches(fields=[self.source.version]):
                self.releases.note(frame)

    def _abandon(self, parts: dict[str, bytes], prefixes: set[str], now: float) -> list[Transition]:
        """Delete the parts under these prefixes, and close the incidents that no rebuild may continue."""
        incidents, awaited = self.rebuilds.incidents(), self.rebuilds.awaited
        for prefix in sorted(prefixes):
            incidents += saved_incidents(under(prefix, parts))
            self._pending_parts |= prefixed(prefix, dict.fromkeys(under(prefix, parts)))
        incidents, widened = self._resliced.take_back(incidents, now)
        self.rebuilds.keep_open([one for one in incidents if one.name in awaited])
        return widened + [
            closed(one, now, REDEFINED if one.name in self.declared else CONSTRAINT_REMOVED)
            for one in incidents
            if one.name not in awaited
        ]

    def follow_edits(self, armings: Mapping[str, Arming | None], now: float) -> list[Transition]:
        """After `load`, apply edits of the file to open incidents. `armings` has each constraint's switch."""
        transitions = []
        for evaluator in (*self.declared.values(), *self._resliced.evaluators):
            transitions += evaluator.follow_edits(armings[evaluator.constraint.name], now)
        return self._resliced.settle(transitions, now)

    def _running(self) -> list[ConstraintEvaluator]:
        """The evaluators that take the live rows."""
        return [*self.evaluators.values(), *self._resliced.evaluators]

    def _account_for(self, deliveries: list[Delivery], found: Receipt) -> None:
        """Record accepted and rejected rows of one feed in the accounts of the constraints that read it."""
        received = max(delivery.received for delivery in deliveries) if self._live else None
        truth = truth_of(deliveries[0].feed)

        def receive(evaluators: Iterable[ConstraintEvaluator]) -> None:
            for evaluator in evaluators:
                reads_truth = evaluator.needs_truth and truth in evaluator.context.schema.feeds
                if found.feed == "events" or reads_truth:
                    evaluator.coverage.account.receive(found, received)

        receive(self._running())
        self.rebuilds.hold(receive)

    def _fold(self, joined: list[Joined], received: float) -> None:
        for one in joined:
            self.reference.collect(one)
        rows = by_feed(joined)
        if self._serving and None in rows:
            self._serving.note(in_order(rows[None]))
        if self.releases and None in rows:
            self.releases.note(in_order(rows[None]))
        pass_on = partial(self._router.pass_on, rows, received if self._live else None)
        pass_on(self._running())
        if rows:
            self.rebuilds.hold(pass_on, rows=sum(len(frame) for frames in rows.values() for frame in frames))

    def _note_incident_periods(self, transitions: list[Transition]) -> None:
        if self.releases and self.source.version:
            ended = [one.incident for one in transitions if one.event == "closed"]
            self.releases.incidents = incident_periods([*self.incidents(), *ended], self.source.version)


def new_pipeline(
    config: Config, source: str, storage: Storage | None = None, live: bool = True
) -> SourcePipeline:
    """The pipeline for one of a file's sources."""
    settings, serving = config.sources[source], serving_fields(config, source)
    return SourcePipeline(source, settings, config.constraints, config.evaluate_every, live, storage, serving)
