"""Versions of events and their labels in, signed rows with truth out."""

import math
from collections import Counter
from typing import Any

import numpy as np

from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.columns import (
    ARRIVAL,
    BORN,
    FIRST,
    IN_ROW,
    KEY,
    UNTIL,
    event_columns,
    event_keys,
    keys,
    layout,
    stacked,
)
from monitor.engine.join.early_labels import EarlyLabels
from monitor.engine.join.event_timelines import WANTED
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.missing_labels import completed, values_of, wrong_chance
from monitor.engine.join.waiting_events import WaitingEvents
from monitor.engine.join.watermark import Progress, Watermark
from monitor.model.feeds import sorted_by
from rules.core.frame import (
    CHANCE,
    ENTERED,
    FLOOR,
    ID,
    KNOWN,
    LABEL_TIME,
    SIGN,
    TIME,
    Floats,
    Frame,
    Mask,
    numbers,
    present,
    where,
    with_columns,
)
from rules.model.health_causes import HealthCause
from rules.spec.schema import Schema
from rules.state import check_names

COUNTS = ("joined", "waiting", "expired", "early", "corrected", "duplicates", "ignored", "unlabelled")


class LabelJoin:
    def __init__(self, source: Schema, seen: KnownIds, live: bool) -> None:
        assert source.truth is not None
        self._source, self._truth, self._live = source, source.truth, live
        self._timed = live or source.timed
        self._within = source.truth.within if self._timed else math.inf
        self._tally: Counter[str] = Counter()
        # How far the label feed, or the answers without a lease, have got; the last wait that ended; and the
        # last UNTIL that was forgotten.
        self._reach = self._passed = self._forgotten = -math.inf
        self._wrong_at = -math.inf
        schema = layout(source.truth.fields, ID, TIME, KNOWN, ARRIVAL, IN_ROW, BORN, KEY, UNTIL)
        hold = source.complete_within or 0.0
        keep = self._within if source.on_repeat == "ignore" else seen.remember + hold
        self._ahead = AppendLog(schema, None)
        self._early = EarlyLabels(schema, seen, self._within, hold, self._tally)
        self._pairs = WaitingEvents(source, schema, self._within, keep, self._tally)
        chances = (CHANCE, FLOOR) if source.truth.weighted else ()
        self._shown = layout(source.all_fields, *event_columns(source), SIGN, ENTERED, *chances)
        own = (*event_columns(source), ARRIVAL, BORN, FIRST, KEY, WANTED)
        self._no_versions = stacked([], layout(source.all_fields, *own))
        self.components: dict[str, Any] = {
            "ahead": self._ahead,
            "early": self._early.log,
            "events": self._pairs.events,
            "labels": self._pairs.labels,
        }

    @property
    def forgotten(self) -> float:
        """Events that were born `within` before this can no longer get a label."""
        return self._forgotten

    def take(self, versions: Frame | None, posted: Frame | None, since: float, now: float) -> list[Frame]:
        """Both are in the order of ARRIVAL, which lies between the two times."""
        return self._join(self._prepared(versions), posted, since, now)

    def forget(self, most: int) -> bool:
        """Let go of what has expired, and say whether `most` rows forced more out."""
        lost = self._early.drop(self._early.log.cap(most)) + len(self._ahead.cap(most))
        return self._pairs.forget(self._standstill(), most) or lost > 0

    def last_arrival(self) -> float:
        """When the last label arrives that came in a row ahead of its time."""
        return float(
            numbers(self._ahead.between(ARRIVAL, -math.inf, math.inf), ARRIVAL).max(initial=-math.inf)
        )

    def counts(self) -> dict[str, Any]:
        names = (*COUNTS, "wrong_chance") if self._truth.sampling == "weighted" else COUNTS
        # Past `max_ids`, a label can be taken off a count twice.
        return {name: max(0, self._tally[name]) for name in names}

    def problems(self, now: float) -> dict[HealthCause, str]:
        truth = self._truth
        if now - self._wrong_at > truth.within:
            return {}
        return {
            HealthCause.WRONG_PROBABILITY: f"Some labels have a `{truth.probability}` that is missing, "
            "above 1 or below "
            f"`min_probability` ({truth.min_probability:g}). They count as unusable, which delays `holds`."
        }

    def state(self) -> dict[str, Any]:
        return {
            "counts": dict(self._tally),
            "reach": self._reach,
            "passed": self._passed,
            "forgotten": self._forgotten,
            "wrong_at": self._wrong_at,
        }

    def resume(self, state: dict[str, Any]) -> None:
        check_names("key", state, self.state())
        self._tally.update(state["counts"])
        self._reach, self._passed = state["reach"], state["passed"]
        self._forgotten, self._wrong_at = state["forgotten"], state["wrong_at"]

    def _standstill(self) -> Progress:
        return Progress(Watermark(self._passed, self._passed), self._forgotten)

    def _prepared(self, versions: Frame | None) -> Frame:
        """Each version with its KEY, and whether it can have an outcome."""
        if versions is None or not len(versions):
            return self._no_versions
        wanted = (
            self._truth.where.evaluate(versions, self._source.version) != 0
            if self._truth.where
            else np.ones(len(versions))
        )
        key = event_keys(keys(versions, ID), numbers(versions, BORN))
        return with_columns(versions, {KEY: key, WANTED: 1.0 * wanted})

    def _kept(self, versions: Frame) -> Mask:
        """An event that can have no outcome is kept only if a later version could change that."""
        kept: Mask = (numbers(versions, WANTED) == 1) | (self._source.on_repeat != "ignore")
        return kept

    def _join(self, versions: Frame, posted: Frame | None, since: float, now: float) -> list[Frame]:
        kept = self._kept(versions)
        own = np.any([present(versions, name) for name in values_of(self._truth)], axis=0)
        self._tally["ignored"] += int((own & ~kept).sum())
        labels = self._labels(where(versions, own & kept), posted, since, now)
        waits, forgotten = Watermark(self._passed, now), self._forgotten
        self._passed = self._forgotten = now
        if self._truth.sampling == "outcome":
            feed = Watermark.moved(self._reach, self._feed(labels, posted is not None, now))
            waits = Watermark(waits.passed, min(now, feed.level), feed.steps)
            self._reach, self._passed = feed.level, waits.level
            self._forgotten = waits.level - self._within  # a label may come after newer ones
        labels, versions = self._early.pair(labels, versions, since, now), where(versions, kept)
        rows = self._pairs.take(versions, labels, Progress(waits, forgotten, self._answers(versions, labels)))
        return [] if rows is None else [self._finished(rows, now)]

    def _answers(self, versions: Frame, labels: Frame) -> Watermark:
        """Only audits can be overtaken."""
        return Watermark()

    def _labels(self, own: Frame, posted: Frame | None, since: float, now: float) -> Frame:
        """The labels that arrive by `now`: those in the events' own rows, and the posted ones."""
        frames = [self._ahead.between(ARRIVAL, since, now)]
        self._ahead.forget(ARRIVAL, now)
        if len(own):
            arrival, time = numbers(own, ARRIVAL), np.full(len(own), -np.inf)
            if self._truth.time:
                time = numbers(own, LABEL_TIME) if LABEL_TIME in own.column_names else time * np.nan
                time = np.where(np.isnan(time), numbers(own, TIME), time)
            if self._timed and not self._live:
                arrival = np.maximum(arrival, time)
            known = np.maximum(numbers(own, KNOWN), np.minimum(time, arrival))
            own = with_columns(own, {TIME: time, ARRIVAL: arrival, KNOWN: known, IN_ROW: np.ones(len(own))})
            self._ahead.add(where(own, arrival > now))
            frames.append(where(own, arrival <= now))
        if posted is not None:
            frames.append(with_columns(posted, {IN_ROW: np.zeros(len(posted))}))
        return sorted_by(stacked(frames, self._ahead.schema), ARRIVAL)

    def _feed(self, labels: Frame, delivered: bool, now: float) -> Floats:
        """The steps of the label feed, as in `Watermark`."""
        time, arrival, known = (numbers(labels, name) for name in (TIME, ARRIVAL, KNOWN))
        if self._live and not self._truth.time:
            return np.full((int(delivered or len(labels) > 0), 3), now)
        reach = np.full(len(labels), np.inf)
        if self._timed and self._truth.time:
            reach = np.where(time == -np.inf, np.inf, np.minimum(time, arrival))
        return np.stack([reach, arrival, known], axis=1)

    def _finished(self, rows: Frame, now: float) -> Frame:
        if self._truth.sampling == "weighted" and (wrong := wrong_chance(rows, self._truth)).any():
            self._tally["wrong_chance"] += int(numbers(rows, SIGN)[wrong].sum())
            self._wrong_at = float(now if self._live else numbers(rows, KNOWN)[wrong].max())
        return completed(rows, self._truth).select(self._shown.names)
