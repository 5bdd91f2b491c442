"""The evidence of `gap`: among all groups of a series, or of one group against a control."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_first, run_starts
from rules.kinds.gap import obstacles
from rules.kinds.gap.groups import SHARED, Groups
from rules.model.blind_spots import Obstacle
from rules.model.constraint import Bounded
from rules.model.details import Details, GroupDetails
from rules.model.evidence import Context, Excess, Folded, GroupPairs, Reading, Rows
from rules.model.slices import slice_keys
from rules.model.verdicts import OVERFLOW
from rules.sequential import mean_inputs
from rules.sequential.group_readings import GroupReading, read_groups
from rules.sequential.group_test import NO_ACCUMULATOR, GroupTest
from rules.sequential.mean_inputs import Counted, MeanInputs, some_rows
from rules.spec.expressions import Expression
from rules.spec.schema import Field
from rules.state import Columns
from rules.stats.evaluation_points import SeriesTicks
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import N, Points
from rules.stats.time_buckets import Cells
from rules.stats.two_sample import Contrast, mean

_MULTIPLIER_GROUPS = 6  # only the pairs among the first so many groups have an online multiplier
_FOLLOWERS = 8  # the series per control that are judged when only the control has new events


class Grouping(NamedTuple):
    of: Expression | Counted
    contrast: Contrast
    fields: dict[str, Field]
    chosen: tuple[str, ...]
    """The only groups that count, if any are named."""
    most: int


def group_names(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[str]]:
    """Each row's index into the names of the groups."""
    codes, keys = slice_keys(frame, fields)
    return codes, [group_name(key) for key in keys]


def group_name(key: tuple[str, ...]) -> str:
    """An intersection's values are joined by `|`."""
    return key[0] if len(key) == 1 else "|".join(v.replace("\\", "\\\\").replace("|", "\\|") for v in key)


class _GapTest(GroupTest):
    names_offenders = False

    def __init__(self, constraint: Bounded, context: Context, grouping: Grouping, signed: bool) -> None:
        self.averager = MeanInputs(grouping.of, grouping.contrast.scale, context)
        super().__init__(constraint, context, self.averager.binary, grouping.contrast, signed)
        self.grouping = grouping
        self.groups = Groups(grouping.most, constraint.max_slices)
        # `top` and `bottom` are the slots of the pair that an open incident is about. `control` is the
        # accumulator of a series' control group.
        self.links = Columns(top=0, bottom=0, control=NO_ACCUMULATOR)
        self._percent = mean_inputs.is_rate(grouping.of, context.schema) or (
            constraint.in_percent(context.schema) and not grouping.contrast.ratio
        )
        self.grouped_by = tuple(grouping.fields)

    @abstractmethod
    def place(self, rows: Rows) -> Ints:
        """The accumulator of each row, or a negative number if it has none."""

    @abstractmethod
    def needed(self) -> Ints:
        """The accumulators that must be kept, however quiet they are."""

    def named(self, frame: Frame, names: Sequence[str]) -> Mask:
        codes, found = group_names(frame, self.grouping.fields)
        wanted = set(names)
        return np.array([name in wanted for name in found], bool)[codes]

    def owners(self, accumulators: Ints) -> Ints:
        return self.groups.owners(accumulators)

    def fold(self, rows: Rows) -> Folded:
        self.links.reserve(rows.series)
        self.state.reserve(rows.series)
        accumulator = self.place(rows)
        placed, usable = accumulator != NO_ACCUMULATOR, np.zeros(len(accumulator), bool)
        if not placed.any():
            return Folded(usable=placed, offending=placed)
        points, whose, x = self.averager.points(some_rows(rows, placed), accumulator[placed])
        counted = self.record(points, whose)
        usable[placed] = ~np.isnan(x)
        excess = tuple(self._excess(counted[side], side, end) for side, end in self.limit.sides.items())
        return Folded(usable, np.zeros(len(accumulator), bool), excess)

    def _excess(self, points: Points, side: int, end: float) -> Excess:
        slope, offset = map(float, self.contrast.linear_form(self.distance(np.array(end), side)))
        slots = 2 if self.signed else min(self.grouping.most, _MULTIPLIER_GROUPS)
        pairs = GroupPairs(
            self.owners, self.members, slots, (int(side < 0),) if self.signed else (0, 1), slope
        )
        return Excess(side, offset, points.x, points.n, (points.accumulator, points.tick), pairs)

    def groups_seen(self) -> Floats:
        return self.groups.accumulators["seen"] - self.context.every / 2

    def forget_groups(self, quiet: Mask) -> None:
        if quiet.any() and len(accumulators := np.setdiff1d(np.flatnonzero(quiet), self.needed())):
            self.drop(accumulators)

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self.links.clear(series)

    def components(self) -> dict[str, object]:
        return (
            super().components() | self.averager.components() | {"groups": self.groups, "links": self.links}
        )

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self.averager.forget(accumulators)
        self.groups.release(accumulators)

    def group_details(
        self, names: Sequence[str | None], n: Sequence[float], means: Sequence[float]
    ) -> dict[str, GroupDetails]:
        """The form of `details.groups`."""
        return {
            name: {"n": round(count), "estimate": value if count > 0.5 else None}
            for name, count, value in zip(names, n, means, strict=True)
            if name is not None
        }

    def with_obstacle(self, reading: Reading, spread: GroupReading, obstacle: Obstacle | None) -> Reading:
        """The reading with this obstacle, or else with that of a group that has too many unusable values."""
        if obstacle is None and any(spread.unusable):
            rows = zip(spread.accumulators, spread.n, spread.unusable, strict=True)
            counts = {
                self.name_of(accumulator): (n, unusable) for accumulator, n, unusable in rows if unusable
            }
            tolerance = obstacles.group_tolerance(self.limit, self.contrast, reading)
            obstacle = obstacles.unusable_group(counts, tolerance, str(self.grouping.of))
        return replace(reading, obstacle=obstacle) if obstacle else reading

    def name_of(self, accumulator: int) -> str:
        return str(self.groups.names[accumulator])

    def comparison_sentence(self, groups: dict[str, GroupDetails], first: str, second: str) -> str:
        """A sentence that compares two groups. It gives counts, since the furthest is often a small one."""
        a, b = (
            f"{show_number(groups[name]['estimate'], self._percent)} for {_show_names([name])} "
            f"(n = {groups[name]['n']:,})"
            for name in (first, second)
        )
        return f"{self.grouping.of} is {a} and {b}."


