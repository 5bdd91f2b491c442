"""What `mean` says, and when its incidents open and close."""

import math

import numpy as np
import pytest

from rules.core.quantities import DAY, HOUR
from rules.model.statuses_and_incidents import OVERFLOW, HealthAlert, Transition
from rules.sequential.mean_evidence import MeanTest
from tests.support.engine import START, play, ready, traffic

SAMPLE = {"fields": {"bad": "bool", "x": {"type": "number", "range": [0, 1]}, "g": "text"}}
TIMED = {"time": "ts", "fields": {"bad": "bool"}}
HARM = {"mean": "bad", "at_most": "2%"}


def only(played):
    (status,) = played.status()
    return status


def transitions(played):
    return [news for news in played.news if isinstance(news, Transition)]


def harm(*phases, seed=0, rule=HARM, **options):
    times, bad = traffic(np.random.default_rng(seed), *phases)
    return play(TIMED, rule, ready(times, bad=bad), **options)


def test_three_events_settle_nothing():
    played = play(SAMPLE, {"mean": "bad", "at_most": "5%"}, {"bad": [0, 0, 1]})
    assert (only(played).verdict, only(played).n, played.news) == ("undecided", 3, [])


def test_fifty_clean_labels_do_not_prove_one_percent_and_recall_says_that_it_has_no_events():
    rules = [{"mean": "bad", "at_most": "1%"}, {"mean": "x > 0.5", "where": "bad", "at_least": 0.9}]
    rate, recall = play(SAMPLE, rules, {"bad": [0] * 50, "x": [0.1] * 50}).status()
    assert (rate.verdict, recall.verdict, recall.slice) == ("undecided", "no_data", {})
    assert "matched `where`" in recall.details["summary"]


def test_needs_is_how_many_more_events_settle_it():
    def after(n):
        return only(play(SAMPLE, {"mean": "bad", "at_most": "1%"}, {"bad": [0] * n}))

    total = 50 + after(50).details["needs"]
    assert (after(total - 1).verdict, after(total).verdict) == ("undecided", "holds")


def test_a_null_and_an_empty_slice_value_are_one_unknown_slice():
    rows = [{"g": g, "bad": 0} for g in ("a", "a", "b", "b", None, "")]
    overall, *slices = play(SAMPLE, [HARM, HARM | {"by": "g"}], rows).status()
    assert overall.n == 6
    assert [(status.slice["g"], status.n) for status in slices] == [("", 2), ("a", 2), ("b", 2)]


def test_unusable_scores_are_shown_and_never_read_as_zero():
    status = only(play(SAMPLE, {"mean": "x", "at_least": 0.5}, [{"x": x} for x in (0.9, 0.9, None, "error")]))
    assert (status.estimate, status.n, status.details["unusable"]) == (pytest.approx(0.9), 2, 2)


def test_nulls_count_at_their_worst_for_holds_and_never_towards_violated():
    clean = [{"bad": 0}] * 5000
    assert only(play(SAMPLE, HARM, clean)).verdict == "holds"
    assert only(play(SAMPLE, HARM, clean + [{"bad": None}] * 5000)).verdict == "undecided"


def test_a_row_whose_filter_is_unknown_is_unusable_not_dropped():
    rows = [{"bad": 0, "x": 1}] * 2000 + [{"bad": 0}] * 500
    status = only(play(SAMPLE, HARM | {"where": "x > 0.5"}, rows))
    assert (status.verdict, status.n, status.details["unusable"]) == ("undecided", 2000, 500)


def test_values_out_of_range_are_counted_and_reported_and_block_holds():
    rows = [{"x": x} for x in (90, -0.1, math.inf)] + [{"x": 0.1}] * 5000
    status = only(play(SAMPLE, {"mean": "x", "at_most": 0.5}, rows))
    assert (status.verdict, status.n, status.details["out_of_range"]) == ("undecided", 5003, 3)
    assert "range" in status.details["summary"]


