"""Processes that end with events in their queue."""

import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.client import RULES
from tests.support.daemon import daemon
from tests.support.programs import eventually, free_port, running

pytestmark = pytest.mark.slow

# Batches linger for a minute here, so an event arrives only if something flushes it.
START = """
import itertools, os, signal, sys, guardband
guardband.sender.LINGER = 60
guardband.sigterm_flush.TIMEOUT = float(os.environ.get("PATIENCE", 60))
numbers = itertools.count()
def make():
    global client
    client = guardband.Client(source="chat")
def log():
    client.log(request_id=f"{os.getpid()}/{next(numbers)}", model=os.environ["MODEL"], flagged=False)
def terminate():
    signal.raise_signal(signal.SIGTERM)
"""
# Each has the script, its exit status and the number of events that it logs.
SCRIPTS = {
    "no handler": ("make(); log(); terminate(); log()", -signal.SIGTERM, 1),
    "logs from a thread": (
        "import threading; make(); t = threading.Thread(target=log); t.start(); t.join(); terminate()",
        -signal.SIGTERM,
        1,
    ),
    "own handler": ("signal.signal(15, lambda *_: sys.exit(3)); make(); log(); terminate()", 3, 1),
    "handler in C": (
        "import faulthandler; faulthandler.register(15); make(); log(); terminate(); log()",
        0,
        2,
    ),
    "chained handler": (
        "make(); log(); ours = signal.signal(15, lambda *a: ours(*a)); terminate(); log()",
        0,
        2,
    ),
    "pool": (
        "import multiprocessing; make()\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "    assert pool.apply(signal.getsignal, (15,)) == signal.SIG_DFL\n"
        "    pool.starmap(log, [()] * 10)",
        0,
        10,
    ),
    "child ended at once": (
        "import time; make(); log()\n"
        "for _ in range(10):\n"
        "    if not (child := os.fork()): time.sleep(20); os._exit(0)\n"
        "    os.kill(child, 15); assert os.waitpid(child, 0)[1] == 15",
        0,
        1,
    ),
    "logs at exit": ("import atexit; make(); atexit.register(log); log()", 0, 2),
}
APP = """
import asyncio
make()
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        log()
        return await send({"type": "lifespan.shutdown.complete"})
    if scope["path"] == "/log":
        await asyncio.to_thread(log)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})
"""
SERVERS = {
    "uvicorn": "uvicorn --port={port}",
    "gunicorn": "gunicorn --preload -k uvicorn.workers.UvicornWorker --no-control-socket -b 127.0.0.1:{port}",
}


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("daemon"), RULES, in_process=True) as running:
        yield running


def run(script):
    return subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_loses_nothing_and_ends_as_it_would_have(name, d, monkeypatch):
    script, status, events = SCRIPTS[name]
    monkeypatch.setenv("GUARDBAND_URL", d.url)
    monkeypatch.setenv("MODEL", name)
    done = run(script)
    assert done.returncode == status, done.stderr
    d.judged()
    assert d.series("flagged", model=name)["n"] == events


@pytest.mark.parametrize("name", SERVERS)
def test_uvicorn_loses_nothing(name, d, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(START + APP)
    monkeypatch.setenv("GUARDBAND_URL", d.url)
    monkeypatch.setenv("MODEL", name)
    port = free_port()
    command = [sys.executable, "-m", *SERVERS[name].format(port=port).split(), "app:app"]
    with (
        running(*command, log=tmp_path / "log", cwd=tmp_path),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        eventually(lambda: http.get("/"), ignoring=(httpx.TransportError,))
        for _ in range(5):
            http.get("/log").raise_for_status()
    d.judged()
    assert d.series("flagged", model=name)["n"] == 6


# A thread keeps the lock that a warning needs, so the handler cannot finish.
HOLDING_A_LOCK = """
import logging, threading
logging.basicConfig()
def hold():
    logging.root.handlers[0].acquire()
    held.set()
held = threading.Event()
threading.Thread(target=hold).start()
held.wait()
"""


def test_without_a_daemon_the_loss_is_logged_and_the_wait_is_bounded(monkeypatch):
    for name, value in {
        "GUARDBAND_URL": f"127.0.0.1:{free_port()}",
        "MODEL": "v1",
        "PATIENCE": "0.2",
    }.items():
        monkeypatch.setenv(name, value)
    done = run("make(); log(); log(); terminate()")
    assert done.returncode == -signal.SIGTERM and "will lose 2 unsent events" in done.stderr
    assert run(f"{HOLDING_A_LOCK}make(); log(); terminate()").returncode == 128 + signal.SIGTERM
