"""Finds the counts to compare a span with: the reference's, the previous version's or its own past."""

from abc import abstractmethod
from collections import defaultdict
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_duration
from rules.kinds.drift.count_history import BLOCK_EVENTS, Blocks
from rules.model.compared_constraint import Ago, Compared
from rules.model.evidence import Context
from rules.model.version_order import BESIDE
from rules.state import Columns, Composite, Records
from rules.wording.baselines import why_no_predecessor

NONE = -1


class BaselineCounts(NamedTuple):
    """The baselines of some spans of one slice."""

    counts: Floats
    """The counts of events, with a row for each baseline and a column for each bin of each field."""
    names: list[str]
    """The phrase that names each baseline in messages, such as `in version v1`."""
    burst_sources: list[int]
    """For each baseline, where its learnt bursts are found: a slot, a slice of the reference, or `NONE`."""
    of_span: Ints
    """For each span, the index of its baseline in `counts`, or `NONE` if it has none."""


class Baseline(Composite):
    """Finds the baseline counts for a slot's spans. There is a subclass for each form of `compared_with`.

    A slot is the number of one slice. `slices` holds each slot's count history, and `state` holds each
    series' incident state. Both belong to `DriftEvidence`.
    """

    def __init__(self, rule: Compared, context: Context, slices: dict[int, Blocks], state: Columns) -> None:
        self._rule, self._context, self._slices, self._state = rule, context, slices, state
        self._facets = rule.facets(context.schema)
        self._sources = slices  # the blocks in which baselines are looked up

    def _key_of(self, slot: int) -> list[str]:
        """The values of a slot's slice. The version comes first, if the source has one."""
        return list(self._context.slice_of(slot * self._facets.size).values())[:-1]

    @abstractmethod
    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        """The baselines of a slot's spans. `start` and `end` are positions among the slot's marks."""

    @abstractmethod
    def why_none(self, slot: int) -> tuple[str, bool]:
        """A sentence on why a slot has no baseline, and whether that is expected, as for a first version."""

    def earliest(self, slot: int) -> float:
        """No span that begins before this time has a baseline."""
        return -np.inf

    def lacks(self, columns: slice) -> bool:
        """Whether the baseline has no counts in these columns, as when a field was never recorded."""
        return False

    def share(self, other: Self) -> None:
        """Take the baselines from other evidence of the same constraint, which has seen more."""
        self._sources, self._state = other._sources, other._state

    def note_opened(self, slot: int, tick: float) -> None:
        """Called when one of this slot's fields opens an incident."""

    def retire(self, slot: int) -> None:
        """Called just before this slot's count history is dropped."""

    def components(self) -> dict[str, object]:
        return {}


class ReferenceBaseline(Baseline):
    """Compares every version with the same reference. `saved` holds each reference slice's key and counts."""

    def __init__(self, rule: Compared, context: Context, slices: dict[int, Blocks], state: Columns) -> None:
        super().__init__(rule, context, slices, state)
        self.saved = Records()

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        key = self._key_of(slot)[bool(self._context.schema.version) :]
        found = [number for number, one in self.saved.items() if one["key"] == key]
        counts = np.array([self.saved[number]["counts"] for number in found], float)
        names = [f"in {self._context.schema.reference_name}"]
        return BaselineCounts(counts, names, found, np.full(len(end), 0 if found else NONE))

    def why_none(self, slot: int) -> tuple[str, bool]:
        return f"Nothing is judged, since {self._context.schema.reference_name} has no such events.", False

    def lacks(self, columns: slice) -> bool:
        return not any(any(one["counts"][columns]) for one in self.saved.values())

    def share(self, other: Self) -> None:
        self.saved = other.saved

    def components(self) -> dict[str, object]:
        return {"reference": self.saved}


class _SlotIndex(NamedTuple):
    """Finds slots by their slice or their version. It is valid for as long as the slots have these blocks."""

    blocks: list[Blocks]
    by_key: dict[tuple[str, ...], int]
    by_version: dict[str, Ints]


