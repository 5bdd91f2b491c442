"""History that reaches a series after newer events have."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, pipeline, ready, traffic
from tests.support.simulations import bursty

SOURCE = {
    "time": "ts",
    "fields": {"bad": "bool", "score": {"type": "number", "range": [0, 1]}, "g": "text", "user": "text"},
}
KINDS = [
    {"mean": "bad", "at_most": "5%"},
    {"mean": "score", "at_most": 0.05},
    {"mean": "bad", "at_most": "5%", "min_span": "30m"},
    {"mean": "bad", "at_most": "5%", "unit": "user"},
    {"quantile": {"of": "score", "q": 0.95}, "at_most": 0.5},
    {"gap": {"of": "bad", "across": "g"}, "at_most": 0.1},
]


def posted(rule, time, bad, posts):
    """The openings and closings. A post is the time of its arrival and its rows, and has a tick to itself."""
    live, news = pipeline(SOURCE, rule, live=True), []
    group = np.where(np.arange(len(time)) % 2, "a", "b")
    user = np.arange(len(time)).astype(str)
    bad = bad & (group == "a")
    for at, rows in posts:
        frame = ready(time[rows], bad=bad[rows], score=bad[rows], g=group[rows], user=user[rows]).frame
        live.take([Delivery("events", stamped(frame, "events", at), at)])
        news += live.tick(at + 15)
    return [one.event for one in news if isinstance(one, Transition) and one.event != "worse"]


@pytest.mark.slow
@pytest.mark.parametrize("rule", KINDS)
@pytest.mark.parametrize("pieces", [1, 12])
def test_a_bad_hour_in_yesterdays_file_opens_and_closes_beside_todays_traffic(rule, pieces):
    phases = (2 * HOUR, 0.02), (HOUR, 0.6), (21 * HOUR, 0.02), (20 * MINUTE, 0.02)
    time, bad = traffic(np.random.default_rng(0), *phases)
    history = np.array_split(np.flatnonzero(time < START + DAY), pieces)
    posts = [(time[-1] + 15 * n, rows) for n, rows in enumerate([time >= START + DAY, *history])]
    assert posted(rule, time, bad, posts) == ["opened", "closed"]


def test_a_healthy_live_sender_does_not_end_the_violation_of_a_late_one_at_once():
    rng = np.random.default_rng(0)
    late, live = traffic(rng, (6 * HOUR, 0.6)), traffic(rng, (12 * HOUR, 0.0))
    time, bad = (np.concatenate(parts) for parts in zip(late, live, strict=True))
    rows, now = np.arange(len(time)), START + 12 * HOUR
    posts = [(now, rows[len(late[0]) :]), (now + 15, rows[: len(late[0])])]
    assert posted(KINDS[0], time, bad, posts) == ["opened"]


@pytest.mark.slow
@pytest.mark.parametrize("rule", KINDS)
@pytest.mark.parametrize(("rate", "news"), [(0.8, ["opened"]), (0.05, [])])
def test_a_bad_hour_of_backfill_is_not_drowned_by_the_day_that_came_before_it(rule, rate, news):
    time, bad = traffic(np.random.default_rng(0), (HOUR, rate), (DAY, 0.01), per_minute=30)
    posts = [(time[-1], time >= START + HOUR), (time[-1] + 15, time < START + HOUR)]
    assert posted(rule, time, bad, posts) == news


def test_a_backfill_shorter_than_min_span_opens_nothing():
    time, bad = traffic(np.random.default_rng(0), (10 * MINUTE, 1.0), (DAY, 0.0), per_minute=30)
    late = time < START + 10 * MINUTE
    assert not posted(KINDS[2], time, bad, [(time[-1], ~late), (time[-1] + 15, late)])


@pytest.mark.slow
@pytest.mark.parametrize("sort", [bursty.independent, bursty.conversations(0.3), bursty.daily(0.5)])
def test_healthy_mornings_that_arrive_after_their_evenings_open_nothing(sort):
    for seed in range(3):
        n, bad = sort(np.random.default_rng(seed), bursty.rates((12, 0.018)), 20)
        live, minute = pipeline(bursty.SOURCE, bursty.RATE, live=True), np.arange(len(n))
        history = [(8, minute < 8 * 1440)]
        halves = [(day + 1, minute // 720 == 2 * day + half) for day in range(8, 12) for half in (1, 0)]
        for number, (day, some) in enumerate(history + halves):
            at = START + day * DAY + 15 * number
            frame = bursty.rows(n * some, bad * some).frame
            live.take([Delivery("events", stamped(frame, "events", at), at)])
            news = [one for one in live.tick(at + 15) if isinstance(one, Transition)]
            assert not (number and [one for one in news if one.event == "opened"])


AGAINST_BASELINE = [
    {"mean": "bad", "at_most": "5%", "compared_with": {"ago": "1d"}},
    {"mean": "bad", "at_most": "5%", "compared_with": "previous_version"},
    {"quantile": {"of": "x", "q": 0.5}, "at_most": 0.5, "compared_with": {"ago": "1d"}},
    {"agreement": {"proxy": "p", "truth": "truth"}, "at_least": -0.1, "compared_with": {"ago": "1d"}},
]


@pytest.mark.slow
@pytest.mark.parametrize("rule", AGAINST_BASELINE, ids=str)
@pytest.mark.parametrize(("also_in_baseline", "news"), [(False, ["opened"]), (True, [])])
def test_backfilled_hours_are_compared_with_the_same_hours_of_their_baseline(rule, also_in_baseline, news):
    rng, time = np.random.default_rng(0), START + np.arange(0, 2 * DAY, 2.0)
    hour, by_version = (time - START) // HOUR, rule["compared_with"] == "previous_version"
    model = np.where(by_version & (np.arange(len(time)) % 2 == 0), "v1", "v2")
    late = (hour == 38) | (hour == 39)
    daily = (1 + np.cos(2 * np.pi * (time - START - 15 * HOUR) / DAY)) / 2
    harm = daily if also_in_baseline else 1.0 * (late & (model == "v2"))
    truth, noise = rng.random(len(time)) < 0.5, rng.normal(size=len(time)) / 4
    columns = {"model": model, "truth": truth, "bad": rng.random(len(time)) < 0.1 + 0.8 * harm}
    columns |= {"x": noise + 2 * harm, "p": noise + truth * (0.5 - harm)}
    fields = {"model": "text", "truth": "bool", "bad": "bool", "x": "number", "p": "number"}
    live = pipeline({"time": "ts", "version": "model", "fields": fields}, rule, live=True, every=600.0)
    for at, rows in ((time[-1], ~late), (time[-1] + 600, late)):
        frame = ready(time[rows], **{name: values[rows] for name, values in columns.items()}).frame
        live.take([Delivery("events", stamped(frame, "events", at), at)])
        found = [one.event for one in live.tick(at + 600) if isinstance(one, Transition)]
    assert [event for event in found if event != "worse"] == news
