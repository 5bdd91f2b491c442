"""Joins labels to the versions of events, and produces signed rows that include the truth."""

import math
from collections import Counter
from typing import Any

import numpy as np

from monitor.engine.join.columns import (
    ARRIVAL,
    DUE,
    FIRST_SEEN,
    IN_ROW,
    IS_FIRST,
    KEPT_AT,
    KEY,
    UNTIL,
    event_columns,
    event_keys,
    join_schema,
    keys,
    stacked,
)
from monitor.engine.join.early_labels import EarlyLabels
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.label_defaults_and_chances import completed, has_label, has_wrong_probability
from monitor.engine.join.label_wait_watermark import CatchUp, Progress, Watermark
from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.sample_when_full import Admission
from monitor.engine.join.timelines_to_rows import EXPECTS_LABEL
from monitor.engine.join.waiting_events import WaitingEvents
from monitor.model.feeds_and_deliveries import sorted_by
from monitor.presentation.pipeline_health_messages import WRONG_PROBABILITY
from rules.core.frame import (
    CHANCE,
    ENTERED,
    FLOOR,
    ID,
    KNOWN,
    SIGN,
    TIME,
    Floats,
    Frame,
    Mask,
    numbers,
    where,
    with_columns,
)
from rules.model.health_alert_causes import HealthCause
from rules.spec.source_schema import Schema, label_time
from rules.state import check_names

COUNTS = ("joined", "waiting", "expired", "early", "corrected", "duplicates", "ignored", "unlabelled")
MAX_DUE = 1 << 17
"""The approximate limit on events on disk whose wait ends in one step. The rest follow in later steps."""


