"""`compared_with`, on a mean. The other kinds share this code, and test what they add to it."""

import numpy as np
import pytest

from connectors import SOURCES
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import TIME, numbers
from rules.core.quantities import DAY, HOUR
from rules.kinds import KINDS
from rules.sequential.baselines.two_sample_evidence import AgainstBaseline
from tests.support.engine import START, batch, pipeline, play
from tests.support.simulations.baselines import PERIOD, against_file, evenly, figures, opened

FIELDS = {"bad": "bool", "model": "text", "topic": "text", "slow": "bool", "user": "text"}
SOURCE = {"time": "ts", "fields": FIELDS}
VERSIONED = SOURCE | {"version": "model"}
REFERENCE, PREVIOUS, YESTERDAY = (
    {"mean": "bad", "compared_with": form, "at_most": "2%"}
    for form in ("reference", "previous_version", {"ago": "1d"})
)


def served(*phases, per_day=4000, seed=0):
    """Events for phases of (first day, days, version, rate), which may overlap."""
    rng, parts = np.random.default_rng(seed), []
    for start, days, model, rate in phases:
        time = np.sort(START + DAY * (start + days * rng.random(round(days * per_day))))
        chance = rate((time - START) / DAY) if callable(rate) else rate
        parts.append((time, np.full(len(time), model, object), rng.random(len(time)) < chance))
    time, model, bad = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(time)
    topic, user = rng.choice(["a", "b"], len(time)), rng.integers(0, 3000, len(time)).astype(str)
    return {"ts": time[order], "model": model[order], "bad": bad[order], "topic": topic, "user": user}


def by_version(played, name="c0"):
    return {status.slice["model"]: status for status in played.status() if status.name == name}


def test_a_rise_above_the_reference_opens_and_both_figures_are_told():
    reference = {"bad": np.arange(50_000) % 20 == 0}
    events = served((0, 3, "v1", 0.05), (3, 1, "v1", 0.15))
    played = against_file(SOURCE, REFERENCE, events, reference, every=300)
    (incident,), (status,) = played.incidents(), played.status()
    assert 3 < opened(played)[0][0] < 3.3
    assert incident.measure == "change in mean of bad from the reference"
    assert (
        0.02 <= incident.proof.lower < incident.proof.estimate == pytest.approx(figures(incident)[0] - 0.05)
    )
    assert figures(status) == pytest.approx((events["bad"].mean(), 0.05))
    assert status.details["summary"] == (
        "The mean of bad is 7.3% over 16,000 events, against 5% over 50,000 in the reference (january.csv)."
    )


def test_a_small_reference_proves_little_however_many_events_come_and_says_so():
    events, rule = served((0, 2, "v1", 0.09), per_day=30_000), REFERENCE | {"at_most": "1%"}
    small, large = (
        against_file(SOURCE, rule, events, {"bad": np.arange(n) % 20 == 0}, every=HOUR).status()[0]
        for n in (200, 20_000)
    )
    assert (small.verdict, small.details["needs"], large.verdict) == ("undecided", None, "violated")
    assert "The reference is itself uncertain by" in small.details["summary"]


def test_each_slice_meets_its_own_part_of_the_reference_whatever_its_version():
    events = served((0, 1, "v1", 0.1), (1, 1, "v2", 0.1))
    events["topic"] = np.where(np.arange(8000) % 10, events["topic"], "new")
    topic = np.repeat(["a", "b"], 20_000)
    reference = {"topic": topic, "bad": np.arange(40_000) % np.where(topic == "a", 5, 100) == 0}
    played = against_file(VERSIONED, REFERENCE | {"by": "topic"}, events, reference, every=HOUR)
    verdicts = {
        status.slice["topic"]: status.verdict for status in played.status() if status.slice["model"] == "v2"
    }
    assert verdicts == {"a": "holds", "b": "violated", "new": "undecided"}
    (alert,) = played.pipeline.alerts.by_name.values()
    assert alert.cause == "no_baseline"
    assert "topic=new" in alert.message


def test_where_applies_to_the_reference_too():
    reference = {"topic": ["a", "a", "b"], "bad": [True, False, True]}
    played = against_file(SOURCE, REFERENCE | {"where": "topic == 'a'"}, served((0, 0.1, "v1", 0)), reference)
    assert figures(played.status()[0]) == (0, 0.5)


def test_a_period_is_the_reference_long_after_it_has_left_the_window():
    events = served(
        (-1, 1, "v1", 0.5), (0, 2, "v1", 0.03), (2, 20, "v1", 0.03), (22, 1, "v1", 0.2), per_day=2000
    )
    played = play(SOURCE | {"reference": PERIOD}, REFERENCE | {"window": "2d"}, events, every=HOUR)
    inside = (events["ts"] >= START) & (events["ts"] < START + 2 * DAY)
    assert 22 < opened(played)[0][0] < 22.5
    assert played.status()[0].details["groups"]["baseline"] == {
        "n": 4000,
        "estimate": pytest.approx(events["bad"][inside].mean()),
    }