class AmongGroups(_GapTest):
    def __init__(self, constraint: Bounded, context: Context, grouping: Grouping) -> None:
        super().__init__(constraint, context, grouping, signed=False)

    def shared(self, frame: Frame) -> Mask | None:
        return ~self.named(frame, self.grouping.chosen) if self.grouping.chosen else None

    def place(self, rows: Rows) -> Ints:
        codes, names = group_names(rows.frame, self.grouping.fields)
        accumulator, own = np.full(len(codes), NO_ACCUMULATOR), rows.series >= 0
        accumulator[own] = self.groups.assign(rows.series[own], codes[own], names, rows.tick[own])
        return accumulator

    def members(self, series: Ints) -> Ints:
        return self.groups.members(series)

    def needed(self) -> Ints:
        return self.accumulators(np.flatnonzero(self.state["side"]))

    def pools_groups(self) -> bool:
        return self.groups.any_pooled()

    def pair_cost(self, slots: Ints, groups: Ints) -> Floats:
        """What the alpha of a pair is divided by.

        If the number of groups is known, all ordered pairs get equal shares. Otherwise slot s adds 2s ordered
        pairs, which together get 1 / (s (s + 1)). That sums to 1 however many groups arrive.
        """
        if chosen := len(self.grouping.chosen):
            return np.full(len(slots), chosen * (chosen - 1.0))
        return np.maximum(2.0 * slots**2 * (slots + 1) if self.context.timed else groups * (groups - 1.0), 2)

    def incident_pair(self, series: Ints, side: int) -> Ints:
        return np.column_stack([self.links["top"][series], self.links["bottom"][series]]).astype(np.int64)

    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        self.links["top"][series], self.links["bottom"][series] = slots
        accumulators = self.members(np.array([series]))[0].tolist()
        seen = zip(accumulators, stats[:, N] > 0.5, strict=False)
        names = [self.groups.names[accumulator] if there else None for accumulator, there in seen]
        means = self.contrast.scale.unscaled(mean(stats))
        groups = self.group_details(names, stats[:, N].tolist(), means.tolist())
        pair = [self.groups.names[accumulators[slot]] for slot in slots]
        return {"groups": groups, "pair": pair, "summary": self.comparison_sentence(groups, *pair)}

    def read(self, series: Ints, now: float) -> list[Reading]:
        return [self._reading(spread) for spread in read_groups(self, series, now)]

    def _reading(self, spread: GroupReading) -> Reading:
        names = [
            self.groups.names[accumulator] if n else None
            for accumulator, n in zip(spread.accumulators, spread.n, strict=True)
        ]
        groups = self.group_details(names, spread.n, spread.means)
        ranked = sorted(groups, key=lambda name: groups[name]["estimate"] or 0.0)
        blocked = obstacle = None
        if missing := [name for name in self.grouping.chosen if name not in groups]:
            groups |= self.group_details(missing, [0] * len(missing), [0] * len(missing))
            blocked = f"No usable events for {_show_names(missing)}, so the gap cannot hold."
            obstacle = obstacles.missing_groups(_show_names(missing))
        elif OVERFLOW in groups:
            blocked = f"Groups past the first {self.grouping.most} are pooled, so the gap cannot hold."
        elif len(groups) == 1:
            blocked = f"Only {_show_names(ranked)} has usable events, so there is nothing to compare."
            obstacle = None if ranked[0].strip("|") else obstacles.no_groups(", ".join(self.grouped_by))
        sentences = [self.comparison_sentence(groups, ranked[-1], ranked[0])] if len(ranked) > 1 else []
        if not (sentences := sentences + ([blocked] if blocked else [])):
            return spread.with_details(groups=groups)
        reading = self.with_obstacle(
            spread.with_details(groups=groups, summary=" ".join(sentences)), spread, obstacle
        )
        if not blocked:
            return reading
        # Missing or pooled groups could lie anywhere, so the bound on that side is unknown.
        far: dict[str, Any] = {"lower" if self.contrast.ratio else "upper": None}
        return replace(reading, holds=False, details=reading.details | {"needs": None}, **far)


