"""Scenes for the pages whose commands talk to a running daemon."""

import contextlib
import html
import json
import os
import re
import subprocess
import sys
import time

import httpx
import yaml

from tests.e2e.manual import blocks
from tests.e2e.scenes import scene
from tests.e2e.scenes.chat import CHAT, KEY, SILENCE, audit, chats, history, silence, violate
from tests.support.programs import eventually, free_port, program, running
from tests.support.servers.postgres import postgres


@scene("docs/reference/api.md")
def api(reader, _):
    reader.rules(CHAT)
    reader.serve()


@scene("docs/acting/alerting.md")
def alerting(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    reader.placeholders[KEY] = violate(reader)
    (message,), (request,) = eventually(lambda: reader.slack.texts), eventually(lambda: reader.hook.bodies)
    assert [
        label for label in re.findall(r"^(\w+): ", blocks(place, "text")[0], re.M) if label not in message
    ] == []
    assert json.loads(blocks(place, "json")[0]).keys() <= request.keys()
    reader.through("export")
    silence(reader)
    assert reader.placeholders[SILENCE] in reader.through("guardband silences")
    reader.through("guardband resolve")
    eventually(lambda: reader.pagerduty.resolves)


@scene("docs/acting/switches.md")
def switches(reader, place):
    def may_serve():
        (snippet,) = blocks("docs/acting/enforcement.md", "python")
        script = f"url, token, may_serve = {reader.url!r}, 'any', None\n{snippet}print(may_serve)"
        return subprocess.check_output([sys.executable, "-c", script], env=reader.env, text=True).strip()

    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    violate(reader)
    reader.through("guardband switch approve")
    assert may_serve() == "False"
    reader.through("guardband switch release")
    assert may_serve() == "True"


@scene("docs/acting/gates.md")
def gates(reader, _):
    reader.rules(CHAT)
    reader.serve().post("chat", chats("v2", 2000, False))
    reader.judged()
    assert "holds" in reader.through("guardband gate")


@scene("docs/data/truth.md")
def truth(reader, place):
    rules, *parts = map(yaml.safe_load, blocks(place, "yaml"))
    (audited,) = (part for part in parts if part.get("truth", {}).get("sampling") == "audit")
    rules["sources"]["chat"] |= audited
    rules["sources"]["chat"]["fields"]["judge"] = "number"
    reader.rules(json.dumps(rules))
    event = {"ts": time.time(), "model": "v2", "judge": 0.81}
    reader.serve().post("chat", [event | {"request_id": "r17"}])
    reader.judged()
    reader.through("curl")
    reader.daemon.post("chat", [event | {"request_id": number} for number in range(2000)])
    reader.judged()
    audit(reader)


@scene("docs/acting/dashboard.md")
def dashboard(reader, place):
    history(reader)
    reader.rules(CHAT + blocks(place, "yaml")[0])
    reader.serve()
    violate(reader)
    eventually(
        lambda: reader.daemon.get("/v1/history", constraint="harm", slice=["model=v2", "region=eu"])["points"]
    )
    assert json.loads(reader.through("curl"))["points"]
    assert {"march.html", "today.html"} <= {path.name for path in reader.folder.iterdir()}
    with nginx(reader, blocks(place, "nginx")[0]) as proxy:
        front = eventually(lambda: proxy.get("/guardband/"), ignoring=(httpx.TransportError,))
        links = set(re.findall(r'(?:href|src)="(?!data:)([^"#]+)"', front.raise_for_status().text))
        assert len(links) > 3
        for link in links:
            proxy.get(front.url.join(html.unescape(link)), follow_redirects=True).raise_for_status()


@contextlib.contextmanager
def nginx(reader, location):
    folder, port = reader.folder, free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    reader.write(
        "nginx.conf",
        f"daemon off; pid {folder}/pid; {'user root;' * (os.geteuid() == 0)} events {{}}\n"
        f"http {{ access_log off; {' '.join(f'{kind}_temp_path {folder}/{kind};' for kind in kinds)}\n"
        f"server {{ listen 127.0.0.1:{port}; {location.replace('9788', str(reader.port))} }} }}",
    )
    with (
        running(program("nginx"), "-c", folder / "nginx.conf", "-e", "stderr", log=folder / "nginx.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        yield client


@scene("docs/running/store.md")
def store(reader, _):
    reader.rules(CHAT)
    reader.serve()
    key = violate(reader)
    reader.through("guardband backup")
    reader.daemon.stop()
    reader.rules(f"{CHAT}store: {reader.enter_context(postgres()).database()}")
    reader.through("guardband move")
    assert [incident["key"] for incident in reader.serve().status()["incidents"]] == [key]
