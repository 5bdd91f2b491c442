import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START, pipeline, play, ready

SOURCE = {"time": "t", "fields": {"kwh": "number"}, "retire_after": "1y"}
BUDGET = {"total": "kwh", "at_most": 700}


def run(kilowatts, hours):
    minutes = np.arange(1, hours * 60 + 1)
    return ready(START + 60 * minutes, kwh=np.full(len(minutes), kilowatts / 60))


def feed(live, time, kwh, now):
    live.take([Delivery("events", stamped(ready(time, kwh=kwh).frame, "events", now), now)])
    return live.tick(now)


@pytest.mark.parametrize("hours", [1, 5, 16])
def test_a_run_drawing_42_kw_is_forecast_to_run_out_after_16_hours_40(hours):
    (status,) = play(SOURCE, BUDGET, run(42, hours)).status()
    assert status.verdict == "holds"
    assert status.details["runs_out_at"] == "2026-01-01T16:40:00Z"
    assert status.details["per_hour"] == pytest.approx(42)


def test_after_18_hours_it_is_violated_from_the_first_row_past_the_budget():
    played = play(SOURCE, BUDGET, run(42, 18))
    (status,) = played.status()
    assert (status.verdict, status.estimate) == ("violated", pytest.approx(756))
    assert status.details["penalty"] == pytest.approx(56)
    assert [incident.opened_at for incident in played.incidents()] == [START + 16 * HOUR + 41 * 60 + 15]


def test_at_36_kw_it_holds():
    (status,) = play(SOURCE, BUDGET, run(36, 18)).status()
    assert (status.verdict, status.estimate) == ("holds", pytest.approx(648))


def test_steady_daily_spending_that_just_fits_neither_violates_nor_is_forecast_to():
    days = ready(START + DAY * np.arange(100), kwh=np.full(100, 23.0))
    played = play(SOURCE, BUDGET | {"window": "30d"}, days)
    (status,) = played.status()
    assert not played.incidents()
    assert (status.estimate, status.since, status.details["runs_out_at"]) == (690, START + 70 * DAY, None)


def test_it_closes_with_the_first_row_that_finds_it_5_percent_inside():
    events = ready(START + HOUR * np.array([0, 1, 2, 24.5, 25.5]), kwh=[30, 30, 650, 0, 0])
    (incident,) = play(SOURCE, BUDGET | {"window": "1d"}, events).incidents()
    assert (incident.opened_at, incident.closed_at) == (START + 2 * HOUR + 15, START + 25.5 * HOUR + 15)


def test_a_dead_feed_never_closes_it_even_across_a_restart():
    before, after = (pipeline(SOURCE, BUDGET | {"window": "5m"}, live=True) for _ in range(2))
    feed(before, [START], [800], START + 15)
    assert before.tick(START + 600) == []
    after.load({name: blob for name, blob in before.dump().items() if blob is not None}, START + DAY)
    after.tick(START + DAY)
    (status,) = after.status(START + DAY)
    assert (status.verdict, status.details["stale"]) == ("violated", True)
    assert "new row" in status.details["summary"]


@pytest.mark.parametrize("amount", [np.nan, -1e6])
def test_amounts_that_cannot_be_trusted_never_close_it(amount):
    source = SOURCE | {"fields": {"kwh": {"type": "number", "range": [0, 1000]}}}
    events = ready(START + HOUR * np.array([0, 23, 25]), kwh=[800, amount, 1])
    (incident,) = play(source, BUDGET | {"window": "1d"}, events).incidents()
    assert incident.open


def test_a_floor_never_kills_without_a_person_since_silence_breaks_it():
    floor, budget = pipeline(SOURCE, {"total": "kwh", "at_least": 1}, BUDGET).evaluators.values()
    assert "approval" in floor.constraint.why_no_automatic_kill()
    assert budget.constraint.why_no_automatic_kill() is None


@pytest.mark.parametrize("amount", [np.nan, np.inf, 1e308])
def test_an_unusable_amount_blocks_holds(amount):
    (status,) = play(SOURCE, BUDGET, ready(START + np.arange(2), kwh=[1, amount])).status()
    assert (status.verdict, status.estimate, status.details["unusable"]) == ("undecided", 1, 1)


