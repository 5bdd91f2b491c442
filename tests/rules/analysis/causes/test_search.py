"""The search alone, on seeded incidents. The benchmark `causes` runs more of them, through a replay."""

import numpy as np
import pytest

from tests.support.simulations import planted
from tests.support.simulations.planted import OF_A_CONVERSATION, SORTS, SOURCE, explained, segment, traffic

BEFORE, DURING = 12_000, 3000
MEDICAL = {"topic": "to3"}


def causes(events, bad, rule=planted.RULE, fields=None, **more):
    source = SOURCE | {"fields": SOURCE["fields"] | (fields or {})}
    return explained(events.frame(bad=bad, **more), events.time[events.during][0], source, rule).causes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def events(rng):
    return traffic(rng, BEFORE, DURING)


@pytest.mark.slow
@pytest.mark.parametrize(("shared", "correlation", "least"), [((), 0, 27), (OF_A_CONVERSATION, 0.1, 23)])
def test_a_planted_cause_comes_first(shared, correlation, least):
    right = 0
    for seed in range(30):
        events = traffic(rng := np.random.default_rng(seed), BEFORE, DURING, shared)
        where = segment(rng, events, SORTS[seed % 3])
        found = causes(events, planted.outcomes(rng, events, planted.risen_in(events, where), correlation))
        right += bool(found) and planted.is_right(events, where, found[0].where)
    assert right >= least


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "shared"),
    [
        ("alike", ()),
        ("by a factor", ()),
        ("by an amount", ()),
        ("alike", OF_A_CONVERSATION),
        ("alike", ["topic"]),
    ],
)
def test_an_even_rise_has_no_cause(how, shared):
    """At a true rate of 5%, more than 4 in 40 has a chance of 5%."""
    named = 0
    for seed in range(40):
        events = traffic(rng := np.random.default_rng(seed), BEFORE, DURING, shared)
        chances = planted.risen_evenly(rng, events, how)
        named += bool(causes(events, planted.outcomes(rng, events, chances, 0.3 * bool(shared))))
    assert named <= 4


@pytest.mark.slow
@pytest.mark.parametrize("before", [1000, 3000])
def test_a_small_baseline_does_not_make_an_always_bad_segment_worse(before):
    """The baselines have about 10 and 30 bad events."""
    named = 0
    for seed in range(40):
        events = traffic(rng := np.random.default_rng(seed), before, DURING)
        chances = planted.risen_evenly(rng, events, "by a factor")
        named += bool(causes(events, planted.outcomes(rng, events, chances)))
    assert named <= 4


def test_the_figures_are_those_of_the_segments_events(rng, events):
    where = MEDICAL | {"prompt_tokens": {"at_least": 1000}}
    bad, rows = planted.outcomes(rng, events, planted.risen_in(events, where)), events.matching(where)
    (cause,) = causes(events, bad)
    now = events.during
    assert (cause.where, cause.change, cause.n) == (where, "worse", (rows & now).sum())
    assert (cause.estimate, cause.before, cause.rest, cause.traffic) == pytest.approx(
        (bad[rows & now].mean(), bad[rows & ~now].mean(), bad[~rows & now].mean(), rows[now].mean())
    )
    assert cause.share > 0.85


def test_more_of_an_always_bad_segment_is_told_from_a_worse_one(rng, events):
    topic = events.columns["topic"]
    topic[events.during & (rng.random(len(topic)) < 0.3)] = "to3"
    (cause,) = causes(events, rng.random(len(topic)) < np.where(topic == "to3", 0.12, 0.004))
    assert (cause.where, cause.change) == (MEDICAL, "more")
    assert cause.traffic > 3 * cause.traffic_before and cause.estimate == pytest.approx(
        cause.before, abs=0.04
    )


def test_a_segment_that_rose_but_is_still_below_the_rest_is_called_worse_than_before(rng, events):
    chances = np.where(events.matching(MEDICAL), 0.01 + 0.25 * events.during, 0.35)
    frame = events.frame(bad=planted.outcomes(rng, events, chances))
    found = explained(frame, events.time[events.during][0], SOURCE, {"mean": "bad", "at_most": 0.345})
    (cause,) = found.causes
    assert cause.before < cause.estimate < cause.rest
    assert found.sentence(cause).startswith("topic=to3 is worse than before: ")


