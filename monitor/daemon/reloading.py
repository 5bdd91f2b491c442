"""Reloads the configuration files when they change. If a file is invalid, its old rules keep running."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from monitor.config import Config
from monitor.config.reading.includes import MAIN, FileBlocks, matching
from monitor.config.reading.last_good_includes import RunningConfig, load_with_last_good
from monitor.daemon import saved_includes
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.shared_services import Services
from rules.core.errors import InputError

log = logging.getLogger(__name__)

_NEED_RESTART = ("store", "cache", "listen", "tls")


class Reloader:
    def __init__(
        self, services: Services, apply: Callable[[Config], None], tried: Callable[[], None]
    ) -> None:
        """`tried` is called after each attempt, whether or not it worked."""
        self._services, self._apply, self._after_trying = services, apply, tried
        self._last_attempted = self._last_polled = _contents(services.config)
        self._forced = False
        self.errors: dict[str, str] = {}
        """The error of each file whose current content could not be loaded."""
        self._good: dict[str, FileBlocks] = {}  # each included file's last valid content
        self._saved: dict[str, FileBlocks] = {}
        self.reloads = 0
        self.worker = Worker("reload", self._poll, services.schedule, 1.0)

    @property
    def error(self) -> str | None:
        return "\n".join(self.errors.values()) or None

    def restore(self) -> Config:
        """Load the config at start-up. An invalid included file is replaced by its last valid content."""
        database, config = self._services.database, self._services.config
        self._last_attempted = self._last_polled = _contents(config)
        running = load_with_last_good(config.path, saved_includes.load(database, config))
        self._adopt(running)
        self._save(running.config)
        return running.config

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
        before, self._last_polled = self._last_polled, _contents(self._services.config)
        if self._forced or before == self._last_polled != self._last_attempted:
            self._forced, self._last_attempted = False, self._last_polled
            try:
                self._reload()
            finally:
                self._after_trying()
        if self._good != self._saved:  # If the store fails, the next poll tries again.
            self._save(self._services.config)

    def _reload(self) -> None:
        old = self._services.config
        try:
            running = load_with_last_good(old.path, self._good)
            new = running.config
            if changed := [key for key in _NEED_RESTART if getattr(old, key) != getattr(new, key)]:
                raise InputError(f"{old.path}: a change of `{changed[0]}` needs a restart")
            self._apply(new)
        except InputError as error:
            self._note_main_error(str(error))
            log.error("the file was not reloaded; the old rules go on", extra={"cause": str(error)})
        except Exception as error:
            cause = f"{old.path}: the reload failed with {type(error).__name__}; the log says where"
            self._note_main_error(cause)
            raise
        else:
            self._adopt(running)
            self.reloads += 1
            log.info("reloaded", extra={"constraints": len(new.constraints)})

    def _note_main_error(self, error: str) -> None:
        of_included = {name: other for name, other in self.errors.items() if name != MAIN}
        self.errors = {MAIN: error} | of_included

    def _adopt(self, running: RunningConfig) -> None:
        self._good, self.errors = running.blocks, running.errors
        for name, cause in running.errors.items():
            log.error("an included file was not loaded", extra={"file": name, "cause": cause})

    def _save(self, config: Config) -> None:
        saved_includes.save(self._services.database, config, self._good)
        self._saved = self._good


def _contents(config: Config) -> dict[str, bytes | None]:
    names = (name for pattern in config.include for name in matching(config.path, pattern))
    return {MAIN: _content(config.path)} | {name: _content(config.path.parent / name) for name in names}


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
