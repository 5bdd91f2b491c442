"""The real daemon, store and routes, with a clock and background jobs that move only when a test says so.

with stepped() as d:
    d.begin(folder, file)
    d.http.post("/v1/sources/chat/events", json=rows)
    d.run(seconds=10)
"""

import contextlib
import time
from unittest import mock

import anyio.from_thread
import sqlalchemy as sa
import yaml
from starlette.testclient import TestClient

from monitor.api.app import create_app
from monitor.config.reading.last_good_includes import load_before_store
from monitor.daemon.daemon import Daemon
from monitor.daemon.periodic_jobs import Worker
from tests.support.acting import NOW


class Clock:
    """Stands in for `time.time`, and moves `time.monotonic` along. No two readings are equal."""

    def __init__(self):
        self.now, self._skipped, self._monotonic = NOW, 0.0, time.monotonic

    def time(self):
        self.now += 1e-5
        return self.now

    def monotonic(self):
        return self._monotonic() + self._skipped

    def skip(self, seconds):
        self.now, self._skipped = self.now + seconds, self._skipped + seconds


class Current:
    """Whichever daemon is running, so that the routes are built only once."""

    daemon = None

    def __getattr__(self, name):
        return getattr(self.daemon, name)


class Stepped:
    """`http` carries the owner's token, and `stranger` none."""

    def __init__(self, clock, portal):
        self.clock, self._current, self._commits_left = clock, Current(), None
        app = create_app(self._current)
        self.http, self.stranger = (TestClient(app, "http://127.0.0.1", follow_redirects=False) for _ in "ab")
        self.http.portal = self.stranger.portal = portal
        self.file = None

    @property
    def inside(self):
        return self._current.daemon

    def begin(self, folder, file):
        self.file, self.clock.now = folder / "guardband.yaml", NOW
        self.file.write_text(yaml.safe_dump(file))
        self.start()

    def start(self):
        self._commits_left = None
        daemon = self._current.daemon = Daemon(load_before_store(self.file))
        daemon.schedule.start = daemon.schedule.shutdown = lambda: None
        daemon._supervisor.wake = lambda source: self.judge()
        sa.event.listen(daemon.database.engine, "connect", _without_fsync)
        daemon.database.write = self._mortal(daemon.database.write)
        daemon.open()
        daemon.start()
        daemon._supervisor._renew()
        self.http.headers["Authorization"] = f"Bearer {daemon.owner_token.path.read_text().strip()}"

    def kill(self):
        """As by kill -9: nothing more is written."""
        self.inside.intake.stop(5)
        self.inside.database.close()

    def die_after(self, commits):
        """Every later transaction is lost, as if the process had died in it."""
        self._commits_left = commits

    @property
    def dying(self):
        return self._commits_left is not None

    def edit(self, file):
        """Whether the daemon took the new file. One that it refuses is put back."""
        before = self.file.read_text()
        self.file.write_text(yaml.safe_dump(file))
        self.inside.reloader._reload()
        if self.inside.reloader.error:
            self.file.write_text(before)
        return not self.inside.reloader.error

    def run(self, seconds):
        """Let time pass, and give every background job one turn. A daemon that has died is started again."""
        self.clock.skip(seconds)
        if self.dying:
            with contextlib.suppress(sa.exc.OperationalError):
                self._jobs()
            self.kill()
            self.start()
        self._jobs()

    def judge(self):
        for evaluator in self.inside._supervisor.source_workers.values():
            evaluator._turn()

    def _jobs(self):
        daemon, acting = self.inside, self.inside.acting
        daemon._supervisor._renew()
        self.judge()
        for worker in (*acting._maintenance, *daemon._causes.workers):
            worker._attempt(worker._job)
        daemon._prune()
        for name in sorted(acting._read() & acting._delivery_workers.keys()):
            acting._delivery_workers[name]._run()
        acting._read()

    def _mortal(self, write):
        @contextlib.contextmanager
        def mortal():
            with write() as connection:
                yield connection
                if self._commits_left == 0:
                    raise sa.exc.OperationalError(None, None, Exception("the process has died"))
                if self.dying:
                    self._commits_left -= 1

        return mortal


def _without_fsync(connection, _):
    connection.execute("PRAGMA synchronous = OFF")


@contextlib.contextmanager
def stepped():
    clock = Clock()
    with (
        mock.patch.multiple(time, time=clock.time, monotonic=clock.monotonic),
        mock.patch.object(Worker, "start"),
        anyio.from_thread.start_blocking_portal() as portal,
    ):
        yield Stepped(clock, portal)
