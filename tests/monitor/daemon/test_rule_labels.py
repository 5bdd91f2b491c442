"""A constraint's `description` and `labels`, from the file to the status, the metrics and the receivers."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitor.config import ConfigError
from tests.support.acting import configured, events, rules
from tests.support.servers.receivers import PagerDuty, Webhook, serving
from tests.support.stepped import stepped

ABOUT = {"description": "Replies do no harm.", "labels": {"team": 'se"arch', "tier": "1"}}


@pytest.mark.slow
def test_they_reach_the_status_the_metrics_and_notices_and_an_edit_of_them_keeps_the_incident(tmp_path):
    with (
        stepped() as d,
        serving(PagerDuty()) as pager,
        serving(Webhook()) as manager,
        serving(Webhook()) as hook,
    ):
        receivers = {
            "oncall": pager.receiver,
            "team": {"type": "alertmanager", "url": manager.url, "labels": {"team": "any", "env": "prod"}},
            "nightly": hook.receiver | {"body": {"owner": "{{ labels.team }}", "why": "{{ description }}"}},
        }
        d.begin(tmp_path, rules(receivers, constraint=ABOUT))
        d.http.post("/v1/sources/chat/events", json=events(80, True)).raise_for_status()
        d.run(15)
        d.run(45)
        before = d.http.get("/v1/status").json()
        assert ABOUT.items() <= before["constraints"][0].items()
        families = {one.name: one for one in text_string_to_metric_families(d.http.get("/metrics").text)}
        for name in ("guardband_verdict", "guardband_estimate", "guardband_series"):
            assert ABOUT["labels"].items() <= families[name].samples[0].labels.items()
        details = pager.triggers[0]["payload"]["custom_details"]
        assert (details["Description"], details["Labels"]) == ("Replies do no harm.", 'team=se"arch, tier=1')
        assert (ABOUT["labels"] | {"env": "prod"}).items() <= manager.bodies[0][0]["labels"].items()
        assert hook.bodies == [{"owner": 'se"arch', "why": "Replies do no harm."}]

        assert d.edit(rules(receivers, constraint={"labels": {"team": "ads"}}))
        d.run(15)
        after = d.http.get("/v1/status").json()
        assert (after["constraints"][0]["labels"], after["constraints"][0]["n"]) == ({"team": "ads"}, 80)
        assert [(one["key"], one["closed_why"]) for one in after["incidents"]] == [(pager.pages[0], None)]
        d.kill()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"my-team": "a"}, "labels.my-team: a label's name is"),
        ({"severity": "high"}, "already have a label 'severity'"),
        ({"region": "eu"}, "already have a label 'region'"),
        ({"team": " "}, "labels.team: a value is missing"),
        ({f"l{n}": "a" for n in range(17)}, "at most 16"),
    ],
)
def test_a_label_that_prometheus_would_refuse_or_confuse_is_a_mistake(tmp_path, labels, message):
    with pytest.raises(ConfigError, match=message):
        configured(tmp_path, rules(constraint={"labels": labels}))
