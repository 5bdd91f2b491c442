"""One source with all of its constraints: the unit that is leased, saved and replayed."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from connectors.source import Source
from monitor.engine import health_checks
from monitor.engine.history_pieces import history_pieces
from monitor.engine.join import Joiner
from monitor.engine.join.kept.reader import KeptReader
from monitor.engine.join.log.segment import Storage
from monitor.engine.live_versions import LiveVersions
from monitor.engine.open_incidents import IncidentOffenders, feed_read_by
from monitor.engine.part_prefixes import prefix_of, renamed_prefixes, saved_prefixes
from monitor.engine.rebuild.corrections import countable
from monitor.engine.rebuild.rebuilds import Rebuilds
from monitor.engine.rebuild.wider_slices import WiderSlices
from monitor.engine.receipts import receipt, stuck_id_receipt
from monitor.engine.reference import StoredReference
from monitor.model.feeds import Delivery, Joined, by_feed, in_order, labels_of, truth_of
from monitor.model.health_alerts import Finding, OpenAlerts, alert_name
from rules.core.frame import Frame
from rules.evaluation.coverage.account import Receipt
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents import REDEFINED, closed, saved_incidents
from rules.evaluation.ticks import next_tick
from rules.model.bounded import Bounded
from rules.model.constraint import Constraint
from rules.model.health_causes import HealthCause
from rules.model.releases import Releases, troubles
from rules.model.verdicts import HealthAlert, Incident, LiveSlices, Status, Transition
from rules.state import (
    UNUSED,
    Parts,
    check_names,
    dump_all,
    load_all,
    pack_json,
    prefixed,
    under,
    unpack_json,
)
from rules.state.checkpoint import HOLDER_ONLY, Checkpoint
from rules.state.errors import reading

News = list[Transition | HealthAlert]
"""The events that a tick produces: incidents and health alerts that open, change or close."""

_COUNTS = ("events", "rejected", "rejected_labels")


def _rejected(feed: str) -> str:
    """The stored name of the count of a feed's rejected rows."""
    return "rejected" if feed == "events" else f"rejected_{feed}"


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
        self.evaluators = self.declared
        """Those of the `declared` that are judged at each tick. The others wait for their `rebuilds`."""
        self.rebuilds, self._wider = Rebuilds(), WiderSlices(self.declared)
        self.joiner = Joiner(source, live, own, storage and storage.under("join"))
        self._counts = dict.fromkeys([*_COUNTS, *(_rejected(labels_of(name)) for name in source.truths)], 0)
        self.alerts = OpenAlerts(name)
        self._checkpoint = Checkpoint()
        self._saved = b""
        self._pending_parts: Parts = {}
        self._every, self._ticked = every, -math.inf
        self._unreported: list[Transition] = []

    def take(self, deliveries: Sequence[Delivery]) -> None:
        """Join deliveries and add them to the evidence.

        Many small ones cost little more than one large one.
        """
        joined, whole = [], []
        for feed in sorted({delivery.feed for delivery in deliveries}):
            of_feed = [delivery for delivery in deliveries if delivery.feed == feed]
            frame = in_order([delivery.frame for delivery in of_feed])
            self._counts[_rejected(feed)] += sum(delivery.rejected for delivery in of_feed)
            self._account_for(of_feed, receipt(of_feed, self._live))
            whole.append(Delivery(feed, frame, max(one.received for one in of_feed)))
            if feed == "events":
                self._counts["events"] += len(frame)
                joined.append(self.joiner.take(whole.pop()))
                if lost := self.joiner.stuck_ids.take_lost():
                    self._account_for(of_feed, stuck_id_receipt(lost))
        if whole:
            joined.append(self.joiner.take(*whole))
        if joined:
            self._fold(joined, max(delivery.received for delivery in deliveries))

    def tick(self, now: float) -> News:
        """Evaluate what was taken, at every tick that it covers, and advance time to `now`."""
        # In a replay, a row known exactly on a tick belongs to the next tick, wherever batches end.
        before = math.nextafter(now, -math.inf) if self.timed and not self._live else now
        self._ticked = now
        rebuilt = self._advance_rebuilds(now)
        self._fold([self.joiner.advance(before)], now)
        transitions, self._unreported = self._unreported, []
        # Which version is the previous one depends on the incidents of the other constraints.
        for evaluator in sorted(self._running(), key=lambda one: one.constraint.uses_releases):
            if evaluator.constraint.uses_releases:
                self._note_troubles(transitions)
            transitions += evaluator.judge(now)
        if self._wider.evaluators:
            rebuilt, transitions = self._wider.settle([*rebuilt, *transitions], now), []
        self._note_troubles([])
        if self._serving:
            transitions = self._serving.advance(transitions, now)
        if not self.rebuilds.running:  # They still need the segments.
            self.joiner.trim_kept(now, IncidentOffenders(self._running()))
        news: News = [*transitions, *self._early_warnings()]
        news.sort(key=lambda one: one.at or 0)
        for evaluator in self.evaluators.values() if self._live else ():
            evaluator.review(now)
        return [*rebuilt, *news, *self._check_health(now)]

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
        owners: list[ConstraintEvaluator | WiderSlices] = [*self.evaluators.values(), self._wider]
        if end := next(filter(None, (owner.resolve(key, now, why) for owner in owners)), None):
            self._wider.settle([end], now)
            if rebuild := self.rebuilds.running.get(end.incident.name):
                rebuild.note_resolved([end.incident])
        return end or self.rebuilds.resolve(key, now, why)

    def status(self, now: float, ended: bool = False) -> list[Status]:
        judged = (status for evaluator in self.evaluators.values() for status in evaluator.status(now, ended))
        wider = (status for status in self._wider.status(now) if status.name in self.evaluators)
        return [*judged, *wider, *self.rebuilds.status(self._wider.incidents())]

    def incidents(self) -> list[Incident]:
        """The open incidents."""
        judged = (incident for evaluator in self.evaluators.values() for incident in evaluator.incidents())
        return [*judged, *self._wider.incidents(), *self.rebuilds.incidents()]

    def live_slices(self) -> LiveSlices:
        """What was serving at the last tick, by the `serving` fields."""
        return self._serving.slices() if self._serving else ()

    def kept(self) -> KeptReader:
        """A snapshot of the kept events."""
        return self.joiner.kept.reader()

    def health_alerts(self) -> list[HealthAlert]:
        """The open health alerts."""
        return list(self.alerts.by_name.values())

    def counts(self) -> dict[str, Any]:
        """The source's entry in the status."""
        joined = self.joiner.counts()
        counts = {
            "accepted": self._counts["events"] - joined["duplicates"] - joined.get("merged", 0),
            "rejected": self._counts["rejected"],
        }
        for name in self.source.feeds:
            labels = joined["truths"][name] if name else joined["labels"]
            labels["rejected"] = self._counts[_rejected(labels_of(name))]
        return counts | joined

    def dump(self) -> Parts:
        """The parts of the state that changed since the last call. Call it only after a `tick`."""
        parts, self._pending_parts = self._pending_parts | prefixed("join", self.joiner.dump()), {}
        for evaluator in self.evaluators.values():
            parts |= prefixed(prefix_of(evaluator), evaluator.dump())
        parts |= self._wider.dump() | dump_all(serving=self._serving or UNUSED)
        parts |= dump_all(reference=self.reference, rebuilds=self.rebuilds, releases=self.releases or UNUSED)
        if (own := pack_json(counts=self._counts, troubles=self.alerts.as_json())) != self._saved:
            parts["lane"] = self._saved = own
        return self._checkpoint.seal(parts)

    def load(
        self, parts: dict[str, bytes], now: float, join: bool = True, rebuild: bool = True
    ) -> list[Transition]:
        """Restore a new pipeline, and close the incidents of constraints that were removed or redefined.

        If `rebuild`, the next ticks give the kept events to new and redefined ones. Their incidents wait.
        With `join=False`, the parts of the join were not read, and the pipeline can only report its state.
        Raises `StateError` if the parts are not exactly those that were saved.
        """
        evaluators = {prefix_of(evaluator): evaluator for evaluator in self.evaluators.values()}
        moved = renamed_prefixes(parts, evaluators)
        constraints = {prefix: evaluator.constraint for prefix, evaluator in evaluators.items()}
        constraints |= {old: constraints[new] for old, new in moved.items()}
        parts = self._checkpoint.open(parts, self.source, constraints, without=() if join else HOLDER_ONLY)
        if "lane" in parts:
            self._load_own(parts.pop("lane"))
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
            rebuilds=self.rebuilds,
            serving=self._serving or UNUSED,
            **own_parts,
            **evaluators,
            **dict.fromkeys(obsolete, UNUSED),
        )
        obsolete -= self._wider.load(parts, obsolete)
        self._note_troubles([])
        self.joiner.kept.begin(now if self._counts["events"] else -math.inf)
        if join:
            self.reference.begin_with(self.kept)
        unsaved = [evaluator for prefix, evaluator in evaluators.items() if prefix not in saved]
        for evaluator in unsaved:
            evaluator.added = self.joiner.clock
        if unsaved and self._counts["events"]:
            if join:
                self._begin_rebuilds(unsaved, now, rebuild)
            else:  # A constraint is first saved when its rebuild has ended.
                self.rebuilds.awaited = {one.constraint.name: one.constraint for one in unsaved}
            self._choose_evaluators()
        return self._abandon(parts, obsolete, now)

    def _load_own(self, blob: bytes) -> None:
        self._saved = blob
        with reading("lane"):
            own = unpack_json(blob, "counts", "troubles")
            self._counts, named = own["counts"], {name: 0 for name in self._counts if "/" in name}
            check_names("count", (name for name in self._counts if "/" not in name), _COUNTS)
            self._counts = named | self._counts
            self.alerts = OpenAlerts.from_json(self.name, own["troubles"])

    def _begin_rebuilds(self, unsaved: list[ConstraintEvaluator], now: float, rebuild: bool) -> None:
        """These constraints are new or changed, on a source that has had events."""
        kept = self.kept()
        for evaluator in unsaved:
            if rebuild:
                self.rebuilds.begin(evaluator, kept.of(evaluator.constraint), now)
            else:
                evaluator.earlier.record(None, "its rebuild failed", now + evaluator.context.window)
        if self.releases and self.releases.empty and self.source.version:
            for frame in kept.batches(fields=[self.source.version]):
                self.releases.note(frame)

    def _abandon(self, parts: dict[str, bytes], prefixes: set[str], now: float) -> list[Transition]:
        """Delete the parts under these prefixes, and close the incidents that no rebuild may continue."""
        incidents, awaited = self.rebuilds.incidents(), self.rebuilds.awaited
        for prefix in sorted(prefixes):
            incidents += saved_incidents(under(prefix, parts))
            self._pending_parts |= prefixed(prefix, dict.fromkeys(under(prefix, parts)))
        incidents, widened = self._wider.take_back(incidents, now)
        self.rebuilds.keep_open([one for one in incidents if one.name in awaited])
        return widened + [
            closed(one, now, REDEFINED if one.name in self.declared else "the constraint was removed")
            for one in incidents
            if one.name not in awaited
        ]

    def _advance_rebuilds(self, now: float) -> list[Transition]:
        """Judge some more kept events. Returns what the rebuilds that this ends do to incidents."""
        if not self.rebuilds.running:
            return []
        transitions = self.rebuilds.advance(self._pass_on_kept, now)
        self._choose_evaluators()
        return transitions

    def _choose_evaluators(self) -> None:
        self.evaluators = {
            name: one for name, one in self.declared.items() if name not in self.rebuilds.awaited
        }

    def follow_edits(self, armings: Mapping[str, Arming | None], now: float) -> list[Transition]:
        """After `load`, apply edits of the file to open incidents. `armings` has each constraint's switch."""
        transitions = []
        for evaluator in (*self.declared.values(), *self._wider.evaluators):
            transitions += evaluator.follow_edits(armings[evaluator.constraint.name], now)
        return self._wider.settle(transitions, now)

    def _running(self) -> list[ConstraintEvaluator]:
        """The evaluators that take the live rows."""
        return [*self.evaluators.values(), *self._wider.evaluators]

    def _account_for(self, deliveries: list[Delivery], found: Receipt) -> None:
        """Record accepted and rejected rows of one feed in the accounts of the constraints that read it."""
        received = max(delivery.received for delivery in deliveries) if self._live else None

        def receive(evaluators: Iterable[ConstraintEvaluator]) -> None:
            for evaluator in evaluators:
                read = (
                    evaluator.needs_truth and truth_of(deliveries[0].feed) in evaluator.context.schema.feeds
                )
                if found.feed == "events" or read:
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
        pass_on = partial(self._pass_on, rows, received if self._live else None)
        pass_on(self._running())
        if rows:
            self.rebuilds.hold(pass_on, rows=sum(len(frame) for frames in rows.values() for frame in frames))

    def _pass_on_kept(self, evaluator: ConstraintEvaluator, kept: Joined, arrival: float | None) -> None:
        self._pass_on(by_feed([kept]), arrival, [evaluator], live=False)

    def _pass_on(
        self,
        joined: Mapping[str | None, list[Frame]],
        arrival: float | None,
        evaluators: Collection[ConstraintEvaluator],
        live: bool = True,
    ) -> None:
        """Pass labelled rows to the evaluators that read their feed, and events to the rest."""
        events = joined.get(None, [])
        for delays in filter(None, (evaluator.label_delays for evaluator in evaluators)):
            for frame in events:
                delays.count(frame, labelled=False)
        for feed in dict.fromkeys(map(feed_read_by, evaluators)):
            frame = in_order(joined[feed]) if feed in joined else None
            for evaluator in (one for one in evaluators if feed_read_by(one) == feed):
                self._offer_reference(evaluator, frame)
                if frame is not None:
                    rows = countable(frame, evaluator, self.joiner.kept.fields) if live else frame
                    self._feed(evaluator, rows, arrival)
        for label_coverage in filter(None, (evaluator.coverage.labels for evaluator in evaluators)):
            for frame in events:
                label_coverage.note_events(frame, arrival)

    def _feed(self, evaluator: ConstraintEvaluator, frame: Frame, arrival: float | None) -> None:
        """A long history is judged as if its pieces had been posted in turn. The next tick reports on it."""
        pieces = [frame]
        if arrival is not None and isinstance(evaluator.constraint, Bounded):
            pieces = history_pieces(frame, self._every)
        for piece in pieces:
            evaluator.fold(piece, arrival)
            if arrival is not None and len(pieces) > 1:
                tick = self._ticked if arrival <= self._ticked else float(next_tick(arrival, self._every))
                self._unreported += evaluator.judge(tick)

    def _offer_reference(self, evaluator: ConstraintEvaluator, coming: Frame | None) -> None:
        if wait := evaluator.reference:
            feed, lacking = feed_read_by(evaluator), self.reference.lacking(evaluator.constraint.name)
            wait.offer(self.reference.revision(feed), partial(self.reference.rows, feed), coming, lacking)
            if wait.overdue and coming is not None:  # These rows go uncounted, so none may be taken back.
                evaluator.added = self.joiner.clock
                evaluator.earlier.discard()

    def _note_troubles(self, transitions: list[Transition]) -> None:
        if self.releases and self.source.version:
            ended = [one.incident for one in transitions if one.event == "closed"]
            self.releases.troubles = troubles([*self.incidents(), *ended], self.source.version)

    def _early_warnings(self) -> Iterator[HealthAlert]:
        """Unlike other health alerts, these carry the tick at which they began or ended, even in a replay."""
        for name, evaluator in self.evaluators.items():
            for cause, at, message in evaluator.warnings.take_news():
                warning = Finding(HealthCause(cause), (name,), message or "", subject=name)
                if warning.name in self.alerts.by_name:
                    yield self.alerts.close(warning.name, at)
                if message:
                    yield self.alerts.open(warning, at)

    def _check_health(self, now: float) -> list[HealthAlert]:
        """Run the health checks, and return the alerts that opened or closed."""
        evaluators = self.evaluators
        lasting, findings = health_checks.blind_spots(evaluators, self.alerts)
        findings += [
            *(Finding(cause, tuple(evaluators), text) for cause, text in self.joiner.problems(now).items()),
            *health_checks.silent_feeds(self.name, evaluators, now),
            *health_checks.missing_reference(evaluators, self.reference.error),
            *health_checks.label_delays(evaluators),
            *health_checks.overflows(evaluators, now),
        ]
        warnings = {
            alert_name(HealthCause(cause), name)
            for name, evaluator in evaluators.items()
            for cause in evaluator.warnings.open()
        }
        return self.alerts.update(findings, now, keep=lasting | warnings)
