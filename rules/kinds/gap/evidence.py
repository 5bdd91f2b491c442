"""The evidence of `gap`: what both of its forms share, and the comparison of all groups of a series."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.core.quantities import show_number
from rules.core.safe_text import sentences
from rules.kinds.gap import blind_spots
from rules.kinds.gap.group_accumulators import Groups
from rules.model.blind_spot_causes import Obstacle
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context, Excess, Folded, GroupPairs, Reading, Rows
from rules.model.slice_numbering import slice_keys
from rules.model.status_details import Details, GroupDetails, group_details
from rules.model.statuses_and_incidents import OVERFLOW
from rules.sequential import mean_inputs
from rules.sequential.group_evidence import NO_ACCUMULATOR, GroupTest
from rules.sequential.group_figures_for_status import GroupReading, read_groups
from rules.sequential.mean_inputs import MeanInputs, Measured
from rules.spec.source_schema import Field
from rules.state import Columns
from rules.stats.sufficient_statistics import N, Points
from rules.stats.two_sample import Contrast
from rules.stats.two_sample_rms import RootDifference

_MULTIPLIER_GROUPS = 6  # only the pairs among the first so many groups have an online multiplier


class Grouping(NamedTuple):
    """A gap's settings, with its groups' names spelt as those of the events are."""

    of: Measured
    contrast: Contrast
    fields: dict[str, Field]
    chosen: tuple[str, ...]
    """The only groups that count, if any are named."""
    control: str | None
    """The group that `baseline` names, if any."""
    most: int
    """The most groups that one series tells apart."""


def group_names(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[str]]:
    """Each row's index into the names of the groups."""
    codes, keys = slice_keys(frame, fields)
    return codes, [group_name(key) for key in keys]


def group_name(key: tuple[str, ...]) -> str:
    """An intersection's values are joined by `|`."""
    return key[0] if len(key) == 1 else "|".join(v.replace("\\", "\\\\").replace("|", "\\|") for v in key)


def in_groups(frame: Frame, fields: dict[str, Field], names: Sequence[str]) -> Mask:
    """The rows that belong to any of these groups."""
    codes, found = group_names(frame, fields)
    wanted = set(names)
    return np.array([name in wanted for name in found], bool)[codes]


