"""Labels that come before their event, long after it, twice, in part, or never."""

import numpy as np
import pytest

from monitor.engine.join.timelines_to_rows import MAX_LABELS
from rules.core.frame import CHANCE, ENTERED, FLOOR, KNOWN, REF, TIME
from rules.core.quantities import DAY, HOUR, MINUTE
from tests.support.engine import START, play, traffic
from tests.support.joins import Feeder

HARM = {"mean": "bad", "at_most": "2%"}


def source(sampling="random", **truth):
    truth = {"fields": {"bad": "bool"}, "sampling": sampling, "within": "1d"} | truth
    return {"id": "id", "time": "t", "fields": {"x": "number"}, "truth": truth}


def events(ids, t=START, **cells):
    return [{"id": id, "t": t} | cells for id in ids]


def label(id, bad, at=START):
    return [{"id": id, "bad": bad, "at": at}]


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("in_row", [False, True])
def test_forty_labels_of_a_hundred_events_give_the_rate_among_the_forty(time, in_row):
    labels = [{"id": i, "bad": i < 4} for i in range(40)]
    rows = [
        {"id": i, "t": START + i, "bad": labels[i]["bad"] if in_row and i < 40 else ""} for i in range(100)
    ]
    played = play(source() | {"time": time}, HARM, rows, None if in_row else labels, size=30)
    assert (played.status()[0].estimate, played.status()[0].n) == (0.1, 40)
    assert played.counts()["labels"].items() >= {"joined": 40, "waiting": 60, "early": 0}.items()


def test_labels_join_before_their_event_and_after_a_restart_but_not_after_within():
    feeder = Feeder(source()).labels(label("a", 1) + label("stray", 1)).advance().restart()
    assert feeder.counts()["early"] == 2
    feeder.events(events("abc"), START + HOUR).advance().restart().labels(label("b", 0), START + 2 * HOUR)
    feeder.advance(START + 60 * DAY).restart().labels(label("c", 1))
    assert feeder.standing("bad", TIME) == [("a", 1, START), ("b", 0, START)]
    wanted = {"joined": 2, "expired": 2, "early": 0, "waiting": 0, "unlabelled": 1}
    assert feeder.counts().items() >= wanted.items()
    assert [row[KNOWN] for row in feeder.labelled] == [START, START + 2 * HOUR]


@pytest.mark.parametrize("time", ["at", None])
@pytest.mark.parametrize("event_first", [True, False])
def test_a_corrected_label_stays_corrected_when_the_first_message_comes_again(time, event_first):
    feeder = Feeder(source(time=time)).events(events("a" * event_first))
    for step, message in enumerate([label("a", 1), label("a", 0, START + 1), label("a", 1)], 5):
        feeder.labels(message, START + step).advance().restart()
    assert feeder.events(events("a")).standing("bad") == [("a", 0)]
    assert feeder.counts().items() >= {"joined": 1, "corrected": 1, "duplicates": 1}.items()


def test_a_labels_own_time_orders_corrections_that_arrive_the_wrong_way_round():
    feeder = Feeder(source(time="at")).events(events("a"), START + 10)
    for bad, at in ((1, 1), (1, 3), (0, 2)):
        feeder.labels(label("a", bad, START + at))
    assert feeder.standing("bad") == [("a", 1)]


def test_a_label_may_carry_some_fields_and_an_empty_one_is_unusable_but_erases_nothing():
    feeder = Feeder(source(fields={"bad": "bool", "stars": "number"})).events(events("abc"))
    feeder.labels([{"id": "a", "bad": 1}, {"id": "b", "stars": 2}, {"id": "c"}])
    feeder.labels([{"id": "a", "stars": 5}, {"id": "b"}])
    assert feeder.standing("bad", "stars") == [("a", 1, 5), ("b", None, 2), ("c", "nan", "nan")]


def test_one_event_takes_only_so_many_labels():
    feeder = Feeder(source(fields={"stars": "number"})).events(events("a"))
    feeder.labels([{"id": "a", "stars": i} for i in range(MAX_LABELS + 5)])
    assert (feeder.standing("stars"), feeder.counts()["ignored"]) == ([("a", MAX_LABELS - 1)], 5)


def test_backfilled_events_meet_their_labels_in_the_daemon():
    old = START - 90 * DAY
    plain = Feeder(source()).events(events("a", old)).advance(START + HOUR).labels(label("a", 1))
    assert plain.standing("bad", TIME) == [("a", 1, old)]
    timed = Feeder(source(time="at")).events(events("ab", old)).advance(START + HOUR)
    timed.labels(label("a", 1, old + HOUR) + label("b", 1, old + 2 * DAY))
    assert (timed.standing("bad", KNOWN), timed.counts()["expired"]) == ([("a", 1, old + HOUR)], 1)


