"""Labels whose delay depends on what they say, under `sampling: random` and `weighted`."""

import numpy as np
import pytest

from rules.core.quantities import DAY, HOUR, MINUTE
from rules.evaluation.label_delay_bias import LabelDelays
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.engine import START, play

pytestmark = pytest.mark.slow

FIELDS = {"chance": "number", "user": "text"}
TRUTH = {"fields": {"bad": "bool"}, "sampling": "random", "within": "3d", "time": "labelled"}
WEIGHTED = TRUTH | {"sampling": "weighted", "probability": "chance", "min_probability": 0.5}
RULE = {"mean": "bad", "at_most": "2%"}

DELAYS = {
    "bad in minutes and good in hours": lambda rng, t, bad: rng.exponential(np.where(bad, 600, 6 * HOUR)),
    "bad after an hour and good after a day": lambda rng, t, bad: np.where(bad, HOUR, DAY),
    "bad at once and good overnight": lambda rng, t, bad: np.where(bad, 0, DAY - t % DAY),
}
FAIR_DELAYS = {
    "random": lambda rng, t, bad: rng.exponential(6 * HOUR, len(t)),
    "fixed": lambda rng, t, bad: np.full(len(t), 5 * HOUR),
    "overnight": lambda rng, t, bad: DAY - t % DAY,
    "faster once things go wrong": lambda rng, t, bad: rng.exponential(np.where(t > 2 * DAY, 600, 6 * HOUR)),
}


def played(seed, delay, rate, days=3, per_minute=10, truth=TRUTH, rule=RULE, size=200_000):
    """Labels that would come after the last event are left out, as they are for a daemon that is running."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, days * DAY, round(days * 1440 * per_minute)))
    bad = rng.random(len(time)) < (rate(time) if callable(rate) else rate)
    labelled, ids = time + delay(rng, time, bad), np.arange(len(time))
    order = np.argsort(labelled)[np.sort(labelled) < days * DAY]
    events = {"id": ids, "t": START + time, "chance": np.ones(len(ids)), "user": ids.astype(str)}
    labels = {"id": order, "labelled": START + labelled[order], "bad": bad[order]}
    source = {"id": "id", "time": "t", "fields": FIELDS, "truth": truth}
    return play(source, rule, events, labels, every=300, size=size)


def notices(run):
    return [one.message for one in run.news if isinstance(one, HealthAlert) and one.cause == "label_delay"]


def jump(time):
    return np.where(time > 2 * DAY, 0.08, 0.01)


@pytest.mark.parametrize("delay", DELAYS)
def test_bad_news_that_comes_first_opens_no_incident_and_is_named(delay):
    for seed in range(3):
        run = played(seed, DELAYS[delay], 0.015)
        (status,) = run.status()
        assert not run.incidents() and status.verdict == "undecided"
        for words in (status.details["summary"], notices(run)[-1]):
            assert "higher `bad` come sooner" in words and "`sampling: outcome`" in words


@pytest.mark.parametrize("delay", DELAYS)
def test_it_would_open_one_if_all_labels_counted(delay, monkeypatch):
    monkeypatch.setattr(LabelDelays, "wait", lambda self, tick: np.zeros(len(tick)))
    assert played(0, DELAYS[delay], 0.015).incidents()


@pytest.mark.parametrize(
    ("truth", "rule", "cure"),
    [
        (WEIGHTED, RULE, "audit"),
        (TRUTH, RULE | {"unit": "user"}, "outcome"),
        (TRUTH, {"mean": "not bad", "at_least": "98%"}, "outcome"),
    ],
)
def test_it_is_the_same_for_weighted_labels_units_and_lower_limits(truth, rule, cure):
    delay = DELAYS["bad in minutes and good in hours"]
    run = played(0, delay, 0.015, truth=truth, rule=rule)
    assert not run.incidents() and f"`sampling: {cure}`" in notices(run)[-1]
    assert played(0, delay, jump, days=5, truth=truth, rule=rule).incidents()


@pytest.mark.parametrize("delay", DELAYS)
def test_a_real_violation_is_proved_once_its_labels_are_in(delay):
    (incident,) = played(0, DELAYS[delay], jump, days=6).incidents()
    assert 2 * DAY < incident.opened_at - START < 6 * DAY
    assert incident.proof.estimate < 0.1


def test_a_mild_dependence_is_named_within_two_days():
    for seed in range(3):
        run = played(
            seed, lambda rng, t, bad: rng.exponential(np.where(bad, 4 * HOUR, 12 * HOUR)), 0.015, days=2
        )
        assert "higher `bad` come sooner" in notices(run)[-1]


def test_bad_news_that_comes_last_does_not_hold():
    run = played(0, lambda rng, t, bad: rng.exponential(np.where(bad, 2 * DAY, 600)), 0.025, days=2)
    (status,) = run.status()
    assert status.upper < 0.02 and status.verdict == "undecided"
    assert "lower `bad` come sooner" in status.details["summary"]


def test_labels_that_are_all_bad_wait_no_longer_than_within():
    def only_bad(rng, time, bad):
        return np.where(bad & (time < DAY), 10 * MINUTE, np.inf)

    run = played(0, only_bad, 0.01, days=2.5, size=9000)
    assert not run.incidents() and "bad news may be coming first" in notices(run)[-1]
    (incident,) = played(0, only_bad, 0.01, days=4, size=5000).incidents()
    assert 3 * DAY < incident.opened_at - START < 4 * DAY


@pytest.mark.parametrize("delay", FAIR_DELAYS)
def test_a_regression_whose_labels_are_merely_late_is_not_held_back(delay, monkeypatch):
    def opened():
        runs = [played(seed, FAIR_DELAYS[delay], jump, days=3.2) for seed in range(2)]
        assert not any(notices(run) for run in runs)
        return [run.incidents()[0].opened_at for run in runs]

    with_the_test = opened()
    monkeypatch.setattr(LabelDelays, "wait", lambda self, tick: np.zeros(len(tick)))
    assert with_the_test == opened()


def test_the_result_does_not_depend_on_batches():
    whole, cut = (
        played(1, DELAYS["bad in minutes and good in hours"], jump, 5, size=n) for n in (200_000, 3000)
    )
    assert [one.opened_at for one in whole.incidents()] == [one.opened_at for one in cut.incidents()] != []
    assert whole.status()[0].details["summary"] == cut.status()[0].details["summary"]
