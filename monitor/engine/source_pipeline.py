"""One source with all of its constraints: the unit that is leased, saved and replayed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from connectors.source import Source
from monitor.engine import health_checks
from monitor.engine.join import Joiner
from monitor.engine.receipts import receipt
from monitor.model.feeds import Delivery, Joined, in_order
from monitor.model.health_alerts import Finding, OpenAlerts, alert_name
from rules.core.frame import ENTERED, Frame, numbers
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.edits.renames import renamed
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents import abandoned
from rules.model.constraint import Constraint
from rules.model.health_causes import HealthCause
from rules.model.verdicts import HealthAlert, Incident, Status, Transition
from rules.state import UNUSED, Parts, check_names, load_all, pack_json, prefixed, under, unpack_json
from rules.state.checkpoint import Checkpoint
from rules.state.errors import reading

News = list[Transition | HealthAlert]


class SourcePipeline:
    """Deliveries go in through `take`; `tick` judges them. Time is an argument, and nothing is sent.

    A `live` lane is the daemon's: rows without a time are stamped on arrival, and quiet is measured by
    arrivals. Otherwise the rows' own times are the only clock.
    """

    def __init__(
        self, name: str, source: Source, constraints: Sequence[Constraint], every: float, live: bool
    ) -> None:
        self.name, self.source, self._live = name, source, live
        self.timed = live or source.timed
        self.joiner = Joiner(source, live)
        own = [rule.beside(constraints) for rule in constraints if rule.source == name]
        self.evaluators = {c.name: ConstraintEvaluator(c, source, every, self.timed) for c in own}
        self._counts = {"events": 0, "rejected": 0, "rejected_labels": 0}
        self.alerts = OpenAlerts(name)
        self._checkpoint = Checkpoint()
        self._saved = b""
        self._unwritten: Parts = {}

    def take(self, deliveries: Sequence[Delivery]) -> None:
        """Join and fold. Many small deliveries in one call cost little more than one large one."""
        joined = []
        for feed, rejected in (("events", "rejected"), ("labels", "rejected_labels")):
            if some := [delivery for delivery in deliveries if delivery.feed == feed]:
                frame = in_order([delivery.frame for delivery in some])
                self._counts[rejected] += sum(delivery.rejected for delivery in some)
                self._counts["events"] += len(frame) * (feed == "events")
                self._receive(some)
                joined.append(self.joiner.take(Delivery(some[0].feed, frame, max(d.received for d in some))))
        if joined:
            self._fold(joined, max(delivery.received for delivery in deliveries))

    def tick(self, now: float) -> News:
        """Judge all that was taken, at every tick that it covers, and let time pass until `now`."""
        # In a replay, what becomes known on a tick belongs to the next, whether or not a batch ends there.
        before = math.nextafter(now, -math.inf) if self.timed and not self._live else now
        self._fold([self.joiner.advance(before)], now)
        transitions = [
            transition for evaluator in self.evaluators.values() for transition in evaluator.judge(now)
        ]
        news: News = [*transitions, *self._early_warnings()]
        news.sort(key=lambda one: one.at or 0)
        for evaluator in self.evaluators.values() if self._live else ():
            evaluator.review(now)
        return [*news, *self._check_health(now)]

    def conclude(self, now: float) -> list[HealthAlert]:
        """The blind spots of a replay that has had its last tick. They do not depend on how it was cut."""
        for evaluator in self.evaluators.values():
            evaluator.review(now, ended=True)
        _, findings = health_checks.blind_spots(self.evaluators, self.alerts)
        return [self.alerts.open(finding, now) for finding in findings]

    def accounts(self, now: float) -> dict[str, Any]:
        """What became of each constraint's rows."""
        return {name: evaluator.coverage.summary(now) for name, evaluator in self.evaluators.items()}

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        """Close the open incident with this key, if there is one. Call it only after a `tick`."""
        return next(
            filter(None, (evaluator.resolve(key, now, why) for evaluator in self.evaluators.values())), None
        )

    def status(self, now: float, ended: bool = False) -> list[Status]:
        return [status for evaluator in self.evaluators.values() for status in evaluator.status(now, ended)]

    def incidents(self) -> list[Incident]:
        """Those that are open."""
        return [incident for evaluator in self.evaluators.values() for incident in evaluator.incidents()]

    def health_alerts(self) -> list[HealthAlert]:
        """Those that are open."""
        return list(self.alerts.by_name.values())

    def counts(self) -> dict[str, Any]:
        """The source's entry in the status."""
        joined = self.joiner.counts()
        counts = {
            "accepted": self._counts["events"] - joined["duplicates"],
            "rejected": self._counts["rejected"],
        }
        if "labels" in joined:
            joined["labels"] = joined["labels"] | {"rejected": self._counts["rejected_labels"]}
        return counts | joined

    def dump(self) -> Parts:
        """The parts of the state that changed since the last call. Call it only after a `tick`."""
        parts, self._unwritten = self._unwritten | prefixed("join", self.joiner.dump()), {}
        for evaluator in self.evaluators.values():
            parts |= prefixed(_prefix(evaluator), evaluator.dump())
        if (own := pack_json(counts=self._counts, troubles=self.alerts.as_json())) != self._saved:
            parts["lane"] = self._saved = own
        return self._checkpoint.seal(parts)

    def load(self, parts: dict[str, bytes], now: float, join: bool = True) -> list[Transition]:
        """Resume a fresh lane. The incidents of constraints that are gone or measure anew are closed.

        With `join=False` the join's parts were not read, and the lane can only be asked about its state.
        Raises `StateError` if the parts are not exactly those that were saved.
        """
        evaluators = {_prefix(evaluator): evaluator for evaluator in self.evaluators.values()}
        moved = _moved(parts, evaluators)
        constraints = {prefix: evaluator.constraint for prefix, evaluator in evaluators.items()}
        constraints |= {old: constraints[new] for old, new in moved.items()}
        parts = self._checkpoint.open(parts, self.source, constraints, without=None if join else "join")
        if "lane" in parts:
            self._saved = parts.pop("lane")
            with reading("lane"):
                own = unpack_json(self._saved, "counts", "troubles")
                check_names("count", own["counts"], self._counts)
                self._counts = own["counts"]
                self.alerts = OpenAlerts.from_json(self.name, own["troubles"])
        for old, new in moved.items():
            own = {name: parts.pop(f"{old}/{name}") for name in under(old, parts)}
            parts |= prefixed(new, own)
            self._unwritten |= prefixed(old, dict.fromkeys(own)) | prefixed(new, own)
        saved = _saved_prefixes(parts)
        gone = saved - evaluators.keys()
        load_all(parts, join=self.joiner, **evaluators, **dict.fromkeys(gone, UNUSED))
        for prefix in evaluators.keys() - saved:
            evaluators[prefix].added = self.joiner.clock
        closed = []
        for prefix in sorted(gone):
            why = "now measures something else" if prefix.split("/")[1] in self.evaluators else "was removed"
            closed += abandoned(under(prefix, parts), now, f"the constraint {why}")
            self._unwritten |= prefixed(prefix, dict.fromkeys(under(prefix, parts)))
        return closed

    def follow_edits(self, armings: Mapping[str, Arming | None], now: float) -> list[Transition]:
        """Call it after `load`, with each constraint's switch. Tells what edits do to the open incidents."""
        return [
            one
            for name, evaluator in self.evaluators.items()
            for one in evaluator.follow_edits(armings[name], now)
        ]

    def _receive(self, deliveries: list[Delivery]) -> None:
        found = receipt(deliveries, self._live)
        received = max(delivery.received for delivery in deliveries) if self._live else None
        for evaluator in self.evaluators.values():
            if found.feed == "events" or evaluator.needs_truth:
                evaluator.coverage.account.receive(found, received)

    def _fold(self, joined: list[Joined], received: float) -> None:
        for delays in filter(None, (evaluator.label_delays for evaluator in self.evaluators.values())):
            for events in (j.events for j in joined if j.events is not None):
                delays.count(events, labelled=False)
        for needs_truth, frames in (
            (False, [j.events for j in joined]),
            (True, [j.labelled for j in joined]),
        ):
            evaluators = [
                evaluator for evaluator in self.evaluators.values() if evaluator.needs_truth == needs_truth
            ]
            if evaluators and (frames := [frame for frame in frames if frame is not None and len(frame)]):
                frame = in_order(frames)
                for evaluator in evaluators:
                    evaluator.fold(_since(frame, evaluator.added), received if self._live else None)
        for sampled in filter(None, (evaluator.coverage.labels for evaluator in self.evaluators.values())):
            for events in filter(None, (one.events for one in joined)):
                sampled.note_events(events, received if self._live else None)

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
            *health_checks.label_delays(evaluators),
            *health_checks.overflows(evaluators, now),
        ]
        warnings = {
            alert_name(HealthCause(cause), name)
            for name, evaluator in evaluators.items()
            for cause in evaluator.warnings.open()
        }
        return self.alerts.update(findings, now, keep=lasting | warnings)


def _since(frame: Frame, added: float) -> Frame:
    """A constraint that was added later must not be asked to take back a row that it never counted."""
    if added == -math.inf or ENTERED not in frame.column_names:
        return frame
    return frame.filter(~(numbers(frame, ENTERED) <= added))


def _saved_prefixes(parts: Mapping[str, bytes]) -> set[str]:
    return {"/".join(name.split("/")[:3]) for name in parts if name.startswith("watch/")}


def _moved(parts: Mapping[str, bytes], evaluators: Mapping[str, ConstraintEvaluator]) -> dict[str, str]:
    """The new prefix for the saved parts of each constraint that was renamed."""
    saved = dict(prefix.split("/")[1:] for prefix in _saved_prefixes(parts))
    names = renamed(
        saved, {evaluator.constraint.name: evaluator.identity for evaluator in evaluators.values()}
    )
    return {f"watch/{old}/{saved[old]}": f"watch/{new}/{saved[old]}" for old, new in names.items()}


def _prefix(evaluator: ConstraintEvaluator) -> str:
    return f"watch/{evaluator.constraint.name}/{evaluator.identity}"