@pytest.mark.parametrize(("value", "tainted"), [(90, True), (0.95, False)])
def test_a_proof_says_whether_it_needs_values_out_of_range(value, tainted):
    (incident,) = play(SAMPLE, {"mean": "x", "at_most": 0.5}, {"x": [value] * 100 + [7]}).incidents()
    assert incident.as_json()["tainted"] == tainted


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ({"at_most": 0.2}, "violated"),
        ({"at_most": 0.4}, "holds"),
        ({"at_least": 0.4}, "violated"),
        ({"at_least": 0.2, "at_most": 0.4}, "holds"),
        ({"at_least": 0.2, "at_most": 0.3}, "undecided"),
        ({"equals": 0.3, "tolerance": "5%"}, "holds"),
        ({"equals": 0.5, "tolerance": "5%"}, "violated"),
    ],
)
def test_every_form_of_limit(limit, verdict):
    assert (
        only(play(SAMPLE, {"mean": "bad"} | limit, {"bad": [1, 1, 1] * 600 + [0] * 4200})).verdict == verdict
    )


def test_a_soft_constraint_has_a_penalty_and_a_hard_one_none():
    rule = {"mean": "bad", "at_most": 0.2, "weight": 2}
    soft, hard = play(SAMPLE, [rule, rule | {"hard": True}], {"bad": [1, 0] * 50}).status()
    assert (soft.details["penalty"], "penalty" in hard.details) == (pytest.approx(0.6), False)


def test_counted_rows_give_what_their_events_give():
    source = {"fields": {"bad": "bool", "k": "number", "n": "number"}}
    events = only(play(source, HARM, {"bad": [1] * 30 + [0] * 2970}))
    counts = only(
        play(source, HARM | {"mean": {"count": "k", "total": "n"}}, {"k": [10, 20], "n": [1000, 2000]})
    )
    assert (counts.n, counts.estimate, counts.upper) == pytest.approx(
        (events.n, events.estimate, events.upper)
    )


def test_a_sum_is_scaled_by_its_range_and_a_count_above_its_total_is_out_of_range():
    source = {"fields": {"k": "number", "n": "number"}}
    rule = {"mean": {"sum": "k", "total": "n"}, "range": [1, 5], "at_least": 4}
    status = only(play(source, rule, {"k": [4500, 8700], "n": [1000, 2000]}))
    assert (status.verdict, status.estimate, status.n) == ("holds", pytest.approx(4.4), 3000)
    odd = only(play(source, HARM | {"mean": {"count": "k", "total": "n"}}, {"k": [0, 2], "n": [9000, 0]}))
    assert (odd.verdict, odd.details["out_of_range"]) == ("undecided", 1)


def test_a_counter_that_runs_ahead_of_its_total_is_carried_and_not_lost():
    source = {
        "type": "scrape",
        "url": "http://127.0.0.1:1/metrics",
        "counters": {"k": "bad_total", "n": "all_total"},
    }
    rule = {"mean": {"count": "k", "total": "n"}, "at_most": 0.5}
    for size in (1, 3):
        status = only(
            play(source, rule, ready(START + np.arange(3) * 15, k=[3, 0, 1], n=[1, 99, 100]), size=size)
        )
        assert (status.n, status.estimate, status.verdict) == (200, pytest.approx(0.02), "holds")


def test_a_proof_and_a_window_cover_exactly_the_events_since_their_start():
    times, bad = traffic(np.random.default_rng(1), (9 * DAY, 0.015), (2 * HOUR, 0.06))
    played = play(TIMED, HARM, ready(times, bad=bad))
    (incident,), status = played.incidents(), only(played)
    proved = bad[(times >= incident.proof.since) & (times < incident.opened_at)]
    assert (incident.proof.n, incident.proof.estimate) == (len(proved), pytest.approx(proved.mean()))
    assert 0.02 <= incident.proof.lower <= incident.proof.estimate <= incident.proof.upper
    assert (status.n, status.estimate) == (
        (times >= status.since).sum(),
        pytest.approx(bad[times >= status.since].mean()),
    )
    assert 0.75 * 7 * DAY <= played.end - status.since <= 7 * DAY


def test_an_incident_closes_after_recovery_and_old_evidence_is_dropped():
    played = harm((DAY, 0.015), (4 * HOUR, 0.06), (DAY, 0.01))
    (incident,) = played.incidents()
    assert DAY < incident.opened_at - START < DAY + 2 * HOUR
    assert DAY + 4 * HOUR < incident.closed_at - START < DAY + 14 * HOUR
    assert only(played).verdict == "holds"
    assert only(played).since > incident.opened_at


