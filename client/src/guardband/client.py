"""The client of a running daemon."""

import logging
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from guardband import sigterm_flush
from guardband.canonical_values import spell
from guardband.connection import Connection
from guardband.errors import Error
from guardband.json_lines import as_logged
from guardband.process_resources import Background
from guardband.sender import Counts
from guardband.switch_cache import TIMEOUT, Switches, default_state_dir

log = logging.getLogger("guardband")

DEFAULT_URL = "http://127.0.0.1:9788"
FLUSH_TIMEOUT = 10.0  # seconds

_Self = TypeVar("_Self", bound="Client")
_open: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Client:
    """Sends events and labels to one source, and follows the daemon's switches.

    `log`, `label` and `allowed` never wait for the network and never raise, so they are safe in a request and
    on an event loop. Make one client and keep it: threads may share it, and it goes on working after a fork.
    Making it reads the switches, which takes two seconds at most.

    `url` and `token` default to GUARDBAND_URL and GUARDBAND_TOKEN. Events and labels each wait in a queue of
    `max_queue_mib`. Kills are saved in `state_dir`: by default GUARDBAND_STATE_DIR, or else
    ~/.local/state/guardband.
    """

    def __init__(
        self,
        url: str | None = None,
        source: str | None = None,
        token: str | None = None,
        *,
        max_queue_mib: float = 64,
        state_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if not max_queue_mib > 0:
            raise Error("`max_queue_mib` must be above 0")
        url = url or os.environ.get("GUARDBAND_URL") or DEFAULT_URL
        self._connection = Connection(url, token or os.environ.get("GUARDBAND_TOKEN"))
        self._source_path = f"/v1/sources/{quote(source, safe='')}" if source else None
        self._max_bytes = int(max_queue_mib * 2**20)
        self._switches = Switches(self._connection.url, Path(state_dir) if state_dir else default_state_dir())
        self._by_process: dict[int, Background] = {}
        self._closed = False
        self._reported: set[str] = set()
        self._start(wait=True)
        _open.add(self)
        if source:  # Install now: only the main thread can, and the first event may come from another.
            sigterm_flush.install()

    def log(self, /, **fields: object) -> None:
        """Queue an event. The fields are encoded at once, so they may be changed afterwards."""
        self._add("events", fields)

    def label(self, feed: str = "", /, **fields: object) -> None:
        """Queue an event's ground truth: its id and some truth fields. `feed` names one of the `truths`."""
        self._add(f"labels/{quote(str(feed), safe='')}" if feed else "labels", fields)

    def allowed(self, switch: str, /, **slice: object) -> bool:
        """Whether this slice may serve.

        While the daemon is unreachable, the last known kills apply. If none are known, the answer is True.
        """
        try:
            if os.getpid() not in self._by_process:  # a server written in C may fork without telling Python
                self._start()
            if self._closed:
                self._report_once("the client is closed, so `allowed` no longer follows the switches")
            try:
                return self._switches.allowed(switch, **slice)
            except TypeError:  # a value that cannot be hashed
                return self._switches.decide(switch, **slice)
        except Exception as error:
            self._report_once(f"`allowed` failed, and said yes: {error!r}")
            return True

    @property
    def counts(self) -> Counts:
        """What became of this process's events and labels."""
        return self._background.counts()

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        """Wait until the daemon has answered for all that is queued. After a False, the rest stays queued."""
        return self._background.flush(timeout)

    def close(self, timeout: float = FLUSH_TIMEOUT) -> None:
        """Flush, give up what is left, and stop following the switches. This also happens at exit."""
        if self._closed:
            return
        self.flush(timeout)
        self._closed = True
        self._background.close()
        self._switches.report()

    def multipliers(self) -> list[dict[str, Any]]:
        """Ask for every series' online Lagrange multiplier: its `name`, `slice`, `value` and `drifting`."""
        return list(self._request("GET", "/v1/multipliers")["multipliers"])

    def multiplier(self, constraint: str, /, **slice: object) -> float:
        """Ask for the highest multiplier among a constraint's series in this slice; 0 before any event."""
        params = {"constraint": constraint, "slice": _pairs(slice)}
        found = self._request("GET", "/v1/multipliers", params=params)["multipliers"]
        return max((float(series["value"]) for series in found), default=0.0)

    def gate(self, /, **slice: object) -> dict[str, Any]:
        """Ask for the hard constraints' worst `verdict` on this slice, with a `summary`. `holds` passes."""
        return dict(self._request("GET", "/v1/gate", params=_texts(slice)))

    def audits(self, count: int = 10, feed: str = "", **slice: object) -> list[dict[str, Any]]:
        """Lease up to `count` events that the daemon has drawn for an audit. Answer each with `label`."""
        params = {"feed": [feed] if feed else [], "slice": _pairs(slice)}
        reply = self._request("POST", f"{self._source()}/audits", params=params, json={"count": count})
        return list(reply["audits"])

    def status(self) -> dict[str, Any]:
        """Ask for the verdicts, incidents, sources and switches, as `guardband status --json` prints them."""
        return dict(self._request("GET", "/v1/status"))

    async def aflush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        """`flush`, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.flush, timeout)

    async def aclose(self, timeout: float = FLUSH_TIMEOUT) -> None:
        """`close`, without blocking the event loop."""
        import asyncio

        await asyncio.to_thread(self.close, timeout)

    def __del__(self) -> None:
        # An exit handler keeps a client alive once it has queued anything, so no record is lost here.
        if background := vars(self).get("_by_process", {}).get(os.getpid()):
            background.stopped.set()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _background(self) -> Background:
        return self._by_process.get(os.getpid()) or self._start()

    def _start(self, wait: bool = False) -> Background:
        """Start this process's threads. It takes no lock, since a fork may have left one held."""
        new = Background(self._connection.fresh(), self._max_bytes)
        current = self._by_process.setdefault(os.getpid(), new)
        if current is not new or self._closed:
            new.close()
        else:
            self._switches.follow(new.connection, new.stopped).wait(TIMEOUT if wait else 0)
        return current

    def _add(self, feed: str, fields: dict[str, object]) -> None:
        try:
            background = self._background
            sender = background.senders.get(feed) or background.sender(self._source(), feed, self.close)
            sender.add(fields)
        except Exception as error:
            self._report_once(f"{feed} are being lost: {error}")

    def _source(self) -> str:
        if not self._source_path:
            raise Error("the client was made without a `source`")
        return self._source_path

    def _request(self, method: str, path: str, **options: Any) -> Any:
        if self._closed:
            raise Error("the client is closed")
        return self._background.connection.request(method, path, **options)

    def _report_once(self, message: str) -> None:
        if message not in self._reported and len(self._reported) < 100:
            self._reported.add(message)
            log.error("guardband: %s", message)


def _texts(slice: Mapping[str, object]) -> dict[str, str]:
    return {field: spell(as_logged(value), "version") for field, value in slice.items()}


def _pairs(slice: Mapping[str, object]) -> list[str]:
    return [f"{field}={text}" for field, text in _texts(slice).items()]


def _after_fork() -> None:
    """Reset each client in a forked child, leaving the queued records for the parent to send.

    Polling starts at once, so that a worker knows the switches before its first request.
    """
    for client in list(_open):
        client._by_process = {}
        if not client._closed:
            client._start()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)
