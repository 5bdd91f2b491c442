import numpy as np
import pyarrow as pa
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.quantities import DAY, HOUR
from rules.evaluation.early_warning.online_multiplier import STEP
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.engine import START, pipeline, play, ready, traffic

SOURCE = {"time": "t", "fields": {"bad": "bool", "region": "text"}}
COUNTS = {"time": "t", "fields": {"bad": "number", "n": "number", "region": "text"}}
CAP = {"mean": "bad", "at_most": 0.02}
COUNTED = {"mean": {"count": "bad", "total": "n"}, "at_most": 0.02}


def drift(played):
    return [news for news in played.news if isinstance(news, HealthAlert) and news.cause == "drift"]


def counts(rng, *phases, every=600, each=200, slices=1):
    """Rows of counts, by default at 20 events a minute."""
    rates = np.concatenate([np.full(round(seconds / every) * slices, rate) for seconds, rate in phases])
    rows = np.arange(len(rates))
    region = pa.array(rows % slices).cast(pa.string())
    return ready(
        START + rows // slices * every,
        bad=rng.binomial(each, rates),
        n=np.full(len(rows), each),
        region=region,
    )


@pytest.mark.slow
def test_the_warning_takes_under_half_as_long_as_the_incident():
    rng, delays = np.random.default_rng(1), []
    for _ in range(30):
        time, bad = traffic(rng, (7 * DAY, 0.015), (DAY, 0.03))
        played = play(SOURCE, CAP, ready(time, bad=bad))
        (incident,) = played.incidents()
        warned = min([one.at for one in drift(played)], default=incident.opened_at)
        delays.append(np.array([warned, incident.opened_at]) - START - 7 * DAY)
    warning, incident = np.mean(delays, axis=0)
    assert 0 < warning < incident / 2


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "slices", "months"), [(0.015, 1, 150), (0.019, 1, 60), (0.015, 20, 40)])
def test_under_5_percent_of_healthy_months_see_a_warning(rate, slices, months):
    rng, rule = np.random.default_rng(2), COUNTED | ({"by": "region"} if slices > 1 else {})
    runs = (counts(rng, (30 * DAY, rate), slices=slices) for _ in range(months))
    assert sum(bool(drift(play(COUNTS, rule, events))) for events in runs) < 0.05 * months


def test_many_drifting_slices_give_one_notice_which_the_first_incident_ends():
    events = counts(np.random.default_rng(3), (3 * DAY, 0.01), (DAY, 0.03), slices=5)
    played = play(COUNTS, COUNTED | {"by": "region"}, events)
    opened, closed = drift(played)
    assert (opened.event, closed.event, closed.key) == ("opened", "closed", opened.key)
    assert "region=" in opened.message
    assert opened.at < closed.at == played.incidents()[0].opened_at
    assert all(incident.details["online_multiplier"]["drifting"] for incident in played.incidents())


