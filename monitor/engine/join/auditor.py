"""Draws the events that are to be audited, and learns from the answers."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from monitor.engine.join.columns import ARRIVAL, FIRST, Keys, keys
from monitor.engine.join.event_timelines import LABELLED, LEASED, WANTED
from rules.core.frame import CHANCE, FLOOR, ID, KNOWN, Floats, Frame, Mask, numbers, with_columns
from rules.core.hashing import mixed
from rules.core.quantities import DAY, HOUR
from rules.core.sorted_runs import run_starts
from rules.spec.schema import Truth
from rules.state import Parts, check_names, pack, unpack
from rules.stats.audit_sampling import Guide, Pace, learn

RECENT = 4096
"""How many of the last events stand for the proxy's distribution."""
LESSONS = 8192
"""How many of the last answers the guide is learnt from."""
_ARRAYS = {
    "pace": ("marks", "events", "spent"),
    "guide": ("knots", "worth", "recent", "of"),
    "lessons": ("lessons", "of"),
}


class Auditor:
    """Gives each event its CHANCE and FLOOR; the chance is NaN for one that is not drawn.

    Whether an event is drawn depends on its id and on what arrived before it, never on its own label.
    """

    def __init__(self, truth: Truth) -> None:
        assert truth.per_day is not None
        self._proxy = truth.guided_by
        self._ranges = {
            name: field.range or (0.0, 1.0)
            for name, field in truth.fields.items()
            if field.range or field.type == "bool"
        }
        self._pace, self._guide = Pace(truth.per_day), Guide()
        self._recent, self._lessons = np.zeros(0), np.zeros((0, 1 + len(self._ranges)))
        # The guide is learnt anew after a day, or after enough draws to change it.
        self._learnt_at, self._draws_left = -math.inf, 0
        self._changed: set[str] = set()

    @property
    def begun(self) -> bool:
        return self._pace.opened < math.inf

    def draw(self, versions: Frame, chances: Floats, live: bool) -> Iterator[float]:
        """Fill in `chances`, an hour at a time. It yields a time when it wants the answers before it."""
        rows = np.flatnonzero(eligible(versions))
        ids, proxies = keys(versions, ID)[rows], self._proxies(versions)[rows]
        arrival, known = numbers(versions, ARRIVAL)[rows], numbers(versions, KNOWN)[rows]
        edges = [*np.flatnonzero(run_starts(arrival // HOUR)).tolist(), len(rows)]
        for hour in map(slice, edges, edges[1:]):
            times = arrival[hour]
            if times[0] // HOUR > self._pace.hour:
                if self._outdated(times[0]):
                    yield float(times[0])
                    self._learn(times[0])
                self._guide = self._guide.scaled_to(self._recent)
                self._pace.turn(times[0], known[hour].min())
            # The daemon may look at all of a delivery. A replay may look only at all of its first instant,
            # or its batches' size would matter.
            seen = len(times) if live else (times == self._pace.opened).sum()
            coming = np.maximum(np.arange(1.0, len(times) + 1), seen)
            chances[rows[hour]] = self._drawn(ids[hour], proxies[hour], self._pace.base(times, coming))

    def draw_sample(self, versions: Frame, size: int) -> Floats:
        """The chances in one part of a sample with no time, whose `size` events share a day's budget."""
        self._learn(0.0)
        rows, chances = np.flatnonzero(eligible(versions)), unchosen(versions)
        base = np.full(len(rows), self._pace.per_day / max(size, 1))
        chances[rows] = self._drawn(keys(versions, ID)[rows], self._proxies(versions)[rows], base)
        return chances

    def hear(self, rows: Frame) -> None:
        """Learn from the first label of each event among these joined rows."""
        if self._proxy and (first := numbers(rows, LABELLED) == 2).any():
            truths = [
                np.clip((numbers(rows, name) - low) / (high - low), 0, 1)
                for name, (low, high) in self._ranges.items()
            ]
            lessons = np.stack([self._proxies(rows), *truths], axis=1)[first]
            self._lessons = np.concatenate([self._lessons, lessons])[-LESSONS:]
            self._changed.add("lessons")

    def dump(self) -> Parts:
        changed, self._changed, pace, guide = self._changed, set(), self._pace, self._guide
        marks = np.array([pace.began, pace.opened, pace.hour, self._learnt_at, self._draws_left])
        arrays = {
            "pace": {"marks": marks, "events": pace.events, "spent": pace.spent},
            "guide": {"knots": guide.knots, "worth": guide.worth, "recent": self._recent, "of": self._of()},
            "lessons": {"lessons": self._lessons, "of": self._of()},
        }
        return {name: pack(**arrays[name]) for name in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        """What was learnt of another proxy or other fields is left behind."""
        check_names("part", parts, (), _ARRAYS)
        saved = {name: unpack(blob, *_ARRAYS[name]) for name, blob in parts.items()}
        if pace := saved.get("pace"):
            began, opened, hour, self._learnt_at, self._draws_left = pace["marks"].tolist()
            self._pace = Pace(self._pace.per_day, began, opened, hour, pace["events"], pace["spent"])
        if (guide := saved.get("guide")) and guide["of"] == self._of():
            self._guide, self._recent = Guide(guide["knots"], guide["worth"]), guide["recent"]
        if (lessons := saved.get("lessons")) and lessons["of"] == self._of():
            self._lessons = lessons["lessons"]

    def _of(self) -> NDArray[np.str_]:
        return np.array(repr([self._proxy, self._ranges]))

    def _proxies(self, frame: Frame) -> Floats:
        return numbers(frame, self._proxy) if self._proxy else np.zeros(len(frame))

    def _outdated(self, time: float) -> bool:
        return self._proxy is not None and (self._draws_left <= 0 or time - self._learnt_at >= DAY)

    def _learn(self, time: float) -> None:
        self._guide = learn(self._lessons[:, 0], self._lessons[:, 1:], self._recent)
        self._learnt_at, self._draws_left = time, max(20, len(self._lessons) // 8)

    def _drawn(self, ids: Keys, proxies: Floats, base: Floats) -> Floats:
        chance = floor = np.minimum(1, base)
        if self._proxy:
            chance, floor = self._guide.chances(proxies, base)
            self._recent = np.append(self._recent, proxies[-RECENT:])[-RECENT:]
            self._changed.add("guide")
        drawn = (mixed(ids, 1) >> np.uint64(11)) / 2.0**53 < chance
        self._pace.note(chance)
        self._draws_left -= int(drawn.sum())
        self._changed.add("pace")
        return np.stack([np.where(drawn, chance, np.nan), floor], axis=1)


def unchosen(versions: Frame) -> Floats:
    return np.full((len(versions), 2), np.nan)


def with_chances(versions: Frame, chances: Floats) -> Frame:
    never = np.full(len(versions), np.nan)
    return with_columns(versions, {CHANCE: chances[:, 0].copy(), FLOOR: chances[:, 1].copy(), LEASED: never})


def eligible(versions: Frame) -> Mask:
    found: Mask = (numbers(versions, FIRST) == 1) & (numbers(versions, WANTED) == 1)
    return found
