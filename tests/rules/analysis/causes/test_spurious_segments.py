"""Fields that shifted with a rise, or that follow from its outcome, are told from its causes."""

import numpy as np
import pytest

from monitor.config.cause_search_fields import searchable
from tests.support.acting import configured
from tests.support.simulations import planted, three_feeds

BEFORE, DURING = 6000, 4000
ROW = np.arange(BEFORE + DURING)
RISEN = ROW >= BEFORE + DURING // 3
"""The rise begins after the incident does, as it often does after the start of a proof."""
TOTAL = {"total": "cost", "at_most": 1, "window": "1d"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def events(rng):
    return planted.traffic(rng, BEFORE, DURING)


def named(events, rule=planted.RULE, **columns):
    """The fields of each cause. `columns` holds the outcome, and takes the place of the traffic's own."""
    source = planted.SOURCE | {"fields": planted.SOURCE["fields"] | {"cost": "number"}}
    found = planted.explained(events.frame(**columns), events.time[BEFORE], source, rule)
    return [set(cause.where) for cause in found.causes]


def outcomes(rng, risen):
    """The same rise of the whole, however few events it lies in."""
    return rng.random(len(ROW)) < 0.02 + 0.1 * risen * RISEN.sum() / risen.sum()


SIDE_EFFECTS = {
    "slower": lambda rng, own, bad: {"latency": own["latency"] * (1 + 1.5 * RISEN)},
    "far slower": lambda rng, own, bad: {"latency": own["latency"] + 100 * RISEN},
    "slower, most if bad": lambda rng, own, bad: {"latency": own["latency"] * (1 + 1.5 * RISEN) * (1 + bad)},
    "a new plan": lambda rng, own, bad: {"plan": np.where(RISEN & (ROW % 4 > 0), "new", own["plan"])},
    "a score": lambda rng, own, bad: {"latency": rng.beta(1, 12, len(ROW)) + bad * rng.random(len(ROW)) / 2},
}


@pytest.mark.parametrize("effect", SIDE_EFFECTS)
@pytest.mark.parametrize("where", [{}, {"topic": "to1"}])
def test_a_side_effect_is_no_cause_and_no_half_of_one(rng, events, effect, where):
    bad = outcomes(rng, RISEN & events.matching(where))
    assert named(events, bad=bad, **SIDE_EFFECTS[effect](rng, events.columns, bad)) == [set(where)] * len(
        where
    )


def test_a_tenant_that_floods_the_service_for_a_while_is_a_cause(rng, events):
    flood = RISEN & (ROW < BEFORE + DURING // 2) & (ROW % 20 > 0)
    tenant = np.where(flood, "batch", events.columns["tenant"])
    assert named(events, bad=outcomes(rng, flood), tenant=tenant) == [{"tenant"}]


def test_a_number_that_is_the_same_for_all_events_of_a_time_is_a_cause_if_it_recurs(rng, events):
    hour = ROW // 30 % 24
    assert named(events, bad=outcomes(rng, (ROW >= BEFORE) & (hour >= 18)), latency=hour) == [{"latency"}]


@pytest.mark.parametrize(("longer", "worse"), [(3, 0), (1, 0.8)])
def test_a_range_that_was_always_bad_is_a_cause_if_it_has_grown_or_got_worse(rng, events, longer, worse):
    tokens = events.columns["prompt_tokens"] * np.where(RISEN, longer, 1)
    bad = rng.random(len(ROW)) < 0.005 + (tokens > 4000) * (0.15 + worse * RISEN)
    assert named(events, bad=bad, prompt_tokens=tokens) == [{"prompt_tokens"}]


@pytest.mark.parametrize("effect", ["slower", "far slower", "a new plan"])
def test_a_shift_is_no_cause_of_a_total_whose_amounts_rose_evenly(rng, events, effect):
    cost = rng.gamma(4, 1, len(ROW)) * (1 + 2 * (ROW >= BEFORE))
    assert not named(events, TOTAL, cost=cost, **SIDE_EFFECTS[effect](rng, events.columns, None))


def test_a_move_to_a_dearer_plan_is_a_cause_of_a_total(rng, events):
    plan = SIDE_EFFECTS["a new plan"](rng, events.columns, None)["plan"]
    cost = rng.gamma(4, 1, len(ROW)) * (1 + 2 * (plan == "new"))
    assert named(events, TOTAL, cost=cost, plan=plan) == [{"plan"}]


def test_the_score_that_guides_audits_is_no_cause_for_any_feed(tmp_path):
    truths = three_feeds.TRUTHS | {"review": three_feeds.TRUTHS["review"] | {"guided_by": "score"}}
    fields = {"model": "text", "topic": "text", "score": "number"}
    config = configured(tmp_path, three_feeds.file(truths, fields=fields))
    assert [list(searchable(config, rule).fields) for rule in config.constraints] == [["topic"]] * 4
