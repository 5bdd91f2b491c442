import json

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.analysis.causes.explain import explain
from rules.analysis.causes.incident_events import ConstraintEvents
from rules.analysis.causes.searchable_fields import Searchable
from rules.core.frame import TIME, numbers
from rules.core.quantities import DAY, HOUR
from rules.kinds import KINDS
from rules.model.proof_doubts import Doubt
from rules.model.statuses_and_incidents import Transition
from rules.spec.source_schema import Schema
from tests.support.engine import START, batch, play, ready
from tests.support.simulations.drifting import by_field, drift_pipeline, drifted, evenly, found, source_of


def healthy(rng, n):
    return {
        "tokens": rng.lognormal(5, 1, n).round(),
        "score": rng.normal(size=n),
        "topic": rng.choice(["billing", "travel", "code"], n, p=[0.5, 0.3, 0.2]).astype(object),
        "paid": rng.random(n) < 0.3,
    }


def story(change, n=6000, at=3000, reference=20_000):
    """`change` edits the columns from the event `at` on."""
    rng = np.random.default_rng(0)
    then, now = healthy(rng, reference), healthy(rng, n)
    change(rng, {name: values[at:] for name, values in now.items()})
    return now, then


def some(rng, values, share, value):
    values[rng.random(len(values)) < share] = value


CHANGES = {
    "median rose": ("tokens", lambda rng, c: c["tokens"].__imul__(2), "The median of tokens rose from 1"),
    "more missing": (
        "score",
        lambda rng, c: some(rng, c["score"], 0.2, np.nan),
        "Missing values of score rose",
    ),
    "more spread": ("score", lambda rng, c: c["score"].__imul__(3), "score has spread out"),
    "less spread": ("score", lambda rng, c: c["score"].__imul__(0.3), "score has drawn in"),
    "new category": (
        "topic",
        lambda rng, c: some(rng, c["topic"], 0.2, "legal"),
        'topic "legal" was never seen in the reference (january.parquet), and is now ',
    ),
    "categories moved": ("paid", lambda rng, c: some(rng, c["paid"], 0.3, True), 'paid "true" rose from '),
}


@pytest.mark.parametrize("diagnosis", CHANGES)
def test_only_the_field_that_moved_opens_an_incident_which_says_what_moved(diagnosis):
    field, change, words = CHANGES[diagnosis]
    (incident,) = drifted(*story(change)).incidents()
    assert incident.slice == {"field": field}
    assert not incident.hard
    assert 3 * HOUR < incident.opened_at - START < 5.5 * HOUR
    assert 0.05 < incident.proof.lower < incident.estimate < incident.proof.upper
    assert incident.details["diagnosis"] == diagnosis
    assert incident.details["summary"].startswith(words)
    shown = incident.details["distribution"]
    assert shown["baseline_n"] == 20_000
    for side in ("then", "now"):
        assert sum(row[side] for row in shown["rows"]) == pytest.approx(1, abs=0.002)


def test_unchanged_fields_come_to_hold_after_about_as_many_events_as_they_said():
    now, then = story(lambda *_: None, n=20_000)
    early = by_field(drifted({name: values[:500] for name, values in now.items()}, then, at_most=0.07))
    assert {status.verdict for status in early.values()} == {"undecided"}
    enough = 500 + early["paid"].details["needs"]
    for count, verdict in ((enough // 3, "undecided"), (enough * 2, "holds")):
        first = {name: values[:count] for name, values in now.items()}
        assert by_field(drifted(first, then, at_most=0.07))["paid"].verdict == verdict
    late = by_field(drifted(now, then, at_most=0.07)).values()
    assert {(status.verdict, status.n, status.lower) for status in late} == {("holds", 20_000, 0)}


def test_a_field_that_is_nearly_decided_still_needs_a_real_number_of_events():
    now, then = story(lambda *_: None, n=8000)
    for status in by_field(drifted(now, then)).values():
        just_short = by_field(drifted(now, then, at_most=status.upper - 0.001))[status.slice["field"]]
        assert just_short.details["needs"] > 100


def test_a_rare_outcome_holds_a_low_limit_from_few_events():
    rng = np.random.default_rng(0)
    now, then = ({"refused": rng.random(8000) < 0.01} for _ in range(2))
    assert by_field(drifted(now, then, at_most=0.02))["refused"].verdict == "holds"


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("tokens", 9000.0, "above "),
        ("score", np.nan, "missing"),
        ("topic", "legal", "legal"),
        ("paid", True, "true"),
    ],
)
def test_the_values_that_gained_are_the_offenders_and_the_cause_is_another_field(field, value, words):
    rng = np.random.default_rng(0)
    then, now = (healthy(rng, n) | {"app": rng.choice(["ios", "web", "api"], n)} for n in (20_000, 6000))
    now[field][3000:][now["app"][3000:] == "ios"] = value
    played = drifted(now, then)
    rule, source = played.pipeline.evaluators["c0"].constraint, played.pipeline.source
    events = ConstraintEvents(rule, source, ready(evenly(6000), **now).frame).of(found(played)[field])
    assert events.contributions.figure.startswith(f"share of events whose {field} is {words}")
    assert events.offending[3500:][now["app"][3500:] == "ios"].all()
    causes = explain(events, Searchable.of(rule, source, []), timed=True).causes
    assert [cause.where for cause in causes] == [{"app": "ios"}]


