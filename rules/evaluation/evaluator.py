"""Runs one constraint: feeds rows to its evidence, judges it at each tick, and keeps its incidents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rules.core.frame import KNOWN, Frame, Ints, Mask, marked, numbers, where
from rules.core.quantities import HOUR
from rules.core.signs_and_arrivals import arrivals
from rules.evaluation.coverage.blind_spot_tracking import Coverage
from rules.evaluation.early_warning.episodes import EarlyWarnings
from rules.evaluation.early_warning.online_multiplier import OnlineMultipliers
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.edits.kill_safeguard import EditReview
from rules.evaluation.edits.uncounted_history import EarlierEvents
from rules.evaluation.incidents import Incidents
from rules.evaluation.label_delay_bias import LabelDelays
from rules.evaluation.missing_text_safeguard import MissingTextReview
from rules.evaluation.offending_example_ids import Examples
from rules.evaluation.reference_wait import ReferenceWait
from rules.evaluation.row_selection import RowSelection
from rules.evaluation.series_expiry import SeriesExpiry
from rules.evaluation.statuses import StatusBuilder, with_burst
from rules.model.constraint import Constraint
from rules.model.evidence import Change, Climb, Context, Rows
from rules.model.slice_numbering import Slices
from rules.model.statuses_and_incidents import Incident, Status, Transition
from rules.model.version_order import Releases
from rules.spec.source_schema import Schema
from rules.state import UNUSED, Composite, Scalars
from rules.wording.window_too_short import with_window_advice


class ConstraintEvaluator(Composite):
    """Call `fold` with new rows, then `judge` and `review` at each tick. `status` may follow at any time."""

    def __init__(
        self,
        constraint: Constraint,
        schema: Schema,
        every: float,
        timed: bool,
        releases: Releases | None = None,
    ) -> None:
        self.constraint = constraint
        self.identity = constraint.identity(schema)
        self.needs_truth = constraint.needs_truth(schema)
        truth = schema.truth if self.needs_truth else None
        self.slices = Slices(
            constraint.slice_types(schema),
            constraint.max_slices,
            timed,
            bool(schema.version),
            constraint.facets(schema),
        )
        lag = truth.within if truth and truth.sampling == "outcome" and timed else 0.0
        quiet = schema.stale_after or max(HOUR, 3 * every, 3 * schema.read_every)
        self.stale_after = quiet + (truth.within if truth else 0)
        self.label_delays = LabelDelays.of(constraint, schema, every, timed)
        self.context = Context(
            schema=schema,
            window=constraint.reach(schema),
            every=every,
            timed=timed,
            lag=lag,
            slot_cost=self.slices.cost,
            stale_after=self.stale_after,
            maturity=self.label_delays,
            longest=constraint.longest_reach(schema),
            slice_of=self.slices.values,
            releases=releases or Releases(),
            just_edited=lambda: self._edits.just_edited,
        )
        self.evidence = constraint.evidence(self.context)
        self.retire_after = schema.retire_after or max(self.context.window, self.stale_after)
        self._selection = RowSelection(constraint, self.context, self.evidence, self.slices)
        self.reference = (
            ReferenceWait(constraint, self.context, self.evidence, self._selection)
            if constraint.uses_reference
            else None
        )
        self._expiry = SeriesExpiry(constraint, self.context, self.evidence, self.slices, self.retire_after)
        self._reached = -np.inf  # the time of the last row or tick; sweeps before it have been made
        # A replay also judges at the sweeps within a batch. The next `judge` returns what they found.
        self._unreported: list[Transition] = []
        self._online = OnlineMultipliers(constraint, self.context)
        self.warnings = EarlyWarnings(constraint, self.context)
        self.listener: Callable[[Rows], None] | None = None
        """Called with all rows that are folded."""
        self.coverage = Coverage(constraint, self.context, self.evidence, self.slices)
        self._examples = Examples()
        self._incidents = Incidents(constraint, self.context)
        self._edits = EditReview(constraint, self.context, self.evidence, self._incidents)
        self.earlier = EarlierEvents()
        self._missing_text = MissingTextReview(constraint, self.context, self.evidence, self._incidents)
        self._statuses = StatusBuilder(
            constraint, self.context, self.slices, self._incidents, self.label_delays
        )
        # `heard` is when the latest row arrived that was usable or that `where` excluded. It starts at the
        # first tick if no such row has come. `added` is the join's clock at the moment when this constraint
        # was added to a running source.
        self._feed = Scalars(heard=np.nan, added=-np.inf)

    @property
    def added(self) -> float:
        return self._feed["added"]

    @added.setter
    def added(self, clock: float) -> None:
        self._feed["added"] = clock

    def fold(self, frame: Frame, received: float | None) -> None:
        """Take in joined rows. In a replay `received` is None, and the KNOWN column is the arrival time."""
        frame = self._selection.relevant(frame)
        if self.reference:
            if not self.reference.over:
                if len(frame):
                    self._note_arrival(arrivals(frame, received)[-1])
                return
            frame = self.reference.after_period(frame)
        if self.label_delays:
            self.label_delays.count(frame, labelled=True)
        if self.coverage.labels:
            self.coverage.labels.note_labels(frame, received)
        frame, unsure = self._apply_where(frame, received)
        done = 0
        for sweep in self._expiry.sweeps_among(frame, self._reached) if received is None else ():
            cut = int(np.searchsorted(numbers(frame, KNOWN), sweep))
            self._fold(frame[done:cut], unsure[done:cut], received)
            self._judge(sweep)
            done = cut
        self._fold(frame[done:], unsure[done:], received)

    def _apply_where(self, frame: Frame, received: float | None) -> tuple[Frame, Mask]:
        """Return the rows that `where` keeps, and a mask of those among them that cannot be evaluated.

        Excluded rows are only counted, for the coverage report.
        """
        kept, unsure = self._selection.evaluate_where(frame, self._missing_text.lost_in_where(frame))
        if kept is None:
            return frame, unsure
        if not kept.all():
            self._note_arrival(numbers(frame, KNOWN).compress(~kept).max() if received is None else received)
            self.coverage.account.leave_out(frame, ~kept, received)
        if self.coverage.excluded and len(frame):
            self.coverage.excluded.note(frame, kept, received)
        return where(frame, kept), unsure.compress(kept)

    def _fold(self, frame: Frame, unsure: Mask, received: float | None) -> None:
        if not len(frame):
            return
        rows, self._reached = self._selection.rows(frame, unsure), float(numbers(frame, KNOWN)[-1])
        if received is not None and (late := self._selection.older_than_window(rows)).any():
            self._account_for(rows.subset(late), np.zeros(late.sum(), bool), received)
            if late.all():
                return
            rows = rows.subset(~late)
        if self.listener:
            self.listener(rows)
        usable, offending, excess = self.evidence.fold(rows)
        if self.context.timed:
            self._online.fold(rows, excess)
        if self.label_delays:
            self.label_delays.fold(rows, offending)
        self._examples.note(rows, offending)
        self._edits.fold(rows, offending)
        unscored = self._missing_text.fold(rows, offending)
        rows = replace(rows, optional=self._missing_text.optional)
        self._account_for(rows, usable & ~unscored, received)

    def _account_for(self, rows: Rows, usable: Mask, received: float | None) -> None:
        """Count each row's outcome, and note when its series and the feed last had a usable one."""
        arrival = arrivals(rows.frame, received)
        own, fresh = marked(rows.series >= 0), self.coverage.record(rows, usable, received) & (rows.sign > 0)
        self.slices.note_arrivals(rows.series[own], arrival[own], fresh[own])
        if fresh.any():
            self._note_arrival(arrival[marked(fresh)].max())

    def judge(self, now: float) -> list[Transition]:
        """Judge every tick up to `now`, and return what happened to incidents since the last call."""
        self._judge(now)
        transitions, self._unreported = self._unreported, []
        return transitions

    def _judge(self, now: float) -> None:
        self._reached = now
        if np.isnan(self._feed["heard"]):
            self._note_arrival(now)
        drift_changes = self._online.judge(now)
        climbs = [Climb(one.series, one.side, one.at, one.began) for one in drift_changes if one.drifting]
        self.evidence.measure_climbs(climbs)
        if self.label_delays:
            self.label_delays.judge(now)
        changes = self.evidence.judge(now)
        self.warnings.follow(drift_changes, self.evidence.excursions(), changes, len(self._incidents), now)
        proofs = self._edits.judge(now)
        for change in self._missing_text.review(changes, now):
            self._unreported.append(self._apply(self._edits.review(change), now))
        for change in self._edits.settled(proofs, now):
            self._unreported.append(self._apply(self._missing_text.doubted(change, now), now))
        self._examples.settle()
        for quiet in self._expiry.expired_series(now):
            self._forget(self._without_incident(quiet), now)
        self.evidence.forget_groups(self._expiry.expired_groups(now))
        self.warnings.by_cause["drift"].keep(self._online.drifts, now)

    def _forget(self, gone: Ints, now: float) -> None:
        if not len(gone):
            return
        seen = self.slices.times["seen"]
        self.evidence.forget(gone)
        if self.constraint.slot_hold:
            # A slot's alpha covers one test for each start time. The next slice to take the slot may
            # therefore only test spans that start after the previous slice's last row.
            recent = seen[gone] > now - max(self.context.window, self.constraint.slot_hold)
            self.evidence.hand_over(gone[recent], seen[gone[recent]] - self.context.lag)
        components = (
            self._edits,
            self._missing_text,
            self._online,
            self.coverage,
            self._examples,
            self._incidents,
        )
        for component in components:
            component.forget(gone)
        if self.label_delays:
            self.label_delays.forget(gone)
        self.slices.release(gone)

    def review(self, now: float, ended: bool = False) -> None:
        """Look for blind spots, after `judge`."""
        self.coverage.review(now, self._unproved, self.silent(now), ended)

    def _unproved(self, series: Ints) -> Ints:
        """Keep those of these series whose slice has at least one facet with no open incident."""
        facets = self.slices.facets
        without = self._incidents.without(facets.of_slots(series // facets.size).ravel())
        return np.intersect1d(series, without - without % facets.size)

    def silent(self, now: float) -> bool:
        """Whether the whole feed has brought nothing usable for too long."""
        return bool(now - self._feed["heard"] > self.stale_after)

    def overflowing(self, now: float) -> bool:
        return any(now - self.slices.times["seen"][one] <= self.retire_after for one in self.slices.overflows)

    def follow_edits(self, arming: Arming | None, now: float) -> list[Transition]:
        """After `load`, apply any configuration edits to the open incidents, and return the transitions."""
        transitions = self._edits.follow(arming, self.slices.all(), now)
        self._missing_text.follow_edits()
        return transitions + self._incidents.reopen_renamed(now) + self._incidents.follow_hard(now)

    def end_rebuild(
        self, still_open: Sequence[Incident], edited_at: float, delay: float, now: float
    ) -> list[Transition]:
        """Finish a rebuild once the kept events are judged, and return the transitions of incidents.

        `still_open` holds the incidents from before the edit. `delay` is how many seconds after their KNOWN
        time the kept events arrived; it is added to the recorded arrival times.
        """
        self._feed["heard"] += delay
        for times in (self.slices.times["heard"], self.slices.times["seen"]):
            times += delay
        self.doubt_evidence(edited_at)
        return self._incidents.succeed(still_open, edited_at, now, counted=bool(len(self.slices.all())))

    def doubt_evidence(self, edited_at: float) -> None:
        """Mark all present evidence as predating an edit, so that a kill based on it needs approval."""
        self._edits.doubt_all(self.slices.all(), edited_at)

    def supersede(self) -> None:
        """Mark this constraint as no longer in the configuration, so that any further kill needs approval."""
        self._edits.superseded = True

    def continue_incident(self, earlier: Incident, key: str) -> bool:
        return self._incidents.continue_incident(earlier, key)

    def has_incident(self, series: int) -> bool:
        return self._incidents.key(series) is not None

    def incidents(self) -> list[Incident]:
        return self._incidents.all()

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        """Close an incident because a person asked, and reset the evidence of its series."""
        series = self._incidents.find(key)
        return None if series is None else self.restart(series, now, why)

    def restart(self, series: int, now: float, why: str) -> Transition | None:
        """Reset the evidence of a series, and close its incident if it has one."""
        self.evidence.rearm(series, now)
        only = np.array([series])
        self._edits.stop_collecting(only)
        for component in (self._missing_text, self._online, self._examples):
            component.forget(only)
        self.slices.times["resolved"][series] = now
        return self._incidents.close(series, now, why) if self.has_incident(series) else None

    def status(self, now: float, ended: bool = False) -> list[Status]:
        """The status of every series that is not retired.

        Once a replay has `ended`, staleness is measured up to each series' own last row instead of `now`. A
        series is then stale only if its latest rows were unusable.
        """
        statuses = self._status(now, ended)
        if self.evidence.cumulative and self.constraint.limit.high is not None:
            statuses = self.earlier.without_understated(statuses, self.context, now)
        return self.earlier.noted(statuses, now)

    def _status(self, now: float, ended: bool) -> list[Status]:
        if self.reference and not self.reference.over:
            return [replace(self._statuses.without_series(0), details={"summary": self.reference.summary()})]
        retired = self._without_incident(now - self.slices.times["seen"] > self.retire_after)
        if not len(series := np.setdiff1d(self.slices.all(), retired)):
            blind = self.coverage.mark({}, {}, now, ended)
            return blind or [self._statuses.without_series(self.retire_after)]
        until = self.slices.times["seen"][series] if ended else now
        stale = until - self.slices.times["heard"][series] > self.stale_after
        readings = list(map(with_burst, self.evidence.read(series, now), self.evidence.tolerated(series)))
        readings = [with_window_advice(one, self.constraint, self.context, now) for one in readings]
        online = self._online.details(series, bursty=self.evidence.bursty(series, now))
        rows = zip(series.tolist(), readings, online, stale.tolist(), strict=True)
        statuses = {row[0]: self._statuses.of(*row, now) for row in rows}
        listed = self.coverage.mark(statuses, dict(zip(statuses, readings, strict=True)), now, ended)
        return sorted(listed, key=lambda status: [*status.slice.values()])

    def components(self) -> dict[str, object]:
        return {
            "evidence": self.evidence,
            "edits": self._edits,
            "earlier": self.earlier.state,
            "missing_text": self._missing_text,
            "online": self._online,
            **self.warnings.components(),
            "slices": self.slices,
            "examples": self._examples.kept,
            "feed": self._feed,
            "label_delays": self.label_delays or UNUSED,
            "coverage": self.coverage,
            "reference": self.reference.state if self.reference else UNUSED,
            **self._incidents.components(),
        }

    def _note_arrival(self, arrival: float) -> None:
        self._feed["heard"] = np.fmax(self._feed["heard"], arrival)

    def _without_incident(self, quiet: Mask) -> Ints:
        """The quiet series that may be dropped. One with an open incident is always kept."""
        return self._incidents.without(np.flatnonzero(quiet))

    def _apply(self, change: Change, now: float) -> Transition:
        if change.event == "closed":
            return self._incidents.close(change.series, change.at, change.why)
        since = change.proof.since if change.proof and change.proof.since is not None else -np.inf
        examples = self._examples.of(change.series, change.at if change.at < now else np.inf, since)
        details = change.details | self._online.details(np.array([change.series]), change.at)[0]
        return self._incidents.prove(
            replace(change, details=details), self.slices.values(change.series), examples
        )
