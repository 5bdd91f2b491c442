import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, pipeline, play, ready

SOURCE = {"time": "t", "fields": {"x": "number"}}
STEPPED = {"step": "step", "fields": {"x": "number"}}
GAUGE = {"value": "x", "at_most": 1}


def feed(live, time, x, now):
    live.take([Delivery("events", stamped(ready(time, x=x).frame, "events", now), now)])
    return live.tick(now)


@pytest.mark.parametrize(
    ("a", "b", "verdict", "penalty"),
    [(0.58, 0.42, "violated", 0.09), (0.53, 0.47, "holds", 0), (0.55, 0.45, "holds", 0)],
)
def test_a_soft_limit_on_exposure_has_a_penalty(a, b, verdict, penalty):
    rule = {"value": "abs(a - b)", "at_most": 0.10, "weight": 1.5}
    (status,) = play({"fields": {"a": "number", "b": "number"}}, rule, [{"a": a, "b": b}]).status()
    assert (status.verdict, status.details["penalty"]) == (verdict, pytest.approx(penalty))


def test_for_opens_and_closes_at_ticks_without_rows():
    events = ready(START + np.array([0, 100, 200, 1000, 3000]), x=[2, 0, 2, 0, 0])
    (incident,) = play(SOURCE, GAUGE | {"for": "5m"}, events).incidents()
    assert (incident.opened_at, incident.closed_at) == (START + 510, START + 1305)


def test_a_reading_that_has_gone_stale_opens_nothing():
    events = ready([START], x=[2])
    assert not play(
        SOURCE | {"stale_after": "1m"}, GAUGE | {"for": "5m"}, events, until=START + 900
    ).incidents()


def test_a_nan_as_the_latest_reading_ends_holds_and_is_counted():
    (status,) = play(SOURCE, GAUGE, ready(START + np.arange(2), x=[0.5, np.nan])).status()
    assert (status.verdict, status.estimate, status.details["unusable"]) == ("undecided", 0.5, 1)


def test_a_row_that_lacks_the_metric_is_no_reading():
    (status,) = play(STEPPED, GAUGE, [{"step": 1, "x": 0.5}, {"step": 2}]).status()
    assert (status.verdict, status.details["step"]) == ("holds", 1)
    assert "unusable" not in status.details


@pytest.mark.parametrize(("x", "verdict"), [(np.inf, "violated"), (-np.inf, "no_data"), (np.nan, "no_data")])
def test_an_infinite_reading_can_violate_and_never_holds(x, verdict):
    (status,) = play(SOURCE, GAUGE, ready([START], x=[x])).status()
    assert (status.verdict, status.estimate) == (verdict, None)


def test_steps_are_judged_one_by_one_and_a_sample_only_once():
    events = {"step": [1, 2, 3], "x": [0, 2, 0]}
    (incident,) = play(STEPPED, GAUGE, events).incidents()
    assert (incident.opened_step, incident.open) == (2, False)
    assert not play({"fields": {"x": "number"}}, GAUGE, events).incidents()


def test_a_step_that_goes_back_is_a_resumed_run_but_a_shuffled_export_is_sorted():
    assert play(STEPPED, GAUGE, {"step": [1, 2, 3, 2], "x": [0, 0, 2, 0]}).status()[0].verdict == "holds"
    steps = np.random.default_rng(0).permutation(50)
    (incident,) = play(STEPPED, GAUGE, {"step": steps, "x": steps / 40}, size=7).incidents()
    assert (incident.opened_step, incident.open) == (41, True)


def test_a_late_old_reading_does_not_replace_a_newer_one():
    live = pipeline(SOURCE, GAUGE, live=True)
    feed(live, [START + 10], [0], START + 15)
    assert feed(live, [START + 5], [2], START + 30) == []


def test_once_resolved_only_a_new_reading_opens_it_again():
    live = pipeline(SOURCE, GAUGE, live=True)
    (opened,) = feed(live, [START], [2], START + 15)
    live.resolve(opened.incident.key, START + 15, "accepted")
    assert feed(live, [START + 20], [np.nan], START + 30) == []
    assert [news.event for news in feed(live, [START + 40], [2], START + 45)] == ["opened"]


def test_a_lowered_limit_is_judged_without_a_new_reading():
    before, after = pipeline(SOURCE, GAUGE, live=True), pipeline(SOURCE, GAUGE | {"at_most": 0.1}, live=True)
    feed(before, [START], [0.5], START + 15)
    after.load(before.dump(), START + 50)
    assert [(news.event, news.at) for news in after.tick(START + 60)] == [("opened", START + 60)]


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.integers(0, 600), st.sampled_from([0, 2, np.nan]), min_size=1, max_size=20),
    st.sampled_from([{}, {"for": "50s"}]),
)
def test_a_daemon_that_restarts_at_every_tick_agrees_with_a_replay(readings, hold):
    time, x = np.array(sorted(readings.items())).T
    source, time, saved, news = SOURCE | {"stale_after": "40s"}, START + time, {}, []
    for now in (START + np.arange(15, 706, 15)).tolist():
        live = pipeline(source, GAUGE | hold, live=True)
        live.load(saved, now)
        due = (time >= now - 15) & (time < now)
        news += feed(live, time[due], x[due], now)
        saved = {name: blob for name, blob in (saved | live.dump()).items() if blob is not None}
    played = play(source, GAUGE | hold, ready(time, x=x), until=START + 705)
    assert [n for n in news if isinstance(n, Transition)] == [
        n for n in played.news if isinstance(n, Transition)
    ]