def test_the_categories_of_a_field_that_is_not_kept_are_neither_shown_nor_stored():
    now, then = story(CHANGES["new category"][1])
    source = {"fields": {"topic": {"type": "text", "keep": False}}}
    played = drifted({"topic": now["topic"]}, {"topic": then["topic"]}, source=source)
    assert 'topic "#4" was never seen' in found(played)["topic"].details["summary"]
    saved = played.pipeline.evaluators["c0"].dump().values()
    assert not [blob for blob in saved if blob and (b"legal" in blob or b"billing" in blob)]


def test_by_default_no_unit_and_no_long_text_is_stored():
    source = {"time": "ts", "fields": {"user": "text", "prompt": "text", "topic": "text", "bad": "bool"}}
    rules = [
        {"drift": "all", "compared_with": {"ago": "1d"}, "at_most": 0.1},
        {"mean": "bad", "unit": "user", "at_most": 0.1},
    ]
    rows = [{"ts": START, "user": "alice", "prompt": "a secret " * 9, "topic": "billing", "bad": False}]
    saved = b"".join(filter(None, play(source, rules, rows).pipeline.evaluators["c0"].dump().values()))
    assert [word in saved for word in (b"billing", b"alice", b"secret")] == [True, False, False]


def test_a_small_reference_is_named_as_the_reason_for_no_verdict():
    status = by_field(drifted(*story(lambda *_: None, reference=1500)))["paid"]
    assert status.verdict == "undecided"
    assert "1,500 events in the reference (january.parquet) are too few" in status.details["summary"]


def test_an_incident_closes_once_the_field_is_back_and_does_not_open_again():
    now, then = story(lambda rng, c: c["score"][:2000].__iadd__(1), n=30_000)
    played = drifted(now, then, at_most=0.1)
    (incident,) = played.incidents()
    assert incident.closed_why == "recovered"
    assert 5 * HOUR < incident.closed_at - START < 15 * HOUR
    assert by_field(played)["score"].verdict == "holds"


def test_a_field_that_moves_further_is_reported_again():
    now, then = story(lambda rng, c: (c["score"].__iadd__(0.5), c["score"][4000:].__iadd__(2)), n=9000)
    news = [one for one in drifted(now, then).news if isinstance(one, Transition)]
    assert [one.event for one in news[:2]] == ["opened", "worse"]
    assert news[-1].at - START > 7 * HOUR
    assert news[-1].incident.estimate > 0.6


def test_a_slow_series_looks_further_back_unless_it_has_a_window():
    now, then = story(lambda rng, c: some(rng, c["paid"], 0.16, True), n=16_000, at=4000)
    times = evenly(16_000, per_hour=160 / 24)
    played = drifted(now, then, times)
    assert set(found(played)) == {"paid"}
    assert by_field(played)["score"].n == 16_000
    assert not drifted(now, then, times, window="7d").incidents()


def test_min_span_lets_a_short_change_pass():
    now, then = story(lambda rng, c: c["score"][:1000].__iadd__(1), n=40_000)
    assert set(found(drifted(now, then))) == {"score"}
    assert not drifted(now, then, min_span="1d").incidents()