class GapTest(GroupTest):
    """What `AmongGroups` and `AgainstControl` share: an accumulator for each group, and the wording."""

    names_offenders = False

    def __init__(self, constraint: Bounded, context: Context, grouping: Grouping) -> None:
        self.inputs = inputs = MeanInputs(grouping.of, grouping.contrast.scale, context)
        signed = grouping.control is not None
        super().__init__(constraint, context, inputs.binary, grouping.contrast, signed, inputs.layout)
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
        """The accumulators that must be kept even if they have had no recent events."""

    @abstractmethod
    def reading(self, measured: GroupReading) -> Reading:
        """One series' reading, with its groups' names and a summary."""

    def read(self, series: Ints, now: float) -> list[Reading]:
        return [self.reading(measured) for measured in read_groups(self, series, now)]

    def shared(self, frame: Frame) -> Mask | None:
        """The rows of groups that are left out."""
        fields, chosen = self.grouping.fields, self.grouping.chosen
        return ~in_groups(frame, fields, chosen) if chosen else None

    def owners(self, accumulators: Ints) -> Ints:
        return self.groups.owners(accumulators)

    def fold(self, rows: Rows) -> Folded:
        self.links.reserve(rows.series)
        self.state.reserve(rows.series)
        accumulator = self.place(rows)
        placed, usable = accumulator != NO_ACCUMULATOR, np.zeros(len(accumulator), bool)
        if not placed.any():
            return Folded(usable=placed, offending=placed)
        points, units_of, x = self.inputs.points(rows.subset(placed), accumulator[placed])
        counted = self.enter(points, units_of, self.inputs.summed(units_of))
        usable[placed] = ~np.isnan(x)
        # The online multiplier needs a limit that is linear in the groups' means.
        sides = {} if self.layout or isinstance(self.contrast, RootDifference) else self.limit.sides
        excess = tuple(self._excess(counted[side], side, end) for side, end in sides.items())
        return Folded(usable, np.zeros(len(accumulator), bool), excess)

    def _excess(self, points: Points, side: int, end: float) -> Excess:
        slope, offset = map(float, self.contrast.linear_form(self.distance(np.array(end), side)))
        slots = 2 if self.signed else min(self.grouping.most, _MULTIPLIER_GROUPS)
        tops = (int(side < 0),) if self.signed else (0, 1)
        pairs = GroupPairs(self.owners, self.members, slots, tops, slope)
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
        return super().components() | self.inputs.components() | {"groups": self.groups, "links": self.links}

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self.inputs.forget(accumulators)
        self.groups.release(accumulators)

    def with_obstacle(self, reading: Reading, measured: GroupReading, obstacle: Obstacle | None) -> Reading:
        """The reading with this obstacle, or else with that of a group that has too many unusable values."""
        if obstacle is None and any(measured.unusable):
            rows = zip(measured.accumulators, measured.n, measured.unusable, strict=True)
            counts = {self.name_of(group): (n, unusable) for group, n, unusable in rows if unusable}
            tolerance = blind_spots.group_tolerance(self.limit, self.contrast, reading)
            obstacle = blind_spots.unusable_group(counts, tolerance, str(self.grouping.of))
        return replace(reading, obstacle=obstacle) if obstacle else reading

    def name_of(self, accumulator: int) -> str:
        return str(self.groups.names[accumulator])

    def comparison_sentence(self, groups: dict[str, GroupDetails], first: str, second: str) -> str:
        """A sentence that compares two groups. It gives counts, since the furthest is often a small one."""
        a, b = (
            f"{show_number(groups[name]['estimate'], self._percent)} for {show_names([name])} "
            f"(n = {groups[name]['n']:,})"
            for name in (first, second)
        )
        return f"{self.grouping.of} is {a} and {b}."


class AmongGroups(GapTest):
    """A gap without a `baseline`, whose figure compares the two groups that lie furthest apart."""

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
        groups = group_details(names, stats[:, N].tolist(), self.group_figures(stats).tolist())
        pair = [self.groups.names[accumulators[slot]] for slot in slots]
        return {"groups": groups, "pair": pair, "summary": self.comparison_sentence(groups, *pair)}

    def reading(self, measured: GroupReading) -> Reading:
        names = [
            self.groups.names[accumulator] if n else None
            for accumulator, n in zip(measured.accumulators, measured.n, strict=True)
        ]
        groups = group_details(names, measured.n, measured.means)
        ranked = sorted(groups, key=lambda name: groups[name]["estimate"] or 0.0)
        blocked = obstacle = None
        if missing := [name for name in self.grouping.chosen if name not in groups]:
            groups |= group_details(missing, [0] * len(missing), [0] * len(missing))
            blocked = f"No usable events for {show_names(missing)}, so the gap cannot hold."
            obstacle = blind_spots.missing_groups(show_names(missing))
        elif OVERFLOW in groups:
            blocked = f"Groups past the first {self.grouping.most} are pooled, so the gap cannot hold."
        elif len(groups) == 1:
            blocked = f"Only {show_names(ranked)} has usable events, so there is nothing to compare."
            obstacle = None if ranked[0].strip("|") else blind_spots.no_groups(", ".join(self.grouped_by))
        compared = self.comparison_sentence(groups, ranked[-1], ranked[0]) if len(ranked) > 1 else None
        if not (summary := sentences(compared, blocked)):
            return measured.with_details(groups=groups)
        reading = measured.with_details(groups=groups, summary=summary)
        reading = self.with_obstacle(reading, measured, obstacle)
        if not blocked:
            return reading
        # Missing or pooled groups could lie anywhere, so the bound on that side is unknown.
        far: dict[str, Any] = {"lower" if self.contrast.ratio else "upper": None}
        return replace(reading, holds=False, details=reading.details | {"needs": None}, **far)


def show_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(name or "(unknown)" for name in names[:5]) + more
