"""Orders all that happened to each event into a timeline, and derives the signed output rows from it."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from monitor.engine.join.columns import (
    ARRIVAL,
    DUE,
    FIRST_SEEN,
    IN_ROW,
    KEY,
    UNTIL,
    cells,
    equality_codes,
    is_in,
    keys,
    taken,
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
from rules.core.hashing import Keys
from rules.core.sorted_runs import (
    group_order,
    last_marked,
    previous,
    run_ends,
    run_starts,
    running_max,
    running_sum,
)
from rules.spec.source_schema import Truth

CLOSES = "@closes"  # the latest time that a label of this event may have
EXPECTS_LABEL = "@wanted"  # 0 where `truth.where` says that the event has no outcome
LEASED = "@leased"  # when the lease of an audit ends; NaN if it never had one
LABELLED = "@labelled"  # in a signed row: 0 for no label, 1 for one, or FIRST_LABEL
FIRST_LABEL = 2  # the row brings its event's first label

MAX_LABELS = 1000
"""The most labels for one event. Each new label is compared with all earlier ones, so there is a limit."""

_VERSION, _LABEL, _DUE, _OVERTAKEN = range(4)


class OldAndNew(NamedTuple):
    """Rows of which the first `old` were processed earlier, and the rest are new."""

    frame: Frame
    old: int


class Reached(NamedTuple):
    """The event rows that a watermark reaches now. `before` marks those that it had already passed."""

    rows: Ints
    arrival: Floats
    known: Floats
    before: Mask


class _Output(NamedTuple):
    """Signed rows, before the cells of their events and labels are copied."""

    ranks: Ints
    """The arrival rank of the step that caused each row. They are sorted."""
    events: Ints
    labels: dict[str, Ints]
    """For each truth field, the row of the label that gives its value, or -1."""
    columns: dict[str, Floats]

    def merged(self, other: "_Output") -> "_Output":
        """The rows of both, in the order of arrival."""
        ranks = np.append(self.ranks, other.ranks)
        order = np.argsort(ranks, kind="stable")
        return _Output(
            ranks[order],
            np.append(self.events, other.events)[order],
            {name: np.append(rows, other.labels[name])[order] for name, rows in self.labels.items()},
            {name: np.append(values, other.columns[name])[order] for name, values in self.columns.items()},
        )


class EventTimelines:
    """The timelines of some events, as one run of steps for each event.

    A step is a version of the event, one of its labels, the end of its wait for a label, or its being
    overtaken: a later audit was answered without a lease. In each run, old steps come first, and new ones
    follow by arrival. An event's output row after a step depends only on its own run, so it does not matter
    how the steps were split into deliveries.

    Under `sampling: outcome`, most events are plain: they have one version and no label. Such an event
    needs no run, since it gives a single row, when its wait ends.
    """

    def __init__(
        self,
        truth: Truth,
        events: OldAndNew,
        labels: OldAndNew,
        due: Reached,
        overtaken: Reached,
        counts: Counter[str],
    ) -> None:
        self._truth, self._counts, self._overtaken = truth, counts, overtaken
        self._events, self._labels = events.frame, labels.frame
        sizes = len(events.frame), len(labels.frame), len(due.rows), len(overtaken.rows)
        kind = np.repeat([_VERSION, _LABEL, _DUE, _OVERTAKEN], sizes)
        row = np.concatenate([np.arange(n) for n in sizes])
        new = row >= np.array([events.old, labels.old, 0, 0])[kind]
        event_key, label_key = keys(events.frame, KEY), keys(labels.frame, KEY)
        key = np.concatenate([event_key, label_key, event_key[due.rows], event_key[overtaken.rows]])
        frames = events.frame, labels.frame
        arrival = np.concatenate([*(numbers(one, ARRIVAL) for one in frames), due.arrival, overtaken.arrival])
        known = np.concatenate([*(numbers(one, KNOWN) for one in frames), due.known, overtaken.known])
        by_arrival = np.argsort(np.where(new, arrival, -np.inf), kind="stable")
        ranks, self._plain = np.arange(len(key)), None
        if truth.sampling == "outcome":
            plain = _is_plain(event_key, label_key)
            in_run = np.concatenate([~plain, np.ones(len(label_key), bool), ~plain[due.rows]])[by_arrival]
            ranks, ends = np.flatnonzero(in_run), np.flatnonzero(~in_run & (kind[by_arrival] == _DUE))
            self._plain = self._end_waits(due, row[by_arrival[ends]], ends)
        order, starts = group_order(key[by_arrival[ranks]])
        self._arrival_rank = ranks[order]
        order = by_arrival[self._arrival_rank]
        self._kind, self._row, self._new, self._starts = kind[order], row[order], new[order], starts
        self._arrival, self._known = arrival[order], known[order]
        version = last_marked(self._kind == _VERSION, starts)
        self._event = np.where(version < 0, -1, self._row[version])
        self._due = self._after(_DUE, due)
        self._accepted = (self._kind == _LABEL) & ~self._new

    def admit(self, within: float, closed: float) -> Frame:
        """Decide which of the new labels count, and return those, so that the caller stores them."""
        steps = np.flatnonzero((self._kind == _LABEL) & self._new)
        time, arrival, first_seen = (
            numbers(self._labels, name)[self._row[steps]] for name in (TIME, ARRIVAL, FIRST_SEEN)
        )
        event, late = self._event[steps], arrival > first_seen + within
        if self._truth.sampling == "outcome":
            # A lagging label feed delays the end of its events' wait, so its labels are not late.
            late &= (event < 0) | (self._due[steps] & (self._event_values(DUE)[steps] <= closed))
        if self._truth.time:
            late |= time > self._event_values(CLOSES)[steps]
        self._accepted[steps[~late & (event >= 0)]] = True
        repeats = self._repeats()
        self._accepted[repeats] = False
        surplus = self._accepted & (running_sum(1.0 * self._accepted, self._starts) > MAX_LABELS)
        self._accepted[surplus] = False
        ignored = (~late & (event < 0)) | surplus[steps]
        self._counts.update(expired=int(late.sum()), ignored=int(ignored.sum()), duplicates=len(repeats))
        steps = steps[self._accepted[steps]]
        steps = steps[np.argsort(self._arrival_rank[steps])]
        return with_columns(self._labels.take(self._row[steps]), {UNTIL: self._event_values(UNTIL)[steps]})

    def rows(self) -> Frame:
        """For each new step that changes an event's output, a retraction of the old row and the new row."""
        starts = self._starts
        expects_label = self._event_values(EXPECTS_LABEL) == 1
        labelled = last_marked(self._accepted, starts) >= 0
        sources = self._sources()
        corrected = self._corrected(sources)
        first = labelled & ~previous(labelled, starts, False)
        self._update_counts(expects_label, labelled, first, corrected)
        counted = expects_label & self._is_decided(labelled)
        was_counted = previous(counted, starts, False)
        changed = (counted != was_counted) | corrected | first | (self._kind == _VERSION)
        steps = np.flatnonzero(self._new & changed & (counted | was_counted))
        steps = steps[np.argsort(self._arrival_rank[steps])]
        # Each of these steps gives up to two rows: a retraction of the state as of the step before, if the
        # event counted then, and the state as of the step itself, if it counts now.
        emitted = np.stack([was_counted[steps], counted[steps]], axis=1).ravel()
        caused_by = steps.repeat(2)[emitted]
        as_of = np.stack([steps - 1, steps], axis=1).ravel()[emitted]
        known = np.where(self._new | (self._kind == _VERSION), self._known, -np.inf)
        if ENTERED in self._events.column_names:
            entered = self._event_values(ENTERED)[as_of]
        else:  # The event entered the output with its first label.
            entered = self._arrival[last_marked(first, starts)[as_of]]
        output = _Output(
            self._arrival_rank[caused_by],
            self._event[as_of],
            {name: rows[as_of] for name, rows in sources.items()},
            {
                SIGN: np.where(as_of == caused_by, 1.0, -1.0),
                ENTERED: entered,
                KNOWN: running_max(np.maximum(known, self._event_values(KNOWN, -np.inf)), starts)[caused_by],
                LABELLED: 1.0 * labelled[as_of] + (first[as_of] & (as_of == caused_by)),
            },
        )
        if self._plain is not None:
            output = self._plain.merged(output)
        truths = {name: cells(self._labels, name, rows) for name, rows in output.labels.items()}
        return with_columns(taken(self._events, output.events), truths | output.columns)

    def _end_waits(self, due: Reached, which: Ints, ranks: Ints) -> _Output:
        """Count the plain events at these positions in `due` as unlabelled, and return their rows."""
        expects_label = numbers(self._events, EXPECTS_LABEL)[due.rows[which]] == 1
        which, ranks = which[expects_label], ranks[expects_label]
        rows, count = due.rows[which], len(which)
        self._counts.update(waiting=-count, unlabelled=count)
        columns = {
            SIGN: np.ones(count),
            ENTERED: numbers(self._events, ENTERED)[rows],
            KNOWN: np.maximum(due.known[which], numbers(self._events, KNOWN)[rows]),
            LABELLED: np.zeros(count),
        }
        return _Output(ranks, rows, dict.fromkeys(self._truth.fields, np.full(count, -1)), columns)

    def _is_decided(self, labelled: Mask) -> Mask:
        """Mark the steps at which an event is in the output, if it can have a label at all."""
        if self._truth.sampling == "outcome":
            return self._due
        if self._truth.sampling == "audit":
            requested = ~np.isnan(self._event_values(LEASED)) | self._after(_OVERTAKEN, self._overtaken)
            decided: Mask = labelled | self._due | requested
            return decided
        return labelled

    def _update_counts(self, expects_label: Mask, labelled: Mask, first: Mask, corrected: Mask) -> None:
        waiting = expects_label & ~labelled & ~self._due
        was_waiting, later = previous(waiting, self._starts, False), self._new & ~self._starts
        self._counts.update(
            joined=int((self._new & first & expects_label).sum()),
            ignored=int((self._new & first & ~expects_label).sum()),
            corrected=int((self._new & corrected & ~first).sum()),
            waiting=int((waiting & later).sum() - (was_waiting & later).sum()),
            unlabelled=int((was_waiting & (self._kind == _DUE)).sum()),
        )

    def _after(self, kind: int, reached: Reached) -> Mask:
        """Mark each event's steps from its step of this kind on. That step may be in an earlier delivery."""
        before = np.append(reached.before, False)[self._event] & ~self._new
        return last_marked(before | (self._kind == kind), self._starts) >= 0

    def _event_values(self, column: str, default: float = np.nan) -> Floats:
        """For each step, a column's value in the event's version at that step."""
        values: Floats = np.append(numbers(self._events, column), default)[self._event]
        return values

    def _competing_labels(self) -> Ints:
        """The steps of accepted labels whose event has more than one."""
        steps = np.flatnonzero(self._accepted)
        starts = run_starts(np.cumsum(self._starts)[steps])
        return steps[~(starts & run_ends(starts))]

    def _repeats(self) -> Ints:
        """The steps of new labels that repeat an earlier one.

        A label in the event's own row is never a repeat, nor is an answer that a reviewer changed.
        """
        steps = self._competing_labels()
        if not len(steps):
            return steps
        labels = self._labels.take(self._row[steps])
        names = [KEY, *self._truth.fields, *([TIME] if self._truth.time else [])]
        columns = [equality_codes(labels[name]) for name in names]
        order = np.lexsort(columns)
        repeated = ~run_starts(*(column[order] for column in columns))
        repeated &= self._new[steps][order] & (numbers(labels, IN_ROW)[order] == 0)
        return steps[order][repeated]

    def _sources(self) -> dict[str, Ints]:
        """For each truth field and step, the row of the newest label so far that gave it a value, or -1."""
        steps = np.flatnonzero(self._accepted)
        rows = self._row[steps]
        if len(self._competing_labels()):
            order = np.lexsort((-numbers(self._labels, IN_ROW)[rows], numbers(self._labels, TIME)[rows]))
            steps, rows = steps[order], rows[order]
        # Adding a growing offset to each run makes one cumulative maximum restart at every event.
        run_offset, sources = np.cumsum(self._starts) * (len(steps) + 1), {}
        for name in self._truth.fields:
            rank = np.zeros(len(run_offset), np.int64)
            rank[steps] = np.arange(1, len(steps) + 1) * present(self._labels, name)[rows]
            sources[name] = np.append(-1, rows)[np.maximum.accumulate(rank + run_offset) - run_offset]
        return sources

    def _corrected(self, sources: dict[str, Ints]) -> Mask:
        """Mark the steps at which any truth field changes its value."""
        corrected = np.zeros(len(self._starts), bool)
        for name, rows in sources.items():
            before = previous(rows, self._starts, -1)
            corrected |= (before < 0) & (rows >= 0)
            if len(steps := np.flatnonzero((before >= 0) & (rows != before))):
                both = equality_codes(self._labels[name].take(np.append(before[steps], rows[steps])))
                corrected[steps] |= both[: len(steps)] != both[len(steps) :]
        return corrected


def _is_plain(versions: Keys, labels: Keys) -> Mask:
    """Mark the versions whose event has no other version and no label."""
    ordered = np.sort(versions)
    return ~is_in(versions, np.append(ordered[~run_starts(ordered)], labels))
