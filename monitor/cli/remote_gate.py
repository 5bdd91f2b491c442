"""`guardband gate --url`: polling a running daemon for its verdict."""

import time
from typing import Any

from monitor.cli.daemon_client import DaemonClient, DaemonUnreachable
from monitor.cli.options import DEFAULT_FILE
from monitor.cli.output import say


def wait_for_gate(url: str, token: str | None, slice: dict[str, str], wait: float) -> dict[str, Any]:
    """Poll until the verdict is `holds` or `violated`, or time runs out. An unreachable daemon is retried."""
    client = DaemonClient(DEFAULT_FILE, url, token)
    deadline, pause, last_reason = time.monotonic() + wait, 0.25, ""
    while True:
        out_of_time = time.monotonic() >= deadline
        try:
            result: dict[str, Any] = client.get("/v1/gate", slice)
            if out_of_time or result["verdict"] in ("holds", "violated"):
                return result
            reason = result["summary"]
        except DaemonUnreachable as error:
            if out_of_time:
                raise
            reason = str(error)
        if reason != last_reason:
            say(f"waiting: {reason}", err=True)
            last_reason = reason
        time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, 5.0)
