"""The gate of a running daemon."""

import time
from typing import Any

from monitor.cli.client import DaemonClient, Unreachable
from monitor.cli.common import DEFAULT_FILE, say


def wait_for_gate(url: str, token: str | None, slice: dict[str, str], wait: float) -> dict[str, Any]:
    """Ask until it holds or is violated, or the time is up. A daemon that is away is waited for."""
    client, deadline, pause, said = DaemonClient(DEFAULT_FILE, url, token), time.monotonic() + wait, 0.25, ""
    while True:
        last = time.monotonic() >= deadline
        try:
            result: dict[str, Any] = client.get("/v1/gate", slice)
            if last or result["verdict"] in ("holds", "violated"):
                return result
            why = result["summary"]
        except Unreachable as error:
            if last:
                raise
            why = str(error)
        if why != said:
            say(f"waiting: {(said := why)}", err=True)
        time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, 5.0)
