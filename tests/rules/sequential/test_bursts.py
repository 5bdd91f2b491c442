"""The burst allowance, through the real engine. The benchmark `bursts` has the same over more runs."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import TIME
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.proof_doubts import Doubt
from tests.support.engine import START, pipeline, play, ready
from tests.support.simulations import flights
from tests.support.simulations.bursty import (
    MINUTES_A_DAY,
    RATE,
    SOURCE,
    burst_notices,
    conversations,
    daily,
    days_of_incidents,
    independent,
    rates,
    replayed,
    rows,
    wander,
)

SORTS = {
    "mild conversations": conversations(0.1),
    "strong conversations": conversations(0.3),
    "a daily swing": daily(0.5),
    "wander": wander(0.25),
}


def made(generate, seed, *phases):
    return generate(np.random.default_rng(seed), rates(*phases), 20)


def after(day, played):
    return [one - day for one in days_of_incidents(played) if one > day]


def with_clumps(days, last):
    """1% of events are bad, and twice a day 40 fail in a row. The last hour ends in a clump of this size."""
    n, bad = made(independent, 0, (days, 0.01))
    for start in range(300, len(n) - 60, 720):
        bad[start : start + 4] = 10
    bad[len(bad) - last // 10 :] = 10
    return n, bad


@pytest.mark.slow
def test_healthy_bursty_months_open_next_to_no_incident_where_the_plain_proof_opens_one_in_most():
    """At 2% of months, three of 24 would come about once in a hundred seeds; at 20%, nearly always."""
    months = [made(generate, seed, (37, 0.018)) for generate in SORTS.values() for seed in range(6)]
    assert sum(bool(after(7, replayed(*month))) for month in months) <= 2
    assert all(replayed(*month, bursts="violate").incidents() for month in months[::6])


@pytest.mark.slow
@pytest.mark.parametrize("sort", SORTS)
def test_a_jump_is_caught_within_hours_and_a_mild_lasting_breach_within_two_weeks(sort):
    jumps = [after(7, replayed(*made(SORTS[sort], seed, (7, 0.015), (1, 0.1)))) for seed in range(3)]
    assert all(jumps) and np.mean([days[0] for days in jumps]) < 0.3
    assert after(7, replayed(*made(SORTS[sort], 3, (7, 0.015), (14, 0.025))))


@pytest.mark.slow
@pytest.mark.parametrize(
    "phases",
    [[(7, 0.015), (0.3, 0.05)], [(7.7, 0.01), (2, 0.025)]],
    ids=["a jump", "a mild rise that begins on a day within the limit"],
)
def test_independent_events_are_caught_at_the_same_tick_as_by_the_plain_proof(phases):
    runs = [made(independent, seed, *phases) for seed in range(10)]
    same = [
        days_of_incidents(replayed(*run)) == days_of_incidents(replayed(*run, bursts="violate"))
        for run in runs
    ]
    assert sum(same) >= 9


@pytest.mark.parametrize(
    "past",
    [
        [(9, 0.015), (1, 0.06), (4, 0.015)],
        [(2.9, 0.015), (0.25, 0.1), (10.85, 0.015)],
        [(9, 0.005), (5, 0.015)],
    ],
    ids=["an incident", "an incident in the cold start", "a change of level"],
)
def test_an_incident_or_a_new_level_does_not_teach_the_allowance_to_hide_a_jump(past):
    """The usual delay is half an hour."""
    delays = [after(14, replayed(*made(independent, seed, *past, (0.3, 0.06))))[0] for seed in range(6)]
    assert np.mean(delays) * DAY < HOUR


def test_an_incident_that_comes_back_every_third_day_is_opened_each_time():
    phases = [(8, 0.005), *[(0.05, 0.1), (2.95, 0.005)] * 6]
    assert len(after(7, replayed(*made(independent, 0, *phases)))) == 6


@pytest.mark.slow
def test_real_flights_open_few_incidents_and_a_lasting_jump_is_still_caught():
    assert len(flights.replayed().incidents()) <= 3
    assert len(flights.replayed(bursts="violate").incidents()) >= 15
    assert max(flights.days_to_catch_a_jump(day) for day in (20, 75.5, 130.2, 165.7)) <= 4


@pytest.mark.slow
def test_a_usual_burst_is_undecided_and_says_by_how_many_events():
    played = replayed(*with_clumps(10, last=40))
    (status,) = played.status()
    burst = status.details["burst"]
    assert status.verdict == "undecided" and not after(7, played) and not burst_notices(played)
    assert 30 <= burst["excess"] <= 45 < burst["allowance"]
    assert f"more than {burst['allowance']}" in status.details["summary"]
    assert "needs" not in status.details
    assert replayed(*with_clumps(10, last=40), bursts="violate").status()[0].verdict == "violated"
    assert replayed(*with_clumps(10, last=0)).status()[0].verdict == "holds"


def test_a_burst_twice_the_largest_sends_one_notice_with_the_figure_and_the_limit():
    n, bad = made(conversations(0.3), 0, (10, 0.01))
    calm = replayed(n, bad)
    bad[-60:] = n[-60:] // 8
    played = replayed(n, bad)
    (notice,) = (one for one in burst_notices(played) if one.at > START + 10 * DAY - HOUR)
    assert "% over the last" in notice.message and "the limit is at most 2%" in notice.message
    assert days_of_incidents(played) == days_of_incidents(calm)
    assert not [
        one for one in played.news if getattr(one, "cause", "") == "drift" and one.at > START + 3 * DAY
    ]


@pytest.mark.slow
def test_bounds_widen_to_cover_a_rate_that_comes_in_clumps():
    def bounds(seed, **keys):
        rng = np.random.default_rng(seed)
        bad = 20 * (rng.random(8 * 288) < 0.015).repeat(5)
        (status,) = replayed(np.full(len(bad), 20), bad, at_most=0.9, **keys).status()
        return status.lower <= 0.015 <= status.upper

    assert all(bounds(seed) for seed in range(20))
    assert sum(bounds(seed, bursts="violate") for seed in range(20)) < 15


@pytest.mark.parametrize(
    ("days", "keys", "asks"),
    [
        (0, {}, True),
        (6.5, {}, True),
        (7, {}, False),
        (0, {"min_span": "1h"}, True),
        (0, {"min_span": "1d"}, False),
        (0, {"bursts": "violate"}, False),
    ],
)
def test_a_proof_asks_before_it_kills_until_seven_days_are_learnt(days, keys, asks):
    (incident,) = replayed(*made(independent, 0, (days, 0.01), (1.2, 0.3)), **keys).incidents()
    assert incident.doubts == ({Doubt.COLD_START} if asks else set())
    assert not incident.as_json()["tainted"]


def test_a_false_incident_of_the_cold_start_closes_once_such_bursts_are_known_to_be_usual():
    played = replayed(*made(daily(0.8), 0, (12, 0.0195)))
    assert played.incidents() and not any(incident.open for incident in played.incidents())
    assert any("usual" in incident.closed_why for incident in played.incidents())


def together(*batches):
    return Batch(pa.concat_tables([batch.frame for batch in batches]).sort_by(TIME))


@pytest.mark.slow
@pytest.mark.parametrize("window", ["7d", "1h"])
def test_a_new_version_borrows_its_siblings_bursts_and_days_also_after_they_retire(window):
    def incidents(last):
        events = together(
            rows(*with_clumps(9, 0), model="v1"), rows(*with_clumps(0.2, last), START + 9.2 * DAY, model="v2")
        )
        played = play(SOURCE | {"version": "model"}, RATE | {"window": window}, events, every=MINUTE)
        return [incident for incident in played.incidents() if incident.slice["model"] == "v2"]

    assert not incidents(40)
    (incident,) = incidents(600)
    assert not incident.doubts


def test_a_steady_slice_is_not_slowed_by_a_bursty_sibling():
    steady, clumped = made(independent, 1, (9.97, 0.01), (0.03, 0.1)), with_clumps(10, 0)
    events = together(rows(*steady, group="steady"), rows(*clumped, group="clumped"))
    played = play(SOURCE, RATE | {"by": "group"}, events, every=MINUTE)
    assert [one.slice["group"] for one in played.incidents() if one.opened_at > START + 7 * DAY] == ["steady"]


FIELDS = {"bad": "bool", "g": "text", "user": "text", "ms": "number", "proxy": "number"}
FIELDS |= {"score": {"type": "number", "range": [0, 1]}, "judge": {"type": "number", "range": [0, 1]}}
KINDS = {
    "a lower limit": {"mean": "not bad", "at_least": 0.9},
    "a number": {"mean": "score", "at_most": 0.26},
    "unit": {"mean": "bad", "at_most": 0.1, "unit": "user"},
    "quantile": {"quantile": {"of": "ms", "q": 0.9}, "at_most": 500},
    "gap": {"gap": {"of": "bad", "across": "g"}, "at_most": 0.1},
    "a baseline": {"gap": {"of": "bad", "across": "g", "baseline": "a"}, "at_most": 0.1},
    "divergence": {"divergence": {"proxy": "judge", "truth": "bad"}, "at_most": 0.1},
    "agreement": {"agreement": {"proxy": "proxy", "truth": "score"}, "at_least": 0.9},
}


def outages(kind, days, broken_days=0.0):
    """For 40 minutes twice a day, and then for good, events are bad; in a gap, only those of one group."""
    rng, minute = np.random.default_rng(0), np.arange(0, (days + broken_days) * MINUTES_A_DAY, 0.25)
    group = rng.choice(["a", "b"], len(minute))
    affected = ((minute % 720 < 40) & (minute > 720)) | (minute > days * MINUTES_A_DAY)
    if "gap" in KINDS[kind]:
        affected &= group == "b"
    bad = rng.random(len(minute)) < np.where(affected, 0.9, 0.02)
    score = np.where(bad, 0.8, 0.2) + rng.uniform(-0.1, 0.1, len(bad))
    columns = {"ms": np.where(bad, 900, 100), "judge": np.zeros(len(bad)), "g": group.tolist()}
    columns |= {
        "proxy": np.where(bad, rng.random(len(bad)) * 0.3, score),
        "user": minute.astype(str).tolist(),
    }
    return ready(START + minute * MINUTE, bad=bad, score=score, **columns)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_tolerates_its_usual_outages_and_catches_a_lasting_one(kind):
    source, events = {"time": "ts", "fields": FIELDS}, outages(kind, 10.3, broken_days=0.5)
    (day,) = after(7, play(source, KINDS[kind], events, every=MINUTE))
    assert 3.3 < day < 3.8
    strict = play(source, KINDS[kind] | {"bursts": "violate"}, events, every=MINUTE, until=START + 10.3 * DAY)
    assert after(7, strict)


@pytest.mark.slow
def test_results_do_not_depend_on_batches_or_on_restarts():
    old, new = (
        made(conversations(0.3), 1, (4, 0.018), (0.3, 0.2), (5, 0.018)),
        made(conversations(0.3), 2, (2, 0.05)),
    )
    events = together(rows(*old, model="v1"), rows(*new, START + 7 * DAY, model="v2"))
    source = SOURCE | {"version": "model"}
    whole, cut = (play(source, RATE, events, every=MINUTE, size=size) for size in (10**6, 777))

    def story(news):
        changes = ((one.event, one.at, getattr(one, "message", None) or one.incident.key) for one in news)
        return sorted(change for change in changes if "no usable" not in change[2])

    assert story(whole.news) == story(cut.news)
    assert {incident.slice["model"] for incident in whole.incidents()} == {"v1", "v2"}
    saved, news, frame = {}, [], stamped(events.frame, "events", None)
    times = frame[TIME].to_numpy()
    for now in np.arange(START + 7 * HOUR, whole.end + 7 * HOUR, 7 * HOUR).clip(max=whole.end):
        restarted = pipeline(source, RATE, every=MINUTE)
        restarted.load(dict(saved), now)
        due, times = frame.slice(len(frame) - len(times), (times < now).sum()), times[times >= now]
        restarted.take([Delivery("events", due, now)])
        news += restarted.tick(now)
        saved = {name: blob for name, blob in (saved | restarted.dump()).items() if blob is not None}
    assert story(news) == story(whole.news)


@pytest.mark.slow
def test_what_is_learnt_stays_bounded():
    def size(days):
        parts = replayed(*made(daily(0.5), 0, (days, 0.01))).pipeline.dump()
        return sum(len(blob) for name, blob in parts.items() if blob and "/bursts/all/days" in name)

    assert size(10) < size(50) == size(120) < 10_000
