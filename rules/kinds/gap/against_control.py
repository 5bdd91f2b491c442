"""The evidence of a `gap` with a `baseline`: each group is a series, compared with the control group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.core.sorted_runs import run_first, run_starts
from rules.kinds.gap import blind_spots
from rules.kinds.gap.evidence import GapTest, Grouping, group_names, in_groups, show_names
from rules.kinds.gap.group_accumulators import SHARED
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context, Reading, Rows
from rules.model.slice_numbering import slice_keys
from rules.model.status_details import Details, group_details
from rules.sequential.group_evidence import NO_ACCUMULATOR
from rules.sequential.group_figures_for_status import GroupReading
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import N

_FOLLOWERS = 8  # the series per control that are judged when only the control has new events


class AgainstControl(GapTest):
    """Compares each group with the control group.

    Each series has one accumulator. Series that differ only in their group share their control's accumulator.
    """

    def __init__(self, constraint: Bounded, context: Context, grouping: Grouping) -> None:
        super().__init__(constraint, context, grouping._replace(most=1))
        assert grouping.control is not None
        self._control = grouping.control
        fields = constraint.slice_types(context.schema)
        self._others = {name: field for name, field in fields.items() if name not in grouping.fields}

    def shared(self, frame: Frame) -> Mask | None:
        control, left_out = in_groups(frame, self.grouping.fields, [self._control]), super().shared(frame)
        return control if left_out is None else control | left_out

    def place(self, rows: Rows) -> Ints:
        codes, names = group_names(rows.frame, self.grouping.fields)
        own = rows.series >= 0
        used = own | np.array([name == self._control for name in names], bool)[codes]
        # A control is filed under the values of its slice's other fields, which its series share.
        other_values, keys = slice_keys(rows.frame, self._others)
        labels = [orjson.dumps(key).decode() for key in keys]
        accumulator = np.full(len(own), NO_ACCUMULATOR)
        owners = np.full(used.sum(), SHARED)
        accumulator[used] = self.groups.assign(owners, other_values[used], labels, rows.tick[used])
        control = self.links["control"]
        new = np.flatnonzero(own)[control[rows.series[own]] == NO_ACCUMULATOR]
        series, first = np.unique(rows.series[new], return_index=True)
        control[series] = accumulator[new[first]]
        # The overflow series mixes slices but has one control, so rows that belong to another are left out.
        stray = own & (accumulator != np.append(control, NO_ACCUMULATOR)[rows.series])
        self.groups.assign(series, codes[new[first]], names, rows.tick[new[first]])
        accumulator[own] = self.groups.members(rows.series[own])[:, 0]
        # The pooled controls of many slices are not a valid control for any one of them.
        accumulator[stray | (accumulator == self.groups.pool(SHARED))] = NO_ACCUMULATOR
        return accumulator

    def members(self, series: Ints) -> Ints:
        self.links.reserve(series)
        return np.column_stack([self.groups.members(series)[:, 0], self.links["control"][series].astype(int)])

    def needed(self) -> Ints:
        return self.accumulators(np.flatnonzero(self.links["control"] != NO_ACCUMULATOR))

    def earliest(self, span_sums: SpanSums, steps: SeriesTicks, oldest: Floats) -> Floats:
        newest = span_sums.newest(self.members(steps.series), steps.tick[:, None])
        return np.maximum(oldest, self._common_start(self.firsts.at(*steps), newest))

    def window_start(self, series: Ints, now: float) -> Floats:
        newest = self.time_buckets.newest(self.members(series))
        common_start = self._common_start(self.state["first"][series], newest)
        return np.maximum(super().window_start(series, now), common_start)

    def since(self, series: Ints, start: Floats, tick: Floats | None = None) -> Floats:
        """The control's events count from the start, also where the group's begin later."""
        return start

    def _common_start(self, first: Floats, newest: Floats) -> Floats:
        """The time from which to compare each group with its control; minus infinity for all of its past.

        A group that runs beside its control is compared from its own start, or a canary would be blamed for
        the time of day. A group that has replaced its control can only be compared with the control's past.
        """
        start = np.full(len(first), -np.inf)
        some = np.flatnonzero(np.isfinite(first) & np.isfinite(newest).all(axis=1))
        some = some[newest[some, 1] >= (first[some] + newest[some, 0]) / 2]
        start[some] = self.spans.merged(first[some], newest[some].max(axis=1))
        return start

    def steps(self, new: Cells) -> SeriesTicks:
        """New events of a control also call for an evaluation of its first `_FOLLOWERS` series."""
        series = np.flatnonzero(self.links["control"] != NO_ACCUMULATOR)
        series = series[np.argsort(self.links["control"][series], kind="stable")]
        control = self.links["control"][series].astype(np.int64)
        rank = np.arange(len(series)) - run_first(run_starts(control))
        steps = [super().steps(new)]
        for place in range(min(_FOLLOWERS, rank.max(initial=-1) + 1)):
            follower = np.full(len(self.groups.accumulators), -1)
            follower[control[rank == place]] = series[rank == place]
            followers = follower[new.accumulator]
            steps.append(SeriesTicks(followers, new.tick).where(followers >= 0))
        return SeriesTicks(*(np.concatenate(columns) for columns in zip(*steps, strict=True)))

    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        accumulators = self.members(np.array([series]))[0].tolist()
        return self._details(accumulators, stats[:, N].tolist(), self.group_figures(stats).tolist())

    def reading(self, measured: GroupReading) -> Reading:
        if not measured.n[0]:
            return replace(measured.reading, n=0)
        missing = not measured.n[1] and measured.accumulators[1] != self.groups.pool(SHARED)
        obstacle = blind_spots.missing_baseline(show_names([self._control])) if missing else None
        reading = measured.with_details(**self._details(measured.accumulators, measured.n, measured.means))
        return self.with_obstacle(reading, measured, obstacle)

    def name_of(self, accumulator: int) -> str:
        is_control = self.groups.accumulators["owner"][accumulator] == SHARED
        return self._control if is_control else super().name_of(accumulator)

    def _details(self, accumulators: list[int], n: Sequence[float], means: Sequence[float]) -> Details:
        names = [self.groups.names[accumulators[0]], self._control]
        groups = group_details(names, n, means)
        if accumulators[1] == self.groups.pool(SHARED):
            summary = "The baseline has more slices than are kept, so this one has none; raise `max_slices`."
        elif n[1] < 0.5:
            summary = f"The baseline, {show_names(names[1:])}, has no usable events."
        else:
            summary = self.comparison_sentence(groups, *names)
        return {"groups": groups, "summary": summary}