def test_one_slices_huge_amount_costs_another_no_precision():
    source = SOURCE | {"fields": {"kwh": "number", "site": "text"}}
    events = ready(START + 60 * np.arange(3), kwh=[1e30, 700, 0.5], site=["a", "b", "b"])
    incidents = play(source, BUDGET | {"by": "site"}, events).incidents()
    assert [incident.estimate for incident in incidents] == [1e30, 700.5]


def test_too_little_is_a_violation_only_once_a_whole_window_has_passed():
    floor = {"total": "kwh", "at_least": 100, "window": "1h"}
    events = ready([START + 7], kwh=[5])
    assert play(SOURCE, floor, events).status()[0].verdict == "undecided"
    (incident,) = play(SOURCE, floor, events, until=START + DAY).incidents()
    assert incident.opened_at == START + HOUR + 15


def test_with_steps_the_incident_names_the_step_that_crossed_the_budget():
    source = {"step": "step", "fields": {"epsilon": "number"}}
    events = {"step": np.arange(1, 21), "epsilon": np.full(20, 0.1)}
    (incident,) = play(source, {"total": "epsilon", "at_most": 1}, events).incidents()
    assert incident.opened_step == 11


def test_once_resolved_only_new_spending_opens_it_again():
    live = pipeline(SOURCE, BUDGET, live=True)
    (opened,) = feed(live, [START], [800], START + 15)
    live.resolve(opened.incident.key, START + 15, "accepted")
    assert feed(live, [START + 20], [0], START + 30) == []
    assert live.status(START + 30)[0].verdict == "undecided"
    assert [news.event for news in feed(live, [START + 40], [1], START + 45)] == ["opened"]


def test_a_lowered_limit_is_judged_without_new_rows():
    before, after = (
        pipeline(SOURCE, BUDGET, live=True),
        pipeline(SOURCE, BUDGET | {"at_most": 100}, live=True),
    )
    feed(before, [START], [500], START + 15)
    after.load(before.dump(), START + 20)
    assert [(news.event, news.at) for news in after.tick(START + 30)] == [("opened", START + 30)]


def test_a_coarse_grain_never_understates_spending():
    rng = np.random.default_rng(0)
    time, amounts = START + np.sort(rng.uniform(0, 3 * DAY, 5000)), rng.normal(1, 2, 5000)
    source = SOURCE | {"fields": {"kwh": "number", "site": "text"}}
    coarse = BUDGET | {"by": "site", "max_slices": 100_000, "window": "1d"}
    for count in range(3000, 5000, 250):
        played = play(source, coarse, ready(time[:count], kwh=amounts[:count], site=["a"] * count))
        exact = amounts[:count][time[:count] >= played.end - DAY].sum()
        assert exact - 1e-6 <= played.status()[0].estimate < exact * 1.04


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 1500), st.integers(-3, 9)), min_size=1, max_size=25), st.integers(1, 25)
)
def test_incidents_are_those_of_a_sum_worked_out_at_every_tick(rows, size):
    time, amounts = np.array(sorted(rows), float).T
    expected, is_open = [], False
    for tick in range(15, 2001, 15):
        total = amounts[(time < tick) & (time >= tick - 300)].sum()
        heard = ((time < tick) & (time >= tick - 15)).any()
        if (total <= 9.5 and heard) if is_open else (total > 10):
            is_open = not is_open
            expected.append(START + tick)
    budget = {"total": "kwh", "at_most": 10, "window": "5m"}
    played = play(SOURCE, budget, ready(START + time, kwh=amounts), size=size, until=START + 1995)
    assert [news.at for news in played.news] == expected


def test_a_restated_row_replaces_its_amount():
    source = SOURCE | {"id": "id", "on_repeat": "replace"}
    events = [{"id": 1, "t": START, "kwh": 650}, {"id": 1, "t": START + 600, "kwh": 100}]
    played = play(source, BUDGET, events)
    assert (played.incidents(), played.status()[0].estimate, played.status()[0].n) == ([], 100, 1)


def test_it_sums_a_counters_increments_and_refuses_a_gauge():
    source = {"type": "scrape", "url": "http://127.0.0.1:1/metrics", "counters": {"kwh": "energy_total"}}
    live = pipeline(source, BUDGET, live=True)
    assert [news.incident.estimate for news in feed(live, [START, START + 1], [400, 400], START + 15)] == [
        800
    ]
    gauged = pipeline({"type": "scrape", "url": source["url"], "gauges": {"kwh": "power"}}).source
    (problem,) = live.evaluators["c0"].constraint.problems(gauged)
    assert "gauge" in problem.message
