"""A real PostgreSQL on loopback, as root or as any other user.

with postgres() as server:
    url = server.database()
"""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs import eventually, free_port, program

# PostgreSQL refuses to run as root.
_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


class Postgres:
    def __init__(self, folder):
        self._folder, self.port, self._names = Path(folder), free_port(), itertools.count()
        self._process = None
        if _USER:
            shutil.chown(folder, **_USER)
        command = [
            program("initdb"),
            "-D",
            "data",
            "-U",
            "guardband",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run([*command, "--locale=C"], cwd=folder, check=True, capture_output=True, **_USER)

    def url(self, database="postgres"):
        return f"postgresql://guardband@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"test{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **_USER)
        eventually(lambda: psycopg.connect(self.url()).close() or True, ignoring=(psycopg.OperationalError,))

    def stop(self):
        """At once, as in a crash: the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()


@contextlib.contextmanager
def postgres():
    with tempfile.TemporaryDirectory(prefix="guardband-postgres-") as folder:
        server = Postgres(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()
