"""Samples the events to audit, and learns from the answers which events are worth auditing."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.engine.join.columns import ARRIVAL, IS_FIRST, draws, keys
from monitor.engine.join.timelines_to_rows import EXPECTS_LABEL, FIRST_LABEL, LABELLED, LEASED
from rules.core.frame import CHANCE, FLOOR, ID, KNOWN, Floats, Frame, Mask, numbers, with_columns
from rules.core.hashing import Keys
from rules.core.quantities import DAY, HOUR
from rules.core.sorted_runs import run_starts
from rules.spec.source_schema import Truth
from rules.state import Parts, check_names, pack, unpack
from rules.stats.audit_sampling import Guide, Pace, fit_guide

MAX_RECENT = 4096
"""How many of the latest events are kept to estimate the proxy's distribution."""
MAX_EXAMPLES = 8192
"""How many of the last answers the guide is learnt from."""
_ARRAYS = {
    "pace": ("marks", "events", "spent"),
    "guide": ("knots", "worth", "recent", "of"),
    "lessons": ("lessons", "of"),
}


class AuditSampler:
    """Gives each event its CHANCE and FLOOR. The chance is NaN for an event that is not drawn.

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
        self._fingerprint = np.array(repr([self._proxy, self._ranges]))  # the settings of what is learnt
        self._pace, self._guide = Pace(truth.per_day), Guide()
        self._recent, self._examples = np.zeros(0), np.zeros((0, 1 + len(self._ranges)))
        # The guide is learnt again after a day, or after enough draws to change it.
        self._learnt_at, self._draws_left = -math.inf, 0
        self._changed: set[str] = set()

    @property
    def begun(self) -> bool:
        return self._pace.first_arrival < math.inf

    def draw(self, versions: Frame, chances: Floats, live: bool) -> Iterator[float]:
        """Fill in `chances`, an hour of arrivals at a time.

        Before it refits the guide, the generator yields the current arrival time. The caller must then pass
        the answers that arrived before that time to `note_answers`.
        """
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
                self._pace.advance(times[0], known[hour].min())
            # The daemon may use the size of the whole delivery. A replay may use only that of its first
            # instant, or the result would depend on the size of its batches.
            visible = len(times) if live else (times == self._pace.first_arrival).sum()
            known_count = np.maximum(np.arange(1.0, len(times) + 1), visible)
            base = self._pace.base_rate(times, known_count)
            chances[rows[hour]] = self._drawn(ids[hour], proxies[hour], base)

    def draw_sample(self, versions: Frame, size: int) -> Floats:
        """Draw one round of input that has no times, and return the chances.

        `size` is the number of eligible events in all rounds, which share one day's budget.
        """
        self._learn(0.0)
        rows, chances = np.flatnonzero(eligible(versions)), no_chances(versions)
        base = np.full(len(rows), self._pace.per_day / max(size, 1))
        chances[rows] = self._drawn(keys(versions, ID)[rows], self._proxies(versions)[rows], base)
        return chances

    def note_answers(self, rows: Frame) -> None:
        """Keep each event's first label among these joined rows as a training example for the guide."""
        if self._proxy and (first := numbers(rows, LABELLED) == FIRST_LABEL).any():
            truths = [
                np.clip((numbers(rows, name) - low) / (high - low), 0, 1)
                for name, (low, high) in self._ranges.items()
            ]
            examples = np.stack([self._proxies(rows), *truths], axis=1)[first]
            self._examples = np.concatenate([self._examples, examples])[-MAX_EXAMPLES:]
            self._changed.add("lessons")

    def dump(self) -> Parts:
        changed, self._changed, pace, guide = self._changed, set(), self._pace, self._guide
        marks = [pace.oldest_event, pace.first_arrival, pace.hour, self._learnt_at, self._draws_left]
        arrays = {
            "pace": (np.array(marks), pace.events, pace.spent),
            "guide": (guide.knots, guide.worth, self._recent, self._fingerprint),
            "lessons": (self._examples, self._fingerprint),
        }
        return {name: pack(**dict(zip(_ARRAYS[name], arrays[name], strict=True))) for name in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the state, but discard what was learnt for another proxy or other truth fields."""
        check_names("part", parts, (), _ARRAYS)
        saved = {name: unpack(blob, *_ARRAYS[name]) for name, blob in parts.items()}
        if pace := saved.get("pace"):
            oldest_event, first_arrival, hour, self._learnt_at, self._draws_left = pace["marks"].tolist()
            self._pace = Pace(
                self._pace.per_day, oldest_event, first_arrival, hour, pace["events"], pace["spent"]
            )
        if (guide := saved.get("guide")) and guide["of"] == self._fingerprint:
            self._guide, self._recent = Guide(guide["knots"], guide["worth"]), guide["recent"]
        if (examples := saved.get("lessons")) and examples["of"] == self._fingerprint:
            self._examples = examples["lessons"]

    def _proxies(self, frame: Frame) -> Floats:
        return numbers(frame, self._proxy) if self._proxy else np.zeros(len(frame))

    def _outdated(self, time: float) -> bool:
        return self._proxy is not None and (self._draws_left <= 0 or time - self._learnt_at >= DAY)

    def _learn(self, time: float) -> None:
        self._guide = fit_guide(self._examples[:, 0], self._examples[:, 1:], self._recent)
        self._learnt_at, self._draws_left = time, max(20, len(self._examples) // 8)

    def _drawn(self, ids: Keys, proxies: Floats, base: Floats) -> Floats:
        """Each event's chance, or NaN if it is not drawn, and its floor. Its id's hash decides the draw."""
        chance = floor = np.minimum(1, base)
        if self._proxy:
            chance, floor = self._guide.chances(proxies, base)
            self._recent = np.append(self._recent, proxies[-MAX_RECENT:])[-MAX_RECENT:]
            self._changed.add("guide")
        drawn = draws(ids, salt=1) < chance
        self._pace.count(chance)
        self._draws_left -= int(drawn.sum())
        self._changed.add("pace")
        return np.stack([np.where(drawn, chance, np.nan), floor], axis=1)


def no_chances(versions: Frame) -> Floats:
    """A CHANCE and a FLOOR for each row, all NaN: nothing is drawn yet."""
    return np.full((len(versions), 2), np.nan)


def with_chances(versions: Frame, chances: Floats) -> Frame:
    never = np.full(len(versions), np.nan)
    return with_columns(versions, {CHANCE: chances[:, 0].copy(), FLOOR: chances[:, 1].copy(), LEASED: never})


def eligible(versions: Frame) -> Mask:
    """The rows that can be drawn: first versions of events that can have a label."""
    found: Mask = (numbers(versions, IS_FIRST) == 1) & (numbers(versions, EXPECTS_LABEL) == 1)
    return found