def test_truth_in_the_row_becomes_known_at_its_own_time():
    feeder = Feeder(source(time="at"), live=False)
    feeder.events(
        events("a", bad=1, at=START + HOUR) + events("b", bad=0) + events("c", bad=1, at=START + 2 * DAY)
    )
    assert feeder.advance(START + MINUTE).standing("bad", KNOWN) == [("b", 0, START)]
    feeder.advance(feeder.joiner.ends())
    assert feeder.standing("bad", KNOWN) == [("a", 1, START + HOUR), ("b", 0, START)]
    assert feeder.counts()["expired"] == 1


def test_a_replaced_event_takes_its_label_along_and_may_restate_it():
    feeder = Feeder(source() | {"on_repeat": "replace"}).events(events("a", x=1)).labels(label("a", 1))
    assert feeder.advance(START + 3 * DAY).restart().events(events("a", x=2)).standing("x", "bad") == [
        ("a", 2, 1)
    ]
    for bad in (None, 1, 0, 1):
        feeder.events(events("b", x=1, bad=bad))
    assert feeder.standing("x", "bad") == [("a", 2, 1), ("b", 1, 1)]


def test_bad_labels_for_an_old_version_count_against_it_and_not_the_new_one():
    settings = source(time="at") | {"fields": {"model": "text"}, "version": "model"}
    rows = events(range(100), model="v1") + events(range(100, 200), START + HOUR, model="v2")
    labels = [{"id": i, "bad": i < 50, "at": START + 2 * HOUR} for i in range(200)]
    played = play(settings, HARM, rows, labels)
    assert [incident.slice for incident in played.incidents()] == [{"model": "v1"}]


def test_events_that_can_have_no_outcome_neither_wait_nor_are_filled_in():
    feeder = Feeder(source("outcome", where="x > 0", otherwise={"bad": False}))
    feeder.events(events("a", x=1) + events("bc", x=0)).labels(label("b", 1))
    assert feeder.counts().items() >= {"waiting": 1, "ignored": 1}.items()
    assert feeder.labels([], START + 2 * DAY).standing("bad") == [("a", 0)]


def test_early_labels_and_waiting_events_are_bounded_by_max_ids_and_loudly():
    feeder = Feeder(source() | {"max_ids": 10}).labels([{"id": -i, "bad": 1} for i in range(1, 16)])
    assert feeder.counts().items() >= {"early": 10, "expired": 5}.items()
    assert "max_ids" in feeder.joiner.problems(START)
    counts = feeder.events(events(range(30))).counts()
    assert 9 <= counts["waiting"] <= 10
    assert counts["waiting"] + counts["not_sampled"] == 30


def test_an_event_whose_labels_were_crowded_out_does_not_count_twice():
    feeder = Feeder(source(fields={"stars": "number"}) | {"max_ids": 10}).events(events("ab"))
    feeder.labels([{"id": "a", "stars": 1}]).labels([{"id": "b", "stars": i} for i in range(100)])
    feeder.advance().restart().labels([{"id": "a", "stars": 2}])
    assert feeder.standing("stars") == [("a", 1), ("b", 99)]


def test_a_long_replay_keeps_only_what_can_still_change():
    feeder, sizes = Feeder(source(), live=False), []
    for day in range(12):
        ids = np.arange(500) + 500 * day
        feeder.events({"id": ids, "t": START + day * DAY + np.arange(500), "bad": ids % 2}).advance(
            START + day * DAY + HOUR
        )
        feeder.save()
        sizes.append(sum(len(blob) for name, blob in feeder.store.items() if name.startswith("random/")))
    assert max(sizes[6:]) <= 1.2 * max(sizes[:6])


def test_quick_bad_news_and_slow_good_news_open_no_incident_under_outcome():
    times, bad = traffic(np.random.default_rng(1), (4 * DAY, 0.01), per_minute=5)
    rows, at = {"id": np.arange(len(bad)), "t": times}, times + np.where(bad, 5 * MINUTE, DAY)
    labels = {"id": rows["id"], "bad": bad, "at": at}
    played = play(source("outcome", time="at", within="25h"), HARM, rows, labels, every=HOUR)
    assert (played.incidents(), played.status()[0].verdict) == ([], "holds")
    assert played.status()[0].estimate == pytest.approx(0.01, abs=0.002)
    assert play(source("random", time="at", within="25h"), HARM, rows, labels, every=HOUR).incidents()


def test_an_outcome_waits_for_within_and_for_the_label_feed():
    feeder = Feeder(source("outcome", otherwise={"bad": False})).events(events("ab")).labels(label("a", 1))
    assert not feeder.labels([], START + HOUR).advance(START + 30 * DAY).restart().labelled
    assert feeder.labels([]).standing("bad", KNOWN) == [
        ("a", 1, START + 30 * DAY),
        ("b", 0, START + 30 * DAY),
    ]


