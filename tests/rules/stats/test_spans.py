"""Sufficient statistics, spans and time buckets, each against its plain definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from rules.core.quantities import DAY, Budget
from rules.core.sorted_runs import reflected_sum, run_starts
from rules.stats import e_values, sufficient_statistics
from rules.stats.numerics import expit, half_squared_deviate, logsumexp, rel_entr
from rules.stats.spans.alpha_allocation import MixedStarts, SingleSpan, Spans
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.start_time_mixture import StartTimeMixture
from rules.stats.spans.time_buckets import Cells, TimeBuckets

BUDGET = Budget(0.01, 30 * DAY)
SEEDS = st.integers(0, 2**32)


def stats_of(values, binary):
    n = len(values)
    zeros = np.zeros(n)
    points = sufficient_statistics.Points(
        zeros.astype(int), zeros, zeros, np.ones(n), np.asarray(values, float), zeros > 0
    )
    return sufficient_statistics.accumulate(points, points.accumulator, 1, binary)


@pytest.mark.parametrize("binary", [True, False])
def test_140_ones_in_2000_give_the_worked_bound(binary):
    counted = stats_of([1] * 140 + [0] * 1860, binary)
    share = np.array([-20 + np.log(sufficient_statistics.GRID_SIZE)])
    assert [e_values.confidence_bound(counted, share, side)[0] for side in (-1, 1)] == pytest.approx(
        [0.039305, 0.112477], abs=5e-7
    )


def test_a_steady_value_gets_tighter_bounds_than_a_coin_with_its_mean():
    share = np.array([-10.0])
    steady, coin = stats_of([0.5] * 1000, False), stats_of([0, 1] * 500, False)
    assert (
        0.5
        < e_values.confidence_bound(steady, share, 1)[0]
        < 0.52
        < e_values.confidence_bound(coin, share, 1)[0]
    )


@given(st.floats(1, 3000 * DAY), st.floats(0, 2e9))
def test_the_window_reaches_back_over_three_quarters_and_no_further_than_all(window, now):
    reach = now - Spans(window, BUDGET, 1).oldest(now)
    assert 0.75 * window - 1e-6 <= reach <= window + 1e-6


@given(SEEDS)
def test_merging_old_buckets_loses_nothing_that_a_live_span_needs(seed):
    rng = np.random.default_rng(seed)
    spans = Spans(float(rng.choice([60, 3600, 7 * DAY])), BUDGET, 1)
    time_buckets, times = TimeBuckets(spans, 1), 1e9 + np.cumsum(rng.exponential(spans.window / 100, 400))
    for part in np.array_split(spans.bucket(times), 8):
        time_buckets.add(Cells(np.zeros(len(part), int), part, part, np.ones((len(part), 1))))
        time_buckets.settle(
            time_buckets.take_new(np.inf), lambda accumulators: np.full(len(accumulators), -np.inf)
        )
    starts = spans.starts(spans.bucket(times[-1:]))[0]
    starts = starts[starts >= spans.oldest(times[-1])]
    totals = time_buckets.totals(np.zeros(len(starts), int), starts)[:, 0]
    assert totals.tolist() == [(times >= start).sum() for start in starts]
    assert len(time_buckets.kept(np.array([0])).accumulator) <= len(starts) + 1


@given(SEEDS)
def test_a_span_holds_exactly_the_cells_that_had_arrived_however_late(seed):
    rng = np.random.default_rng(seed)
    accumulator, bucket = rng.integers(0, 3, 200), rng.integers(0, 50, 200) * 16.0
    tick = bucket + 16 * rng.integers(0, 30, 200) * (rng.random(200) < 0.5)
    value = rng.integers(-3, 9, 200).astype(float)
    time_buckets = TimeBuckets(Spans(DAY, BUDGET, 1), 1)
    time_buckets.add(Cells(accumulator, bucket, tick, value[:, None]))
    span_sums = SpanSums(time_buckets.kept(accumulator), time_buckets.take_new(np.inf))
    starts = rng.integers(0, 50, (200, 4)) * 16.0
    expected = [
        [value[(accumulator == one) & (tick <= at) & (bucket >= start)].sum() for start in row]
        for one, at, row in zip(accumulator, tick, starts, strict=True)
    ]
    assert span_sums.sums(accumulator, tick, starts)[..., 0].tolist() == expected


@given(SEEDS, st.booleans())
def test_the_cusum_bounds_every_span_and_is_exact_once_the_late_cells_have_arrived(seed, shared_buckets):
    rng = np.random.default_rng(seed)
    accumulator, bucket = np.sort(rng.integers(0, 3, 90)), rng.choice(90, 90, shared_buckets) * 16.0
    tick = bucket + 16 * rng.integers(0, 9, 90) * (rng.random(90) < 0.5)
    value, since = rng.integers(-9, 8, 90).astype(float), rng.integers(0, 20, 3) * 16.0
    time_buckets = TimeBuckets(Spans(DAY, BUDGET, 1), 1)
    time_buckets.add(Cells(accumulator, bucket, tick, value[:, None]))
    span_sums = SpanSums(time_buckets.kept(accumulator), time_buckets.take_new(np.inf))
    starts = np.maximum(np.arange(91) * 16.0, since[accumulator, None])

    def slack_at(ticks):
        best = span_sums.sums(accumulator, ticks, starts)[..., 0].max(axis=1)
        return span_sums.cusum_at(accumulator, ticks, since, lambda _, sums: sums.T.copy()) - best

    assert slack_at(tick).min() >= 0
    # Where cells share a bucket, the bound also covers a start between them.
    assert shared_buckets or not slack_at(np.full(90, tick.max())).any()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=1))
def test_a_reflected_sum_is_the_recursion_in_each_run(rows):
    runs, steps = np.array(sorted(rows, key=lambda row: row[0])).T
    starts, level, expected = run_starts(runs), 0, []
    for start, step in zip(starts, steps, strict=True):
        expected.append(level := max(0, level * (not start) + step))
    assert reflected_sum(steps.astype(float), starts).tolist() == expected


@given(SEEDS)
def test_a_mixed_span_is_the_average_over_its_starts_after_merging_and_with_late_cells(seed):
    rng, spans = np.random.default_rng(seed), MixedStarts(4000, BUDGET, 1)
    time_buckets, accumulator = TimeBuckets(spans, 1, moments=True), np.zeros(100, int)
    bucket, value = 2.0**30 + np.sort(rng.integers(0, 240, 400)) * 16, rng.random(400)
    rng.shuffle(bucket[200:])
    for start in range(0, 400, 100):
        part = slice(start, start + 100)
        time_buckets.add(Cells(accumulator, bucket[part], start + np.arange(100.0), value[part, None]))
        new = time_buckets.take_new(np.inf)
        if start < 300:
            time_buckets.settle(new, lambda accumulators: np.full(len(accumulators), -np.inf))
    span_sums = SpanSums(time_buckets.kept(accumulator), new)
    mixture = StartTimeMixture(spans, span_sums, time_buckets.moments(accumulator))
    starts = spans.starts(bucket.max(keepdims=True))
    live = starts[0] >= spans.oldest(bucket.max())
    expected = [
        np.mean([value[bucket >= one].sum() for one in np.arange(start, start + width, 16)])
        for start, width in zip(starts[0, live], spans.widths(starts)[0, live], strict=True)
    ]
    assert mixture.sums(accumulator[:1], np.array([400.0]), starts)[0, live, 0] == pytest.approx(expected)


@pytest.mark.parametrize("window", [60, DAY, 7 * DAY, 400 * DAY])
@pytest.mark.parametrize("longest", [0, 365 * DAY])
def test_all_the_starts_that_a_period_can_test_share_no_more_than_the_budget(window, longest):
    spans, begin = MixedStarts(window, BUDGET, 1, longest), 1.7e9
    starts = spans.starts(spans.bucket(np.array([begin])), extended=True)
    shares = np.exp(spans.log_alphas(starts))[starts >= spans.furthest(begin)]
    later = shares[0] * np.ceil(BUDGET.period / spans.finest)
    assert 0.7 * BUDGET.chance < shares.sum() + later <= BUDGET.chance
    assert np.log(shares.sum()) <= spans.log_total


@pytest.mark.parametrize("window", [60, 3600, DAY])
@pytest.mark.parametrize("longest", [0, 20 * DAY])
@pytest.mark.parametrize("sides", [1, 2])
def test_unmixed_spans_that_a_period_can_test_share_no_more_than_the_budget(window, longest, sides):
    """Each start is charged the most alpha that it has at any bucket of the period."""
    budget = Budget(0.01, DAY / 2)
    spans = Spans(window, budget, sides, longest)
    newest = spans.bucket(np.arange(1.7e9, 1.7e9 + budget.period, spans.finest))
    starts = spans.starts(newest, extended=True)
    alphas = np.exp(spans.log_alphas(starts)) * (starts >= spans.furthest(newest)[:, None])
    distinct, index = np.unique(starts.ravel(), return_inverse=True)
    charged = np.zeros(len(distinct))
    np.maximum.at(charged, index, alphas.ravel())
    assert 0.5 * budget.chance < sides * charged.sum() <= budget.chance
    assert np.log(alphas.sum(axis=1).max()) <= spans.log_total
    windows = np.unique(spans.oldest(newest))
    assert sides * np.exp(spans.log_alpha(windows)).sum() <= budget.chance


def test_a_sample_without_times_splits_the_budget_between_its_sides():
    spans = SingleSpan(BUDGET, 2)
    assert np.exp(spans.log_alphas(spans.starts(np.zeros(1)))).tolist() == [
        [pytest.approx(BUDGET.chance / 2)]
    ]


def test_the_normal_deviate_and_relative_entropy_agree_with_scipy():
    log_tails, x = -np.geomspace(1.5, 600, 500), np.linspace(0, 1, 50)
    assert half_squared_deviate(log_tails) == pytest.approx(special.ndtri_exp(log_tails) ** 2 / 2, rel=1e-4)
    assert rel_entr(x, np.full(50, 0.3)) == pytest.approx(special.rel_entr(x, 0.3))


def test_logsumexp_and_expit_agree_with_scipy():
    logs = np.random.default_rng(0).normal(0, 100, (50, 7))
    logs[0] = logs[1, :3] = -np.inf
    assert logsumexp(logs) == pytest.approx(special.logsumexp(logs, axis=-1))
    assert expit(logs[2:]) == pytest.approx(special.expit(logs[2:]))
