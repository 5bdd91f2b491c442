"""Tests a quantile against that of its baseline.

Half of the budget bounds the baseline's quantile. The limit, added to that bound, is a threshold like that of
a plain quantile, and the other half tests the rate of values beyond it. A baseline that moves is bounded anew
in each *epoch*, and every value is compared with the threshold of the tick at which it came.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.safe_text import sentences
from rules.kinds.quantile.evidence import QuantileEvidence, finite, percentile, with_infinite_ends
from rules.model.compared_constraint import Ago, Compared
from rules.model.evidence import Change, Context, Excursion, Folded, Proof, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding
from rules.sequential.baselines import comparison_for_status
from rules.sequential.baselines.archive import NO_ENTRY
from rules.sequential.baselines.borrow_and_pin_baselines import BaselineLink
from rules.sequential.baselines.choose_baseline_events import (
    Baselines,
    FromReference,
    baselines_of,
    with_share,
)
from rules.sequential.baselines.two_sample_evidence import by_chance, is_audited
from rules.sequential.mean_inputs import as_points, plain_sums
from rules.spec.expressions import Expression
from rules.state import UNUSED, Columns
from rules.stats import sufficient_statistics
from rules.stats.spans.evaluation_points import Looks
from rules.stats.spans.log_histogram import INSIDE, LogHistogram, SortedBins
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, N
from rules.wording.baselines import Figure
from rules.wording.unusable_values import unusable_details

_PAST_BUCKETS = 48  # the number of time buckets that `ago` is divided into; each is one epoch
_EPOCHS = 24  # in a window, for the previous version
_FIRST_EPOCHS = 100  # the extra epochs that the budget allows for, since the first epochs are shorter
_ENOUGH_BEYOND = 1000  # under `ago`, the baseline reaches back until so many values lie beyond its quantile


class _Quantile(NamedTuple):
    """The quantile of n values, with its confidence bounds. The fields name stored columns."""

    n: float
    estimate: float
    low: float
    high: float


class ComparedQuantile(QuantileEvidence):
    def __init__(self, constraint: Compared, context: Context, of: Expression, q: float) -> None:
        super().__init__(with_share(constraint, 0.5), context, of, q, uncertain_ends=True)
        baselines = baselines_of(constraint, context, COUNTS, self.spans, _PAST_BUCKETS)
        self._link, self._ago = BaselineLink(baselines, self.state), isinstance(constraint.compared_with, Ago)
        self._archived = LogHistogram(baselines.archive.spans, 3 if self.histogram else 2)
        self._weighted = constraint.weighted(context.schema)
        self._audited = is_audited(constraint, context.schema)
        counted = "weighted values" if self._weighted else "values"
        name, percent = f"{percentile(q)} of {of}", constraint.in_percent(context.schema)
        self._words = Figure(name, percent, counted)
        self._longest_epoch = baselines.archive.spans.finest if self._ago else context.window / _EPOCHS
        # Each series' baseline in this epoch. Its entry is NaN until the series has been seen.
        self._bounds = Columns(entry=np.nan, n=0, estimate=np.nan, low=-np.inf, high=np.inf)
        self._epoch = Columns(began=np.inf, ends=-np.inf)  # the first tick of all, and this epoch's end
        self._epoch.reserve(0)
        self._waiting: list[Rows] = []

    @property
    def _baselines(self) -> Baselines:
        return self._link.baselines

    def take_reference(self, rows: Rows) -> None:
        assert isinstance(self._baselines, FromReference)
        self._archived.forget(np.arange(len(self._baselines.archive.entries)))
        rows = replace(by_chance(rows) if self._weighted else rows, time=np.zeros(len(rows.time)))
        self._archive(self._baselines.restart(rows), 0)
        self._set_thresholds(self._known(), 0)

    def share_reference(self, other: Self) -> None:
        self._link.borrow(other._link)
        self._archived = other._archived

    def fold(self, rows: Rows) -> Folded:
        """Fold rows at once against a reference, and otherwise hold them until `judge`.

        A moving baseline depends on the incidents that open before the rows, which only `judge` finds.
        """
        rows = by_chance(rows) if self._weighted else rows
        self._bounds.reserve(rows.series)
        if self.constraint.uses_reference:
            self._set_thresholds(np.setdiff1d(rows.series, self._known()), 0)
            return super().fold(rows)
        self._waiting.append(rows)
        _, high, n = self.observed(rows)
        return Folded(~np.isnan(high) & (n != 0), np.zeros(len(n), bool))

    def threshold(self, rows: Rows, side: int, doubtful: bool) -> Floats | float:
        bound: Floats = self._bounds["high" if (side > 0) != doubtful else "low"][rows.series]
        return bound + self.ends[side]

    def side_stats(self, sums: Floats, side: int, recovery: bool) -> Floats:
        stats = super().side_stats(sums, side, recovery)
        if recovery or not self._audited:
            return stats
        stats = sufficient_statistics.for_clean_proof(stats, side, missing=True)
        stats[..., [NULLS, BEYOND, sufficient_statistics.BEYOND_SUM]] = 0
        return stats

    def judge(self, now: float) -> list[Change]:
        changes, excursions, folded_to = list[Change](), list[Excursion](), None
        waiting, self._waiting = self._waiting, []
        for rows in waiting:
            for first, rest in self._stretches(replace(rows, tick=np.minimum(rows.tick, now))):
                if folded_to is not None and folded_to < first.tick[0]:
                    changes += super().judge(folded_to)
                    excursions += self.excursions()
                self._fold_stretch(first, rest)
                folded_to = float(np.append(first.tick, rest.tick).max())
        changes += super().judge(now)
        self._excursions = excursions + self._excursions
        return changes

    def _stretches(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Cut the rows into stretches where an epoch begins or, except under `ago`, a new series does.

        For each stretch it yields the rows of its first tick, and the remaining rows.
        """
        firsts = np.unique(rows.series, return_index=True)[1]
        starts = rows.tick[firsts[np.isnan(self._bounds["entry"][rows.series[firsts]])]]
        done = 0
        while done < len(rows.tick):
            tick = float(rows.tick[done])
            end = self._epoch_end(tick)
            end = end if self._ago else starts[starts > tick].min(initial=end)
            cuts = np.searchsorted(rows.tick, tick, "right"), np.searchsorted(rows.tick, end)
            yield rows.subset(slice(done, int(cuts[0]))), rows.subset(slice(*map(int, cuts)))
            done = int(max(cuts))

    def _epoch_end(self, tick: float) -> float:
        """At first epochs are short, since a baseline that began with the source grows quickly."""
        if self._in_epoch(tick):
            return float(self._epoch["ends"][0])
        length = self._longest_epoch
        if not self._ago:
            age = max(tick - self._epoch["began"][0], self.context.every)
            length = min(2 ** math.floor(math.log2(age / 4)), length)
        return (tick // length + 1) * length + 1e-6

    def _in_epoch(self, tick: float) -> bool:
        """Under `ago`, events backfilled into an earlier epoch need the baseline of their own time."""
        ends = float(self._epoch["ends"][0])
        return tick < ends and not (self._ago and tick < ends - self._longest_epoch - 1)

    def _fold_stretch(self, first: Rows, rest: Rows) -> None:
        """Set the thresholds for a stretch, and fold its rows.

        The first tick's rows are archived before the thresholds are set. Otherwise input without timestamps,
        which has only one tick, would have no baseline.
        """
        tick, known = float(first.tick[0]), self._known()
        new = np.setdiff1d(np.append(first.series, rest.series), known)
        self._archive_own(first, tick)
        if self._in_epoch(tick):  # within an epoch, only a series whose baseline has changed is bounded anew
            known = known[self._latest_entries(known) != self._bounds["entry"][known]]
        self._epoch["ends"][0] = self._epoch_end(tick)
        self._epoch["began"][0] = min(self._epoch["began"][0], tick)
        self._set_thresholds(np.union1d(known, new), float(first.time.max()))
        super().fold(first)
        if len(rest.tick):
            self._archive_own(rest, float(rest.tick[-1]))
            super().fold(rest)

    def _known(self) -> Ints:
        """The series that have been given thresholds."""
        return np.flatnonzero(~np.isnan(self._bounds["entry"]))

    def _latest_entries(self, series: Ints) -> Ints:
        return self._link.entries(series, np.full(len(series), np.inf))

    def _archive_own(self, rows: Rows, now: float) -> None:
        if self._link.archives_events:
            self._archive(replace(rows, series=self._baselines.own_entries(rows.series)), now)

    def _archive(self, rows: Rows, now: float) -> None:
        """Add rows to the baselines. Each row's series is its entry in the archive."""
        (low, high, n), archive = self.observed(rows), self._baselines.archive
        counted = as_points(rows, rows.series, np.where(np.isnan(high), np.nan, 0))._replace(n=n)
        self._link.archive(counted, plain_sums(True))
        archive.settle(now)
        self.add_values(self._archived, rows, np.full(len(n), INSIDE), low, high, n)
        entries = np.arange(max(archive.entries.values(), default=0) + 1)
        self._archived.settle(archive.buckets.needed_from(entries), entries < 0)

    def _set_thresholds(self, series: Ints, clock: float) -> None:
        if len(series):
            self._bounds["entry"][series] = entries = self._latest_entries(series)
            period = self._baselines.present(series, entries, clock, _ENOUGH_BEYOND / min(self.q, 1 - self.q))
            figures = self._baseline(series, entries, *period, self._audited)
            for name, column in zip(_Quantile._fields, figures, strict=True):
                self._bounds[name][series] = column

    def _baseline(self, series: Ints, entries: Ints, start: Floats, end: Floats, nulls_count: bool) -> Floats:
        """Each series' baseline quantile and its bounds over a period, in the form `_bounded` returns."""
        figures = np.tile([[0], [np.nan], [-np.inf], [np.inf]], len(series))
        if (some := entries != NO_ENTRY).any():
            entries, start, end = entries[some], start[some], np.minimum(end[some], 2.0**36)
            latest, period = np.full(len(start), np.inf), np.column_stack([start, end])
            sums = self._baselines.archive.sums.sums(entries, latest, period)
            budget, epochs = self.constraint.false_alarm, 1.0
            if self.context.timed and not self.constraint.uses_reference:
                epochs = budget.period / self._longest_epoch + _FIRST_EPOCHS
            shares = len(self.ends) * epochs * self.context.slot_cost(series[some])
            log_alpha = np.log(budget.chance / shares)
            unknown = (sums[:, 0, NULLS] - sums[:, 1, NULLS]) * nulls_count
            figures[:, some] = self._bounded(self._archived.pooled(entries, start, end), unknown, log_alpha)
        return figures

    def _bounded(self, values: SortedBins, unknown: Floats, log_alpha: Floats) -> Floats:
        """The quantile and its bounds, as one row for each field of `_Quantile`.

        The bounds assume the worst of `unknown` further values that are missing.
        """
        n = values.n
        low = np.nan_to_num(self.bound(values, n, unknown, log_alpha, -1).low, nan=-np.inf)
        high = np.nan_to_num(self.bound(values, n, unknown, log_alpha, 1).high, nan=np.inf)
        return np.array([n, values.at(self.q * n).value, low, high])

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        self._link.pin(looks.series, self._bounds["entry"][looks.series].astype(np.int64))
        findings = super().prove(looks, side, limit, heaviest)
        return list(map(partial(self._finding, side), looks.series.tolist(), findings))

    def _finding(self, side: int, series: int, found: Finding) -> Finding:
        """A proof about the series' own quantile, restated as its difference from the baseline's."""
        own = found.proof
        then = _Quantile._make(float(self._bounds[key][series]) for key in _Quantile._fields)
        lower, upper = with_infinite_ends(own.lower, own.upper)
        estimate, ends = own.estimate - then.estimate, {-1: lower - then.high, 1: upper - then.low}
        # The bound that faces the limit lies between the limit and the estimate, as the proof showed.
        ends[-side] = side * min(max(side * ends[-side], side * self.ends[side]), side * estimate)
        groups = comparison_for_status.groups((own.n, then.n), (own.estimate, then.estimate))
        details = self._words.compared(groups, self._baselines.name(int(self._bounds["entry"][series])))
        return Finding(Proof(None, own.n, estimate, *finite([ends[-1], ends[1]])), details, found.level)

    def read(self, series: Ints, now: float) -> list[Reading]:
        (start, log_alpha), latest = self.window(series, now), np.full(len(series), np.inf)
        counts = self.time_buckets.totals(series, start)[:, :COUNTS]
        entries = self._link.entries(series, latest)
        own = self._bounded(self.values.pooled(series, start, latest), counts[:, NULLS], log_alpha)
        theirs = self._baseline(series, entries, *self._baselines.period(series, entries, latest), True)
        columns = (column.tolist() for column in (series, entries, counts, self.since(series, start)))
        quantiles = (map(_Quantile._make, figures.T.tolist()) for figures in (own, theirs))
        return list(map(self._compared, *columns, *quantiles))

    def _compared(
        self, series: int, entry: int, counts: list[float], since: float, own: _Quantile, then: _Quantile
    ) -> Reading:
        groups = comparison_for_status.groups((counts[N], then.n), finite([own.estimate, then.estimate]))
        if then.n < 0.5:
            return comparison_for_status.without_baseline(self._words, groups, self._baselines, series, since)
        bounds = {-1: own.low - then.high, 1: own.high - then.low}
        within = all(side * (bounds[side] - end) <= 0 for side, end in self.ends.items())
        holds = within and counts[BEYOND] < 0.5
        details: Details = self._words.compared(groups, self._baselines.name(entry))
        if unusable := unusable_details(counts, "values lie outside their field's range"):
            details |= unusable | {"summary": sentences(details.get("summary"), unusable["summary"])}
        estimate, lower, upper = finite([own.estimate - then.estimate, bounds[-1], bounds[1]])
        return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self._bounds.clear(series)
        self._archived.forget(self._link.forget(series))

    def components(self) -> dict[str, object]:
        own = {
            "archived": UNUSED if self._link.borrowed else self._archived,
            "bounds": self._bounds,
            "epoch": self._epoch,
        }
        return super().components() | self._link.components() | own
