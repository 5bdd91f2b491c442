"""One constraint at work: its events, series, incidents and verdicts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rules.core.frame import (
    KNOWN,
    SIGN,
    TIME,
    Floats,
    Frame,
    Ints,
    Mask,
    combinations,
    numbers,
    present,
    text,
    where,
)
from rules.core.quantities import HOUR, show_duration
from rules.evaluation.coverage.coverage import Coverage
from rules.evaluation.early_warning.messages import EarlyWarnings
from rules.evaluation.early_warning.online_multiplier import OnlineMultipliers
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.edits.review import EditReview
from rules.evaluation.example_ids import Examples
from rules.evaluation.incidents import Incidents
from rules.evaluation.label_delays import LabelDelays
from rules.evaluation.missing_text import MissingTextReview
from rules.evaluation.series_expiry import SeriesExpiry
from rules.evaluation.short_window import explained
from rules.model.constraint import Bounded, Constraint
from rules.model.details import Details
from rules.model.evidence import Change, Climb, Context, Reading, Rows, Tolerated
from rules.model.slices import Slices
from rules.model.verdicts import Incident, Status, Transition, Verdict
from rules.sequential.mean_inputs import some_rows
from rules.spec.schema import Schema
from rules.state import UNUSED, Columns, Parts, dump_all, load_all


def next_tick(time: Floats | float, every: float) -> Floats:
    """Ticks fall on the multiples of `every`; this is the first one after a time."""
    tick: Floats = (np.floor(np.asarray(time) / every) + 1) * every
    return tick


class ConstraintEvaluator:
    def __init__(self, constraint: Constraint, schema: Schema, every: float, timed: bool) -> None:
        self.constraint = constraint
        self.identity = constraint.identity(schema)
        self.needs_truth = constraint.needs_truth(schema)
        truth = schema.truth if self.needs_truth else None
        fields, names = schema.all_fields, constraint.names()
        self.slices = Slices(
            {name: fields[name] for name in constraint.slice_fields(schema)},
            constraint.max_slices,
            timed,
            bool(schema.version),
        )
        lag = truth.within if truth and truth.sampling == "outcome" and timed else 0.0
        quiet = schema.stale_after or max(HOUR, 3 * every, 3 * schema.read_every)
        self.stale_after = quiet + (truth.within if truth else 0)
        self.label_delays = LabelDelays.of(constraint, schema, every, timed)
        self.context = Context(
            schema,
            constraint.reach(schema),
            every,
            timed,
            lag,
            self.slices.cost,
            self.stale_after,
            self.label_delays,
            constraint.longest_reach(schema),
        )
        self.evidence = constraint.evidence(self.context)
        self.retire_after = schema.retire_after or max(self.context.window, self.stale_after)
        self._sweeps = SeriesExpiry(max(self.retire_after + constraint.slot_hold, self.context.window), every)
        self._early_sweeps = SeriesExpiry(
            self.retire_after, every
        )  # free the seats of retired slices, if crowded
        self._next_sweep = -np.inf  # of those
        self._group_sweeps = SeriesExpiry(self.context.window + lag + constraint.slot_hold, every)
        self._reached = -np.inf  # by rows and ticks; a sweep before this is over
        # What sweeps in the middle of a replay's batch have found, which the next `judge` tells.
        self._untold: list[Transition] = []
        self._awaited = sorted(
            names.union(constraint.by) & (schema.truth_fields.keys() | schema.metrics.keys())
        )
        self._ranges = {name: ends for name in names if (ends := fields[name].range)}
        self._limit, self._percent = constraint.limit, constraint.in_percent(schema)
        min_span = constraint.min_span if isinstance(constraint, Bounded) else None
        self._online = OnlineMultipliers(self.context, list(constraint.limit.sides), min_span or 0.0)
        self.warnings = EarlyWarnings(constraint, self._percent, self.slices.values)
        self.listener: Callable[[Rows], None] | None = None
        """Told of all rows that are folded."""
        self.coverage = Coverage(constraint, self.context, self.evidence, self.slices)
        self._examples = Examples()
        self._incidents = Incidents(constraint, self.context)
        self._edits = EditReview(constraint, self.context, self.evidence, self._incidents)
        self._missing_text = MissingTextReview(constraint, self.context, self.evidence, self._incidents)
        # When anything last arrived that it could use or that `where` left out, or else its first tick; and
        # the join's clock when it was added to a source that was already running.
        self._feed = Columns(heard=np.nan, added=-np.inf)
        self._feed.reserve(0)

    @property
    def added(self) -> float:
        return float(self._feed["added"][0])

    @added.setter
    def added(self, clock: float) -> None:
        self._feed["added"][0] = clock

    def fold(self, frame: Frame, received: float | None) -> None:
        """Take in joined rows. Without `received`, each arrived when it became known."""
        for name in self._awaited:
            frame = where(frame, present(frame, name))
        if self.label_delays:
            self.label_delays.count(frame, labelled=True)
        if self.coverage.labels:
            self.coverage.labels.note_labels(frame, received)
        unsure = np.zeros(len(frame), bool)
        for name in self._awaited:
            if frame[name].type == "string":
                codes, values = text(frame, name)
                unsure |= np.array([not value for value in values], bool)[codes]
        if self.constraint.where:
            passes = self.constraint.where.evaluate(frame, self.context.schema.version)
            passes = np.where(unsure, np.nan, passes)
            if not (kept := passes != 0).all():
                self._hear(numbers(frame, KNOWN)[~kept].max() if received is None else received)
                self.coverage.account.leave_out(frame, ~kept, received)
            if self.coverage.excluded and len(frame):
                self.coverage.excluded.note(frame, kept, received)
            frame, unsure = where(frame, kept), np.isnan(passes[kept])
        done = 0
        for sweep in self._sweeps_among(frame) if received is None and len(frame) else ():
            cut = int(np.searchsorted(numbers(frame, KNOWN), sweep))
            self._fold(frame[done:cut], unsure[done:cut], received)
            self._judge(sweep)
            done = cut
        self._fold(frame[done:], unsure[done:], received)

    def _sweeps_among(self, frame: Frame) -> list[float]:
        """Those that a daemon would have met between these rows, and that may free a seat."""
        known, found = numbers(frame, KNOWN), set()
        fields = self.constraint.slice_fields(self.context.schema)
        kept = [(self._sweeps, fields, self.slices.times["seen"])]
        if groups := self.evidence.grouped_by:
            kept.append((self._group_sweeps, fields + groups, self.evidence.groups_seen()))
        for sweeps, names, seen in kept if self.context.timed else ():
            if sweeps.due(np.fmin.reduce(seen, initial=known[0])) <= known[-1]:
                found.update(sweeps.among(known, combinations(frame, names)[0], seen).tolist())
        early, seen = self._early_sweeps, self.slices.times["seen"]
        if fields and self.context.timed and early.due(np.fmin.reduce(seen, initial=known[0])) <= known[-1]:
            codes, keys = combinations(frame, fields)
            if self.slices.crowded(len(keys)):
                found.update(
                    early.among(known, codes, seen), early.around_arrivals(known, codes, self._reached)
                )
        return sorted(float(sweep) for sweep in found if sweep > self._reached)

    def _fold(self, frame: Frame, unsure: Mask, received: float | None) -> None:
        if not len(frame):
            return
        rows, self._reached = self._rows(frame, unsure), float(numbers(frame, KNOWN)[-1])
        if received is not None and (late := self._backfilled(rows)).any():
            self._account_for(some_rows(rows, late), np.zeros(late.sum(), bool), received)
            if late.all():
                return
            rows = some_rows(rows, ~late)
        if self.listener:
            self.listener(rows)
        usable, offending, excess = self.evidence.fold(rows)
        if self.context.timed:
            self._online.fold(rows, excess)
        if self.label_delays:
            self.label_delays.fold(rows, offending)
        self._examples.note(rows, offending)
        self._edits.fold(rows, offending)
        self._missing_text.fold(rows, offending)
        self._account_for(rows, usable, received)

    def _backfilled(self, rows: Rows) -> Mask:
        """The rows that were already outside the window when their series last had a live row.

        A slow series would reach them, and judge them with its newest rows as if they had just happened.
        """
        context, heard = self.context, self.slices.times["heard"]
        if context.longest <= context.window:
            return np.zeros(0, bool)
        heard = np.append(heard, heard.max(initial=-np.inf))  # The last is for shared rows, of series -1.
        late: Mask = rows.time < heard[rows.series] - context.lag - context.window
        return late

    def _account_for(self, rows: Rows, usable: Mask, received: float | None) -> None:
        arrival = numbers(rows.frame, KNOWN) if received is None else np.full(len(usable), received)
        own, usable = rows.series >= 0, self.coverage.record(rows, usable, received) & (rows.sign > 0)
        np.fmax.at(self.slices.times["seen"], rows.series[own], arrival[own])
        np.maximum.at(self.slices.times["heard"], rows.series[own & usable], arrival[own & usable])
        if usable.any():
            self._hear(arrival[usable].max())

    def judge(self, now: float) -> list[Transition]:
        self._judge(now)
        transitions, self._untold = self._untold, []
        return transitions

    def _judge(self, now: float) -> None:
        self._reached, transitions = now, self._untold
        if np.isnan(self._feed["heard"][0]):
            self._hear(now)
        turns = self._online.judge(now)
        self.evidence.measure_climbs([Climb(t.series, t.side, t.at, t.began) for t in turns if t.drifting])
        if self.label_delays:
            self.label_delays.judge(now)
        changes = self.evidence.judge(now)
        self.warnings.follow(turns, self.evidence.excursions(), changes, len(self._incidents), now)
        proofs = self._edits.judge(now)
        for change in self._missing_text.review(changes, now):
            transitions.append(self._apply(self._edits.review(change), now))
        for change in self._edits.settled(proofs, now):
            transitions.append(self._apply(self._missing_text.doubted(change, now), now))
        self._examples.settle()
        self._sweep(now)
        self.evidence.forget_groups(self._group_sweeps.due(self.evidence.groups_seen()) <= now)
        self.warnings.by_cause["drift"].keep(self._online.drifts, now)

    def _sweep(self, now: float) -> None:
        """Forget the series that have been quiet for long enough: all retired ones, if seats are scarce."""
        following, self._next_sweep = self._next_sweep, self._early_sweeps.after(now)
        if following <= now and self.slices.crowded():
            due = np.maximum(self._early_sweeps.due(self.slices.times["seen"]), following)
            # A replay may pass several sweeps at once, and each may have made enough room.
            for sweep in np.unique(due[due <= now]).tolist():
                if self.slices.crowded():
                    self._forget(self._ended(due == sweep), now)
        self._forget(self._ended(self._sweeps.due(self.slices.times["seen"]) <= now), now)

    def _forget(self, gone: Ints, now: float) -> None:
        if not len(gone):
            return
        seen = self.slices.times["seen"]
        self.evidence.forget(gone)
        if self.constraint.slot_hold:
            # A seat's budget covers each span's start once, so its next slice's spans must start later.
            recent = seen[gone] > now - max(self.context.window, self.constraint.slot_hold)
            for series in gone[recent].tolist():
                self.evidence.rearm(series, float(seen[series]) - self.context.lag)
        self._edits.forget(gone)
        self._missing_text.forget(gone)
        self._online.forget(gone)
        if self.label_delays:
            self.label_delays.forget(gone)
        self.coverage.forget(gone)
        self.slices.release(gone)
        self._examples.kept.remove(gone.tolist())
        self._incidents.forget(gone)

    def review(self, now: float, ended: bool = False) -> None:
        """Look for blind spots, after `judge`."""
        self.coverage.review(now, self._incidents.without, self.silent(now), ended)

    def silent(self, now: float) -> bool:
        """Whether the whole feed has brought nothing usable for too long."""
        return bool(now - self._feed["heard"][0] > self.stale_after)

    def overflowing(self, now: float) -> bool:
        return any(now - self.slices.times["seen"][one] <= self.retire_after for one in self.slices.overflows)

    def follow_edits(self, arming: Arming | None, now: float) -> list[Transition]:
        """After a load: what the edits since the state was saved do to the open incidents."""
        transitions = self._edits.follow(arming, self.slices.all(), now)
        self._missing_text.follow_edits()
        return transitions + self._incidents.reopen_renamed(now)

    def incidents(self) -> list[Incident]:
        return self._incidents.all()

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        """Close an incident on a person's word, and start its series afresh."""
        if (series := self._incidents.find(key)) is None:
            return None
        self.evidence.rearm(series, now)
        self._edits.stop_collecting(np.array([series]))
        self._missing_text.forget(np.array([series]))
        self._online.forget(np.array([series]))
        self._examples.kept.remove([series])
        self.slices.times["resolved"][series] = now
        return self._incidents.close(series, now, why)

    def status(self, now: float, ended: bool = False) -> list[Status]:
        """Every series that is not retired. Once a replay has `ended`, only unusable rows make one stale."""
        series = np.setdiff1d(
            self.slices.all(), self._ended(now - self.slices.times["seen"] > self.retire_after)
        )
        if not len(series):
            if blind := self.coverage.mark({}, {}, now, ended):
                return blind
            waiting = "labelled events" if self.needs_truth else "events"
            matched = " have matched `where`" if self.constraint.where else ""
            when = f"in the last {show_duration(self.retire_after)}" if len(self.slices.all()) else "yet"
            details: Details = {"summary": f"No {waiting}{matched} {when}."}
            rule = self.constraint
            return [Status(rule.name, {}, "no_data", rule.limit, details=details, percent=self._percent)]
        until = self.slices.times["seen"][series] if ended else now
        stale = until - self.slices.times["heard"][series] > self.stale_after
        readings = list(map(_in_burst, self.evidence.read(series, now), self.evidence.tolerated(series)))
        readings = [explained(reading, self.constraint, self.context, now) for reading in readings]
        online = self._online.details(series, bursty=self.evidence.bursty(series, now))
        rows = zip(series.tolist(), readings, online, stale.tolist(), strict=True)
        statuses = {row[0]: self._status(*row, now) for row in rows}
        marked = self.coverage.mark(statuses, dict(zip(statuses, readings, strict=True)), now, ended)
        return sorted(marked, key=lambda status: [*status.slice.values()])

    def dump(self) -> Parts:
        return dump_all(**self._components())

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, **self._components())

    def _components(self) -> dict[str, object]:
        components: dict[str, object] = {
            "evidence": self.evidence,
            "edits": self._edits,
            "missing_text": self._missing_text,
            "online": self._online,
            **self.warnings.components(),
            "slices": self.slices,
            "examples": self._examples.kept,
            "feed": self._feed,
            "label_delays": self.label_delays or UNUSED,
            "coverage": self.coverage,
        }
        return components | self._incidents.components()

    def _rows(self, frame: Frame, unsure: Mask) -> Rows:
        shared = self.evidence.shared(frame)
        if shared is None:
            series = self.slices.assign(frame)
        else:
            series = np.full(len(frame), -1)
            series[~shared] = self.slices.assign(frame.filter(~shared))
        beyond = np.zeros(len(frame), bool)
        for name, (low, high) in self._ranges.items():
            beyond |= (numbers(frame, name) < low) | (numbers(frame, name) > high)
        tick = (
            next_tick(numbers(frame, KNOWN), self.context.every)
            if self.context.timed
            else np.zeros(len(frame))
        )
        sign = numbers(frame, SIGN) if SIGN in frame.column_names else np.ones(len(frame))
        return Rows(
            frame, series, numbers(frame, TIME), tick, sign, unsure, beyond, self.context.schema.version
        )

    def _hear(self, arrival: float) -> None:
        self._feed["heard"][0] = np.fmax(self._feed["heard"][0], arrival)

    def _ended(self, quiet: Mask) -> Ints:
        """Silence never ends a series whose incident is open."""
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

    def _beyond_for_few_units(self, reading: Reading) -> bool:
        """Whether the window's bounds lie beyond the limit. With no incident, `unit` is then the cause."""
        if not (isinstance(self.constraint, Bounded) and self.constraint.unit):
            return False
        nearest = {1: reading.lower, -1: reading.upper}
        return any(
            (bound := nearest[side]) is not None and side * (bound - end) > 0
            for side, end in self._limit.sides.items()
        )

    def _status(self, series: int, reading: Reading, online: Details, stale: bool, now: float) -> Status:
        rule, details = self.constraint, reading.details | online
        verdict: Verdict = "holds" if reading.holds else "undecided"
        if key := self._incidents.key(series):
            verdict, details["incident"] = "violated", key
        elif stale:
            ever = self.slices.times["heard"][series] > -np.inf
            verdict = "no_data"
            details["summary"] = (
                f"Nothing usable {f'for {show_duration(self.stale_after)}' if ever else 'yet'}."
            )
        elif not reading.n and now - self.slices.times["resolved"][series] > self.context.window:
            verdict = "no_data"
            details.setdefault("summary", "No usable event lies within the window.")
        elif series in self.slices.overflows:
            verdict = "undecided"
            details["summary"] = f"Every slice past the first {rule.max_slices:,}; raise `max_slices`."
        elif (delays := self.label_delays) and delays.message and (delays.dependent or not reading.holds):
            verdict, details["summary"] = "undecided", delays.message
            details["needs"] = None
        elif self._beyond_for_few_units(reading) and not details.get("burst"):
            details["summary"] = (
                "Over all events this is beyond the limit. But the excess lies in repeated events of some "
                "units, and in too few units to prove a violation."
            )
            details["needs"] = None
        if verdict == "violated" and self.label_delays and self.label_delays.dependent:
            details["summary"] = self.label_delays.message or ""
        if stale:
            details["stale"] = True
        if verdict != "undecided":
            details.pop("needs", None)
            details.pop("burst", None)
        if not rule.hard and (reading.estimate is not None or reading.excess is not None):
            excess = self._limit.excess(reading.estimate or 0) if reading.excess is None else reading.excess
            details["penalty"] = rule.weight * max(0.0, excess)
        figures = reading.estimate, reading.lower, reading.upper, reading.n, self.context.shown(reading.since)
        return Status(
            rule.name, self.slices.values(series), verdict, self._limit, *figures, details, self._percent
        )


def _in_burst(reading: Reading, burst: Tolerated | None) -> Reading:
    """A series that only its allowance keeps from being violated does not hold, and says why."""
    if burst is None:
        return reading
    excess, allowance = round(burst.excess), round(burst.allowance)
    summary = (
        f"A burst: the last {burst.n:,} events hold {excess:,} more bad ones than the limit allows. This "
        f"series has bursts when it is healthy too, so a violation needs more than {allowance:,}."
    )
    details: Details = {"burst": {"n": burst.n, "excess": excess, "allowance": allowance}, "summary": summary}
    return replace(reading, holds=False, details=reading.details | details | {"needs": None})
