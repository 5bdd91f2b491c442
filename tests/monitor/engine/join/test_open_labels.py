"""Audits that await their answer, and labels that are empty, must move no figure that rests on the others."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from rules.core.frame import ID, REF, TIME
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START, play
from tests.support.simulations.audits import rows, source, whole_budgets

AUDIT = {"sampling": "audit", "per_day": 10**6}
SIZE = 900
NUMBER = np.arange(SIZE)
LAW, BAD, ANSWERED = NUMBER % 2 == 0, NUMBER % 5 == 0, NUMBER % 3 == 2


def a_third_answered(truth, rule):
    """The other labels are empty."""
    settings = {
        "id": "id",
        "time": "t",
        "fields": {"law": "bool"},
        "truth": {"fields": {"bad": "bool", "grade": "text"}} | truth,
    }
    labels = {
        "id": NUMBER,
        "bad": pa.array(BAD, mask=~ANSWERED),
        "grade": pa.array(np.where(BAD, "bad", "good"), mask=~ANSWERED),
    }
    (status,) = play(settings, rule, {"id": NUMBER, "t": START + NUMBER, "law": LAW}, labels).status()
    return status


@pytest.mark.parametrize("truth", [AUDIT, {"sampling": "random"}])
@pytest.mark.parametrize(("mean", "values"), [("bad and law", BAD & LAW), ("bad or law", BAD | LAW)])
def test_an_events_own_field_does_not_make_it_count_without_its_label(truth, mean, values):
    status = a_third_answered(truth, {"mean": mean, "at_most": 0.7})
    assert (status.n, status.estimate) == (ANSWERED.sum(), pytest.approx(values[ANSWERED].mean()))
    assert status.verdict == "undecided"


@pytest.mark.parametrize("mean", ["bad", "grade == 'bad'"])
def test_where_leaves_an_event_out_whether_or_not_it_has_its_label(mean):
    status = a_third_answered(AUDIT, {"mean": mean, "where": "law", "at_most": 0.7})
    assert (status.n, status.details["unusable"]) == ((LAW & ANSWERED).sum(), (LAW & ~ANSWERED).sum())


def test_an_offence_that_needs_no_label_counts_without_one():
    status = a_third_answered({"sampling": "random"}, {"never": "bad or law"})
    assert status.estimate == (LAW | (BAD & ANSWERED)).sum()


def answered_late(rng, frame):
    """The events without their truth, and the labels, which come within two hours."""
    events = frame.drop_columns(["bad"]).append_column("bad", pa.nulls(len(frame), pa.float64()))
    answered_at = frame[TIME].to_numpy() + rng.uniform(0, 2 * HOUR, len(frame))
    labels = frame.select([ID, REF, "bad"]).append_column(TIME, [answered_at]).sort_by(TIME)
    return Batch(events), Batch(labels)


def audited_late(rng, bad):
    """Ten days of events, whose audits are answered in another order. Returns the status under each
    setting of `bursts`.
    """
    times = START + np.linspace(0, 10 * DAY, len(bad))
    frame = rows(rng, times, np.zeros(len(bad)), bad).frame
    rules = [{"mean": "bad", "at_most": 0.1, "bursts": bursts} for bursts in ("tolerate", "violate")]
    settings = source(400, guided=False, time="at", within="1d")
    return play(settings, rules, *answered_late(rng, frame), every=600.0).status()


@pytest.mark.slow
def test_audits_that_were_open_for_a_while_are_not_taken_for_bursts():
    rng = np.random.default_rng(0)
    tolerant, strict = audited_late(rng, rng.random(20_000) < 0.02)
    assert (tolerant.verdict, tolerant.upper) == ("holds", strict.upper)


@pytest.mark.slow
def test_real_bursts_among_audits_still_widen_the_bounds():
    rng = np.random.default_rng(0)
    tolerant, strict = audited_late(rng, np.repeat(rng.random(1000) < 0.05, 20))
    assert tolerant.upper > 1.2 * strict.upper


GRAVE = NUMBER % 4 == 0
FOLLOW_UPS = {"bad": "bool", "severity": "number", "category": "text"}


def followed_up(truth, rule, filled=BAD, sent=NUMBER >= 0):
    """Only the `filled` labels have a severity and a category."""
    labels = {
        "id": NUMBER,
        "bad": BAD,
        "severity": pa.array(np.where(GRAVE, 5, 1), mask=~filled),
        "category": pa.array(np.where(GRAVE, "abuse", "tone"), mask=~filled),
    }
    settings = {"id": "id", "time": "t", "fields": {"law": "bool"}, "truth": {"fields": FOLLOW_UPS} | truth}
    events, labels = {"id": NUMBER, "t": START + NUMBER, "law": LAW}, pa.table(labels).filter(sent)
    (status,) = play(settings, rule, events, labels.to_pydict(), until=START + 2 * HOUR).status()
    return status


@pytest.mark.parametrize(
    ("truth", "sent"),
    [
        (AUDIT, NUMBER >= 0),
        ({"sampling": "random"}, NUMBER >= 0),
        ({"sampling": "outcome", "within": "1h", "otherwise": {"bad": False}}, BAD | LAW),
    ],
)
@pytest.mark.parametrize(
    "mean", ["bad and severity > 3", "bad and category == 'abuse'", "severity > 3 if bad else false"]
)
def test_a_label_counts_without_a_field_that_its_value_does_not_need(truth, sent, mean):
    status = followed_up(truth, {"mean": mean, "at_most": 0.1}, sent=sent)
    assert (status.n, status.estimate) == (SIZE, pytest.approx((BAD & GRAVE).mean()))


def test_a_label_that_leaves_the_value_open_is_unusable():
    status = followed_up({"sampling": "random"}, {"mean": "bad and severity > 3", "at_most": 0.1}, BAD & LAW)
    assert status.details["unusable"] == (BAD & ~LAW).sum()
    assert status.verdict != "holds"


def test_an_offence_counts_without_the_labels_other_field():
    status = followed_up({"sampling": "random"}, {"never": "bad or severity > 5"}, filled=~BAD)
    assert status.estimate == BAD.sum()


@pytest.mark.parametrize(
    "rule",
    [
        {"mean": "severity > 3"},
        {"mean": "severity > 3 and law"},
        {"mean": "bad == (severity > 3)"},
        {"mean": "bad or severity > 3", "where": "severity is not null"},
    ],
)
def test_a_field_that_only_some_labels_have_is_judged_on_those(rule):
    status = followed_up({"sampling": "random"}, rule | {"at_most": 0.9}, filled=ANSWERED)
    assert (status.n, status.details.get("unusable")) == (ANSWERED.sum(), None)


@pytest.mark.slow
def test_late_audits_of_conversations_just_under_the_limit_raise_few_false_alarms(monkeypatch):
    """Four independent series, each for ten days after its cold start."""
    whole_budgets(monkeypatch)
    rng, days, conversations = np.random.default_rng(0), 18, 4 * 18 * 40
    turns = rng.geometric(0.1, conversations)
    of = np.repeat(np.arange(conversations), turns)
    times = START + rng.uniform(0, days * DAY, conversations)[of] + rng.uniform(0, 30 * turns[of])
    of, times = of[np.argsort(times)], np.sort(times)
    bad = (rng.random(conversations) < 0.09)[of]
    frame = rows(rng, times, np.zeros(len(bad)), bad).frame
    frame = frame.append_column("run", pa.array(of % 4).cast(pa.string()))
    settings = source(1200, guided=False, time="at", within="1d")
    settings["fields"]["run"] = "text"
    rules = [
        {"name": bursts, "mean": "bad", "at_most": 0.1, "by": ["run"], "bursts": bursts}
        for bursts in ("tolerate", "violate")
    ]
    incidents = play(settings, rules, *answered_late(rng, frame), every=HOUR).incidents()
    alarms = Counter(one.name for one in incidents if one.opened_at > START + 8 * DAY)
    assert alarms["tolerate"] <= 1
    assert alarms["violate"] >= 5
