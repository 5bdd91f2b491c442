"""What happened to some events, step by step, and the signed rows that follow from it."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import (
    ARRIVAL,
    BORN,
    IN_ROW,
    KEY,
    UNTIL,
    Keys,
    cells,
    codes,
    grouped,
    keys,
    latest,
)
from rules.core.frame import (
    ENTERED,
    KNOWN,
    SIGN,
    TIME,
    Floats,
    Frame,
    Ints,
    Mask,
    numbers,
    present,
    with_columns,
)
from rules.core.sorted_runs import run_ends, run_starts, running_max, running_sum
from rules.deterministic.runs import previous
from rules.spec.schema import Truth

CLOSES = "@closes"  # the last time that a label of this event may bear
WANTED = "@wanted"  # 0 where `truth.where` says that the event has no outcome
LEASED = "@leased"  # when the lease of an audit ends; NaN if it never had one
LABELLED = "@labelled"  # in a signed row: 0 for no label, 1 for one, and 2 if it is the event's first

MAX_LABELS = 1000
"""For one event. Each new one is weighed against all before it, so there must be an end."""

_VERSION, _LABEL, _DUE, _OVERTAKEN = range(4)


class Facts(NamedTuple):
    """Rows of which the first `old` have had their effect."""

    frame: Frame
    old: int


class Reached(NamedTuple):
    """The events that a `Front` reaches now, and those rows of the events that it had passed before."""

    keys: Keys
    arrival: Floats
    known: Floats
    before: Mask


class EventTimelines:
    """A step is a version of an event, one of its labels, the end of its wait, or its being overtaken.

    Steps lie in one run for each event, old ones first and then by arrival. The row that an event counts
    as after a step depends on its run alone, so it does not matter how the steps were cut into deliveries.
    """

    def __init__(
        self,
        truth: Truth,
        events: Facts,
        labels: Facts,
        due: Reached,
        overtaken: Reached,
        counts: Counter[str],
    ) -> None:
        self._truth, self._counts, self._overtaken = truth, counts, overtaken
        self._events, self._labels = events.frame, labels.frame
        sizes = len(events.frame), len(labels.frame), len(due.keys), len(overtaken.keys)
        kind = np.repeat([_VERSION, _LABEL, _DUE, _OVERTAKEN], sizes)
        row = np.concatenate([np.arange(n) for n in sizes])
        new = row >= np.array([events.old, labels.old, 0, 0])[kind]
        key = np.concatenate([keys(events.frame, KEY), keys(labels.frame, KEY), due.keys, overtaken.keys])
        arrival, known = (
            np.concatenate([numbers(events.frame, name), numbers(labels.frame, name), *rest])
            for name, *rest in (
                (ARRIVAL, due.arrival, overtaken.arrival),
                (KNOWN, due.known, overtaken.known),
            )
        )
        by_arrival = np.argsort(np.where(new, arrival, -np.inf), kind="stable")
        order, starts = grouped(key[by_arrival])
        self._turn, order = order, by_arrival[order]
        self._kind, self._row, self._new, self._starts = kind[order], row[order], new[order], starts
        self._arrival, self._known = arrival[order], known[order]
        version = latest(self._kind == _VERSION, starts)
        self._event = np.where(version < 0, -1, self._row[version])
        self._due = self._after(_DUE, due)
        self._taken = (self._kind == _LABEL) & ~self._new

    def admit(self, within: float) -> Frame:
        """Decide which of the new labels count, and return them, to be kept."""
        steps = np.flatnonzero((self._kind == _LABEL) & self._new)
        time, arrival, born = (
            numbers(self._labels, name)[self._row[steps]] for name in (TIME, ARRIVAL, BORN)
        )
        event, late = self._event[steps], arrival > born + within
        if self._truth.sampling == "outcome":  # a feed that lags holds its events back, so it is not late
            late &= (event < 0) | (self._due[steps] & (self._truth.time is None))
        if self._truth.time:
            late |= time > self._of_event(CLOSES)[steps]
        self._taken[steps[~late & (event >= 0)]] = True
        repeats = self._repeats()
        self._taken[repeats] = False
        surplus = self._taken & (running_sum(1.0 * self._taken, self._starts) > MAX_LABELS)
        self._taken[surplus] = False
        ignored = (~late & (event < 0)) | surplus[steps]
        self._counts.update(expired=int(late.sum()), ignored=int(ignored.sum()), duplicates=len(repeats))
        steps = steps[self._taken[steps]]
        steps = steps[np.argsort(self._turn[steps])]
        return with_columns(self._labels.take(self._row[steps]), {UNTIL: self._of_event(UNTIL)[steps]})

    def rows(self) -> Frame:
        """For each new step that changes what its event counts as, the old row taken back and the new."""
        starts, sampling = self._starts, self._truth.sampling
        wanted, labelled = self._of_event(WANTED) == 1, latest(self._taken, starts) >= 0
        sources = self._sources()
        corrected = self._corrected(sources)
        first = labelled & ~previous(labelled, starts, False)
        waiting = wanted & ~labelled & ~self._due
        was_waiting, later = previous(waiting, starts, False), self._new & ~starts
        self._counts.update(
            joined=int((self._new & first & wanted).sum()),
            ignored=int((self._new & first & ~wanted).sum()),
            corrected=int((self._new & corrected & ~first).sum()),
            waiting=int((waiting & later).sum() - (was_waiting & later).sum()),
            unlabelled=int((was_waiting & (self._kind == _DUE)).sum()),
        )
        if sampling == "outcome":
            shown = wanted & self._due
        elif sampling == "audit":
            asked = ~np.isnan(self._of_event(LEASED)) | self._after(_OVERTAKEN, self._overtaken)
            shown = wanted & (labelled | self._due | asked)
        else:
            shown = wanted & labelled
        was_shown = previous(shown, starts, False)
        changed = (shown != was_shown) | corrected | first | (self._kind == _VERSION)
        steps = np.flatnonzero(self._new & changed & (shown | was_shown))
        steps = steps[np.argsort(self._turn[steps])]
        real = np.stack([was_shown[steps], shown[steps]], axis=1).ravel()
        cause = steps.repeat(2)[real]
        state = np.stack([steps - 1, steps], axis=1).ravel()[real]
        known = np.where(self._new | (self._kind == _VERSION), self._known, -np.inf)
        if ENTERED in self._events.column_names:
            entered = self._of_event(ENTERED)[state]
        else:  # with its first label
            entered = self._arrival[latest(first, starts)[state]]
        return with_columns(
            self._events.take(self._event[state]),
            {name: cells(self._labels, name, rows[state]) for name, rows in sources.items()}
            | {
                SIGN: np.where(state == cause, 1.0, -1.0),
                ENTERED: entered,
                KNOWN: running_max(np.maximum(known, self._of_event(KNOWN, -np.inf)), starts)[cause],
                LABELLED: 1.0 * labelled[state] + (first[state] & (state == cause)),
            },
        )

    def _after(self, kind: int, reached: Reached) -> Mask:
        """The steps from an event's step of this kind on, which may have been in an earlier delivery."""
        before = np.append(reached.before, False)[self._event] & ~self._new
        return latest(before | (self._kind == kind), self._starts) >= 0

    def _of_event(self, column: str, default: float = np.nan) -> Floats:
        values: Floats = np.append(numbers(self._events, column), default)[self._event]
        return values

    def _contested(self) -> Ints:
        """The steps of labels that are not their event's only one."""
        steps = np.flatnonzero(self._taken)
        starts = run_starts(np.cumsum(self._starts)[steps])
        return steps[~(starts & run_ends(starts))]

    def _repeats(self) -> Ints:
        """The new labels that say what an earlier one said. A restated row is believed, whatever it says."""
        steps = self._contested()
        if not len(steps):
            return steps
        labels = self._labels.take(self._row[steps])
        names = [KEY, *self._truth.fields, *([TIME] if self._truth.time else [])]
        columns = [codes(labels[name]) for name in names]
        order = np.lexsort(columns)
        again = ~run_starts(*(column[order] for column in columns))
        again &= self._new[steps][order] & (numbers(labels, IN_ROW)[order] == 0)
        return steps[order][again]

    def _sources(self) -> dict[str, Ints]:
        """For each truth field and step, the newest label so far that gave the field a value, or -1."""
        steps = np.flatnonzero(self._taken)
        rows = self._row[steps]
        if len(self._contested()):
            order = np.lexsort((-numbers(self._labels, IN_ROW)[rows], numbers(self._labels, TIME)[rows]))
            steps, rows = steps[order], rows[order]
        lift, sources = np.cumsum(self._starts) * (len(steps) + 1), {}
        for name in self._truth.fields:
            rank = np.zeros(len(lift), np.int64)
            rank[steps] = np.arange(1, len(steps) + 1) * present(self._labels, name)[rows]
            sources[name] = np.append(-1, rows)[np.maximum.accumulate(rank + lift) - lift]
        return sources

    def _corrected(self, sources: dict[str, Ints]) -> Mask:
        """The steps at which a truth field gets another value."""
        corrected = np.zeros(len(self._starts), bool)
        for name, rows in sources.items():
            before = previous(rows, self._starts, -1)
            corrected |= (before < 0) & (rows >= 0)
            if len(steps := np.flatnonzero((before >= 0) & (rows != before))):
                both = codes(self._labels[name].take(pa.array(np.concatenate([before[steps], rows[steps]]))))
                corrected[steps] |= both[: len(steps)] != both[len(steps) :]
        return corrected