def test_each_slice_is_compared_with_the_same_slice_of_the_reference():
    rng = np.random.default_rng(1)

    def regions(names, n):
        region = rng.choice(names, n)
        return {"region": region, "x": rng.normal(size=n) + 2 * (region == "eu")}

    now = regions(["eu", "us", "apac"], 9000)
    now["x"] += now["region"] == "us"
    played = drifted(now, regions(["us", "eu"], 20_000), by="region", at_most=0.1)
    statuses = {status.slice["region"]: status for status in played.status()}
    assert [statuses[name].verdict for name in ("eu", "us", "apac")] == ["holds", "violated", "undecided"]
    assert "has no such events" in statuses["apac"].details["summary"]
    assert [alert.cause for alert in played.pipeline.alerts.by_name.values()] == ["no_baseline"]


def test_without_times_the_whole_input_is_judged_once():
    now, then = story(CHANGES["median rose"][1], at=0)
    played = drifted(now, then, source={"time": None}, size=1000, at_most=0.1)
    assert {name: one.verdict for name, one in by_field(played).items() if one.verdict != "holds"} == {
        "tokens": "violated"
    }
    assert found(played)["tokens"].proof.n == 6000


def test_a_value_that_is_filled_in_later_counts_at_its_events_time():
    rng, n = np.random.default_rng(2), 6000
    source = {"id": "id", "on_repeat": "replace", "time": "ts", "fields": {"x": "number"}}
    live = drift_pipeline(source, {"at_most": 0.3}, ready(x=rng.normal(size=5000)), live=True)
    x, times = rng.normal(size=n), evenly(n)
    late = rng.random(n) < 0.2
    for now, rows in ((6, {"x": np.where(late, np.nan, x)}), (6.1, {"x": x}), (7.1, None)):
        if rows:
            frame = batch({"id": np.arange(n), "ts": times} | rows, live.source).frame
            live.take([Delivery("events", stamped(frame, "events", START + now * HOUR), START + now * HOUR)])
        assert not [one for one in live.tick(START + now * HOUR) if isinstance(one, Transition)]
    (status,) = live.status(START + 7.1 * HOUR)
    assert (status.n, status.estimate < 0.03) == (n, True)


def releases(*shifts, n=6000):
    rng = np.random.default_rng(3)
    return {
        "model": np.repeat([f"v{index + 1}" for index in range(len(shifts))], n),
        "x": rng.normal(np.repeat(shifts, n)),
    }


BY_VERSION = {"source": {"version": "model"}, "compared_with": "previous_version", "at_most": 0.1}


def test_each_version_is_compared_with_the_last_one_that_is_in_no_incident():
    played = drifted(releases(0, 0, 1, 0), **BY_VERSION)
    first, second, third, fourth = played.status()
    assert [one.verdict for one in played.status()] == ["holds", "holds", "violated", "holds"]
    assert (first.estimate, "first version" in first.details["summary"]) == (None, True)
    baselines = [one.details["distribution"]["baseline"] for one in (second, third, fourth)]
    assert baselines == ["in version v1", "in version v2", "in version v2"]


def test_a_version_whose_other_slice_is_in_an_incident_is_no_baseline():
    columns = releases(0, 0, 0) | {"region": np.tile(["eu", "us"], 9000)}
    columns["x"] += (columns["model"] == "v2") & (columns["region"] == "eu")
    statuses = drifted(columns, by="region", **BY_VERSION).status()
    newest = [one.details["distribution"]["baseline"] for one in statuses if one.slice["model"] == "v3"]
    assert newest == ["in version v1"] * 2


@pytest.mark.parametrize("share", [0.05, 0.5, 0.85])
@pytest.mark.parametrize(("shift", "incidents"), [(0, 0), (1, 1)])
def test_a_canary_is_compared_with_the_same_hours_of_the_version_beside_it(share, shift, incidents):
    rng, times = np.random.default_rng(4), evenly(40_000)
    canary = (times > START + 26 * HOUR) & (rng.random(len(times)) < share)
    x = rng.normal(size=len(times)) + 2 * np.sin(2 * np.pi * (times - START) / DAY) + shift * canary
    played = drifted({"model": np.where(canary, "v2", "v1"), "x": x}, **BY_VERSION | {"at_most": 0.03})
    assert len(played.incidents()) == incidents
    assert played.status()[-1].details["distribution"]["baseline_n"] < 15_000