@pytest.mark.parametrize(
    ("start", "summary", "alerts"),
    [
        (0, "Collecting the reference (2026-01-01 to 2026-01-03).", []),
        (5, "holds no events", ["no_reference"]),
    ],
)
def test_a_period_that_is_not_over_or_is_empty_is_never_health(start, summary, alerts):
    played = play(SOURCE | {"reference": PERIOD}, REFERENCE, served((start, 1, "v1", 0)), every=HOUR)
    (status,) = played.status()
    assert (status.verdict, [alert.cause for alert in played.pipeline.alerts.by_name.values()]) == (
        "no_data",
        alerts,
    )
    assert summary in status.details["summary"]


@pytest.mark.slow
def test_a_period_takes_late_labels_and_their_corrections():
    truth = {"fields": {"bad": "bool"}, "sampling": "random", "time": "at", "within": "3d"}
    source = {"id": "id", "time": "ts", "truth": truth, "reference": PERIOD}
    events = {"id": np.arange(600), "ts": evenly(600, 6)}
    first = {"id": events["id"], "at": events["ts"] + DAY, "bad": np.ones(600, bool)}
    corrected = {"id": events["id"][:50], "at": events["ts"][:50] + 2.5 * DAY, "bad": np.zeros(50, bool)}
    labels = {key: np.append(first[key], corrected[key]) for key in first}
    (status,) = play(source, REFERENCE, events, labels, every=HOUR, size=40).status()
    assert status.details["groups"] == {
        "now": {"n": 400, "estimate": 1},
        "baseline": {"n": 200, "estimate": 0.75},
    }


def test_the_previous_version_moves_with_each_release_and_the_first_is_no_fault():
    events = served((0, 2, "old", 0.02), (2, 2, "new", 0.02), (4, 2, "newer", 0.12))
    played = play(VERSIONED, PREVIOUS | {"at_most": "4%"}, events, every=HOUR)
    old, new, newer = map(by_version(played).get, ("old", "new", "newer"))
    assert (old.verdict, new.verdict, newer.verdict) == ("holds", "holds", "violated")
    assert old.details["summary"].startswith(
        "old is the first version, so it has nothing to be compared with."
    )
    assert "of the previous version (old)" in new.details["summary"]
    assert "of the previous version (new)" in played.incidents()[0].details["summary"]


@pytest.mark.parametrize("size", [200_000, 1500])
def test_a_version_in_an_incident_is_no_baseline(size):
    events = served((0, 2, "v1", 0.02), (2, 1, "v2", 0.15), (3, 1, "v3", 0.15))
    played = play(VERSIONED, PREVIOUS, events, every=HOUR, size=size)
    assert [version for version, _ in opened(played)] == ["v2", "v3"]
    assert "(v1)" in by_version(played)["v3"].details["summary"]


def test_the_incident_may_be_another_constraints_but_some_version_always_serves():
    events = served((0, 1, "v1", 0.02), (1, 1, "v2", 0.02), (2, 1, "v3", 0.02))
    for unwell, baseline in (("v2",), "(v1)"), (("v1", "v2"), "(v2)"):
        events["slow"] = np.isin(events["model"], unwell)
        played = play(VERSIONED, [PREVIOUS, {"mean": "slow", "at_most": 0.1}], events, every=HOUR)
        assert baseline in by_version(played)["v3"].details["summary"]


def test_a_version_holds_if_every_earlier_one_is_in_a_hard_incident():
    events = served((0, 1, "v1", 0.02), (1, 1, "v2", 0.3))
    rules = [PREVIOUS, {"mean": "slow", "at_most": 0.1, "hard": True}]
    status = by_version(play(VERSIONED, rules, events | {"slow": events["model"] == "v1"}, every=HOUR))["v2"]
    assert status.verdict == "holds"
    assert status.details["summary"].startswith("Every earlier version is killed or in an incident")


def test_after_a_rollback_the_version_that_served_last_is_the_previous_one():
    events = served((0, 1, "v1", 0), (1, 0.2, "v2", 0), (1.2, 1, "v1", 0), (2.2, 1, "v3", 0))
    assert "(v1)" in by_version(play(VERSIONED, PREVIOUS, events, every=HOUR))["v3"].details["summary"]


@pytest.mark.parametrize("source", [VERSIONED, VERSIONED | {"time": None}], ids=["timed", "untimed"])
def test_versions_that_begin_together_are_ordered_by_name(source):
    events = served((0, 1, "v10", 0.15), (0, 1, "v9", 0.02))
    events["model"][:3] = "v10"
    found = by_version(play(source, PREVIOUS, events, every=HOUR))
    assert (found["v9"].verdict, found["v10"].verdict) == ("holds", "violated")


def test_the_previous_version_is_kept_for_as_long_as_it_is_needed_and_no_longer():
    early = [(day, 1, f"v{day}", 0.02) for day in range(30)]
    events = served(*early, (30, 100, "last", 0.02), (130, 10, "last", 0.5), per_day=300)
    played = play(VERSIONED, PREVIOUS | {"window": "3d"}, events, every=6 * HOUR)
    assert "(v29)" in played.incidents()[0].details["summary"]
    assert len(played.pipeline.evaluators["c0"].evidence.baselines.archive.entries) <= 16


