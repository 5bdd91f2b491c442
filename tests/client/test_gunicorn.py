"""A model server of forked workers, whose daemon is killed and restarted in mid-stream."""

import sys
from pathlib import Path

import httpx
import pytest

from tests.support.client import act
from tests.support.daemon import daemon
from tests.support.programs import eventually, free_port, running

pytestmark = pytest.mark.slow

# The source has no `id`, so only the idempotency key keeps a retried batch from counting twice.
RULES = """
sources:
  chat: {type: http, version: model, fields: {model: text, flagged: bool}}
constraints:
  - {name: flagged, source: chat, mean: flagged, at_most: 2%}
switches:
  serving: {mode: approval}
"""
APP = """
import os, guardband
client = guardband.Client(source="chat")
client.log(model="master", flagged=False)

def app(environ, start_response):
    if allowed := client.allowed("serving", model=environ["QUERY_STRING"]):
        for _ in range(100):
            client.log(model=environ["QUERY_STRING"], flagged=False)
    start_response("200 OK" if allowed else "503 Stopped", [])
    return [str(os.getpid()).encode()]
"""


def test_every_event_counts_once_and_the_kill_holds_throughout(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    port, workers, served = free_port(), set(), []
    gunicorn = [Path(sys.executable).with_name("python"), "-m", "gunicorn", "--preload", "--workers=3"]
    gunicorn += [f"--bind=127.0.0.1:{port}", "--no-control-socket", "--max-requests=45", "app:app"]

    def traffic(requests):
        for _ in range(requests):
            reply = http.get("/?v1").raise_for_status()
            workers.add(reply.text)
            served.append(reply)
        assert http.get("/?v2").status_code == 503

    with (
        daemon(tmp_path, RULES) as d,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        act(d, "engage", "serving", model="v2")
        monkeypatch.setenv("GUARDBAND_URL", d.url)
        with running(*gunicorn, log=tmp_path / "gunicorn.log", cwd=tmp_path):
            eventually(lambda: http.get("/?v2").status_code == 503, ignoring=(httpx.TransportError,))
            eventually(lambda: traffic(1) or d.status()["sources"]["chat"]["accepted"] > 100)
            d.kill()
            traffic(10)
            d.start()
            traffic(150)
        d.judged()
        assert len(workers) > 3, "some workers were replaced, and flushed as they ended"
        assert d.series("flagged", model="v1")["n"] == 100 * len(served)
        assert d.series("flagged", model="master")["n"] == 1