def test_an_open_incident_keeps_the_version_that_proved_it():
    columns = releases(0, 0.15, 2)
    live = drift_pipeline(
        source_of(columns, version="model"), {"compared_with": "previous_version", "at_most": 0.2}, live=True
    )
    now = START + 18 * HOUR
    live.take([Delivery("events", stamped(ready(evenly(18_000), **columns).frame, "events", now), now)])
    live.tick(now)
    live.releases.set_killed(["v2"])
    status = live.status(now)[-1]
    assert (status.verdict, status.details["distribution"]["baseline"]) == ("violated", "in version v2")


def test_a_field_that_the_reference_has_no_values_of_is_told_of_and_the_others_are_judged():
    now, then = story(CHANGES["median rose"][1])
    then |= {"score": np.full(20_000, np.nan), "unused": np.full(20_000, np.nan)}
    played = drifted(now | {"unused": np.full(6000, np.nan)}, then, at_most=0.1)
    verdicts = {name: one.verdict for name, one in by_field(played).items() if one.verdict != "holds"}
    assert verdicts == {"tokens": "violated", "score": "undecided"}
    (alert,) = played.pipeline.alerts.by_name.values()
    assert (alert.cause, "Nothing is judged of score, of which" in alert.message) == ("no_reference", True)


def test_a_version_in_a_hard_incident_is_no_baseline():
    columns = releases(5, 0)
    rules = [
        {"drift": "x", "compared_with": "previous_version", "at_most": 0.1},
        {"never": "x > 6", "hard": True},
    ]
    played = play(source_of(columns, version="model"), rules, ready(evenly(12_000), **columns))
    assert {one.name for one in played.incidents()} == {"c1"}
    (status,) = (one for one in played.status() if one.slice == {"model": "v2", "field": "x"})
    assert (status.verdict, "killed or in an incident" in status.details["summary"]) == ("holds", True)


def test_the_outer_ranges_of_a_distribution_name_no_value_beyond_the_data():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(10, 990, 6000), rng.uniform(400, 990, 6000))
    x[5900:5902] = 1, 999  # beyond the sample from which the bins were made
    (status,) = drifted(releases(0, 1) | {"x": x}, every=3600.0, **BY_VERSION).status()[-1:]
    ranges = [row["values"] for row in status.details["distribution"]["rows"]]
    assert ranges[0].startswith("up to ") and ranges[-1].startswith("above ")
    assert all(1 <= float(word) <= 999 for one in ranges for word in one.split() if word[-1].isdigit())


def test_the_previous_version_outlives_its_series():
    times = np.append(evenly(6000), evenly(6000, start=START + 90 * DAY))
    played = drifted(releases(0, 1), times=times, every=3600.0, **BY_VERSION)
    (status,) = played.status()
    assert (status.verdict, status.details["distribution"]["baseline_n"]) == ("violated", 6000)


def test_against_its_own_past_a_daily_rhythm_is_no_change_and_a_step_passes():
    rng, times = np.random.default_rng(4), evenly(120_000)
    x = rng.normal(size=len(times)) + np.sin(2 * np.pi * times / DAY) + (times > START + 2.5 * DAY)
    played = drifted({"x": x}, times=times, compared_with={"ago": "1d"}, at_most=0.15, bursts="violate")
    (incident,) = played.incidents()
    assert 2.5 * DAY < incident.opened_at - START < 2.55 * DAY
    assert 3.5 * DAY < incident.closed_at - START < 4 * DAY
    assert " 1d earlier to " in incident.details["summary"]


