"""Keeps a copy of the daemon's kills, in memory and on disk, and polls the daemon for changes."""

import functools
import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from guardband.connection import THREAD_PREFIX, Connection
from guardband.kill_matching import Kills

log = logging.getLogger("guardband")

POLL = 0.4  # seconds between two polls of the daemon
TIMEOUT = 2.0  # seconds for one poll
REMEMBERED = 10_000  # answers


def default_state_dir() -> Path:
    if folder := os.environ.get("GUARDBAND_STATE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "guardband")


class Switches:
    """Answers `allowed` from the last reply of `GET /v1/kills`. A reply with a kill is saved to disk."""

    allowed: Callable[..., bool]
    """`decide`, with its answers remembered until the kills change."""

    def __init__(self, url: str, state_dir: Path) -> None:
        self._file = state_dir.absolute() / f"kills-{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"
        self._revision: str | None = None
        self._failure: str | None = None
        self._logged_failure: str | None = None
        self._asked = False
        # Messages about mistaken calls to `allowed`, each with whether it has been logged. The polling thread
        # logs them, since a log handler could block the caller.
        self._mistakes: dict[str, bool] = {}
        self._use(None)
        try:
            self._use(_parse(json.loads(self._file.read_bytes())))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("guardband: cannot read the saved kills in %s: %s", self._file, error)

    def decide(self, switch: str, /, **slice: object) -> bool:
        self._asked, switches = True, self._switches
        if switches is None:
            return True
        if (kills := switches.get(switch)) is None:
            known = ", ".join(switches) or "none"
            self._note(f"there is no switch {switch!r}, so it allows everything; the daemon has {known}")
            return True
        if kills.names_no_field(slice):
            self._note(f"switch {switch!r} stops one {kills.by[0]!r} at a time, so tell `allowed` which")
        return kills.allow(slice)

    def follow(self, connection: Connection, stop: threading.Event) -> threading.Event:
        """Start this process's thread. The event that is returned is set after its first poll."""
        polled = threading.Event()

        def run() -> None:
            while not stop.is_set():
                self._refresh(connection)
                polled.set()
                if not stop.wait(POLL):
                    self.report()

        threading.Thread(target=run, name=THREAD_PREFIX + "switches", daemon=True).start()
        return polled

    def report(self) -> None:
        """Log new polling failures, recoveries and mistaken calls.

        Failures are logged only once `allowed` has been called, since a client that only sends events may
        rightly lack the scope `read`.
        """
        if self._asked and self._failure != self._logged_failure:
            if failure := self._failure:
                log.warning("guardband: cannot read the switches, so the last answers stand: %s", failure)
            else:
                log.warning("guardband: the switches can be read again")
            self._logged_failure = failure
        for mistake, logged in self._mistakes.copy().items():
            if not logged:
                self._mistakes[mistake] = True
                log.error("guardband: %s", mistake)

    def _note(self, mistake: str) -> None:
        if len(self._mistakes) < 100:
            self._mistakes.setdefault(mistake, False)

    def _use(self, switches: dict[str, Kills] | None) -> None:
        self._switches = switches
        # With `typed`, 1 and 1.0 are remembered apart, as they may be two versions.
        self.allowed = functools.lru_cache(REMEMBERED, typed=True)(self.decide)

    def _refresh(self, connection: Connection) -> None:
        try:
            reply = connection.request("GET", "/v1/kills", params={"known": self._revision}, timeout=TIMEOUT)
            if reply["revision"] != self._revision:
                switches = _parse(reply)
                # A server may exit as soon as it is stopped, so the kill is saved before it takes effect.
                self._save(reply if any(kills.engaged for kills in switches.values()) else None)
                self._use(switches)
                self._revision = reply["revision"]
            self._failure = None
        except Exception as error:  # the thread must outlive anything
            self._failure = self._failure or str(error)

    def _save(self, reply: Any) -> None:
        try:
            if reply is None:
                if self._file.exists():
                    self._file.unlink(missing_ok=True)
                return
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._file.with_suffix(f".{os.urandom(6).hex()}")
            with draft.open("x") as file:
                json.dump(reply, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
        except OSError as error:
            log.warning(
                "guardband: cannot save the kills, so a restart while the daemon is away would miss this "
                "change; set GUARDBAND_STATE_DIR to a folder that can be written: %s",
                error,
            )


def _parse(reply: Any) -> dict[str, Kills]:
    return {
        name: Kills(one["by"], one["engaged"], one["spellings"], one["former"])
        for name, one in reply["switches"].items()
    }