def test_a_canary_is_not_blamed_for_what_hits_both_versions():
    def storm(day):
        return np.where((day > 2) & (day < 2.5), 0.4, 0.02)

    events = served((0, 3, "v1", storm), (2, 1, "v2", storm))
    assert opened(play(VERSIONED, PREVIOUS | {"bursts": "violate"}, events, every=HOUR)) == []


def test_a_daily_peak_is_no_change_since_yesterday_but_a_new_rise_is():
    def peak(day):
        return 0.12 + 0.1 * np.sin(2 * np.pi * day)

    events = served((0, 6, "v1", peak), (6, 0.5, "v1", lambda day: peak(day) + 0.2), per_day=10_000)
    played = play(SOURCE, YESTERDAY | {"bursts": "violate"}, events, every=600)
    ((day,),) = opened(played)
    assert 6 < day < 6.2
    assert played.incidents()[0].details["summary"].endswith("from 1d earlier.")


def test_a_series_with_no_past_is_undecided_and_then_meets_the_same_hours():
    events = served((0, 0.5, "v1", 0.5), (0.5, 0.5, "v1", 0), (1, 0.25, "v1", 0.5))
    young, older = (
        play(SOURCE, YESTERDAY, events, every=HOUR, until=START + days * DAY) for days in (0.9, 1.25)
    )
    assert young.status()[0].verdict == "undecided"
    assert "it has no events from 1d earlier" in young.status()[0].details["summary"]
    assert figures(older.status()[0]) == pytest.approx((0.5, 0.5), abs=0.06)


STORY = served(
    (0, 3, "v1", 0.03), (2.2, 2, "v2", 0.03), (4.2, 0.3, "v2", 0.3), (4.5, 1, "v2", 0), per_day=3000
)
FORMS = pytest.mark.parametrize("rule", [REFERENCE, PREVIOUS, YESTERDAY], ids=["period", "version", "ago"])


def history(played):
    changes = [(one.slice, one.opened_at, one.closed_at, one.proof.n) for one in played.incidents()]
    return changes, [(s.slice, s.verdict, s.n, round(s.upper or 0, 9)) for s in played.status()]


@pytest.mark.slow
@FORMS
@pytest.mark.parametrize(
    "keys", [{}, {"unit": "user", "at_least": "-20%"}], ids=["plain", "two sides by unit"]
)
def test_neither_the_screen_nor_the_size_of_batches_changes_a_result(rule, keys, monkeypatch):
    source, rule = VERSIONED | {"reference": PERIOD}, rule | keys
    whole = history(play(source, rule, STORY, every=900))
    assert whole[0][0][0] == {"model": "v2"}
    assert history(play(source, rule, STORY, every=900, size=1777)) == whole
    monkeypatch.setattr(AgainstBaseline, "worth_testing", lambda self, _, steps, *rest: steps.series >= 0)
    assert history(play(source, rule, STORY, every=900)) == whole


@pytest.mark.slow
@FORMS
def test_a_daemon_that_restarts_agrees_with_a_replay(rule):
    source, store = VERSIONED | {"reference": PERIOD}, {}
    frame = batch(STORY, pipeline(source).source).frame
    for now in START + np.arange(1, 23) * DAY / 4:
        live = pipeline(source, rule, every=900, live=True)
        live.load(store, now)
        due = frame.filter((numbers(frame, TIME) >= now - DAY / 4) & (numbers(frame, TIME) < now))
        live.take([Delivery("events", stamped(due, "events", now), now)])
        live.tick(now)
        store = {key: blob for key, blob in (store | live.dump()).items() if blob is not None}
    copy = pipeline(source, rule, every=900, live=True)
    copy.load({key: blob for key, blob in store.items() if not key.startswith("reference/")}, now, join=False)
    replayed = play(source, rule, STORY, every=900).status()
    assert [(s.n, s.details["summary"]) for s in copy.status(now)][-1] == (
        replayed[-1].n,
        replayed[-1].details["summary"],
    )
    assert live.dump() == {}


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        (SOURCE, PREVIOUS, "needs `version` on source s"),
        (SOURCE, YESTERDAY | {"compared_with": {"ago": "1m"}}, "at least 10m"),
        (SOURCE, YESTERDAY | {"at_most": -2}, "outside the possible range [-1, 1]"),
        (SOURCE | {"reference": {"from": "2026-01-01"}}, REFERENCE, "either `file`, or `from` and `to`"),
        (SOURCE | {"reference": {"from": "2026-02-01", "to": "2026-01-01"}}, REFERENCE, "later than `from`"),
    ],
)
def test_a_mistake_is_named(source, keys, message):
    settings = SOURCES["http"].model_validate({"type": "http"} | source)
    rule = KINDS["mean"].model_validate({"name": "c", "source": "s"} | keys)
    assert message in " ".join(one.message for one in (*settings.problems(), *rule.problems(settings)))
