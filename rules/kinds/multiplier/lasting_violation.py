"""Tests whether a trainer's violation persists, with standard errors that allow for dependent readings.

Each series is summarised by batch means over spans of about `readings`, twice that, four times that, and so
on. A span shows divergence when the multiplier grows, and the excess is above 0 and does not shrink, by
several standard errors. A clean violation shows in the shortest span, and a noisy one in a span that outlasts
the noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_ends, run_first, run_starts
from rules.deterministic.reading_array_operations import ROUNDING
from rules.kinds.multiplier.diagnosis import STEADY
from rules.kinds.multiplier.recent_readings import RecentReadings
from rules.state import Columns, Composite
from rules.stats.batch_means import long_run_variance


class _Thresholds(NamedTuple):
    """What a span must show. A ratio is the mean excess of its last two thirds over that of its first."""

    ratio: float
    """The least ratio, as measured."""
    bound: float
    """The ratio that must be beaten by `_ERRORS` standard errors."""
    above_zero: float
    """The standard errors by which the first third must be above 0."""
    growth: float
    """The least rise of the multiplier, as a share of its level."""
    lower: float
    """The standard errors by which the excess must have fallen for a violation to be over."""


# The thresholds for each span, from the shortest on. The last entry applies to all longer spans. A short span
# cannot measure noise that is slower than itself, and is tested far more often, so its thresholds are
# stricter. A converging excess falls further over a longer span, so there a smaller `bound` is enough to tell
# it from divergence. The constants were chosen by simulation.
_TESTS = (
    _Thresholds(0.9, 0.9, 10, ROUNDING, 9),
    _Thresholds(0.9, 0.7, 8, ROUNDING, 6),
    _Thresholds(0.9, 0.45, 5, STEADY, 5),
    _Thresholds(0.8, 0.2, 2.5, STEADY, 4),
    _Thresholds(0.6, 0.05, 1, STEADY, 4),
)
_ERRORS = 3
# A violation is over when the excess is under a quarter of what it was, and clearly under three quarters.
# One that only falls to a somewhat lower plateau goes on.
_OVER, _CLEARLY_LOWER = 0.25, 0.75

_BATCHES = 40  # in a span
_SPANS = 12
_COLUMNS = _MULTIPLIER, _EXCESS, _OVER_FROM, _SHOWN, _STEP = range(5)
"""The columns of a batch: its mean multiplier and mean excess, the lowest `over_from` that shorter spans
found during it, whether any of them showed divergence, and its first step.
"""
# How rows are combined into a batch, by the stored name of each of those columns.
_FOLDS = {
    "multiplier": np.add,
    "excess": np.add,
    "over_from": np.minimum,
    "shown": np.maximum,
    "step": np.minimum,
}


class Findings(NamedTuple):
    """For each reading, what the spans that end with it show. NaN where they show nothing."""

    lasting: Floats
    """The recent mean excess, where a span shows divergence."""
    over_from: Floats
    """A violation whose excess was higher than this is over."""


class _Thirds:
    """Each row's mean over its first third and over the rest."""

    def __init__(self, batches: Floats) -> None:
        self._batches, self._early = batches, round(batches.shape[1] / 3)
        self.before: Floats = batches[:, : self._early].mean(axis=1)
        self.after: Floats = batches[:, self._early :].mean(axis=1)

    def errors(self) -> tuple[Floats, Floats]:
        """The standard errors of `before` and `after`."""
        variance = long_run_variance(self._batches)
        return np.sqrt(variance / self._early), np.sqrt(variance / (self._batches.shape[1] - self._early))

    def grows(self, share: float) -> Mask:
        return self.after > self.before * (1 + share)


