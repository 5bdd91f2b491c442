"""Reloads the configuration file when it changes. If the new one is invalid, the old rules keep running."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from monitor.config import Config, load
from monitor.daemon.services import Services
from monitor.daemon.workers import Worker
from rules.core.errors import InputError

log = logging.getLogger(__name__)

_NEED_RESTART = ("store", "cache", "listen", "tls")


class Reloader:
    def __init__(
        self, services: Services, apply: Callable[[Config], None], tried: Callable[[], None]
    ) -> None:
        """`tried` is called after each attempt, whether or not it worked."""
        self._services, self._apply, self._after_trying = services, apply, tried
        self._last_attempted = self._last_polled = _content(services.config.path)
        self._forced = False
        self.error: str | None = None
        """Why the file on disk is not the one that is running."""
        self.reloads = 0
        self.worker = Worker("reload", self._poll, services.schedule, 1.0)

    def force_if_newer(self, than: float) -> None:
        """Reload if the file was edited after this time, such as between loading it and starting up."""
        with suppress(OSError):
            if self._services.config.path.stat().st_mtime > than:
                self.force()

    def force(self) -> None:
        """Read the file and its secrets again, changed or not."""
        self._forced = True
        self.worker.wake()

    def _poll(self) -> None:
        # Compare content, not times, since Kubernetes swaps a symbolic link. Wait until two polls agree,
        # since a half-written file can be valid.
        before, self._last_polled = self._last_polled, _content(self._services.config.path)
        if self._forced or before == self._last_polled != self._last_attempted:
            self._forced, self._last_attempted = False, self._last_polled
            try:
                self._reload()
            finally:
                self._after_trying()

    def _reload(self) -> None:
        old = self._services.config
        try:
            new = load(old.path, secrets=True)
            if changed := [key for key in _NEED_RESTART if getattr(old, key) != getattr(new, key)]:
                raise InputError(f"{old.path}: a change of `{changed[0]}` needs a restart")
            self._apply(new)
        except InputError as error:
            self.error = str(error)
            log.error("the file was not reloaded; the old rules go on", extra={"cause": self.error})
        except Exception as error:
            self.error = f"{old.path}: the reload failed with {type(error).__name__}; the log says where"
            raise
        else:
            self.error, self.reloads = None, self.reloads + 1
            log.info("reloaded", extra={"constraints": len(new.constraints)})


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
