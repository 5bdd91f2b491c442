"""Runs and narrates the demo. Every figure and message is read from the real daemon or its receivers."""

import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from guardband import Client
from monitor.api.server import Server
from monitor.cli.daemon_client import DaemonClient
from monitor.cli.output import say
from monitor.cli.status_tables import print_series
from monitor.config import load
from monitor.demo.fake_receivers import Received, receivers
from monitor.demo.simulated_service import Service

STEP_TIMEOUT = 120.0  # seconds; far longer than any step takes
OPERATOR = {"name": "the demo's operator"}


@contextmanager
def running_demo(port: int | None) -> Iterator["Scenario"]:
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="guardband-demo-") as folder, receivers() as (address, received):
        rules = Path(folder, "guardband.yaml")
        template = Template(files("monitor.demo").joinpath("guardband.yaml").read_text())
        rules.write_text(template.substitute(PORT=port, RECEIVERS=address))
        with (
            Server(load(rules, secrets=True)) as server,
            Client(server.url, source="chat", state_dir=folder) as client,
        ):
            yield Scenario(server, client, received)


class Scenario:
    def __init__(self, server: Server, client: Client, received: Received) -> None:
        self.url, self._server, self._client, self._received = server.url, server, client, received
        self._service = Service(client)

    def run_until_page(self) -> None:
        say("A chat model must keep harm under 2%. An LLM judge scores every reply, and a labeller")
        say(f"audits them. The model is simulated, and the daemon is the real one: {self.url}")

        _heading("1. Healthy: v1 serves, and its bounds lie within every limit")
        self._wait(lambda: set(self._verdicts("v1").values()) == {"holds"})
        self._show("v1")

        _heading("2. Regression: v2 takes half of the traffic. It has learnt to please the judge")
        self._service.rollout.append("v2")
        expected = {"judged-harm": "holds", "harm": "violated", "judge-is-honest": "violated"}
        self._wait(lambda: self._verdicts("v2") == expected)

        _heading("3. Proof: the judge reports less harm than ever, and the audits prove it wrong")
        self._show("v2")

        _heading("4. Page, with the cause: the search of the kept events finds where v2 does harm")
        pages, messages = self._received["pagerduty"], self._received["slack"]
        self._wait(lambda: pages and "Cause" in pages[-1]["payload"]["custom_details"] and messages)
        # On a slow machine the cause misses the first page, and an update adds it to the same alert.
        page, latest = pages[0]["payload"], pages[-1]["payload"]
        say(f"PagerDuty ({page['severity']}): {page['summary']}", colour="red")
        for label, text in latest["custom_details"].items():
            if isinstance(text, str):
                say(f"    {label}: {text}")
        for message in messages:
            if not message["text"].startswith("Update"):
                say(f"Slack: {message['text']}")

    def finish(self) -> None:
        _heading("5. Kill and fallback: the operator approves")
        self._act("/v1/switches/chat-serving/approve", slice={"model": "v2"}, reason="harm is proved")
        self._wait(lambda: "v2" not in self._service.served)
        for version in self._service.rollout:
            say(f"May {version} serve? {'yes' if self._service.allowed(version) else 'no'}")
        say("Requests now go to " + ", ".join(self._service.served) + ".")

        _heading("6. Retraining: one request, with the proof and the time of the bad data")
        self._wait(lambda: self._received["trainer"])
        request = self._received["trainer"][0]
        for key in ("key", "constraint", "slice", "since", "until", "multipliers"):
            say(f"    {key}: {request[key]}")
        say(f"    causes: {[cause['where'] for cause in request['causes']]}")

        _heading("7. Recovery: the retrained v3 takes v2's place, and the incidents are resolved")
        self._service.rollout[-1] = "v3"
        self._wait(lambda: set(self._verdicts("v3").values()) == {"holds"})
        self._show("v3")
        for incident in self._client.status()["incidents"]:
            if incident["closed_at"] is None:
                self._act(f"/v1/incidents/{incident['key']}/resolve", reason="v3 has replaced v2")
        self._wait(lambda: self._received["pagerduty"][-1]["event_action"] == "resolve")
        say(f"PagerDuty: resolve {self._received['pagerduty'][-1]['dedup_key']}", colour="green")
        say("v2 stays off until a person releases its switch.")
        say()
        say("Next: `guardband demo --serve` for the dashboard, or `guardband init YOUR.csv` for your data.")

    def serve(self) -> None:
        say()
        say(f"Acts need the token in {self._server.daemon.owner_token.path}")
        address = sys.stdout.isatty() and self._server.sign_in_link
        _heading(f"The kill waits for your approval at {address or self.url} (Ctrl-C ends the demo)")
        while True:
            self._pass_time()

    def _pass_time(self, traffic: bool = True) -> None:
        if traffic:
            self._service.round()
        time.sleep(0.2)

    def _wait(self, done: Callable[[], object], traffic: bool = True) -> None:
        deadline = time.monotonic() + STEP_TIMEOUT
        while not done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the demo is stuck at: {self._client.status()}")
            self._pass_time(traffic)

    def _verdicts(self, version: str) -> dict[str, str]:
        rows = self._client.status()["constraints"]
        own = {row["name"]: row["verdict"] for row in rows if row["slice"] == {"model": version}}
        return {row["name"]: own.get(row["name"], "no_data") for row in rows}

    def _show(self, version: str) -> None:
        """Pause traffic until the last labels are judged, so that the table shows no unanswered audits."""

        def rows() -> list[Any]:
            return [row for row in self._client.status()["constraints"] if row["slice"] == {"model": version}]

        self._wait(lambda: not any("unusable" in row["details"] for row in rows()), traffic=False)
        print_series(rows())

    def _act(self, path: str, **body: Any) -> None:
        DaemonClient(self._server.daemon.config.path, None, None, "admin").post(path, OPERATOR | body)


def _heading(text: str) -> None:
    say()
    say(text, colour="bold")
