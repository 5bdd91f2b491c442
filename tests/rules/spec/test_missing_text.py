"""A proof that rests on absent text has a doubt, and one that stands without it is clean. Nothing holds
because an expected field is lost, and an optional one changes nothing.
"""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.evaluation.missing_text_safeguard import FIRST_EVENTS
from rules.model.proof_doubts import Doubt
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, batch, pipeline, play

SOURCE = {"time": "t", "fields": {"status": "text", "arm": "text", "bad": "bool"}}
AT_ONCE = {"bursts": "violate"}
RULES = {
    "mean": {"mean": "status != 'ok'", "at_most": 0.1} | AT_ONCE,
    "mean from below": {"mean": "'ok' == status", "at_least": 0.9} | AT_ONCE,
    "list": {"mean": "status not in ['ok', 'slow']", "at_most": 0.1} | AT_ONCE,
    "gap": {"gap": {"of": "status != 'ok'", "across": "arm"}, "at_most": 0.1} | AT_ONCE,
    "never": {"never": "status != 'ok'"},
    "total": {"total": "status != 'ok'", "at_most": 50},
    "gap of successes": {"gap": {"of": "status == 'ok'", "across": "arm"}, "at_most": 0.1} | AT_ONCE,
}


def proofs(rule, *phases, size=200_000):
    """The time and doubts of each proof. A phase is (events, share failed, share absent) of arm b."""
    rng = np.random.default_rng(3)
    status = [
        one
        for count, failed, absent in phases
        for drawn in rng.choice(["error", "", "ok"], count, p=[failed, absent, 1 - failed - absent])
        for one in ("ok", str(drawn) or None)
    ]
    rows = {"t": START + np.arange(len(status)), "status": status, "arm": ["a", "b"] * (len(status) // 2)}
    news = [one for one in play(SOURCE, rule, rows, size=size).news if isinstance(one, Transition)]
    return [(one.at, one.incident.doubts) for one in news if one.event != "closed"]


@pytest.mark.parametrize("kind", RULES)
def test_a_healthy_model_whose_text_goes_missing_never_gets_a_clean_proof(kind):
    found = proofs(RULES[kind], (300, 0, 0), (700, 0, 0.8))
    assert found and all(doubts == {Doubt.MISSING_TEXT} for _, doubts in found)


@pytest.mark.parametrize("kind", RULES)
def test_real_failures_get_a_clean_proof_though_some_text_is_missing(kind):
    found = proofs(RULES[kind], (600, 0.7, 0.03))
    assert min(at for at, doubts in found if not doubts) <= found[0][0] + 60
    assert not found[-1][1]


@pytest.mark.parametrize("kind", RULES)
def test_failures_that_follow_lift_the_doubt_at_the_same_tick_in_any_batches(kind):
    phases = (300, 0, 0.8), (500, 0.7, 0)
    if kind == "gap of successes":  # Absence makes no event true here, so the field must be an expected one.
        phases = (300, 0, 0), *phases
    found = proofs(RULES[kind], *phases)
    assert found[0][1] == {Doubt.MISSING_TEXT} and not found[-1][1]
    assert proofs(RULES[kind], *phases, size=170) == found


@pytest.mark.parametrize(
    "mean", ["status == ''", "status in ['', 'error']", "status is null or status != 'ok'"]
)
def test_a_rule_that_names_absence_means_it(mean):
    assert not proofs({"mean": mean, "at_most": 0.1} | AT_ONCE, (500, 0, 0.8))[0][1]


def test_absent_text_that_counts_for_the_model_casts_no_doubt():
    rule = {"mean": "status == 'error'", "at_most": 0.1} | AT_ONCE
    assert not proofs(rule, (500, 0.5, 0.5))[0][1]


def test_text_that_goes_missing_in_the_control_casts_a_doubt_too():
    rule = {"gap": {"of": "status == 'ok'", "across": "arm", "baseline": "b"}, "at_most": 0.1} | AT_ONCE
    found = proofs(rule, (300, 0, 0), (700, 0, 0.8))
    assert found and all(doubts == {Doubt.MISSING_TEXT} for _, doubts in found)
    assert not proofs(rule, (600, 0.7, 0.03))[-1][1]


FIRST = ["ok"] * FIRST_EVENTS
PASSING = [
    {"mean": "status == 'error'", "at_most": 0.1},
    {"mean": "status != 'error'", "at_least": 0.9},
    {"never": "status in ['leak', 'error']"},
    {"total": "status == 'error'", "at_most": 50},
    {"mean": "bad", "where": "status == 'ok'", "at_most": 0.1},
    {"mean": "arm == 'broken' or status == 'error'", "at_most": 0.1},
]


def judged(rule, status, bad=None, size=200_000, **more):
    """The status, and the doubts of each transition. `arm` is always absent, unless it is given."""
    rows = {"t": START + np.arange(len(status)), "status": status, "bad": bad or [False] * len(status)}
    played = play(SOURCE, rule, rows | more, size=size)
    (found,) = played.status()
    return found, [one.incident.doubts for one in played.news if isinstance(one, Transition)]


@pytest.mark.parametrize("size", [333, 200_000])
@pytest.mark.parametrize("rule", PASSING)
def test_nothing_holds_once_an_expected_field_is_lost(rule, size):
    status, proofs = judged(rule, FIRST + [None, "ok"] * 1000, size=size)
    assert (status.verdict, proofs) == ("undecided", [])
    assert (status.details["blind"]["cause"], status.details["blind"]["field"]) == ("unscored", "status")


@pytest.mark.parametrize("size", [333, 200_000])
@pytest.mark.parametrize("rule", PASSING)
def test_a_field_that_one_of_the_first_events_lacks_is_optional(rule, size):
    status, proofs = judged(rule, [*FIRST[1:], None, *FIRST, *[None, "ok"] * 1000], size=size)
    assert (status.verdict, proofs, status.details.get("blind")) == ("holds", [], None)


@pytest.mark.parametrize(
    "rule",
    [
        {"mean": "status == 'error'"},
        {"gap": {"of": "status == 'error'", "across": "arm"}},
        {"mean": "bad", "where": "status == 'error'"},
        {"mean": "bad", "where": "status != 'error'"},
    ],
)
def test_an_optional_field_casts_no_doubt(rule):
    status = [None, None, None, "error"] * 500
    _, proofs = judged(rule | AT_ONCE | {"at_most": 0.1}, status, [True] * 2000, arm=["a", "b"] * 1000)
    assert proofs and not any(proofs)


def test_an_outage_at_the_start_does_not_make_its_error_expected():
    status, _ = judged(PASSING[0] | {"window": "1h"}, ["error"] * 600 + [None] * 5000)
    assert status.verdict == "holds"


def test_a_field_is_expected_in_the_events_that_where_keeps():
    rule, sampled = PASSING[0] | {"where": "bad"}, [False, True] * 1000
    status, _ = judged(rule, [None, "ok"] * 600 + [None] * 800, sampled)
    assert status.details["blind"]["field"] == "status"


@pytest.mark.parametrize("rule", [PASSING[0], PASSING[4]])
@pytest.mark.parametrize(("first", "causes"), [("ok", ["unscored"]), (None, [])])
def test_a_new_version_without_the_field_gets_a_notice_only_if_it_is_expected(rule, first, causes):
    source, parts, news = {"version": "arm", "fields": SOURCE["fields"]}, {}, []
    posts = [("v1", [first] + ["ok"] * 299), ("v1", ["ok"] * 300), ("v2", [None] * 300)]
    for tick, (version, status) in enumerate(posts):
        restarted, now = pipeline(source, rule, live=True), START + 15 * tick
        restarted.load(parts, now)
        rows = batch({"status": status, "arm": [version] * 300, "bad": [False] * 300}, restarted.source)
        restarted.take([Delivery("events", stamped(rows.frame, "events", now + 1), now + 1)])
        news += restarted.tick(now + 15)
        parts = {name: blob for name, blob in (parts | restarted.dump()).items() if blob is not None}
    assert [one.cause for one in news] == causes
    assert all(one.verdict == "holds" for one in restarted.status(now + 15)) == (not causes)


@pytest.mark.parametrize(
    "keys",
    [
        {"mean": "status is not null and status == 'error'"},
        {"mean": "status == 'error'", "where": "status is not null"},
        {"mean": "bad", "where": "status is not null and status == 'ok'"},
        {"mean": "bad", "where": "status != 'test'"},
        {"mean": "bad and status == 'error'"},
    ],
)
def test_it_holds_if_absence_is_named_or_hides_nothing(keys):
    assert judged(keys | {"at_most": 0.1}, FIRST + ["ok", None] * 2000)[0].verdict == "holds"


@pytest.mark.parametrize(
    "rule",
    [
        {"mean": "bad", "where": "status != 'test'", "at_most": 0.1},
        {"gap": {"of": "bad", "across": "status"}, "at_most": 0.1},
    ],
)
def test_events_that_count_only_for_want_of_text_give_no_clean_proof(rule):
    bad = [False] * FIRST_EVENTS + [False, False, True] * 600
    _, proofs = judged(rule | AT_ONCE, FIRST + ["a", "b", None] * 600, bad)
    assert proofs and all(doubts == {Doubt.MISSING_TEXT} for doubts in proofs)
    _, proofs = judged(rule | AT_ONCE, FIRST + ["a", None, "b"] * 600, bad)
    assert not proofs[-1]


def test_a_proxy_whose_text_goes_missing_gives_no_clean_proof_of_lost_agreement():
    rule = {"agreement": {"proxy": "status == 'error'", "truth": "bad"}, "at_least": 0.8} | AT_ONCE
    bad = (np.random.default_rng(1).random(2400) < 0.5).tolist()
    _, proofs = judged(rule, ["error" if one else "ok" for one in bad[:600]] + [None] * 1800, bad)
    assert proofs and all(doubts == {Doubt.MISSING_TEXT} for doubts in proofs)