class LabelJoin:
    """Joins one feed of truth. `source` is narrowed to it."""

    def __init__(self, source: Schema, known_ids: KnownIds, live: bool, kept: KeptEvents) -> None:
        assert source.truth is not None
        self._source, self._truth, self._live = source, source.truth, live
        self._timed = live or source.timed
        self._within = source.truth.within if self._timed else math.inf
        self._counts: Counter[str] = Counter()
        self._label_watermark = -math.inf  # how far the label feed, or the unleased audit answers, have got
        self._wait_watermark = -math.inf  # events with a DUE up to this no longer wait for a label
        self.forgotten = -math.inf
        """Rows with an UNTIL before this have been dropped, so their events can no longer get a label."""
        self._catch_up = CatchUp()
        self._wrong_probability_at = -math.inf
        schema = join_schema(source.truth.fields, ID, TIME, KNOWN, ARRIVAL, IN_ROW, FIRST_SEEN, KEY, UNTIL)
        self._merge_wait = source.complete_within or 0.0
        keep = self._within if source.on_repeat == "ignore" else known_ids.remember + self._merge_wait
        self._future_labels = AppendLog(schema, None)
        self._early = EarlyLabels(schema, known_ids, self._within, self._merge_wait, self._counts)
        self.waiting = WaitingEvents(source, schema, self._within, keep, self._counts, kept)
        self.admission = Admission(keep + (self._within if source.truth.sampling == "outcome" else 0), live)
        self.capacity = source.max_ids
        """How many events there is room for."""
        self.behind = False
        """Whether some events are past their DUE but were left for a later step, because of `MAX_DUE`."""
        chances = (CHANCE, FLOOR) if source.truth.weighted else ()
        self.output_schema = join_schema(
            source.all_fields, *event_columns(source), SIGN, ENTERED, KEPT_AT, *chances
        )
        own = (*event_columns(source), ARRIVAL, FIRST_SEEN, IS_FIRST, KEY, EXPECTS_LABEL)
        self._no_versions = stacked([], join_schema(source.all_fields, *own))
        self.components: dict[str, Any] = {
            "ahead": self._future_labels,
            "early": self._early.log,
            "events": self.waiting.events,
            "labels": self.waiting.labels,
            "admission": self.admission,
        }

    def take(self, versions: Frame | None, posted: Frame | None, since: float, now: float) -> list[Frame]:
        """Signed rows for new versions and posted labels, both sorted by ARRIVAL from `since` to `now`."""
        return self._join(self._with_keys(versions), posted, since, now)

    def forget(self, most: int) -> bool:
        """Drop what has expired. Returns whether more was lost for lack of room since the last call."""
        sampling, self.admission.sampling = self.admission.sampling, False
        lost = self._early.drop(self._early.log.cap(self.capacity)) + len(self._future_labels.cap(most))
        return self.waiting.forget(self.forgotten, self._wait_watermark, most) or lost > 0 or sampling

    def last_arrival(self) -> float:
        """The latest ARRIVAL among labels that came in their event's row with a future time."""
        labels = self._future_labels.between(ARRIVAL, -math.inf, math.inf)
        return float(numbers(labels, ARRIVAL).max(initial=-math.inf))

    def counts(self) -> dict[str, Any]:
        names = (*COUNTS, "wrong_chance") if self._truth.sampling == "weighted" else COUNTS
        # Past `max_ids`, a label can be subtracted from a count twice.
        counts = {name: max(0, self._counts[name]) for name in names}
        return counts | ({"not_sampled": count} if (count := self._counts["not_sampled"]) else {})

    def problems(self, now: float) -> dict[HealthCause, str]:
        truth = self._truth
        if now - self._wrong_probability_at > truth.within:
            return {}
        message = WRONG_PROBABILITY.format(field=truth.probability, lowest=truth.min_probability)
        return {HealthCause.WRONG_PROBABILITY: message}

    def state(self) -> dict[str, Any]:
        return {
            "counts": dict(self._counts),
            "reach": self._label_watermark,
            "passed": self._wait_watermark,
            "forgotten": self.forgotten,
            "catch_up": self._catch_up._asdict(),
            "wrong_at": self._wrong_probability_at,
        }

    def resume(self, state: dict[str, Any]) -> None:
        check_names("key", state, self.state())
        self._counts.update(state["counts"])
        self._label_watermark, self._wait_watermark = state["reach"], state["passed"]
        self.forgotten, self._wrong_probability_at = state["forgotten"], state["wrong_at"]
        self._catch_up = CatchUp(**state["catch_up"])

    def _with_keys(self, versions: Frame | None) -> Frame:
        """Add the columns KEY and EXPECTS_LABEL."""
        if versions is None or not len(versions):
            return self._no_versions
        condition, version = self._truth.where, self._source.version
        expects_label = condition.evaluate(versions, version) != 0 if condition else np.ones(len(versions))
        key = event_keys(keys(versions, ID), numbers(versions, FIRST_SEEN))
        return with_columns(versions, {KEY: key, EXPECTS_LABEL: 1.0 * expects_label})

    def _may_wait(self, versions: Frame, now: float) -> Mask:
        """Mark the rows that wait for a label.

        A row that `truth.where` excludes waits only if a later version may replace it.
        """
        waiting: Mask = (numbers(versions, EXPECTS_LABEL) == 1) | (self._source.on_repeat != "ignore")
        if len(new := np.flatnonzero(waiting & (numbers(versions, IS_FIRST) == 1))):
            held = len(self.waiting.events)
            waiting[new] = self.admission.admitted(keys(versions, ID)[new], now, held, self.capacity)
            self._counts["not_sampled"] += int(numbers(versions, EXPECTS_LABEL)[new][~waiting[new]].sum())
        return waiting

    def _refers_to_kept(self, waiting: Mask) -> bool:
        """Whether these rows refer to the kept events for their fields, or store a copy.

        A reference keeps a whole segment from being dropped, which is wasteful if few of its events wait.
        """
        return bool(2 * waiting.sum() >= len(waiting))

    def _advance_waits(self, wanted: float) -> Watermark:
        """End the wait of the events that are due by `wanted`, or of as many as one step can take."""
        passed = self._wait_watermark
        self._wait_watermark = self.waiting.events.reach(DUE, passed, wanted, MAX_DUE)
        self.behind = self._wait_watermark < wanted
        return Watermark(passed, self._wait_watermark)

    def _join(self, versions: Frame, posted: Frame | None, since: float, now: float) -> list[Frame]:
        waiting = self._may_wait(versions, now)
        if KEPT_AT in versions.column_names and not self._refers_to_kept(waiting):
            versions = versions.drop_columns([KEPT_AT])
        has_own_label = has_label(versions, self._truth)
        self._counts["ignored"] += int((has_own_label & ~waiting).sum())
        labels = self._arriving_labels(where(versions, has_own_label & waiting), posted, since, now)
        forgotten = self.forgotten
        if self._truth.sampling == "outcome":
            feed = self._advance_label_feed(labels, versions, posted is not None, now)
            waits = self._advance_waits(min(now, feed.level))._replace(steps=feed.steps)
            # A label may arrive after newer ones.
            self.forgotten = min(waits.level - self._within, self._catch_up.since)
        else:
            waits = self._advance_waits(now)
            self.forgotten = waits.level
        labels, versions = self._early.pair(labels, versions, since, now), where(versions, waiting)
        closed = -math.inf if self._truth.time else self._catch_up.since
        progress = Progress(waits, forgotten, self._unleased_watermark(versions, labels), closed)
        rows = self.waiting.take(versions, labels, progress)
        return [] if rows is None else [self._output_rows(rows, now)]

    def _unleased_watermark(self, versions: Frame, labels: Frame) -> Watermark:
        """See `AuditJoin`. Under other kinds of sampling, this watermark never moves."""
        return Watermark()

    def _arriving_labels(self, own: Frame, posted: Frame | None, since: float, now: float) -> Frame:
        """The labels that arrive by `now`: those in the events' own rows, and the posted ones."""
        frames = [self._future_labels.between(ARRIVAL, since, now)]
        self._future_labels.forget(ARRIVAL, now)
        if len(own):
            arrival, time = numbers(own, ARRIVAL), np.full(len(own), -np.inf)
            if self._truth.time:
                column = label_time(self._source.feed)
                time = numbers(own, column) if column in own.column_names else time * np.nan
                time = np.where(np.isnan(time), numbers(own, TIME), time)
            if self._timed and not self._live:
                arrival = np.maximum(arrival, time)
            known = np.maximum(numbers(own, KNOWN), np.minimum(time, arrival))
            own = with_columns(own, {TIME: time, ARRIVAL: arrival, KNOWN: known, IN_ROW: np.ones(len(own))})
            self._future_labels.add(where(own, arrival > now))
            frames.append(where(own, arrival <= now))
        if posted is not None:
            marks = posted[IN_ROW].fill_null(0.0) if IN_ROW in posted.column_names else np.zeros(len(posted))
            frames.append(with_columns(posted, {IN_ROW: marks}))
        return sorted_by(stacked(frames, self._future_labels.schema), ARRIVAL)

    def _advance_label_feed(self, labels: Frame, versions: Frame, delivered: bool, now: float) -> Watermark:
        """Under `sampling: outcome`, move the watermark that shows how far the label feed has got."""
        steps = self._feed_steps(labels, delivered, now)
        self._catch_up = self._catch_up.at(now)
        if self._live and not self._truth.time and len(steps):
            self._catch_up = self._catch_up.after_post(self._label_watermark, now)
        if self._truth.alive_with:
            steps = self._with_steps_of_events(steps, versions)
        return self._advance_labels(steps)

    def _advance_labels(self, steps: Floats) -> Watermark:
        moved = Watermark.moved(self._label_watermark, steps)
        self._label_watermark = moved.level
        return moved

    def _feed_steps(self, labels: Frame, delivered: bool, now: float) -> Floats:
        """How far each label moves the label feed's watermark, as `Watermark.steps`."""
        time, arrival, known = (numbers(labels, name) for name in (TIME, ARRIVAL, KNOWN))
        if self._live and not self._truth.time:
            return np.full((int(delivered or len(labels) > 0), 3), now)
        feed_time = np.full(len(labels), np.inf)
        if self._timed and self._truth.time:
            feed_time = np.where(time == -np.inf, np.inf, np.minimum(time, arrival))
        return np.stack([feed_time, arrival, known], axis=1)

    def _with_steps_of_events(self, steps: Floats, versions: Frame) -> Floats:
        """Let events move the watermark too, once the feed has shown that it works."""
        arrival = numbers(versions, ARRIVAL)
        began = -math.inf if self._label_watermark > -math.inf else steps[:, 1].min(initial=math.inf)
        moves = (arrival >= began) & (np.diff(arrival, prepend=-math.inf) > 0)
        steps = np.concatenate([steps, arrival[moves, None].repeat(3, axis=1)])
        return steps[np.argsort(steps[:, 1], kind="stable")]

    def _output_rows(self, rows: Frame, now: float) -> Frame:
        if self._truth.sampling == "weighted" and (wrong := has_wrong_probability(rows, self._truth)).any():
            self._counts["wrong_chance"] += int(numbers(rows, SIGN)[wrong].sum())
            self._wrong_probability_at = float(now if self._live else numbers(rows, KNOWN)[wrong].max())
        return completed(rows, self._truth).select(self.output_schema.names)
