"""Senders that keep posting while daemons die, and remember what was acknowledged."""

import contextlib
import itertools
import multiprocessing
import os
import resource
import shutil
import sys
import threading
import time
from functools import partial

import httpx

from tests.support.daemon import Daemon
from tests.support.programs import eventually

TRUTH = {"fields": {"bad": "bool"}, "sampling": "random"}
RULES = {
    "evaluate_every": "50ms",
    "sources": {
        "ids": {"type": "http", "id": "id", "fields": {"bad": "bool"}},
        "keys": {"type": "http", "fields": {"bad": "bool"}},
        "labels": {"type": "http", "id": "id", "fields": {"row": "number"}, "truth": TRUTH},
    },
    "constraints": [
        {"name": name, "source": name, "mean": "bad", "at_most": "5%"} for name in ("ids", "keys")
    ]
    + [{"name": "labels", "source": "labels", "mean": "bad and row % 4 == 0", "at_most": "5%"}],
}
SIZE = 20
SEGMENT_ROWS = 100


def deliver(http, urls, path, rows, headers=None):
    """Post until one of the daemons, in turn, acknowledges."""
    deadline = time.monotonic() + 120
    for url in itertools.cycle(urls):
        with contextlib.suppress(httpx.TransportError):
            reply = http.post(url + path, json=rows, headers=headers)
            if reply.status_code == 200:
                return
            assert reply.status_code in (429, 503), reply.text
        assert time.monotonic() < deadline, "no daemon takes events"
        time.sleep(0.05)


@contextlib.contextmanager
def sending(*steps):
    """Call each function with 0, 1, 2... on a thread of its own, until the block ends and it has returned."""
    done, failures = threading.Event(), []

    def repeat(step):
        try:
            with httpx.Client(timeout=2, trust_env=False, verify=False) as http:
                for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                    step(http, number)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=repeat, args=(step,), daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
    for thread in threads:
        thread.join()
    assert not failures, failures


def _run(file):
    from monitor.cli import main
    from monitor.engine.join.log import segment_list

    segment_list.SEGMENT_ROWS = SEGMENT_ROWS
    os.dup2(os.open(file.with_name("daemon.log"), os.O_WRONLY | os.O_APPEND), 2)
    sys.argv = ["guardband", "run", str(file)]
    main()


class Forked(Daemon):
    """`guardband run` in a new process each time, forked from one that has done nothing but the imports."""

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "tests.support.preloaded"])
        (self.folder / "daemon.log").touch()
        self.process = context.Process(target=_run, args=(self.file,), daemon=True)
        self.process.start()

    def kill(self):
        assert self.process.is_alive(), self.log
        self.process.kill()
        self.process.join()


def survive_kills(folder, kills, rng):
    """Kill a daemon at random moments. Returns the events acknowledged by source, and the final status.

    Each kill comes once all sources have been judged again, and after one in four the start is killed too.
    Before one in four no file can be written, as on a full disk, and after one in four the cache is deleted.
    One source is made safe to retry by ids, and one by Idempotency-Key. The labels of the third come at
    half the pace of its events, which therefore wait on disk. A quarter of all events are bad.
    """
    acknowledged = dict.fromkeys(RULES["sources"], 0)

    def sender(source):
        def step(http, number):
            rows = [{"id": number * SIZE + row, "bad": row % 4 == 0} for row in range(SIZE)]
            headers = {"Idempotency-Key": str(number)} if source == "keys" else None
            deliver(http, [d.url], f"/v1/sources/{source}/events", rows, headers)
            acknowledged[source] += SIZE

        return step

    def labeller(http, number):
        events = [{"id": number * SIZE + row, "row": row} for row in range(SIZE)]
        deliver(http, [d.url], "/v1/sources/labels/events", events)
        labels = [{"id": number // 2 * SIZE + row, "bad": row % 2 == 0} for row in range(SIZE)]
        deliver(http, [d.url], "/v1/sources/labels/labels", labels)
        acknowledged["labels"] = (number // 2 + 1) * SIZE

    def judged_beyond(counts):
        return all(row["n"] > counts[row["name"]] for row in d.status()["constraints"])

    d = Forked(folder, RULES)
    d.start()
    try:
        with sending(sender("ids"), sender("keys"), labeller):
            for kill in range(kills):
                eventually(partial(judged_beyond, dict(acknowledged)), ignoring=(httpx.TransportError,))
                if kill % 4 == 1:
                    resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE, (512, 512))
                for pause in [0.2] + [0.4] * (rng.random() < 0.25):
                    time.sleep(rng.uniform(0, pause))
                    d.kill()
                    if kill % 4 == 2:
                        shutil.rmtree(folder / "guardband.db.cache", ignore_errors=True)
                    d.start()
        return acknowledged, eventually(d.judged, ignoring=(httpx.TransportError,))
    finally:
        d.kill()
        d.http.close()
