"""Finds the slices and groups that have events, but none that pass `where`."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rules.core.frame import Frame, Mask
from rules.core.signs_and_arrivals import arrivals
from rules.model.constraint import Constraint
from rules.model.evidence import Context
from rules.model.slice_numbering import Slices
from rules.model.statuses_and_incidents import OVERFLOW, Status, show_slice
from rules.wording.blind_spots import not_judged

MAX_TRACKED = 10_000


class Excluded:
    """Lists in the statuses the slices and groups that `where` excludes entirely, to show they are unchecked.

    For example, a group with no positives has no recall. That hides no violation, so it is no blind spot.
    """

    def __init__(self, constraint: Constraint, context: Context, grouped_by: Sequence[str]) -> None:
        schema, self._window = context.schema, context.window
        fields = constraint.slice_types(schema) | {name: schema.all_fields[name] for name in grouped_by}
        self._version = schema.version if schema.version not in grouped_by else None
        self.slices = Slices(fields, MAX_TRACKED, True)
        self._step = context.window / 8

    @staticmethod
    def applies(constraint: Constraint, grouped_by: Sequence[str]) -> bool:
        """Whether to track them. If `where` itself selects slices or groups, the exclusion is intended."""
        split = {*constraint.by_names(), *grouped_by}
        return bool(constraint.where and split and not constraint.where.names & split)

    def note(self, frame: Frame, kept: Mask, received: float | None) -> None:
        """Record when each key last had a row (`seen`), and one that passed `where` (`heard`).

        The times are rounded, so that they seldom have to be saved.
        """
        series, times = self.slices.assign(frame), self.slices.times
        arrival = arrivals(frame, received)
        rounded = np.floor(arrival / self._step) * self._step
        self.slices.note_arrivals(series, rounded, kept)
        self.slices.release(np.flatnonzero(times["seen"] < self._oldest(arrival[-1])))

    def _oldest(self, now: float) -> float:
        return math.floor((now - self._window) / self._step) * self._step

    def list_in(self, statuses: list[Status], now: float) -> None:
        """List each excluded slice or group under `not_judged`, in all statuses of the same version."""
        times, oldest = self.slices.times, self._oldest(now)
        by_version: dict[str | None, list[str]] = defaultdict(list)
        for one in np.flatnonzero((times["seen"] >= oldest) & (times["heard"] < oldest)).tolist():
            if OVERFLOW not in (values := self.slices.values(one)).values():
                by_version[values.get(self._version or "")].append(show_slice(values))
        for version, names in by_version.items():
            listed = not_judged(names)
            for status in statuses:
                if status.slice.get(self._version or "", version) == version:
                    status.details.setdefault("not_judged", []).extend(listed)