def test_an_open_incident_is_told_again_only_when_it_is_proved_worse():
    steady, worse = (harm((DAY, 0.015), (6 * HOUR, 0.06), (HOUR, rate)) for rate in (0.06, 0.5))
    assert [news.event for news in transitions(steady)] == ["opened"]
    opened, *again = transitions(worse)
    assert 1 <= len(again) <= 3
    assert all(news.event == "worse" and news.incident.key == opened.incident.key for news in again)
    assert again[0].incident.proof.lower >= opened.incident.proof.estimate


@pytest.mark.parametrize("seed", range(3))
def test_hovering_around_the_limit_for_a_week_does_not_flap(seed):
    swings = [(HOUR, 0.02 + 0.002 * (-1) ** hour) for hour in range(168)]
    events = [news.event for news in transitions(harm((3 * HOUR, 0.06), *swings, seed=seed))]
    assert events.count("opened") == 1


def test_silence_leaves_an_incident_open_and_stale_and_is_reported():
    played = harm((HOUR, 0.2), until=START + 60 * DAY)
    assert (only(played).verdict, only(played).details["stale"]) == ("violated", True)
    assert [news.cause for news in played.news if isinstance(news, HealthAlert)][-1:] == ["no_data"]


def test_a_quiet_series_is_no_data_and_later_retires():
    source = TIMED | {"version": "v", "fields": {"bad": "bool", "v": "text"}, "retire_after": "1d"}
    rows = ready(START + np.arange(3000), bad=np.zeros(3000), v=["v1"] * 3000)
    seen = [
        only(play(source, HARM, rows, until=START + 3000 + wait)) for wait in (HOUR / 2, 2 * HOUR, 2 * DAY)
    ]
    assert [(s.verdict, s.slice) for s in seen] == [
        ("holds", {"v": "v1"}),
        ("no_data", {"v": "v1"}),
        ("no_data", {}),
    ]


@pytest.mark.slow
def test_a_daily_peak_is_no_violation_under_min_span_but_a_bad_day_is():
    day = [(2 * HOUR, 0.05), (22 * HOUR, 0.01)]
    assert harm(*day * 5).incidents()
    assert not harm(*day * 5, rule=HARM | {"min_span": "1d"}).incidents()
    assert harm(*day * 2, (DAY, 0.04), rule=HARM | {"min_span": "1d"}).incidents()


def test_one_users_500_retries_are_no_incident_under_unit():
    rng = np.random.default_rng(2)
    times, bad = traffic(rng, (DAY, 0.01))
    users = [f"u{user}" for user in rng.integers(0, 5000, len(times))] + ["angry"] * 500
    rows = ready(
        np.append(times, START + 12 * HOUR + np.arange(500)), bad=np.append(bad, [True] * 500), user=users
    )
    source = TIMED | {"fields": {"bad": "bool", "user": "text"}}
    assert play(source, HARM, rows).incidents()
    played = play(source, HARM | {"unit": "user"}, rows, size=5000)
    assert (played.incidents(), only(played).verdict, only(played).n) == ([], "undecided", len(users))


@pytest.mark.slow
def test_100000_slice_values_give_max_slices_series_and_an_overflow_that_never_holds():
    played = play(SAMPLE, HARM | {"by": "g"}, ready(bad=np.zeros(100_000), g=list(map(str, range(100_000)))))
    statuses = {status.slice["g"]: status for status in played.status()}
    assert (len(statuses), statuses[OVERFLOW].n, statuses[OVERFLOW].verdict) == (1001, 99_000, "undecided")
    assert [news.cause for news in played.news] == ["overflow"]


def test_a_page_names_offenders_from_the_proof_and_none_from_later():
    rows = {
        "id": [f"r{i}" for i in range(600)],
        "ts": START + np.arange(600),
        "bad": [0] * 300 + [1, 0] * 150,
    }
    (incident,) = play(TIMED | {"id": "id"}, HARM, rows).incidents()
    last = int(incident.opened_at - START) - 1
    assert incident.examples == tuple(f"r{i}" for i in range(300, last + 1, 2))[-5:]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_skipping_hopeless_ticks_changes_no_incident(seed, monkeypatch):
    phases = [(6 * HOUR, 0.02), (3 * HOUR, 0.05), (HOUR, 0.3), (12 * HOUR, 0.005), (8 * HOUR, 0.04)]
    quick = transitions(harm(*phases, seed=seed))
    monkeypatch.setattr(
        MeanTest, "worth_testing", lambda self, span_sums, steps, *_: np.ones(len(steps.series), bool)
    )
    assert len(quick) >= 3
    assert transitions(harm(*phases, seed=seed)) == quick
