"""A real MariaDB on loopback, which stands for MySQL."""

import contextlib
import getpass

import pymysql

from tests.support.programs import eventually, free_port, program, running


@contextlib.contextmanager
def mariadb(folder):
    """The URL of an empty database. Without accounts, the server needs no tables of its own."""
    keys = ["--no-defaults", f"--datadir={folder}", f"--user={getpass.getuser()}"]
    keys.append("--innodb-log-file-size=4M")
    port = free_port()
    listening = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", "--skip-grant-tables"]
    with running(program("mariadbd"), *keys, *listening, log=folder / "log"):
        ready = eventually(lambda: pymysql.connect(host="127.0.0.1", port=port), ignoring=(pymysql.Error,))
        with ready:
            ready.query("CREATE DATABASE events")
        yield f"mysql+pymysql://root@127.0.0.1:{port}/events"
