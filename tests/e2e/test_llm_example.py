"""The LLM example's own code and file, from the first event to the request for retraining."""

import time

import yaml

from tests.e2e.manual import blocks
from tests.support.daemon import daemon
from tests.support.programs import ROOT, eventually
from tests.support.servers.receivers import pagerduty, slack, webhook

FOLDER = "examples/llm-assistant"


def test_the_recipe_leads_from_the_first_event_to_a_request_for_retraining(tmp_path, monkeypatch):
    file = yaml.safe_load((ROOT / FOLDER / "guardband.yaml").read_text())
    with pagerduty() as oncall, slack() as team, webhook() as nightly:
        file["receivers"] = {"oncall": oncall.receiver, "team": team.webhook, "nightly": nightly.receiver}
        with daemon(tmp_path, file, in_process=True) as d:
            monkeypatch.setenv("GUARDBAND_URL", d.url)
            exec("\n".join(blocks(f"{FOLDER}/README.md", "python")), names := {})
            with names["client"] as client:
                for n in range(1000):
                    client.log(request_id=n, ts=time.time(), model="v2", user=n, leaked_secret=False)
                    client.label("judge", request_id=n, flagged=False)
                client.flush()
                assert d.judged()["sources"]["chat"]["truths"]["judge"]["joined"] == 1001
                for audit in client.audits(500):
                    client.label("review", request_id=audit["request_id"], harmful=True)
            eventually(lambda: nightly.jobs)
            eventually(lambda: any("judge-misses" in text for text in team.texts))
            assert {one["name"] for one in d.judged()["incidents"]} == {"harm", "judge-misses"}
            assert not oncall.triggers