def test_a_label_feed_that_lags_loses_no_bad_news():
    feeder = Feeder(source("outcome", time="at", otherwise={"bad": False})).events(events("abc"))
    feeder.advance(START + 30 * DAY).labels(label("a", 1, START + HOUR)).labels([])
    assert not feeder.advance().labelled
    feeder.labels(label("other", 1, START + 25 * HOUR)).advance().labels(label("b", 1, START + 2 * HOUR))
    assert feeder.standing("bad") == [("a", 1), ("b", 1), ("c", 0)]


@pytest.mark.parametrize("silence", [25 * HOUR, 30 * DAY])
def test_labels_with_no_time_may_come_in_several_posts_after_a_silence(silence):
    feeder = Feeder(source("outcome", otherwise={"bad": False})).events(events("abcd")).labels([])
    for minutes, id in ((0, "a"), (1, "b"), (30, "c"), (120, "d")):
        feeder.labels(label(id, 1), START + silence + minutes * MINUTE).advance().restart()
    assert feeder.standing("bad") == [("a", 1), ("b", 1), ("c", 1), ("d", 0)]
    assert feeder.counts()["expired"] == 1


def test_a_steady_feed_with_no_time_gets_no_longer_than_within():
    feeder = Feeder(source("outcome", otherwise={"bad": False})).events(events("a"))
    for minutes in range(-90, 20, 10):
        feeder.labels([], START + DAY + minutes * MINUTE).advance()
    feeder.labels(label("a", 1), START + DAY + 20 * MINUTE)
    assert (feeder.standing("bad"), feeder.counts()["expired"]) == ([("a", 0)], 1)


def test_a_replay_that_was_given_no_labels_is_no_good_news():
    rows = [{"id": i, "t": START + i * HOUR} for i in range(1000)]
    assert play(source("outcome", otherwise={"bad": False}), HARM, rows).status()[0].verdict == "no_data"


def test_without_otherwise_an_event_with_no_outcome_is_unusable():
    feeder = Feeder(source("outcome")).events(events("ab")).labels(label("a", 0)).labels([], START + 2 * DAY)
    assert feeder.standing("bad") == [("a", 0), ("b", "nan")]


@pytest.mark.parametrize("on_label", [False, True])
def test_a_chance_that_cannot_be_true_is_loud_and_makes_its_label_unusable(on_label):
    fields = {"bad": "bool"} | ({"p": "number"} if on_label else {})
    feeder = Feeder(
        source("weighted", probability="p" if on_label else "x", min_probability=0.1, fields=fields)
    )
    chances = {"a": 0.5, "b": None, "c": 1.5, "d": 0.01}
    feeder.events([{"id": id, "t": START, "x": p} for id, p in chances.items()])
    feeder.labels([{"id": id, "bad": 0, "p": p} for id, p in chances.items()]).advance().restart()
    unusable = [(id, "nan", 0.1, 0.1) for id in "bcd"]
    assert feeder.standing("bad", CHANCE, FLOOR) == [("a", 0, 0.5, 0.1), *unusable]
    assert feeder.counts()["wrong_chance"] == 3
    assert "`min_probability` (0.1)" in feeder.joiner.problems(START)["wrong_chance"]
    assert not feeder.joiner.problems(START + 2 * DAY)


@pytest.mark.parametrize("sampling", ["random", "outcome", "audit"])
def test_rows_say_whether_their_event_had_counted_before_a_constraint_began(sampling):
    keys = {"per_day": 10**6} if sampling == "audit" else {}
    feeder = Feeder(source(sampling, time="at", **keys) | {"on_repeat": "replace"})
    feeder.events(events("a", x=1)).labels(label("a", 0) + label("z", 0, START + DAY), START + DAY).advance()
    began, feeder.rows, feeder.labelled = feeder.restart().joiner.clock, [], []
    feeder.events(events("a", x=2) + events("b", START + DAY, x=1), START + DAY + 1)
    feeder.labels(label("b", 0, START + 2 * DAY), START + 2 * DAY).events(
        events("b", START + DAY, x=2)
    ).advance()
    for rows in (feeder.rows, feeder.labelled):
        assert {(row[REF], row[ENTERED] > began) for row in rows} == {("a", False), ("b", True)}


@pytest.mark.parametrize("time", [None, "ts"])
def test_the_events_that_a_page_names_do_not_depend_on_the_batches(time):
    source = {"id": "id", "time": time, "truth": {"fields": {"bad": "bool"}, "sampling": "random"}}
    events = {"id": np.arange(300), "ts": np.full(300, START)}
    labels = {"id": np.random.default_rng(0).permutation(300), "bad": np.ones(300, bool)}
    for size in (7, 100, 300):
        (incident,) = play(source, {"mean": "bad", "at_most": 0.1}, events, labels, size=size).incidents()
        assert incident.examples == ("295", "296", "297", "298", "299")
