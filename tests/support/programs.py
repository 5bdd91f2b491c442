"""Real programs, started by a test on loopback and ended by it."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUARDBAND = str(Path(sys.executable).with_name("guardband"))


def program(name):
    """The path of an outside program. The test is skipped without it, which fails in CI."""
    tools = os.environ.get("GUARDBAND_TOOLS", ROOT / ".tools")
    folders = [os.environ["PATH"], "/usr/sbin", f"{tools}/conda/bin", *glob.glob("/usr/lib/postgresql/*/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


def free_port():
    """A port that nothing listens on, and that the kernel gives to no other test for the next minute.

    The port's side of a connection closes first, which leaves it in TIME_WAIT. A server can still bind it by
    number, since servers set SO_REUSEADDR.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def eventually(check, timeout=60, ignoring=()):
    """The first true result of `check`, which may fail its assertions or raise `ignoring` until then."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except (AssertionError, *ignoring):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


@contextlib.contextmanager
def running(*command, log, **options):
    with open(log, "ab") as sink:
        process = subprocess.Popen([str(word) for word in command], stdout=sink, stderr=sink, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run(*command, cwd):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
