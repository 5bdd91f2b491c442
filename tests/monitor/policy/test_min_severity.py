"""A receiver hears of nothing below its `min_severity`, except the end of what it has heard of."""

from dataclasses import replace

import pytest

from monitor.config import ConfigError
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import Effects
from monitor.policy import receiver_health
from monitor.policy.actions_in_replay import dry_run
from monitor.policy.decide_tick import decide
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.acting import NOW, QUIET, closed, configured, incident, opened, rules

DRIFT = HealthAlert("opened", "d1", "drift", "chat", ("harm",), "The multiplier drifts.", NOW)
SOFT = {"hard": False, "kill": None}


def config(folder, oncall=None, **keys):
    pager = QUIET["oncall"] | ({"min_severity": oncall} if oncall else {})
    return configured(folder, rules({"team": QUIET["team"], "oncall": pager}, **keys))


def heard(config, state, *news):
    effects = Effects()
    decide(config, state, effects, list(news), NOW, False)
    return [(message.receiver, message.notice.event) for message in effects.messages]


def test_pagerduty_hears_of_a_drift_only_if_it_asks_to(tmp_path):
    default, state = config(tmp_path), ActingState()
    assert heard(default, state, DRIFT) == [("team", "opened")]
    assert heard(default, state, replace(DRIFT, event="closed")) == [("team", "closed")]
    assert ("oncall", "opened") in heard(config(tmp_path, "info"), ActingState(), DRIFT)


def test_an_alert_that_was_opened_is_resolved_after_the_threshold_was_raised(tmp_path):
    state = ActingState()
    heard(config(tmp_path, "info"), state, DRIFT)
    assert ("oncall", "closed") in heard(config(tmp_path, "critical"), state, replace(DRIFT, event="closed"))


@pytest.mark.parametrize(
    ("least", "hard", "paged"),
    [(None, False, True), ("error", False, False), ("error", True, True), ("critical", True, True)],
)
def test_an_incident_pages_by_its_severity_and_a_replay_agrees(tmp_path, least, hard, paged):
    file, state = config(tmp_path, least, constraint={} if hard else SOFT), ActingState()
    one = incident(hard=hard)
    assert (("oncall", "opened") in heard(file, state, opened(one))) == paged
    (live,), (replayed,) = state.members(state.groups[one.key]), dry_run(file, [opened(one)])
    assert live.actions == replayed.actions and ("notify:oncall" in map(str, live.actions)) == paged
    assert (("oncall", "closed") in heard(file, state, closed(one))) == paged


def test_an_alarm_about_another_receiver_is_filtered_too(tmp_path):
    for least, told in (("warning", ["oncall"]), ("error", [])):
        effects = Effects()
        receiver_health.open_alert(config(tmp_path, least), ActingState(), effects, "team", "HTTP 410", NOW)
        assert [message.receiver for message in effects.messages] == told


def test_an_unknown_severity_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="critical"):
        config(tmp_path, "high")
