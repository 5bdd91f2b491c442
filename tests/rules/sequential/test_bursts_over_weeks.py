"""The burst allowance when the traffic changes in size, or follows the week."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from rules.core.frame import TIME
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.proof_doubts import Doubt
from tests.support.engine import START, play
from tests.support.simulations.bursty import (
    MINUTES_A_DAY,
    RATE,
    SOURCE,
    burst_notices,
    daily,
    days_of_incidents,
    independent,
    rates,
    replayed,
    rows,
)


def evening_peaks(seed, *phases):
    """Phases of (days, events a minute, mean rate), under a daily swing of half the rate."""
    per_minute = rates(*((days, events) for days, events, _ in phases))
    means = rates(*((days, rate) for days, _, rate in phases))
    swing = 1 + 0.5 * np.sin(2 * np.pi * np.arange(len(means)) / MINUTES_A_DAY)
    return per_minute, np.random.default_rng(seed).binomial(per_minute, means * swing)


def weeks(seed, count, weekdays, weekend):
    return independent(np.random.default_rng(seed), rates(*[(5, weekdays), (2, weekend)] * count), 20)


@pytest.mark.slow
@pytest.mark.parametrize("growth", [20, 100])
def test_more_traffic_with_the_same_daily_peak_opens_no_incident(growth):
    played = replayed(*evening_peaks(0, (10, 100, 0.018), (4, 100 * growth, 0.018)))
    assert max(days_of_incidents(played), default=0) < 7


def test_a_regression_that_comes_with_more_traffic_is_caught_no_later():
    def delay(per_minute):
        played = replayed(*evening_peaks(0, (10, 100, 0.015), (1, per_minute, 0.06)))
        return days_of_incidents(played)[-1] - 10

    assert 0 < delay(2000) <= delay(100) + HOUR / DAY


def with_canary(rate):
    """A day of a version that gets one event in 5,000, after nine of a busy one."""
    rng = np.random.default_rng(0)
    busy = rows(*daily(0.5)(rng, rates((10, 0.015)), 10_000), model="v1")
    canary = rows(*independent(rng, rates((1, rate)), 2), START + 9 * DAY, model="v2")
    events = Batch(pa.concat_tables([busy.frame, canary.frame]).sort_by(TIME))
    played = play(SOURCE | {"version": "model"}, RATE, events, every=MINUTE)
    (status,) = (one for one in played.status() if one.slice["model"] == "v2")
    return status


@pytest.mark.slow
def test_a_small_version_is_not_hidden_by_the_bursts_of_a_busy_one():
    assert with_canary(0.15).verdict == "violated"
    assert with_canary(0).upper < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("start", [START, START + 12 * HOUR], ids=["at midnight", "at noon"])
def test_usual_weekends_open_no_incident_and_send_no_notice(start):
    for seed in range(2):
        played = replayed(*weeks(seed, 5, 0.014, 0.028), start)
        assert max(days_of_incidents(played, start)) < 7
        assert not [notice for notice in burst_notices(played) if notice.at > start + 8 * DAY]


def test_a_first_weekend_on_the_sixth_and_seventh_days_never_kills_by_itself():
    incidents = replayed(*weeks(0, 2, 0.014, 0.028)).incidents()
    assert incidents and all(incident.doubts == {Doubt.COLD_START} for incident in incidents)


@pytest.mark.slow
def test_a_breach_of_the_weekly_average_is_caught_though_weekdays_stay_within_the_limit():
    n, bad = np.concatenate([weeks(0, 3, 0.014, 0.028), weeks(1, 3, 0.018, 0.038)], axis=1)
    assert [day for day in days_of_incidents(replayed(n, bad)) if day > 21]


@pytest.mark.slow
def test_bad_days_that_come_and_go_are_not_learnt_as_normal_once_they_break_the_average():
    slowly_worse = [
        phase for peak in np.linspace(0.02, 0.06, 20) for phase in ((1, min(peak, 0.05)), (2, 0.015))
    ]
    played = replayed(*independent(np.random.default_rng(0), rates(*slowly_worse), 20))
    assert [day for day in days_of_incidents(played) if day > 14]
