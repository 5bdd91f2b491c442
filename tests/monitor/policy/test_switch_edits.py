"""What a switch does after edits, and for an incident in the overflow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.reload_settings_snapshot import SwitchSettings
from monitor.engine.rollout_gate import gate
from monitor.policy.actions_in_replay import dry_run
from monitor.policy.switch_name_history import current_name, updated
from rules.model.constraint import Limit
from rules.model.statuses_and_incidents import OVERFLOW, Status
from tests.support.acting import configured, incident, opened, rules


def switch(*constraints, by=("model",)):
    return SwitchSettings(mode="automatic", by=by, enforce=(), constraints=constraints)


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=8), st.booleans())
def test_every_former_name_leads_to_the_present_one_and_never_to_another_switch(names, killed):
    history = {}
    for name in names:
        file = {"other": switch("latency"), name: switch(*["harm"] * killed)}
        history = updated(history, file)
        assert updated(history, file) == history
    assert {current_name(history, name) for name in names} == {names[-1]}
    assert current_name(history, "other") == "other"


def test_a_rename_in_two_edits_is_followed_and_a_removal_is_not_a_rename():
    history = updated({}, {"old": switch("harm"), "unused": switch()})
    history = updated(history, {"old": switch(), "new": switch("harm"), "unused": switch()})
    history = updated(history, {"new": switch("harm")})
    history = updated(history, {"new": switch("harm"), "later": switch()})
    assert [current_name(history, name) for name in ("old", "unused")] == ["new", "unused"]


TOTAL = {"total": "bad", "at_most": 100}


@pytest.mark.parametrize(
    ("kind", "by", "action"),
    [({}, None, "kill"), (TOTAL, None, "approval_requested"), ({}, ["model", "region"], "withheld")],
    ids=["a mean", "a total, which pooling inflates", "a switch by region"],
)
def test_a_versions_overflow_kills_it_only_if_that_proves_a_violation(tmp_path, kind, by, action):
    file = rules(receivers={}, switch={"by": by}, constraint=kind)
    for key in ("mean", "unit") if kind else ():
        del file["constraints"][0][key]
    (done,) = dry_run(configured(tmp_path, file), [opened(incident(region=OVERFLOW))])
    assert done.as_json()["actions"] == [f"{action}:serving"]


def test_a_versions_overflow_holds_up_only_the_gates_that_it_may_concern(tmp_path):
    config = configured(tmp_path, rules(receivers={}))
    series = [("v1", "eu", "holds"), ("v2", "eu", "holds"), ("v2", OVERFLOW, "undecided")]
    statuses = [
        Status("harm", {"model": m, "region": r}, verdict, Limit(None, 0.02)) for m, r, verdict in series
    ]
    asked = [{"model": "v1"}, {"model": "v2", "region": "eu"}, {"model": "v2"}, {"region": "eu"}]
    assert [gate(config, statuses, one)["verdict"] for one in asked] == ["holds"] * 2 + ["undecided"] * 2