class PreviousVersion(Baseline):
    """Compares a slice with the same slice of the previous version.

    While both versions have traffic, the same span of time is used. Otherwise the baseline is the previous
    version's last window.
    """

    def __init__(self, rule: Compared, context: Context, slices: dict[int, Blocks], state: Columns) -> None:
        super().__init__(rule, context, slices, state)
        # `_retired` holds the last window of each slice that was dropped. `_pinned` holds, for each slot, the
        # baseline version against which its incident opened.
        self._retired, self._pinned = Records(), Records()
        self._borrowed = False
        self._index = _SlotIndex([], {}, {})

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        ticks, rest = self._slices[slot].marks["tick"][end], self._key_of(slot)[1:]
        versions = self._chosen(slot, ticks)
        if slot in self._pinned:
            versions[ticks >= self._opened(slot)] = self._pinned[slot]
        counts, of_span = [np.empty((0, self._slices[slot].counts.shape[1]))], np.full(len(end), NONE)
        names, burst_sources, live = list[str](), list[int](), self._slots().by_key
        for version in sorted(set(versions.tolist()) - {""}):
            some, other = versions == version, live.get((version, *rest), NONE)
            if other == NONE:
                found, index = self._saved([version, *rest]), np.zeros(some.sum(), np.int64)
            else:
                found, index = self._serving(self._sources[other], self._slices[slot], start[some], end[some])
            if len(found):
                of_span[some] = len(names) + index
                counts.append(found)
                names += [f"in version {version}"] * len(found)
                burst_sources += [other] * len(found)
        return BaselineCounts(np.concatenate(counts), names, burst_sources, of_span)

    def _chosen(self, slot: int, ticks: Floats) -> NDArray[np.object_]:
        """For each tick, the version that `Releases.previous` chooses, or an empty name."""
        releases, (version, *rest), live = self._context.releases, self._key_of(slot), self._slots()

        def state_of(earlier: str) -> tuple[Mask, Mask]:
            opened = self._opened(live.by_version[earlier]) if earlier in live.by_version else np.inf
            if (other := live.by_key.get((earlier, *rest), NONE)) == NONE:
                return np.full(len(ticks), self._saved([earlier, *rest]).any()), ticks >= opened
            blocks = self._sources[other]
            return blocks.layout.events(blocks.counts)[blocks.last_look(ticks)] > 0, ticks >= opened

        names = np.array([*releases.predecessors(version), ""], object)
        return names[releases.previous(version, ticks, self._rule.name, state_of)]

    def _opened(self, slots: ArrayLike) -> float:
        """The tick since which any of these slots has had an open incident, or infinity."""
        return float(self._state["opened_tick"][self._facets.of_slots(np.atleast_1d(slots))].min())

    def _slots(self) -> _SlotIndex:
        """The index is made again only when a slice has come or gone."""
        if (blocks := list(self._sources.values())) != self._index.blocks:
            by_key = {tuple(self._key_of(slot)): slot for slot in self._sources}
            by_version = defaultdict(list)
            for key, slot in by_key.items():
                by_version[key[0]].append(slot)
            self._index = _SlotIndex(blocks, by_key, {one: np.array(own) for one, own in by_version.items()})
        return self._index

    def _saved(self, key: list[str]) -> Floats:
        """The last window of a retired slice, as one row of counts, or no row."""
        return np.array([one["counts"] for one in self._retired.values() if one["key"] == key], float)

    @staticmethod
    def _serving(theirs: Blocks, own: Blocks, start: Ints, end: Ints) -> tuple[Floats, Ints]:
        """The baseline counts for our spans, taken from a version whose history is still kept.

        Returns rows of counts, and each span's index among them. A span is compared with the same period of
        the other version if that had at least `BESIDE` times our traffic then, and otherwise with the other
        version's last window.

        The two histories have marks at different times, so their traffic is compared in events per second.
        """
        since, tick = own.marks["since"][start], own.marks["tick"][end]
        last = theirs.last_look(tick)
        windows, index = theirs.last_window(last)
        following = theirs.marks["since"][last]
        latest_known = np.where(following < tick, following, theirs.marks["newest"][last])
        if not (overlaps := latest_known > own.marks["since"][0]).any():
            return windows, index
        same, began = theirs.counts_since(since, last)
        # Up to a block of their events may have come since their last look.
        their_rate = (theirs.layout.events(same) + BLOCK_EVENTS) / np.maximum(tick - began, 1)
        beside = overlaps & (their_rate >= BESIDE * own.events(start, end) / np.maximum(tick - since, 1))
        index[beside] = len(windows) + np.arange(beside.sum())
        return np.concatenate([windows, same[beside]]), index

    def note_opened(self, slot: int, tick: float) -> None:
        """Pin the baseline version when a slice's first incident opens. All its fields use that version."""
        if not self._borrowed and tick == self._opened(slot):
            self._pinned[slot] = self._chosen(slot, np.array([tick]))[0]

    def why_none(self, slot: int) -> tuple[str, bool]:
        why = why_no_predecessor(self._context.releases, self._key_of(slot)[0], self._rule.name)
        return why or "Nothing is judged, since no earlier version has such events.", bool(why)

    def share(self, other: Self) -> None:
        super().share(other)
        self._retired, self._pinned, self._borrowed = other._retired, other._pinned, True

    def retire(self, slot: int) -> None:
        needed, key = self._context.releases.needed(), self._key_of(slot)
        self._pinned.remove([slot])
        keys = {number: one["key"] for number, one in self._retired.items()}
        self._retired.remove(number for number, old in keys.items() if old[0] not in needed or old == key)
        if key[0] in needed:
            blocks = self._slices[slot]
            (counts,), _ = blocks.last_window(blocks.last_look(np.array([np.inf])))
            self._retired[max(self._retired, default=-1) + 1] = {"key": key, "counts": counts.tolist()}

    def components(self) -> dict[str, object]:
        return {"retired": self._retired, "pinned": self._pinned}


class OwnPast(Baseline):
    """Compares a span with the same slice's events `ago` earlier.

    The earlier period is widened to the nearest marks that were kept. A span has no baseline if the two
    periods would overlap.
    """

    @property
    def _ago(self) -> float:
        assert isinstance(self._rule.compared_with, Ago)
        return self._rule.compared_with.ago

    def of(self, slot: int, start: Ints, end: Ints) -> BaselineCounts:
        own, blocks = self._slices[slot].marks, self._sources[slot]
        marks, pinned = blocks.marks, np.flatnonzero(blocks.marks["pinned"])
        times, until = marks["newest"][pinned], own["newest"][end] - self._ago
        first = pinned[np.maximum(np.searchsorted(times, own["since"][start] - self._ago) - 1, 0)]
        last = np.append(pinned, blocks.last)[np.searchsorted(times, until)]
        usable = (
            (first < last) & (marks["since"][first] <= until) & (marks["newest"][last] < own["since"][start])
        )
        counts, index = blocks.between(first[usable], last[usable])
        found = np.full(len(end), NONE)
        found[usable] = index
        name = f"{show_duration(self._ago)} earlier"
        return BaselineCounts(counts, [name] * len(counts), [NONE] * len(counts), found)

    def earliest(self, slot: int) -> float:
        return float(self._sources[slot].marks["since"][0]) + self._ago

    def why_none(self, slot: int) -> tuple[str, bool]:
        return f"Nothing is judged yet, since it had no events {show_duration(self._ago)} ago.", False
