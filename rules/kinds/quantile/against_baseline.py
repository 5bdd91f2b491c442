"""A quantile against its baseline.

Half of the budget bounds the baseline's quantile. The limit, added to that bound, is a threshold like that of
a plain quantile, and the other half tests the rate of values beyond it. A baseline that moves is bounded anew
in each *epoch*, and every value is compared with the threshold of the tick at which it came.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.text import sentences
from rules.kinds.quantile.evidence import QuantileEvidence, finite, percentile
from rules.model.comparison import Ago, Compared
from rules.model.details import Details
from rules.model.evidence import Change, Context, Excursion, Folded, Proof, Reading, Rows
from rules.sequential.base import Finding
from rules.sequential.baselines import wording
from rules.sequential.baselines.archive import NO_ENTRY
from rules.sequential.baselines.choice import Baselines, FromReference, baselines_of, with_share
from rules.sequential.baselines.sharing import BaselineLink
from rules.sequential.baselines.two_sample_test import by_chance, is_audited
from rules.sequential.mean_inputs import as_points, plain_sums, some_rows
from rules.sequential.readings import unusable_details
from rules.spec.expressions import Expression
from rules.state import UNUSED, Columns
from rules.stats import sufficient_statistics
from rules.stats.evaluation_points import Looks
from rules.stats.log_histogram import INSIDE, LogHistogram, QuantileBin, SortedBins
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, N

_PAST_BUCKETS = 48  # under `ago`, each of these is an epoch
_EPOCHS = 24  # in a window, for the previous version
_FIRST_EPOCHS = 100  # at most, while epochs are still shorter than that
_ENOUGH_BEYOND = 1000  # under `ago`, the baseline reaches back until so many values lie beyond its quantile


class ComparedQuantile(QuantileEvidence):
    def __init__(self, constraint: Compared, context: Context, of: Expression, q: float) -> None:
        super().__init__(with_share(constraint, 0.5), context, of, q, uncertain_ends=True)
        baselines = baselines_of(constraint, context, COUNTS, self.spans, _PAST_BUCKETS)
        self._link, self._ago = BaselineLink(baselines, self.state), isinstance(constraint.compared_with, Ago)
        self._archived = LogHistogram(baselines.archive.spans, 3 if self.histogram else 2)
        self._weighted = constraint.weighted(context.schema)
        self._audited = is_audited(constraint, context.schema)
        counted = "weighted values" if self._weighted else "values"
        self._words = wording.Figure(
            f"{percentile(q)} of {of}", constraint.in_percent(context.schema), counted
        )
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
        self._bound(self._known(), 0)

    def share_reference(self, other: Self) -> None:
        self._link.borrow(other._link)
        self._archived = other._archived

    def fold(self, rows: Rows) -> Folded:
        """Rows wait for `judge` if their baseline moves, since it depends on the incidents before them."""
        rows = by_chance(rows) if self._weighted else rows
        self._bounds.reserve(rows.series)
        if self.constraint.uses_reference:
            self._bound(np.setdiff1d(rows.series, self._known()), 0)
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
                self._begin_stretch(first, rest)
                folded_to = float(np.append(first.tick, rest.tick).max())
        changes += super().judge(now)
        self._excursions = excursions + self._excursions
        return changes

    def _stretches(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Cut the rows where an epoch or a version's series begins. Each has its first tick, and the rest."""
        firsts = np.unique(rows.series, return_index=True)[1]
        starts = rows.tick[firsts[np.isnan(self._bounds["entry"][rows.series[firsts]])]]
        done = 0
        while done < len(rows.tick):
            tick = float(rows.tick[done])
            end = self._epoch_end(tick)
            end = end if self._ago else starts[starts > tick].min(initial=end)
            cuts = np.searchsorted(rows.tick, tick, "right"), np.searchsorted(rows.tick, end)
            yield some_rows(rows, slice(done, int(cuts[0]))), some_rows(rows, slice(*map(int, cuts)))
            done = int(max(cuts))

    def _epoch_end(self, tick: float) -> float:
        """At first epochs are short, since a baseline that began with the source grows quickly."""
        age = max(tick - self._epoch["began"][0], self.context.every)
        length = (
            self._longest_epoch
            if self._ago
            else min(2 ** math.floor(math.log2(age / 4)), self._longest_epoch)
        )
        return float(self._epoch["ends"][0]) if self._in_epoch(tick) else (tick // length + 1) * length + 1e-6

    def _in_epoch(self, tick: float) -> bool:
        """Under `ago`, events backfilled into an earlier epoch need the baseline of their own time."""
        ends = float(self._epoch["ends"][0])
        return tick < ends and not (self._ago and tick < ends - self._longest_epoch - 1)

    def _begin_stretch(self, first: Rows, rest: Rows) -> None:
        """The baselines include the first tick's rows, so that input with no times has them too."""
        tick, known = float(first.tick[0]), self._known()
        new = np.setdiff1d(np.append(first.series, rest.series), known)
        self._archive_own(first, tick)
        if self._in_epoch(tick):
            known = known[
                self._link.entries(known, np.full(len(known), np.inf)) != self._bounds["entry"][known]
            ]
        self._epoch["ends"][0] = self._epoch_end(tick)
        self._epoch["began"][0] = min(self._epoch["began"][0], tick)
        self._bound(np.union1d(known, new), float(first.time.max()))
        super().fold(first)
        if len(rest.tick):
            self._archive_own(rest, float(rest.tick[-1]))
            super().fold(rest)

    def _known(self) -> Ints:
        return np.flatnonzero(~np.isnan(self._bounds["entry"]))

    def _archive_own(self, rows: Rows, now: float) -> None:
        if self._link.archives_events:
            self._archive(replace(rows, series=self._baselines.own_entries(rows.series)), now)

    def _archive(self, rows: Rows, now: float) -> None:
        """Keep rows whose series are entries."""
        (low, high, n), archive = self.observed(rows), self._baselines.archive
        self._link.archive(
            as_points(rows, rows.series, np.where(np.isnan(high), np.nan, 0))._replace(n=n), plain_sums(True)
        )
        archive.settle(now)
        columns = (
            rows.series,
            rows.time,
            rows.tick,
            np.full(len(n), INSIDE),
            n,
            high,
            *[low][: bool(self.histogram)],
        )
        self._archived.add(*(column[~np.isnan(high)] for column in columns))
        entries = np.arange(max(archive.entries.values(), default=0) + 1)
        self._archived.settle(archive.buckets.needed_from(entries), entries < 0)

    def _bound(self, series: Ints, clock: float) -> None:
        """Set these series' thresholds."""
        if len(series):
            self._bounds["entry"][series] = entries = self._link.entries(series, np.full(len(series), np.inf))
            period = self._baselines.present(series, entries, clock, _ENOUGH_BEYOND / min(self.q, 1 - self.q))
            figures = self._baseline(series, entries, *period, self._audited)
            for name, column in zip(("n", "estimate", "low", "high"), figures, strict=True):
                self._bounds[name][series] = column

    def _baseline(self, series: Ints, entries: Ints, start: Floats, end: Floats, nulls_count: bool) -> Floats:
        """As `_bounded`, for each series' baseline over a period."""
        figures = np.tile([[0], [np.nan], [-np.inf], [np.inf]], len(series))
        if (some := entries != NO_ENTRY).any():
            entries, start, end = entries[some], start[some], np.minimum(end[some], 2.0**36)
            sums = self._baselines.archive.sums.sums(
                entries, np.full(len(start), np.inf), np.column_stack([start, end])
            )
            budget = self.constraint.false_alarm
            epochs = (
                1
                if self.constraint.uses_reference or not self.context.timed
                else budget.period / self._longest_epoch + _FIRST_EPOCHS
            )
            log_alpha = np.log(
                budget.chance / (len(self.ends) * epochs * self.context.slot_cost(series[some]))
            )
            unknown = (sums[:, 0, NULLS] - sums[:, 1, NULLS]) * nulls_count
            figures[:, some] = self._bounded(self._archived.pooled(entries, start, end), unknown, log_alpha)
        return figures

    def _bounded(self, values: SortedBins, unknown: Floats, log_alpha: Floats) -> Floats:
        """Rows of the count, the quantile and its two bounds, with `unknown` more values at their worst."""
        n, found = values.n, {}
        for side in (1, -1):
            above = self.rejecting_count(n + unknown, log_alpha, -side) - unknown * (side > 0)
            found[side] = values.at(n - above, side < 0)
        low, high = np.nan_to_num(found[-1].low, nan=-np.inf), np.nan_to_num(found[1].high, nan=np.inf)
        return np.array([n, values.at(self.q * n).value, low, high])

    def figures(self, middle: QuantileBin, found: dict[int, QuantileBin]) -> Floats:
        return np.array([middle.value, found[-1].low, found[1].high])

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        self._link.pin(looks.series, self._bounds["entry"][looks.series].astype(np.int64))
        findings = super().prove(looks, side, limit, heaviest)
        return [
            self._finding(one, found, side)
            for one, found in zip(looks.series.tolist(), findings, strict=True)
        ]

    def _finding(self, series: int, found: Finding, side: int) -> Finding:
        own = found.proof
        entry, n, then, low, high = (
            float(self._bounds[name][series]) for name in ("entry", "n", "estimate", "low", "high")
        )
        estimate = own.estimate - then
        ends = {
            -1: (-math.inf if own.lower is None else own.lower) - high,
            1: (math.inf if own.upper is None else own.upper) - low,
        }
        ends[-side] = side * min(max(side * ends[-side], side * self.ends[side]), side * estimate)
        details = self._words.compared(
            wording.groups((own.n, n), (own.estimate, then)), self._baselines.name(int(entry))
        )
        return Finding(Proof(None, own.n, estimate, *finite([ends[-1], ends[1]])), details, found.level)

    def read(self, series: Ints, now: float) -> list[Reading]:
        (start, log_alpha), latest = self.window(series, now), np.full(len(series), np.inf)
        counts = self.time_buckets.totals(series, start)[:, :COUNTS]
        entries = self._link.entries(series, latest)
        own = self._bounded(self.values.pooled(series, start, latest), counts[:, NULLS], log_alpha)
        theirs = self._baseline(series, entries, *self._baselines.period(series, entries, latest), True)
        columns = series, entries, counts, self.since(series, start), own.T, theirs.T
        return [self._compared(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def _compared(
        self,
        series: int,
        entry: int,
        counts: list[float],
        since: float,
        own: list[float],
        theirs: list[float],
    ) -> Reading:
        groups = wording.groups((counts[N], theirs[0]), finite([own[1], theirs[1]]))
        if theirs[0] < 0.5:
            return wording.without_baseline(self._words, groups, self._baselines, series, since)
        bounds = {-1: own[2] - theirs[3], 1: own[3] - theirs[2]}
        holds = counts[BEYOND] < 0.5 and all(
            side * (bounds[side] - end) <= 0 for side, end in self.ends.items()
        )
        details: Details = self._words.compared(groups, self._baselines.name(entry))
        if unusable := unusable_details(counts, "values lie outside their field's range"):
            details |= unusable | {"summary": sentences(details.get("summary"), unusable["summary"])}
        estimate, lower, upper = finite([own[1] - theirs[1], bounds[-1], bounds[1]])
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
