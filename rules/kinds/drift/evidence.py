"""The evidence of a `drift` constraint. A slot is one slice of the events, with a series for each field."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import group_order
from rules.kinds.drift.baselines import (
    NONE,
    Baseline,
    BaselineCounts,
    OwnPast,
    PreviousVersion,
    ReferenceBaseline,
)
from rules.kinds.drift.burst_allowance import Bursts, FieldBursts, rates_of
from rules.kinds.drift.count_history import BinnedRows, Blocks, Layout
from rules.kinds.drift.describe_what_moved import distribution, what_moved
from rules.kinds.drift.distance import SamplePairs, set_counts
from rules.kinds.drift.figures_for_status import reading
from rules.kinds.drift.incident_search import FieldSearch, TestedSpans, least_margin, new_state
from rules.kinds.drift.learn_shared_bins import FIRST_EVENTS, FieldBins
from rules.kinds.drift.prefilter import Screen
from rules.kinds.drift.values_that_rose_most import gained
from rules.model.compared_constraint import Ago
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.slice_numbering import distinct_slice_keys
from rules.model.status_details import Details
from rules.sequential.bursts.daily_summaries import day_of
from rules.sequential.bursts.learnt_profile import TRAFFIC_PERIOD
from rules.state import Parts, prefixed, under
from rules.wording.baselines import NOT_IN_REFERENCE, without_values

if TYPE_CHECKING:
    from rules.kinds.drift.constraint import Drift

MOST_REFERENCE_SLICES = 1000
_COUNTS_AT_ONCE = 2**25  # the most rows times bins that are judged together, which bounds memory
_NO_BINS = f"The first {FIRST_EVENTS:,} events, from which the bins are made, have yet to come."


class DriftEvidence(Evidence):
    names_offenders = False
    bounds_own_memory = True
    sampled = True
    """Whether the counts have sampling noise. `plan` sets it to False, since it may feed expected counts."""

    def __init__(self, constraint: "Drift", context: Context) -> None:
        self._rule, self._context, self._limit = constraint, context, constraint.at_most or 0.0
        self._facets = constraint.facets(context.schema)
        self._fields = FieldBins(constraint.declared(context.schema))
        self._slices: dict[int, Blocks] = {}
        self._state = new_state()
        self._bursts = FieldBursts(self._limit, constraint.needs_history and context.timed)
        self._ago = constraint.compared_with.ago if isinstance(constraint.compared_with, Ago) else None
        self._layout = Layout(context, self._ago, np.zeros(2, np.int64))
        kind = OwnPast if self._ago else ReferenceBaseline if constraint.uses_reference else PreviousVersion
        self._baseline: Baseline = kind(constraint, context, self._slices, self._state)
        self._pending: list[BinnedRows] = []
        self._deleted: Parts = {}
        self._shares_reference = False

    def _lay_out(self) -> None:
        """Give each field its columns, once the bins are made."""
        if self._fields.ready:
            self._layout.offsets = self._fields.offsets()

    def take_reference(self, rows: Rows) -> None:
        assert isinstance(self._baseline, ReferenceBaseline)
        rows, schema = rows.subset(~rows.unsure), self._context.schema
        self._fields.learn(rows.frame)
        self._lay_out()
        by = {name: field for name, field in self._rule.slice_types(schema).items() if name != schema.version}
        number, keys = distinct_slice_keys(rows.frame, by)
        binned = BinnedRows(number, rows.time, rows.tick, rows.sign, self._fields.codes(rows.frame))
        largest = sorted(_by_slot(binned).items(), key=lambda one: -len(one[1].time))[:MOST_REFERENCE_SLICES]
        saved = self._baseline.saved
        saved.remove(list(saved))
        for index, (one, own) in enumerate(largest):
            (counts,) = self._layout.counted(own, np.zeros(len(own.time), np.int64), 1)
            saved[index] = {"key": list(keys[one]), "counts": counts.tolist()}
        self._bursts.of_reference.learn(self._fields.bins, self._layout, [own for _, own in largest])

    def share_reference(self, other: Self) -> None:
        """Use the bins, baseline and reference bursts of `other`, which alone saves them."""
        self._fields, self._bursts.of_reference = other._fields, other._bursts.of_reference
        self._baseline.share(other._baseline)
        self._shares_reference = True
        self._lay_out()

    def fields_without_reference(self) -> list[str]:
        size = self._facets.size
        return [
            name
            for field, name in enumerate(self._facets.values)
            if self._slices and self._baseline.lacks(self._present(field))
            if any(self._without_reference(slot * size + field) for slot in self._slices)
        ]

    def _without_reference(self, series: int) -> bool:
        """Whether the field has values now but none in the reference, where it may not have been logged."""
        slot, field = divmod(series, self._facets.size)
        present = self._present(field)
        return self._baseline.lacks(present) and bool(self._slices[slot].counts[-1, present].any())

    def _present(self, field: int) -> slice:
        """A field's columns, without that of its missing values."""
        return slice(self._layout.offsets[field] + 1, self._layout.offsets[field + 1])

    def fold(self, rows: Rows) -> Folded:
        usable = ~rows.unsure
        if usable.any() and (self._fields.ready or not self._shares_reference):
            rows = rows.subset(usable)
            self._take(self._fields.binned(rows, rows.series // self._facets.size))
        return Folded(usable, np.zeros(len(usable), bool))

    def _take(self, rows: BinnedRows | None) -> None:
        self._lay_out()
        if rows and self._context.timed:
            self._pending.append(rows)
        elif rows:  # there is only one look, so the rows need not be kept until then
            self._add(rows, -np.inf)

    def judge(self, now: float) -> list[Change]:
        if not self._context.timed:
            self._take(self._fields.release())
        if not self._pending and all(blocks.due > now for blocks in self._slices.values()):
            return []
        rows = BinnedRows.join(self._pending or [self._no_rows()])
        self._pending, changes, done = [], [], 0
        rows = rows._replace(tick=np.minimum(rows.tick, now))
        ticks, step = np.maximum.accumulate(rows.tick), _COUNTS_AT_ONCE // self._layout.offsets[-1]
        for until in (*np.unique(ticks[step::step]).tolist(), now):
            cut = int(np.searchsorted(ticks, until, side="right"))
            changes += self._test(self._add(rows.where(slice(done, cut)), until))
            done = cut
        return changes

    def _no_rows(self) -> BinnedRows:
        empty = np.empty(0)
        codes = np.empty((self._facets.size, 0), np.uint8)
        return BinnedRows(empty.astype(np.int64), empty, empty, empty, codes)

    def _add(self, rows: BinnedRows, now: float) -> dict[int, Ints]:
        """Count the rows. Returns the new looks of each slot that has any."""
        by_slot = _by_slot(rows)
        series = self._facets.of_slots(np.array(list(by_slot), np.int64))
        self._state.reserve(series)
        self._state["gone"][series] = 0
        new = by_slot.keys() - self._slices.keys()
        self._slices.update({slot: Blocks(self._layout) for slot in new})
        # End every open block at the tick at which a new version begins. That mark later shows whether the
        # previous version still had traffic afterwards.
        begins = [by_slot[slot].tick[0] for slot in new if self._rule.uses_releases and self._context.timed]
        due = {
            slot: self._no_rows()
            for slot, blocks in self._slices.items()
            if blocks.due <= now or (begins and blocks.due < np.inf)
        }
        looks = {
            slot: self._slices[slot].add(own, now, begins) for slot, own in sorted((due | by_slot).items())
        }
        return {slot: own for slot, own in looks.items() if len(own)}

    def _test(self, looks: dict[int, Ints]) -> list[Change]:
        """Learn bursts from each slot's new blocks, and then test the spans that end at its new looks."""
        for slot, own in looks.items() if self._context.timed else ():
            then = self._baseline.of(slot, np.zeros(1, np.int64), own[-1:])
            counts = None if then.of_span[0] == NONE or self._ago else then.counts[then.of_span[0]]
            self._bursts.note(slot, self._fields.bins, self._slices[slot], own, counts)
        self._bursts.learn()
        changes = [change for slot, own in looks.items() for change in self._changes(slot, own)]
        for slot in looks:
            self._slices[slot].trim()
        return changes

    def _changes(self, slot: int, looks: Ints) -> Iterator[Change]:
        blocks, first = self._slices[slot], slot * self._facets.size
        start, end, log_alpha = blocks.spans(looks, self._rule.false_alarm)
        since, tick = blocks.marks["since"][start], blocks.marks["tick"][end]
        then, n = self._baseline.of(slot, start, end), blocks.events(start, end)
        usable = (n >= 1) & self._has_events(then) & (since >= self._baseline.earliest(slot))
        if self._rule.min_span and self._context.timed:
            usable &= blocks.marks["newest"][end] - since >= self._rule.min_span
        if not usable.any():
            return
        start, end = start[usable], end[usable]
        log_alpha, since, tick, n = (column[usable] for column in (log_alpha, since, tick, n))
        then, index = then._replace(of_span=then.of_span[usable]), blocks.marks["index"]
        level = np.log(self._context.slot_cost(np.array([first]))) - log_alpha
        traffic = n / np.maximum(tick - since, TRAFFIC_PERIOD)
        spans = TestedSpans(index[start], index[end], since, tick, level, traffic)
        for series in self._may_change(slot, start, end, n, level, then):
            if self._without_reference(series):
                continue
            samples = self._samples(series, start, end, n, then)
            bursts = partial(self._bursts_at, series, then, tick)
            describe = partial(self._details, series, samples, then)
            search = FieldSearch(series, self._state, self._limit, spans, samples, bursts, describe)
            for change in search.changes():
                self._note_incident_days(change)
                if change.event == "opened":
                    self._baseline.note_opened(slot, change.at)
                yield change

    def _may_change(
        self, slot: int, start: Ints, end: Ints, n: Floats, level: Floats, then: BaselineCounts
    ) -> Iterator[int]:
        """The slot's series that need the full search for changes.

        If all spans share one baseline, the prefilter skips each series that has no open incident and that
        none of the spans could prove violated.
        """
        counts, first = self._slices[slot].counts, slot * self._facets.size
        if len(then.counts) > 1:
            yield from range(first, first + self._facets.size)
            return
        least = self._limit + least_margin(n, self._layout.events(then.counts), level)
        screen = Screen(self._layout.events(counts), start, end, least)
        for field, bins in enumerate(self._fields.bins):
            columns = self._layout.columns(field)
            is_open = self._state["opened_tick"][first + field] < np.inf
            if is_open or screen.passes(bins, counts[:, columns], then.counts[0, columns]):
                yield first + field

    def _has_events(self, then: BaselineCounts) -> Mask:
        """Which spans have a baseline that is not empty. `NONE` picks the False at the end."""
        return np.append(self._layout.events(then.counts) >= 1, False)[then.of_span]

    def _samples(self, series: int, start: Ints, end: Ints, n: Floats, then: BaselineCounts) -> SamplePairs:
        slot, field = divmod(series, self._facets.size)
        bins, columns = self._fields.bins[field], self._layout.columns(field)
        totals, m = set_counts(bins, self._slices[slot].counts[:, columns]), self._layout.events(then.counts)
        now = totals.take(end, axis=0)
        now -= totals.take(start, axis=0)
        now /= n[:, None]
        shares = set_counts(bins, then.counts[:, columns]) / np.maximum(m, 1)[:, None]
        shares = np.broadcast_to(shares, now.shape) if len(shares) == 1 else shares[then.of_span]
        return SamplePairs(bins, now, shares, n, m[then.of_span])

    def _bursts_at(self, series: int, then: BaselineCounts, ticks: Floats, span: int) -> Bursts:
        """What is known of the bursts of a series and of its baseline, at the tick of this span."""
        if (source := then.burst_sources[then.of_span[span]]) != NONE:
            source = source * self._facets.size + series % self._facets.size
        return self._bursts.on(int(day_of(ticks[span])), series, source, self._rule.uses_reference)

    def _details(self, series: int, samples: SamplePairs, then: BaselineCounts, span: int) -> Details:
        one, baseline = samples.where(np.array([span])), then.names[then.of_span[span]]
        field = self._facets.values[series % self._facets.size]
        figures: Details = {"distribution": distribution(one, baseline), "gained": gained(one)}
        return what_moved(field, one, baseline) | figures

    def _note_incident_days(self, change: Change) -> None:
        """The burst allowance learns nothing from the days of an incident."""
        if not self._context.timed:
            return
        rates, day = rates_of(change.series), int(day_of(np.array(change.at)))
        if change.event == "closed":
            self._bursts.history.close_incidents(rates, day)
        elif change.event == "opened" and change.proof and change.proof.since is not None:
            first_day = day_of(np.full(len(rates), change.proof.since + 1))
            self._bursts.history.open_incidents(rates, first_day, day)

    def read(self, series: Ints, now: float) -> list[Reading]:
        windows: dict[tuple[int, float], tuple[Ints, BaselineCounts]] = {}
        found, costs = [], self._context.slot_cost(series).tolist()
        for one, cost in zip(series.tolist(), costs, strict=True):
            if (slot := one // self._facets.size) not in self._slices:
                found.append(Reading(0, False, details={} if self._fields.ready else {"summary": _NO_BINS}))
                continue
            key = slot, float(self._state["floor"][one])
            if key not in windows:
                windows[key] = self._window(*key, now)
            found.append(self._read(one, *windows[key], self._window_level(cost), now))
        return found

    def _window(self, slot: int, floor: float, now: float) -> tuple[Ints, BaselineCounts]:
        """The window's first mark and its baseline. Events too old to have a baseline are left out.

        If that leaves no events, the whole window is returned without a baseline.
        """
        blocks = self._slices[slot]
        start = blocks.window_start(now, max(floor, self._baseline.earliest(slot)))
        if start[0] == blocks.last:
            return blocks.window_start(now, floor), BaselineCounts(np.empty(0), [], [], np.array([NONE]))
        return start, self._baseline.of(slot, start, np.array([blocks.last]))

    def _window_level(self, cost: float) -> float:
        """The level of the reported bounds. The alpha is shared among all windows that one period reports.

        A window's start moves about eight times in its own length, and a young series' bounds are renewed
        each time that its events double, up to 30 times.
        """
        budget, context = self._rule.false_alarm, self._context
        windows = 30 + 8 * budget.period / context.window if context.timed else 1
        # Hoeffding's maximal inequality covers a doubling at the cost of a few percent of the level.
        return math.log(cost * windows / budget.chance) * (1.03 if context.timed else 1)

    def _read(self, series: int, start: Ints, then: BaselineCounts, level: float, now: float) -> Reading:
        slot, field = divmod(series, self._facets.size)
        blocks = self._slices[slot]
        n = blocks.events(start, end := np.array([blocks.last]))
        if n[0] < 1:
            return Reading(0, False)
        name, since = self._facets.values[field], float(blocks.marks["since"][start[0]])
        unjudged = Reading(round(n[0]), False, since=since)
        if not self._has_events(then)[0]:
            summary, no_fault = self._baseline.why_none(slot)
            obstacle = NOT_IN_REFERENCE if self._rule.uses_reference else None
            return replace(unjudged, holds=no_fault, details={"summary": summary}, obstacle=obstacle)
        if self._without_reference(series):
            summary = without_values(self._context.schema.reference_name, [name])
            return replace(unjudged, details={"summary": summary})
        samples, baseline = self._samples(series, start, end, n, then), then.names[then.of_span[0]]
        bursts = self._bursts_at(series, then, np.array([now]), 0)
        violated = self._state["opened_tick"][series] < np.inf
        return reading(name, samples, baseline, bursts, level, self._limit, violated, since, self.sampled)

    def withdraw(self, series: int) -> None:
        self._state["opened_tick"][series] = np.inf

    def rearm(self, series: int, now: float) -> None:
        self._state.clear(series)
        self._state["floor"][series] = now
        self._bursts.forget(np.array([series]))

    def forget(self, series: Ints) -> None:
        """Forget these series. A slot's counts are dropped only when all of its fields are forgotten.

        Until then, a forgotten field's `floor` is moved past its events, so that no span uses them.
        """
        slots = np.unique(series // self._facets.size)
        self._state.reserve(self._facets.of_slots(slots))
        self._state.clear(series)
        self._state["gone"][series] = 1
        self._bursts.forget(series)
        for one in series.tolist():
            if blocks := self._slices.get(one // self._facets.size):
                self._state["floor"][one] = np.nextafter(blocks.marks["newest"][-1], np.inf)
        empty = slots[self._state["gone"][self._facets.of_slots(slots)].all(axis=1)]
        self._state.clear(self._facets.of_slots(empty))
        if not self._shares_reference:
            self._fields.forget(empty)
        for slot in self._slices.keys() & set(empty.tolist()):
            if not self._shares_reference:
                self._baseline.retire(slot)
            self._deleted |= prefixed(f"slots/{slot}", self._slices.pop(slot).deleted())

    def components(self) -> dict[str, object]:
        own: dict[str, object] = {"state": self._state, "bursts": self._bursts}
        shared = {"fields": self._fields, "baseline": self._baseline, "usual": self._bursts.of_reference}
        slots = {f"slots/{slot}": blocks for slot, blocks in self._slices.items()}
        return own | ({} if self._shares_reference else shared) | slots

    def dump(self) -> Parts:
        deleted, self._deleted = self._deleted, {}
        return deleted | super().dump()

    def load(self, parts: dict[str, bytes]) -> None:
        for slot in {name.partition("/")[0] for name in under("slots", parts)}:
            self._slices[int(slot)] = Blocks(self._layout)
        super().load(parts)
        self._lay_out()


def _by_slot(rows: BinnedRows) -> dict[int, BinnedRows]:
    if not len(rows.slot) or (rows.slot == rows.slot[0]).all():
        return dict.fromkeys(rows.slot[:1].tolist(), rows)
    order, starts = group_order(rows.slot)
    return {int(rows.slot[own[0]]): rows.where(own) for own in np.split(order, np.flatnonzero(starts)[1:])}