def test_a_daily_wobble_is_one_warning_that_ends_after_a_calm_day():
    hour = np.arange(9 * 144) / 6
    peak = (hour % 24 >= 22) & (hour // 24 >= 3) & (hour // 24 < 6)
    events = ready(START + hour * HOUR, bad=np.where(peak, 5, 1), n=np.full(len(hour), 200))
    played = play(COUNTS, COUNTED, events)
    assert not played.incidents()
    assert [one.event for one in drift(played)] == ["opened", "closed"]
    assert drift(played)[1].at > START + 7 * DAY
    assert played.status()[0].details["online_multiplier"] == {
        "value": 0,
        "drifting": False,
        "side": "at_most",
    }


def test_the_value_is_the_same_from_events_as_from_their_counts():
    time, bad = traffic(np.random.default_rng(5), (HOUR, 0.1), per_minute=40)
    summed = ready(time[::10], bad=bad.reshape(-1, 10).sum(axis=1), n=np.full(len(time) // 10, 10))
    runs = play(SOURCE, CAP, ready(time, bad=bad)), play(COUNTS, COUNTED, summed)
    events, counted = (played.status()[0].details["online_multiplier"]["value"] for played in runs)
    assert events == pytest.approx(counted)
    assert events == pytest.approx(0.02 * (bad.sum() - 0.02 * len(bad)), abs=0.05)


def test_a_lower_limit_has_a_multiplier_too():
    time, bad = traffic(np.random.default_rng(6), (2 * DAY, 0.985), (DAY, 0.97))
    played = play(SOURCE, {"mean": "bad", "at_least": 0.98}, ready(time, bad=bad))
    assert drift(played)[0].at < played.incidents()[0].opened_at
    assert played.status()[0].details["online_multiplier"]["side"] == "at_least"


def test_a_quantile_warns_of_its_tail():
    time, slow = traffic(np.random.default_rng(9), (3 * DAY, 0.005), (DAY, 0.02))
    source = {"time": "t", "fields": {"latency": "number"}}
    rule = {"quantile": {"of": "latency", "q": 0.99}, "at_most": 500}
    played = play(source, rule, ready(time, latency=np.where(slow, 900, 100)))
    assert START + 3 * DAY < drift(played)[0].at < played.incidents()[0].opened_at


WEIGHTED = {
    "id": "id",
    "time": "t",
    "fields": {"p": "number"},
    "truth": {"fields": {"bad": "bool"}, "sampling": "weighted", "probability": "p", "min_probability": 0.2},
}


def chosen_labels(rng, *phases):
    """Harm is labelled five times as often as the rest, so the labels alone look far beyond the limit."""
    time, bad = traffic(rng, *phases, per_minute=2)
    chance = np.where(bad, 1, 0.2)
    kept = rng.random(len(bad)) < chance
    return {"id": np.arange(kept.sum()), "t": time[kept], "p": chance[kept], "bad": bad[kept]}


@pytest.mark.slow
def test_labels_drawn_with_unequal_chances_move_it_by_the_true_rate():
    rng, rule = np.random.default_rng(10), CAP | {"at_most": 0.1}
    for _ in range(5):
        healthy = play(WEIGHTED, rule, chosen_labels(rng, (30 * DAY, 0.08)))
        assert not healthy.news
        assert healthy.status()[0].details["online_multiplier"]["value"] < 0.2
    (status,) = play(WEIGHTED, rule, chosen_labels(rng, (4 * DAY, 0.2))).status()
    # An event counts as `min_probability` of one, whatever its own chance was.
    excess = 0.2 * (0.2 - 0.1) * 4 * 2880
    assert status.details["online_multiplier"]["value"] == pytest.approx(STEP * excess, rel=0.15)


def test_one_users_retries_are_no_drift_under_unit():
    time, bad = traffic(np.random.default_rng(7), (2 * DAY, 0.01))
    users = np.arange(len(time))
    bad[50_400:50_900], users[50_400:50_900] = True, 0
    events = ready(time, bad=bad, region=pa.array(users).cast(pa.string()))
    assert not play(SOURCE, CAP | {"unit": "region"}, events).news


@pytest.mark.slow
def test_a_daemon_that_restarts_warns_at_the_same_tick_as_a_replay():
    events = counts(np.random.default_rng(8), (8 * DAY, 0.01), (DAY, 0.03))
    played, saved, news = play(COUNTS, COUNTED, events), {}, []
    for first in range(0, len(events.frame), 48):
        now = START + (first + 48) * 600
        live = pipeline(COUNTS, COUNTED, live=True)
        live.load(saved, now)
        live.take([Delivery("events", stamped(events.frame.slice(first, 48), "events", now), now)])
        news += live.tick(now)
        saved = {name: blob for name, blob in (saved | live.dump()).items() if blob is not None}
    assert [one for one in news if isinstance(one, HealthAlert)] == drift(played) != []
    assert live.status(now)[0].details["online_multiplier"] == played.status()[0].details["online_multiplier"]


GROUPED = {"time": "t", "fields": {"bad": "bool", "g": "text"}}
PARITY = {"gap": {"of": "bad", "across": "g"}, "at_most": 0.1}


def groups(rng, *phases, shares=(0.7, 0.2, 0.1), apart=6):
    """Phases of (seconds, each group's rate), with an event every few seconds."""
    rates = np.concatenate([np.tile(rates, (round(seconds / apart), 1)) for seconds, rates in phases])
    rows, group = np.arange(len(rates)), rng.choice(len(shares), len(rates), p=shares)
    bad = rng.random(len(rows)) < rates[rows, group]
    return ready(START + rows * apart, bad=bad, g=pa.array(group).cast(pa.string()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        PARITY,
        {"gap": {"of": "bad", "across": "g", "as": "ratio"}, "at_least": 0.8},
        {"gap": {"of": "bad", "across": "g", "baseline": "0"}, "equals": 0, "tolerance": 0.1},
    ],
)
def test_a_gap_warns_before_its_incident_and_not_when_all_groups_move_together(rule):
    phases = (DAY, (0.3, 0.3, 0.3)), (DAY, (0.6, 0.6, 0.6)), (DAY, (0.6, 0.6, 0.38))
    events = groups(np.random.default_rng(11), *phases)
    played = play(GROUPED, rule, events)
    (incident,) = played.incidents()
    assert START + 2 * DAY < drift(played)[0].at < incident.opened_at
    multiplier = incident.details["online_multiplier"]
    assert multiplier["value"] > 0.1 and multiplier["side"] == ("at_most" if rule is PARITY else "at_least")
    assert drift(play(GROUPED, rule, events, size=9001)) == drift(played)


def test_groups_that_come_in_one_lump_have_a_multiplier_at_once():
    events = {"t": np.full(400, START), "g": np.repeat(["a", "b"], 200), "bad": np.arange(400) < 100}
    (incident,) = play(GROUPED, PARITY, events).incidents()
    assert incident.details["online_multiplier"]["value"] == pytest.approx(0.5 - 0.1)


@pytest.mark.slow
def test_a_gaps_multiplier_climbs_by_its_excess_and_is_seldom_raised_by_chance():
    rng = np.random.default_rng(12)
    (status,) = play(GROUPED, PARITY, groups(rng, (DAY, (0.6, 0.3)), shares=(0.5, 0.5), apart=1)).status()
    # 15 events a tick in two random halves count as 14 / 4.
    expected = STEP * (0.3 - 0.1) * DAY / 15 * 14 / 4
    assert status.details["online_multiplier"]["value"] == pytest.approx(expected, rel=0.05)
    months = (groups(rng, (30 * DAY, (0.53, 0.47, 0.53)), apart=120) for _ in range(20))
    assert sum(bool(drift(play(GROUPED, PARITY, events))) for events in months) <= 1
