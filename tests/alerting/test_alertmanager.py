import contextlib
import time

import httpx
import pytest

from tests.support.acting import closed, configured, incident, opened, replica, rules
from tests.support.programs import eventually, free_port, program, running
from tests.support.servers.receivers import webhook

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def alertmanager(folder, port, hook):
    (folder / "alertmanager.yml").write_text(
        "global: {resolve_timeout: 1s}\n"
        "route: {receiver: hook, group_wait: 0s, group_interval: 1s}\n"
        f"receivers: [{{name: hook, webhook_configs: [{{url: '{hook.url}'}}]}}]\n"
    )
    flags = [f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/data"]
    flags += [f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="]
    with running(program("prometheus-alertmanager"), *flags, log=folder / "alertmanager.log"):
        yield lambda: httpx.get(f"http://127.0.0.1:{port}/api/v2/alerts", trust_env=False).json()


def test_an_alert_outlasts_the_resolve_timeout_and_a_restart_and_then_resolves(tmp_path):
    port, one = free_port(), incident(region='a"b\n')
    with webhook() as hook, webhook() as broken_peer:
        broken_peer.always = 500
        keys = {"type": "alertmanager", "url": f"http://127.0.0.1:{port}/", "resend_every": "500ms"}
        keys |= {"peers": [broken_peer.url], "labels": {"team": "ml"}}
        with replica(tmp_path, rules({"oncall": keys})) as acting:
            with alertmanager(tmp_path, port, hook) as alerts:
                acting.tick(opened(one))
                (alert,) = eventually(alerts, ignoring=(httpx.TransportError,))
                own = {"alertname": "harm", "severity": "critical", "incident": "a1", "team": "ml"}
                assert alert["labels"] == own | one.slice
                until = time.monotonic() + 3
                eventually(lambda: not alerts() or time.monotonic() > until)
                assert len(alerts()) == 1
                assert {body["status"] for body in eventually(lambda: hook.bodies)} == {"firing"}
            with alertmanager(tmp_path, port, hook) as alerts:
                acting.reload(configured(tmp_path, rules({"oncall": keys | {"labels": {"team": "other"}}})))
                assert eventually(alerts, ignoring=(httpx.TransportError,))[0]["labels"] == alert["labels"]
                acting.tick(closed(one))
                eventually(lambda: not alerts() and hook.bodies[-1]["status"] == "resolved")
