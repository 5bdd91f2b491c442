"""Keeps one slice's counts by bin over time, and chooses the spans of them that are tested.

Events are cut into *blocks*, and each block's end is a look. A *mark* holds the counts of all events up to
one such end, so a span's counts are the difference of two marks. Level k tests, at every 2^k-th look, the
spans of 4 to 7 times 2^k blocks, so only a few marks of each level need be kept.

The other kinds keep sums for each tick. Drift does not, since that would take about a hundred counts for
every field and tick.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import HOUR, Budget
from rules.core.sorted_runs import run_starts
from rules.kinds.drift.bins import Codes
from rules.model.evidence import Context
from rules.state import Parts, check_names, pack, unpack
from rules.stats.spans.alpha_allocation import MAX_EXTENDED_EVENTS

BLOCK_EVENTS = 128
"""A block ends at the tick that takes the event count past a multiple of this. It also ends after each hour,
or after each eighth of the window if that is shorter.
"""
# Span lengths at level k, in units of 2^k blocks. Only level 0 uses those below `_SHORTEST`.
_LENGTHS = np.arange(1, 8)
_SHORTEST = 4
# A look's alpha grows with the time since the previous look, up to this fraction of the budget's period.
_LONGEST_WAIT = 1 / 4
# With `ago`, one mark is pinned every `ago / _PAST_STEPS` seconds, for comparisons with the past.
_PAST_STEPS = 96

MARK = np.dtype(
    [
        ("index", "i8"),  # the number of blocks before it
        ("tick", "f8"),
        # The tick, raised where needed to increase strictly, as when late events end a block.
        ("clock", "f8"),
        ("newest", "f8"),  # the time of the newest event before it
        ("since", "f8"),  # the time of the first event after it, or infinity
        ("pinned", "?"),  # whether it is kept for a comparison with the past
    ]
)


class BinnedRows(NamedTuple):
    """Rows in the order of their ticks. `codes` has the axes (field, row)."""

    slot: Ints
    time: Floats
    tick: Floats
    sign: Floats
    codes: Codes

    def where(self, chosen: Ints | slice) -> "BinnedRows":
        return BinnedRows._make(column[..., chosen] for column in self)

    @staticmethod
    def join(parts: "list[BinnedRows]") -> "BinnedRows":
        return BinnedRows._make(np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True))


class MarkSpans(NamedTuple):
    """The spans to test, sorted by `end`. Both `start` and `end` are positions among the marks."""

    start: Ints
    end: Ints
    log_alpha: Floats


@dataclass
class Layout:
    """The settings and the column layout that the count histories of all slices share."""

    context: Context
    ago: float | None
    offsets: Ints
    """The first column of each field's bins, followed by the number of columns. Set once the bins exist."""

    def columns(self, field: int) -> slice:
        """A field's columns. The first is that of its missing values."""
        return slice(*self.offsets[field : field + 2])

    def counted(self, rows: BinnedRows, group: Ints, groups: int) -> Floats:
        """The counts of the rows, by group and column."""
        counts = np.zeros((groups, self.offsets[-1]))
        weights = None if (rows.sign == 1).all() else rows.sign
        width = int(rows.codes.max(initial=0)) + 1
        starts = group * width
        for codes, (first, end) in zip(rows.codes, pairwise(self.offsets.tolist()), strict=True):
            found = np.bincount(starts + codes, weights, groups * width).reshape(groups, width)
            counts[:, first : min(end, first + width)] = found[:, : end - first]
        return counts

    def events(self, counts: Floats) -> Floats:
        """The number of events in each row of counts."""
        n: Floats = counts[..., : self.offsets[1]].sum(axis=-1)
        return n

    def block_ends(self, tick: Floats, sign: Floats, before: float) -> Floats:
        """The ticks at which a block should end for these rows. `before` is the number of earlier rows."""
        every, period = self.context.every, min(HOUR, self.context.window / 8)
        count = before + np.append(0, np.cumsum(np.abs(sign)))
        # A young series has looks at 16, 32 and 64 events too.
        step = np.floor(count / BLOCK_EVENTS) + np.frexp(np.clip(count, 8, BLOCK_EVENTS))[1]
        ticks = tick[run_starts(tick)]
        hourly = np.maximum(np.ceil(np.ceil(ticks / period) * period / every) * every, ticks)
        return np.union1d(tick[np.diff(step) > 0], hourly)


