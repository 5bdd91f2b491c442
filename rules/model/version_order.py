"""The order in which a source's versions were released, for `compared_with: previous_version`."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rules.core.frame import TIME, Floats, Frame, Ints, Mask, numbers
from rules.core.quantities import MINUTE
from rules.model.slice_numbering import slice_keys
from rules.spec.source_schema import Schema
from rules.state import SinglePart, pack_json, unpack_json

if TYPE_CHECKING:
    from rules.model.statuses_and_incidents import Incident

MOST_VERSIONS = 200
BESIDE = 0.1
"""The least traffic, relative to a series', at which the previous version counts as serving beside it.

The two are then compared over the same period.
"""
_MOST_PREDECESSORS = 8
_SERVING = 200  # a version is serving if it had one of this many latest events
_FEW_EVENTS = 20
# A new version counts as released together with an earlier one if that is younger than _YOUNG and has fewer
# than _YOUNG_EVENTS events, or has only just appeared and has fewer than _FEW_EVENTS.
_YOUNG, _YOUNG_EVENTS = 15 * MINUTE, 1000


@dataclass
class _Version:
    first: int
    last: int
    """`first` and `last` are the positions of its first and last event among all of the source's events."""
    events: int
    began: float
    predecessors: list[str]


class IncidentPeriod(NamedTuple):
    """The ticks during which a version had an open incident."""

    version: str
    constraint: str
    opened: float
    closed: float
    hard: bool


def incident_periods(incidents: Iterable["Incident"], version: str) -> list[IncidentPeriod]:
    """The period of each incident whose slice has a version. `version` names the source's version field."""
    return [
        IncidentPeriod(
            one.slice[version], one.name, one.opened_at or 0.0, one.closed_at or math.inf, one.hard
        )
        for one in incidents
        if version in one.slice
    ]


