import random
from typing import get_args

from monitor.model.health_alert_lifecycle import HealthFinding, OpenAlerts
from rules.model.blind_spot_causes import RowOutcome
from rules.model.evidence import EarlyCause
from rules.model.health_alert_causes import BLIND_SPOTS, EARLY_WARNINGS, HealthCause


def test_every_episode_opens_once_and_closes_once_under_one_key_across_restarts():
    draw, alerts, announced, keys = random.Random(0), OpenAlerts("chat"), {}, set()
    for now in range(300):
        subjects = {subject for subject in "abc" if draw.random() < 0.6}
        findings = [HealthFinding(HealthCause.OVERFLOW, (one,), f"at {now}", one) for one in subjects]
        for event in alerts.update(findings, now):
            if event.event == "opened":
                assert event.key not in keys
                keys.add(event.key)
                announced[event.key] = event.constraints[0]
            else:
                del announced[event.key]
        assert sorted(announced.values()) == sorted(subjects)
        alerts = OpenAlerts.from_json("chat", alerts.as_json())
        assert all(alert.message == f"at {now}" for alert in alerts.by_name.values())


def test_an_alert_that_is_kept_stays_open_without_a_finding():
    alerts, finding = OpenAlerts("chat"), HealthFinding(HealthCause.DRIFT, ("harm",), "It drifts.", "harm")
    opened = alerts.open(finding, 1)
    assert alerts.update([], 2, keep={finding.name}) == []
    assert [(one.event, one.key, one.at) for one in alerts.update([], 3)] == [("closed", opened.key, 3)]


def test_every_blind_spot_and_early_warning_has_a_cause():
    assert set(RowOutcome) - {RowOutcome.COUNTED, RowOutcome.LEFT_OUT} == BLIND_SPOTS
    assert set(get_args(EarlyCause)) == EARLY_WARNINGS