class Blocks:
    """One slice's count history: its marks, and the cumulative counts by bin at each of them.

    The last row of `marks` and `counts` is the end of the open block, and holds all events so far.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.marks = np.array([(index, -np.inf, -np.inf, -np.inf, np.inf, True) for index in (0, 1)], MARK)
        self.counts = np.zeros((2, layout.offsets[-1]))
        self.due = np.inf
        """The tick at which the open block ends if no more events come."""
        self._rows = 0.0  # how many it has taken in, corrections included
        self._changed_from: float = 0  # the index of the first mark whose counts have yet to be saved
        self._saved: dict[str, bytes] = {}  # the marks in each saved part

    @property
    def last(self) -> int:
        """The position of the open block's end."""
        return len(self.marks) - 1

    def add(self, rows: BinnedRows, now: float, also_at: Sequence[float] = ()) -> Ints:
        """Count rows, and end the blocks that are due by `now`. Returns the positions of the new looks.

        A block ends at each of the ticks `also_at` too.
        """
        first, open_end = self.last, self.marks[-1].copy()
        tick = np.maximum.accumulate(np.append(open_end["tick"], rows.tick))
        if not self._rows:
            self.marks["tick"][0] = self.marks["clock"][0] = tick[1] - self.layout.context.every
        ends = np.union1d(self.layout.block_ends(tick[1:], rows.sign, self._rows), [self.due, *also_at])
        ticks = tick if self.due < np.inf else tick[1:]
        ends = ends[np.unique(np.searchsorted(ends, ticks[run_starts(ticks)]))]  # no block is empty
        self.due = ends[-1] if ends[-1] > now else np.inf
        self._rows += np.abs(rows.sign).sum()
        ends = ends[ends <= now]
        newest = np.maximum.accumulate(np.append(open_end["newest"], rows.time))
        self._mark(np.append(ends, max(tick[-1], ends.max(initial=-np.inf))), tick, newest)
        # A late row or a correction counts in the block of its time.
        by_time = np.searchsorted(self.marks["newest"], rows.time, side="right")
        self._count(rows, np.minimum(first + np.searchsorted(ends, tick[1:]), by_time))
        return np.arange(first, self.last)

    def _mark(self, ends: Floats, tick: Floats, newest: Floats) -> None:
        """Replace the open block's end with marks at these ticks, of which the last is the new open end."""
        before, steps = self.marks[-2], np.arange(1, len(ends) + 1)
        new = np.zeros(len(ends), MARK)
        new["index"], new["tick"], new["since"] = before["index"] + steps, ends, np.inf
        new["newest"] = newest[np.searchsorted(tick, ends, side="right") - 1]
        least = steps * self.layout.context.every
        new["clock"] = np.maximum.accumulate(np.maximum(ends - least, before["clock"])) + least
        if ago := self.layout.ago:
            new["pinned"] = np.diff(np.append(before["tick"], ends) // (ago / _PAST_STEPS)) > 0
        self.marks = np.append(self.marks[:-1], new)
        if len(new) > 1:  # each new mark starts with the counts of the last
            self.counts = self.counts.take(np.arange(len(self.marks)), axis=0, mode="clip")

    def _count(self, rows: BinnedRows, position: Ints) -> None:
        """Add each row to the marks from its position on."""
        lowest = int(position.min(initial=self.last))
        added = self.layout.counted(rows, position - lowest, len(self.marks) - lowest)
        for before, row in pairwise(added):  # `cumsum` down the columns takes several times as long
            row += before
        self.counts[lowest:] += added
        since = np.append(np.inf, self.marks["since"])  # by the position of the mark that follows
        np.minimum.at(since, position, rows.time)
        self.marks["since"] = np.minimum.accumulate(since[:0:-1])[::-1]
        self._changed_from = min(self._changed_from, self.marks["index"][lowest])

    def events(self, start: Ints, end: Ints) -> Floats:
        totals = self.layout.events(self.counts)
        between: Floats = totals[end] - totals[start]
        return between

    def between(self, start: Ints, end: Ints) -> tuple[Floats, Ints]:
        """The counts of each distinct span, and every span's index among those."""
        pairs, index = np.unique(start * len(self.marks) + end, return_inverse=True)
        return self.counts[pairs % len(self.marks)] - self.counts[pairs // len(self.marks)], index

    def in_reach(self, start: Ints, end: Ints, now: Floats | float) -> Mask:
        """Which spans are recent enough to use: those within the window, and longer ones with few events."""
        context, age = self.layout.context, now - self.marks["since"][start]
        slow = (self.events(start, end) <= MAX_EXTENDED_EVENTS) & (age <= context.longest)
        within: Mask = (age <= context.window) | slow
        return within

    def spans(self, looks: Ints, budget: Budget) -> MarkSpans:
        """The spans to test at these looks, each with its share of one series' budget.

        Level k gets 2 / ((k + 2)(k + 3)) of the budget. Each of its looks gets that in proportion to the time
        since the one before, and divides it among its spans. So the looks of any period add up to no more
        than the budget, whatever the traffic.
        """
        if not self.layout.context.timed:
            return MarkSpans(looks * 0, looks, np.full(len(looks), np.log(budget.chance)))
        index, clock = self.marks["index"], self.marks["clock"]
        levels = np.arange(_level(index[looks]).max() + 1)
        tested = (levels <= _level(index[looks])[:, None])[..., None]
        look, level, length = np.nonzero(tested & ((_LENGTHS >= _SHORTEST) | (levels == 0)[:, None]))
        end = looks[look]
        wanted = index[end] - (_LENGTHS[length] << level)
        start, before = np.searchsorted(index, [wanted, index[end] - (1 << level)])
        usable = (index[start] == wanted) & self.in_reach(start, end, self.marks["tick"][end])
        waited = np.minimum((clock[end] - clock[before]) / budget.period, _LONGEST_WAIT) / (1 + _LONGEST_WAIT)
        lengths = np.where(level == 0, len(_LENGTHS), len(_LENGTHS) - _SHORTEST + 1)
        alpha = budget.chance * waited * 2 / ((level + 2) * (level + 3) * lengths)
        usable &= alpha > 0
        return MarkSpans(start[usable], end[usable], np.log(alpha[usable]))

    def window_start(self, now: float, floor: float) -> Ints:
        """The position of the mark at which the reported window starts, as an array of one element.

        It is the oldest live mark that is in reach and not before `floor`. Old marks are thinned out, so the
        reported window may be somewhat shorter than the configured one.
        """
        start = np.arange(len(self.marks))
        usable = self._live(np.array(self.last - 1)) & self.in_reach(start, np.array(self.last), now)
        return np.append(start[usable & (self.marks["since"] >= floor)], self.last)[:1]

    def last_look(self, ticks: Floats) -> Ints:
        """For each tick, the position of the last look that had come by then, or 0."""
        return np.maximum(np.searchsorted(self.marks["tick"][:-1], ticks, side="right") - 1, 0)

    def last_window(self, look: Ints) -> tuple[Floats, Ints]:
        """The counts of the whole window that ends at each of these looks, in the form `between` returns."""
        looks, row = np.unique(look, return_inverse=True)
        return self.between(np.minimum(self._live(looks[:, None]).argmax(axis=1), looks)[row], look)

    def counts_since(self, time: Floats, look: Ints) -> tuple[Floats, Floats]:
        """The counts from each time to its look, but at least one block's, and the time at which they begin.

        The events between the two marks around that time count in proportion, as if they had come evenly.
        """
        looks, row = np.unique(look, return_inverse=True)
        live, position, since = self._live(looks[:, None]), np.arange(len(self.marks)), self.marks["since"]
        wanted = np.maximum(np.minimum(np.searchsorted(self.marks["newest"], time), look) - 1, 0)
        before = np.maximum.accumulate(live * position, axis=1)[row, wanted]
        before = np.minimum(np.maximum(before, live.argmax(axis=1)[row]), look)
        after = np.minimum((live[row] & (position > before[:, None])).argmax(axis=1), look)
        inner = (before < after) & (after < look)
        begins = np.where(inner, np.clip(time, since[before], since[after]), since[before])
        part = np.zeros(len(time))
        first, following = since[before[inner]], since[after[inner]]
        part[inner] = (begins[inner] - first) / (following - first + 1e-9)
        left_out = part[:, None] * (self.counts[after] - self.counts[before])
        return self.counts[look] - self.counts[before] - left_out, begins

    def _live(self, look: Ints) -> Mask:
        """A mask over the marks, on the last axis: where a span may still start at this look or later."""
        index, tick = self.marks["index"], self.marks["tick"][look]
        recent = (index[look] - index) >> _level(index) <= _LENGTHS[-1]
        live: Mask = recent & self.in_reach(np.arange(len(index)), look, tick)
        return live

    def trim(self) -> None:
        """Drop the marks that no later span can use."""
        marks, look, kept = self.marks, self.marks[-2], self._live(np.array(self.last - 1))
        if ago := self.layout.ago:
            # One mark from before the oldest time that can be asked for must stay.
            pinned = np.flatnonzero(marks["pinned"])
            too_old = np.searchsorted(marks["newest"][pinned], look["newest"] - 2 * ago)
            kept[pinned[max(too_old - 1, 0) :]] = True
        kept[-2:] = True
        if not kept.all():
            self.marks, self.counts = marks[kept], self.counts[kept]

    def dump(self) -> Parts:
        """The parts that have changed since the last dump.

        Marks are grouped into parts by level, and pinned marks by period. The marks of a high level seldom
        change, so their parts are seldom rewritten.
        """
        if self._changed_from == np.inf:
            return {}
        marks = self.marks[:-1]
        names = np.char.add("level", _level(marks["index"]).astype(str))
        if ago := self.layout.ago:
            steps = (marks["tick"] // (8 * ago / _PAST_STEPS)).astype(np.int64)
            names = np.where(marks["pinned"], np.char.add("past", steps.astype(str)), names)
        parts: Parts = dict.fromkeys(self._saved.keys() - set(names))
        saved, self._saved = self._saved, {}
        for name in set(names.tolist()):
            some = np.flatnonzero(names == name)
            self._saved[name] = marks[some].tobytes()
            if self._saved[name] != saved.get(name) or marks["index"][some[-1]] >= self._changed_from:
                parts[name] = pack(marks=marks[some], counts=self.counts[some])
        self._changed_from = np.inf
        state = {"until": np.array([self.due]), "rows": np.array([self._rows])}
        return parts | {"open": pack(marks=self.marks[-1:], counts=self.counts[-1:], **state)}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, ["open"], (name for name in parts if name.startswith(("level", "past"))))
        end = unpack(parts["open"], "marks", "counts", "until", "rows")
        found = {name: unpack(blob, "marks", "counts") for name, blob in parts.items() if name != "open"}
        marks, counts = (
            np.concatenate([one[key] for one in (*found.values(), end)]) for key in ("marks", "counts")
        )
        order = np.argsort(marks["index"])
        self.marks, self.counts = marks[order], counts[order]
        self.due, self._rows = float(end["until"][0]), float(end["rows"][0])
        self._saved = {name: one["marks"].tobytes() for name, one in found.items()}
        self._changed_from = np.inf

    def deleted(self) -> Parts:
        """The dump that removes all of its saved parts."""
        return dict.fromkeys([*self._saved, "open"])


def _level(index: Ints) -> Ints:
    """Each mark's level: the number of trailing zero bits in its index. Mark 0 belongs to every level."""
    return np.where(index == 0, 62, np.bitwise_count((index & -index) - 1)).astype(np.int64)