def test_an_always_bad_segment_does_not_hide_the_one_that_got_worse(rng, events):
    chances = (
        0.002 + 0.3 * events.matching(MEDICAL) + 0.1 * events.matching({"region": "re4"}) * events.during
    )
    found = causes(events, planted.outcomes(rng, events, chances), {"mean": "bad", "at_most": 0.03})
    assert [(cause.where, cause.change) for cause in found] == [({"region": "re4"}, "worse")]


def test_two_causes_are_listed_by_their_shares(rng, events):
    extra = 0.2 * events.matching({"language": "la5"}) + 0.4 * events.matching(MEDICAL)
    found = causes(events, planted.outcomes(rng, events, 0.01 + extra * events.during))
    assert [cause.where for cause in found] == [MEDICAL, {"language": "la5"}]


def test_a_new_value_and_an_absent_one_can_be_causes(rng, events):
    odd = events.during & (rng.random(len(events.time)) < 0.1)
    bad = rng.random(len(odd)) < np.where(odd, 0.3, 0.01)
    for value in ("fresh", None):
        (cause,) = causes(events, bad, template=np.where(odd, value, events.columns["template"]))
        assert (cause.where, cause.change, cause.before) == ({"template": value}, "new", None)


def test_fields_that_restate_the_outcome_or_the_time_are_passed_over(rng, events):
    n = len(events.time)
    bad = planted.outcomes(rng, events, planted.risen_in(events, MEDICAL))
    restating = {
        "error": np.where(bad, np.where(events.during, "timeout", "refused"), None),
        "passed": ~bad,
        "severity": rng.random(n) + bad,
        "judge": rng.normal(3 * bad, 1),
        "serial": np.arange(n),
        "trace": np.arange(n).astype(str),
    }
    types = dict(zip(restating, ("text", "bool", "number", "number", "number", "text"), strict=True))
    assert [cause.where for cause in causes(events, bad, fields=types, **restating)] == [MEDICAL]


def test_an_outage_of_a_whole_segment_is_no_restatement(events):
    (cause,) = causes(events, events.matching(MEDICAL) & events.during)
    assert (cause.where, cause.estimate, cause.before) == (MEDICAL, 1, 0)


@pytest.mark.parametrize(("users", "named"), [(5, False), (60, True)])
def test_a_cause_names_only_a_value_that_many_units_share(rng, events, users, named):
    rows = events.matching(MEDICAL)
    user = np.where(rows, rng.integers(users, size=len(rows)), rng.integers(100, 400, len(rows))).astype(str)
    bad = planted.outcomes(rng, events, planted.risen_in(events, MEDICAL))
    found = causes(events, bad, planted.RULE | {"unit": "user"}, {"user": "text"}, user=user)
    assert [cause.where for cause in found] == [MEDICAL] * named


@pytest.mark.parametrize("name", ["user", "end_user_id", "Email", "sessionId"])
def test_a_field_that_is_named_for_people_is_no_cause_even_with_few_values(rng, events, name):
    person = rng.integers(30, size=len(events.time))
    bad = rng.random(len(person)) < np.where(events.during & (person == 7), 0.8, 0.01)
    assert not causes(events, bad, fields={name: "text"}, **{name: person.astype(str)})
    assert causes(events, bad, fields={"user_tier": "text"}, user_tier=person.astype(str))


def test_a_placeholder_in_an_id_hides_no_cause(rng, events):
    visitor = np.where(
        rng.random(len(events.time)) < 0.6, "anonymous", np.arange(len(events.time)).astype(str)
    )
    bad = planted.outcomes(rng, events, planted.risen_in(events, MEDICAL))
    assert [one.where for one in causes(events, bad, fields={"visitor": "text"}, visitor=visitor)] == [
        MEDICAL
    ]


def test_a_value_of_few_events_is_not_named(events):
    few = np.arange(len(events.time)) >= len(events.time) - 19
    assert not causes(events, few, tenant=np.where(few, "alice", events.columns["tenant"]))


def test_hard_values_give_no_error(rng, events):
    n = len(events.time)
    odd = {
        "latency": rng.choice([np.inf, -np.inf, np.nan, 1e308, -1e308, 5e-324], n) * rng.random(n),
        "temperature": np.full(n, np.nan),
        "region": np.where(rng.random(n) < 0.5, "x" * 500, ""),
    }
    bad = planted.outcomes(rng, events, planted.risen_in(events, MEDICAL))
    assert [cause.where for cause in causes(events, bad, **odd)] == [MEDICAL]
