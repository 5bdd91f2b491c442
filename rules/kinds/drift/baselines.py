"""The counts that a span is compared with: the reference's, the previous version's, or its own past."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_duration
from rules.kinds.drift.blocks import Blocks
from rules.model.evidence import Context
from rules.state import Composite, Records

NONE = -1


class BaselineCounts(NamedTuple):
    """The baselines of some spans of one slice."""

    counts: Floats
    """By baseline and column."""
    names: list[str]
    """What people call each baseline, as in `in version v1`."""
    burst_sources: list[int]
    """For each baseline, the slot or the slice of the reference whose bursts it has; else `NONE`."""
    of_span: Ints
    """Each span's baseline, or `NONE`."""


class Baseline(Composite):
    """`slices` holds the blocks of each slot."""

    def __init__(
        self, context: Context, slices: dict[int, Blocks], key_of: Callable[[int], list[str]]
    ) -> None:
        self._context, self._slices, self._key_of = context, slices, key_of
        self._sources = slices

    @abstractmethod
    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        """For the spans between these positions among a slot's marks."""

    @abstractmethod
    def why_none(self, slot: int) -> tuple[str, bool]:
        """A sentence on why a slot has no baseline, and whether it has none by nature, which is no fault."""

    def earliest(self, slot: int) -> float:
        """No span that begins before this time has a baseline."""
        return -np.inf

    def share(self, other: Self) -> None:
        """Take the baselines from other evidence of the same constraint, which has seen more."""
        self._sources = other._sources

    def retire(self, slot: int) -> None:
        """This slot's blocks are about to be dropped."""

    def components(self) -> dict[str, object]:
        return {}


class ReferenceBaseline(Baseline):
    """One reference serves every version. Its slices are numbered, and each has its key and its counts."""

    def __init__(
        self, context: Context, slices: dict[int, Blocks], key_of: Callable[[int], list[str]]
    ) -> None:
        super().__init__(context, slices, key_of)
        self.saved = Records()

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        key = self._key_of(slot)[bool(self._context.schema.version) :]
        found = [number for number, one in self.saved.items() if one["key"] == key]
        counts = np.array([self.saved[number]["counts"] for number in found], float)
        names = [f"in {self._context.schema.reference_name}"]
        return BaselineCounts(counts, names, found, np.full(len(end), 0 if found else NONE))

    def why_none(self, slot: int) -> tuple[str, bool]:
        return f"Nothing is judged, since {self._context.schema.reference_name} has no such events.", False

    def share(self, other: Self) -> None:
        self.saved = other.saved

    def components(self) -> dict[str, object]:
        return {"reference": self.saved}


class PreviousVersion(Baseline):
    """The previous version's window, as it stood at that version's last look.

    `in_incident` gives the ticks at which a slot has an open incident of this constraint.
    """

    def __init__(
        self,
        context: Context,
        slices: dict[int, Blocks],
        key_of: Callable[[int], list[str]],
        name: str,
        in_incident: Callable[[int, Floats], Mask],
    ) -> None:
        super().__init__(context, slices, key_of)
        self._name, self._in_incident = name, in_incident
        self._retired = Records()

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        """The nearest predecessor that is fit, or else the nearest that has only soft incidents."""
        releases, (version, *rest) = self._context.releases, self._key_of(slot)
        looks, look_of = np.unique(end, return_inverse=True)
        ticks = self._slices[slot].marks["tick"][looks]
        live = {tuple(self._key_of(other)): other for other in self._sources}
        counts = np.zeros((len(looks), self._slices[slot].counts.shape[1]))
        names, burst_sources, rank = [""] * len(looks), [NONE] * len(looks), np.zeros(len(looks))
        for earlier in releases.predecessors(version):
            other, unfit = live.get((earlier, *rest), NONE), releases.unfit(earlier, ticks, self._name)
            if other != NONE:
                found = self._sources[other].last_window(ticks)
                unfit = unfit | self._in_incident(other, ticks)
            else:
                saved = (one["counts"] for one in self._retired.values() if one["key"] == [earlier, *rest])
                found = np.zeros_like(counts) + next(saved, 0)
            ruled_out = releases.unfit(earlier, ticks, self._name, only_hard=True)
            own_rank = (found.any(axis=1) & ~ruled_out) * (2 - unfit)  # 2 if fit, 1 if only usable
            for look in np.flatnonzero(own_rank > rank).tolist():
                counts[look], rank[look] = found[look], own_rank[look]
                names[look], burst_sources[look] = f"in version {earlier}", other
            if (rank == 2).all():
                break
        return BaselineCounts(counts, names, burst_sources, np.where(rank[look_of] > 0, look_of, NONE))

    def why_none(self, slot: int) -> tuple[str, bool]:
        why = self._context.releases.why_no_predecessor(self._key_of(slot)[0], self._name)
        return why or "Nothing is judged, since no earlier version has such events.", bool(why)

    def share(self, other: Self) -> None:
        super().share(other)
        self._in_incident, self._retired = other._in_incident, other._retired

    def retire(self, slot: int) -> None:
        needed, key = self._context.releases.needed(), self._key_of(slot)
        old = self._retired.items()
        self._retired.remove(
            [number for number, one in old if one["key"][0] not in needed or one["key"] == key]
        )
        if key[0] in needed:
            (counts,) = self._slices[slot].last_window(np.array([np.inf]))
            self._retired[max(self._retired, default=-1) + 1] = {"key": key, "counts": counts.tolist()}

    def components(self) -> dict[str, object]:
        return {"retired": self._retired}


class OwnPast(Baseline):
    """The same span, `ago` earlier, and widened to the marks that were kept. The two never overlap."""

    def __init__(
        self, context: Context, slices: dict[int, Blocks], key_of: Callable[[int], list[str]], ago: float
    ) -> None:
        super().__init__(context, slices, key_of)
        self._ago = ago

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        own, blocks = self._slices[slot].marks, self._sources[slot]
        marks, pinned = blocks.marks, np.flatnonzero(blocks.marks["pinned"])
        times, until = marks["newest"][pinned], own["newest"][end] - self._ago
        first = pinned[np.maximum(np.searchsorted(times, own["since"][start] - self._ago) - 1, 0)]
        last = np.append(pinned, blocks.last)[np.searchsorted(times, until)]
        usable = (
            (first < last) & (marks["since"][first] <= until) & (marks["newest"][last] < own["since"][start])
        )
        pairs, index = np.unique(first[usable] * len(marks) + last[usable], return_inverse=True)
        counts = blocks.counts[pairs % len(marks)] - blocks.counts[pairs // len(marks)]
        found = np.full(len(end), NONE)
        found[usable] = index
        return BaselineCounts(
            counts, [f"{show_duration(self._ago)} earlier"] * len(pairs), [NONE] * len(pairs), found
        )

    def earliest(self, slot: int) -> float:
        return float(self._sources[slot].marks["since"][0]) + self._ago

    def why_none(self, slot: int) -> tuple[str, bool]:
        return f"Nothing is judged yet, since it had no events {show_duration(self._ago)} ago.", False