class _BatchHistory:
    """The newest batches of one size for each series. A batch sums up `size` rows of the span below."""

    def __init__(self, size: int, batches: int, test: _Thresholds) -> None:
        self._size, self._batches, self._test = size, batches, test
        self.history = RecentReadings(batches, len(_COLUMNS))
        self.pending = Columns(rows=0, multiplier=0, excess=0, over_from=np.inf, shown=0, step=np.inf)

    def collect(self, series: Ints, rows: Floats) -> tuple[Ints, Floats]:
        """Which rows complete a batch, and those batches. The rest is kept for the next call."""
        pending, starts = self.pending, run_starts(series)
        pending.reserve(series)
        place = np.arange(len(series)) - run_first(starts) + pending["rows"][series].astype(np.int64)
        firsts = np.flatnonzero(starts | (place % self._size == 0))
        lasts = np.append(firsts[1:], len(series)) - 1
        groups, continued, some = np.empty((len(firsts), len(_COLUMNS))), starts[firsts], series[starts]
        for column, (name, fold) in enumerate(_FOLDS.items()):
            groups[:, column] = fold.reduceat(rows[:, column], firsts)
            groups[continued, column] = fold(groups[continued, column], pending[name][some])
        left = (place[lasts] + 1) % self._size
        pending.clear(some)
        unfinished = series[lasts[left > 0]]
        pending["rows"][unfinished] = left[left > 0]
        for column, name in enumerate(_FOLDS):
            pending[name][unfinished] = groups[left > 0, column]
        groups[:, :_OVER_FROM] /= self._size
        return lasts[left == 0], groups[left == 0]

    def judge(self, series: Ints, batches: Floats) -> Findings:
        """Add batches, and judge the span that each one ends."""
        starts, test = run_starts(series), self._test
        self.history.reserve(series)
        chain, at = self.history.chain(series[starts], starts, batches)
        self.history.keep(series[starts], chain, at[run_ends(starts)])
        multipliers, excesses, overs, shown = (
            sliding_window_view(chain[:, column], self._batches)
            for column in (_MULTIPLIER, _EXCESS, _OVER_FROM, _SHOWN)
        )
        first = at - self._batches + 1
        excess = _Thirds(excesses[first])
        before, after, (error_before, error_after) = excess.before, excess.after, excess.errors()
        rows = np.flatnonzero((before > 0) & (after >= test.ratio * before))
        rows = rows[_Thirds(multipliers[first[rows]]).grows(test.growth)]
        # Shorter spans are more up to date. If one of them saw the violation end, this span's excess is only
        # a remnant of it, and does not show divergence. To allow for that, drop the spans whose excess is
        # above the lowest recent `over_from` times the smallest `ratio`.
        late = slice(self._batches // 3, None)
        rows = rows[overs[first[rows], late].min(axis=1) * _TESTS[-1].ratio >= after[rows]]
        clear = (before > test.above_zero * error_before) & (
            after - test.bound * before >= _ERRORS * np.hypot(error_after, test.bound * error_before)
        )
        unclear = rows[~clear[rows]]
        clear[unclear] = _explodes(excesses[first[unclear]])
        lasting = np.full(len(series), np.nan)
        lasting[rows] = np.where(clear[rows], after[rows], np.nan)
        over_from = np.maximum(after / _OVER, (after + test.lower * error_after) / _CLEARLY_LOWER)
        # Likewise, if a shorter span saw divergence, the low mean of this one may date from before it began.
        over_from[shown[first, late].any(axis=1)] = np.nan
        return Findings(lasting, over_from)

    def climbs(self, series: Ints) -> Mask:
        """Whether the newest span suggests divergence, by a single standard error."""
        climbs, kept = np.zeros(len(series), bool), self.history.has(series)
        multiplier, excess = (
            _Thirds(self.history.table[series[kept], :, at]) for at in (_MULTIPLIER, _EXCESS)
        )
        least = np.maximum(self._test.bound * excess.before, excess.errors()[1])
        climbs[kept] = multiplier.grows(STEADY) & (excess.after > least)
        return climbs

    def rewind(self, series: Ints, step: Floats) -> None:
        kept = self.history.has(series)
        self.history.rewind(series[kept], _STEP, step[kept])
        self.pending.reserve(series)
        self.pending.clear(series[self.pending["step"][series] >= step])


def _explodes(excess: Floats) -> Mask:
    """Whether the excess grows exponentially. A linear fit takes that for noise, so it is tested in logs."""
    with np.errstate(all="ignore"):
        logarithm = _Thirds(np.log(excess))
        return logarithm.after - logarithm.before > _TESTS[0].above_zero * np.hypot(*logarithm.errors())


class Persistence(Composite):
    """All the spans of every series, from the shortest on. Each feeds its batches to the next."""

    def __init__(self, readings: int) -> None:
        size = -(-readings // _BATCHES)
        self._spans = [_BatchHistory(size, readings // (2 * size) * 2, _TESTS[0])] + [
            _BatchHistory(2, _BATCHES, _TESTS[min(level, len(_TESTS) - 1)]) for level in range(1, _SPANS)
        ]

    def follow(self, series: Ints, multiplier: Floats, excess: Floats, step: Floats) -> Findings:
        """Add readings, which are sorted by series."""
        found = Findings(*np.full((2, len(series)), np.nan))
        rows = np.column_stack(
            [multiplier, excess, np.full(len(series), np.inf), np.zeros(len(series)), step]
        )
        readings = np.arange(len(series))
        for span in self._spans:
            ends, rows = span.collect(series[readings], rows)
            if not len(readings := readings[ends]):
                break
            lasting, over_from = span.judge(series[readings], rows)
            found.lasting[readings] = np.fmax(found.lasting[readings], lasting)
            found.over_from[readings] = np.fmin(found.over_from[readings], over_from)
            rows[:, _OVER_FROM] = np.fmin(rows[:, _OVER_FROM], over_from)
            rows[lasting > 0, _SHOWN] = 1
        return found

    def climbs(self, series: Ints) -> Mask:
        """Where a longer span than `readings` suggests divergence, though it may be too noisy to show it."""
        found: Mask = np.any([span.climbs(series) for span in self._spans[1:]], axis=0)
        return found

    def rewind(self, series: Ints, step: Floats) -> None:
        """These runs have gone back to these steps. Drop the batches that began there or later."""
        for span in self._spans:
            span.rewind(series, step)

    def forget(self, series: Ints) -> None:
        for span in self._spans:
            span.history.put(series[span.history.has(series)], np.nan)
            span.pending.clear(series)

    def components(self) -> dict[str, object]:
        components: dict[str, object] = {}
        for level, span in enumerate(self._spans):
            components |= {f"batches{level}": span.history, f"pending{level}": span.pending}
        return components