class Releases(SinglePart):
    """Learns from a source's events which versions preceded each one, and picks a baseline among them."""

    def __init__(self, schema: Schema | None = None, timed: bool = True) -> None:
        self._field = {schema.version: schema.all_fields[schema.version]} if schema and schema.version else {}
        self._timed = timed
        self._versions: dict[str, _Version] = {}
        self._events, self._killed = 0, list[str]()
        self.incidents: list[IncidentPeriod] = []
        """The open incidents, and those that closed during the ticks that are being judged."""

    @property
    def empty(self) -> bool:
        """Whether it has seen no event."""
        return not self._events

    def predecessors(self, version: str) -> list[str]:
        """The versions that served before this one, the nearest first. The first version has none."""
        return self._versions[version].predecessors if version in self._versions else []

    def _unfit(self, version: str, ticks: Floats, besides: str, only_hard: bool = False) -> Mask:
        """The ticks at which a version is killed, or in an incident of any constraint but `besides`."""
        unfit = np.full(ticks.shape, version in self._killed)
        for one in self.incidents:
            if one.version == version and one.constraint != besides and one.hard >= only_hard:
                unfit |= (ticks >= one.opened) & ((ticks < one.closed) | (one.closed == math.inf))
        return unfit

    def previous(
        self, version: str, ticks: Floats, constraint: str, state_of: Callable[[str], tuple[Mask, Mask]]
    ) -> Ints:
        """For each tick, the baseline's position among the `predecessors`, or -1 if there is none.

        The baseline is the nearest predecessor that has events, and is neither killed nor in an incident.
        Failing that, it is the nearest one that has events, is not killed, and has no hard incident of
        another constraint. The fallback exists because a drift incident may stay open for every version, and
        with no baseline anything would pass. `state_of` gives the ticks at which a version has events for
        this constraint, and those at which it has an open incident of it.
        """
        nearest, fit = np.full(len(ticks), -1), np.full(len(ticks), -1)
        for position, earlier in enumerate(self.predecessors(version)):
            has_events, violated = state_of(earlier)
            usable = has_events & ~self._unfit(earlier, ticks, constraint, only_hard=True)
            nearest[usable & (nearest < 0)] = position
            fit[usable & (fit < 0) & ~violated & ~self._unfit(earlier, ticks, constraint)] = position
            if (fit >= 0).all():
                break
        chosen: Ints = np.where(fit < 0, nearest, fit)
        return chosen

    def is_first(self, version: str) -> bool:
        return version in self._versions and not self.predecessors(version)

    def has_only_unfit_predecessors(self, version: str, besides: str) -> bool:
        """Whether it has earlier versions, and each is now ruled out as a baseline for `besides`."""
        now, earlier = np.array([np.inf]), self.predecessors(version)
        return bool(earlier) and all(self._unfit(one, now, besides, only_hard=True)[0] for one in earlier)

    def needed(self) -> set[str]:
        """The versions that may still be needed as baselines: the latest to serve, and their predecessors."""
        latest = sorted(self._versions, key=lambda name: -self._versions[name].last)[:_MOST_PREDECESSORS]
        return {*latest, *(earlier for name in latest for earlier in self.predecessors(name))}

    def set_killed(self, versions: Iterable[str]) -> None:
        if (killed := sorted(set(versions))) != self._killed:
            self._killed, self.changed = killed, True

    def note(self, events: Frame) -> None:
        """Take in events, in the order in which they became known."""
        codes, keys = slice_keys(events, self._field)
        names, done = [key[0] for key in keys], 0
        new = [code for code, name in enumerate(names) if name and name not in self._versions]
        for code in new[:MOST_VERSIONS]:
            row = int(np.argmax(codes == code))
            self._count(codes[done:row], names)
            self._release(names[code], float(numbers(events, TIME)[row]))
            done = row
        self._count(codes[done:], names)

    def _count(self, codes: Ints, names: list[str]) -> None:
        counts, last = np.bincount(codes, minlength=len(names)), np.zeros(len(names), np.int64)
        np.maximum.at(last, codes, np.arange(len(codes)))
        for code in np.flatnonzero(counts).tolist():
            if known := self._versions.get(names[code]):
                known.events += int(counts[code])
                known.last = self._events + int(last[code])
        self._events += len(codes)
        self.changed |= bool(len(codes))

    def _release(self, name: str, time: float) -> None:
        """Add a new version and rank its predecessors. Versions released together are ordered by name."""
        versions, now = self._versions, self._events

        def serving(one: _Version) -> bool:
            return now - one.last <= _SERVING

        def just_began(one: _Version) -> bool:
            young = self._timed and time - one.began < _YOUNG and one.events < _YOUNG_EVENTS
            return young or (one.events < _FEW_EVENTS and now - one.first <= _SERVING)

        def nearness(other: str) -> tuple[bool, bool, int]:
            one = versions[other]
            stray = one.events < _FEW_EVENTS and not just_began(one)
            return not stray, serving(one), one.first if serving(one) else one.last

        together = sorted((other for other, one in versions.items() if just_began(one)), key=_natural)
        for later in (other for other in together if _natural(other) > _natural(name)):
            own = versions[later].predecessors
            between = [other for other in own if other in together and _natural(other) > _natural(name)]
            own[:] = [*between, name, *(other for other in own if other not in between)][:_MOST_PREDECESSORS]
        earlier = [other for other in reversed(together) if _natural(other) < _natural(name)]
        earlier += sorted(versions.keys() - set(together), key=nearness, reverse=True)
        if len(versions) >= MOST_VERSIONS:
            del versions[min(versions, key=lambda other: versions[other].last)]
        versions[name] = _Version(now, now, 0, time, earlier[:_MOST_PREDECESSORS])

    def to_blob(self) -> bytes:
        versions = {name: asdict(one) for name, one in self._versions.items()}
        return pack_json(events=self._events, versions=versions, killed=self._killed)

    def restore(self, blob: bytes) -> None:
        saved = unpack_json(blob, "events", "versions", "killed")
        self._events, self._killed = saved["events"], saved["killed"]
        self._versions = {name: _Version(**one) for name, one in saved["versions"].items()}


def _natural(name: str) -> list[tuple[int, str]]:
    """A sort key by which v9 comes before v10."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"([0-9]+)", name)]