def outcome(statuses, news):
    changes = [(one.at, one.event, one.incident.as_json()) for one in news if isinstance(one, Transition)]
    both = [[status.as_json() for status in statuses], sorted(changes, key=lambda c: (c[0], c[2]["key"]))]
    return json.loads(json.dumps(both, allow_nan=False), parse_float=lambda text: round(float(text), 6))


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["reference", "previous_version", {"ago": "3h"}])
def test_a_daemon_that_restarts_agrees_with_a_replay_of_any_batch_size(baseline):
    def change(rng, columns):
        columns["score"][:2500] += 1
        some(rng, columns["topic"], 0.4, "legal")

    now, then = story(change, n=16_000, at=9000)
    now["model"] = np.where(np.arange(16_000) < (8000 if baseline == "previous_version" else 0), "v1", "v2")
    keys, then = {"compared_with": baseline, "at_most": 0.15}, then if baseline == "reference" else None
    whole, cut = (drifted(now, then, source={"version": "model"}, size=size, **keys) for size in (10**6, 777))
    assert set(found(whole)) == {"score", "topic"}
    assert outcome(whole.status(), whole.news) == outcome(cut.status(), cut.news)

    store, news, events = {}, [], ready(evenly(16_000), **now).frame
    for count, tick in enumerate(START + np.arange(1200, 16 * HOUR + 1, 1200)):
        if count % 2 == 0:
            reference = ready(**then) if then else None
            live = drift_pipeline(source_of(now, version="model"), keys, reference, live=True)
            assert not store or live.load(store, tick) == []
        frame = events.filter((numbers(events, TIME) >= tick - 1200) & (numbers(events, TIME) < tick))
        live.take([Delivery("events", stamped(frame, "events", tick), tick)])
        news += live.tick(tick)
        store = {name: blob for name, blob in (store | live.dump()).items() if blob is not None}
    assert outcome(live.status(tick, ended=True), news) == outcome(whole.status(), whole.news)
    assert live.dump() == {}


def test_a_proof_that_an_edit_made_possible_is_doubted_until_newer_events_repeat_it():
    now, then = story(lambda rng, c: c["score"].__iadd__(0.6), n=12_000, at=0)
    events, store, doubts = ready(evenly(12_000), **now).frame, {}, []
    for hour in range(1, 13):
        tick, keys = START + hour * HOUR, {"at_most": 0.4 if hour < 5 else 0.17, "bursts": "violate"}
        live = drift_pipeline(source_of(now), keys, ready(**then), live=True)
        if store:
            live.load(store, tick - HOUR)
        live.follow_edits({"c0": None}, tick - HOUR)
        live.take([Delivery("events", stamped(events.slice((hour - 1) * 1000, 1000), "events", tick), tick)])
        doubts += [one.incident.doubts for one in live.tick(tick) if isinstance(one, Transition)]
        store = {name: blob for name, blob in (store | live.dump()).items() if blob is not None}
    assert (doubts[0], doubts[-1]) == ({Doubt.EDIT}, set())


def test_rejected_rows_keep_every_field_from_holding():
    rng, source = (
        np.random.default_rng(5),
        {"time": "ts", "version": "m", "fields": {"m": "text", "a": "bool", "b": "bool"}},
    )
    rows = [
        {"ts": START + i if i % 2 else "never", "m": "v1", "a": bool(a), "b": bool(b)}
        for i, (a, b) in enumerate(rng.random((3000, 2)) < 0.5)
    ]
    statuses = play(
        source, {"drift": "all", "compared_with": "previous_version", "at_most": 0.2}, rows
    ).status()
    assert [(one.verdict, "blind" in one.details) for one in statuses] == [("undecided", True)] * 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"drift": ["x", "x"]}, "listed twice"),
        ({"drift": ["y"]}, "'y'"),
        ({"drift": []}, "1 to 200 fields"),
        ({"drift": ["label"]}, "is a label"),
        ({"drift": ["x"], "by": "x"}, "splits the events"),
        ({"by": "field"}, "cannot use that name"),
        ({"where": "label"}, "not labels"),
        ({"unit": "field"}, "takes no `unit`"),
        ({"at_least": 0.01}, "only `at_most`"),
        ({"at_most": 5}, "did you mean 5%"),
    ],
)
def test_mistakes_are_named(keys, words):
    truth = {"fields": {"label": "bool"}, "sampling": "random"}
    schema = Schema.model_validate({"id": "id", "fields": {"x": "number", "field": "text"}, "truth": truth})
    rule = KINDS["drift"].model_validate({"name": "c", "source": "s", "drift": "all", "at_most": 0.1} | keys)
    assert [problem for problem in rule.problems(schema) if words in problem.message]