class AgainstControl(_GapTest):
    """Each series has one accumulator. Series that differ only in their group share that of a control."""

    def __init__(self, constraint: Bounded, context: Context, grouping: Grouping, control: str) -> None:
        super().__init__(constraint, context, grouping._replace(most=1), signed=True)
        self._control = control
        names = constraint.slice_fields(context.schema)
        self._others = {
            name: context.schema.all_fields[name] for name in names if name not in grouping.fields
        }

    def shared(self, frame: Frame) -> Mask | None:
        control = self.named(frame, [self._control])
        return control | ~self.named(frame, self.grouping.chosen) if self.grouping.chosen else control

    def place(self, rows: Rows) -> Ints:
        codes, names = group_names(rows.frame, self.grouping.fields)
        own = rows.series >= 0
        used = own | np.array([name == self._control for name in names], bool)[codes]
        contexts, keys = slice_keys(rows.frame, self._others)
        accumulator = np.full(len(own), NO_ACCUMULATOR)
        accumulator[used] = self.groups.assign(
            np.full(used.sum(), SHARED),
            contexts[used],
            [orjson.dumps(k).decode() for k in keys],
            rows.tick[used],
        )
        control = self.links["control"]
        new = np.flatnonzero(own)[control[rows.series[own]] == NO_ACCUMULATOR]
        series, first = np.unique(rows.series[new], return_index=True)
        control[series] = accumulator[new[first]]
        # The overflow series mixes slices, and only those that have its control can be compared with it.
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
        return np.maximum(
            super().window_start(series, now), self._common_start(self.state["first"][series], newest)
        )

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
        series = np.flatnonzero(self.links["control"] != NO_ACCUMULATOR)
        series = series[np.argsort(self.links["control"][series], kind="stable")]
        control = self.links["control"][series].astype(np.int64)
        rank = np.arange(len(series)) - run_first(run_starts(control))
        steps = [super().steps(new)]
        for place in range(min(_FOLLOWERS, rank.max(initial=-1) + 1)):
            follower = np.full(len(self.groups.accumulators), -1)
            follower[control[rank == place]] = series[rank == place]
            steps.append(
                SeriesTicks(follower[new.accumulator], new.tick).where(follower[new.accumulator] >= 0)
            )
        return SeriesTicks(*(np.concatenate(columns) for columns in zip(*steps, strict=True)))

    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        accumulators = self.members(np.array([series]))[0].tolist()
        return self._details(
            accumulators, stats[:, N].tolist(), self.contrast.scale.unscaled(mean(stats)).tolist()
        )

    def read(self, series: Ints, now: float) -> list[Reading]:
        return [
            self._reading(spread) if spread.n[0] else replace(spread.reading, n=0)
            for spread in read_groups(self, series, now)
        ]

    def _reading(self, spread: GroupReading) -> Reading:
        missing = not spread.n[1] and spread.accumulators[1] != self.groups.pool(SHARED)
        obstacle = obstacles.missing_baseline(_show_names([self._control])) if missing else None
        return self.with_obstacle(
            spread.with_details(**self._details(spread.accumulators, spread.n, spread.means)),
            spread,
            obstacle,
        )

    def name_of(self, accumulator: int) -> str:
        return (
            self._control
            if self.groups.accumulators["owner"][accumulator] == SHARED
            else super().name_of(accumulator)
        )

    def _details(self, accumulators: list[int], n: Sequence[float], means: Sequence[float]) -> Details:
        names = [self.groups.names[accumulators[0]], self._control]
        groups = self.group_details(names, n, means)
        if accumulators[1] == self.groups.pool(SHARED):
            summary = "The baseline has more slices than are kept, so this one has none; raise `max_slices`."
            return {"groups": groups, "summary": summary}
        if n[1] < 0.5:
            return {
                "groups": groups,
                "summary": f"The baseline, {_show_names(names[1:])}, has no usable events.",
            }
        return {"groups": groups, "summary": self.comparison_sentence(groups, *names)}


def _show_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(name or "(unknown)" for name in names[:5]) + more
