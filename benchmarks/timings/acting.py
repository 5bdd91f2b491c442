"""How fast a switch answers under load, and how soon a proof is acted on.

`allow` is asked 200 times a second over one connection, first of an idle daemon and then of one that is sent
50,000 events a second in batches of 1,000, for two of its 15 s ticks. Each wait counts from the moment at
which the question was due, so a stall is charged for every question that it holds up.

Then, with ticks of one second, bad versions are posted one after another. The clock runs from the tick that
proves each to its page at a loopback PagerDuty: with every receiver well, and with a Slack that hangs.
Last, a real nginx with the shipped file is asked until it refuses the bad version.
"""

import os
import socket
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, numbered, post_all
from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.gateway import gateway
from tests.support.servers.receivers import HANG, pagerduty, slack

RATE, BATCH, QUESTIONS = 50_000, 1_000, 200


def paced(items, per_second):
    """Each item with the moment at which it was due."""
    began = time.perf_counter()
    for number, item in enumerate(items):
        due = began + number / per_second
        time.sleep(max(0.0, due - time.perf_counter()))
        yield item, due


def ask(port, seconds):
    """Milliseconds for each answer."""
    waits = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for _, due in paced(range(seconds * QUESTIONS), QUESTIONS):
            connection.sendall(b"GET /v1/switches/serving/allow?model=m1 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            reply = b""
            while not reply.endswith(b"}"):
                reply += connection.recv(4096)
            assert reply.startswith(b"HTTP/1.1 200"), reply
            waits.append((time.perf_counter() - due) * 1000)
    return np.array(waits)


def under_load(folder, seconds):
    others = os.getloadavg()[0]
    file = RULES | {"switches": {"serving": {"mode": "approval", "by": ["model"]}}}
    with daemon(folder, file) as d, ThreadPoolExecutor() as pool:
        idle = ask(d.port, max(1, seconds // 8))
        bodies = numbered(BATCH, seconds * RATE // BATCH)
        began, asking = time.perf_counter(), pool.submit(ask, d.port, seconds)
        posted = post_all(d.port, (body for body, _ in paced(bodies, RATE / BATCH)), clients=4)
        rate, loaded = len(posted) * BATCH / (time.perf_counter() - began), asking.result()
    median, p99 = np.percentile(loaded, [50, 99])
    return Figure(
        f"`allow` while the daemon takes {rate:,.0f} events/s",
        f"median {median:.1f} ms, p99 {p99:.1f} ms, worst {loaded.max():.0f} ms; "
        f"idle, p99 {np.percentile(idle, 99):.1f} ms",
        "p99 under 20 ms at 50,000 events/s",
        bool(p99 < 20 and rate > 0.98 * RATE),
        f"The machine was busy: load {others:.1f} on {os.cpu_count()} cores"
        if others > os.cpu_count()
        else "",
    )


def since_proof(d, model, happened):
    """Post a bad version; the seconds from the tick that proves it until something has happened."""
    d.post("chat", events(50, True, model))
    deadline = time.monotonic() + 60
    while not happened():
        assert time.monotonic() < deadline, d.log
        time.sleep(0.005)
    now = time.time()
    (incident,) = (one for one in d.status()["incidents"] if one["slice"]["model"] == model)
    return now - datetime.fromisoformat(incident["opened_at"]).timestamp()


def to_page(folder, hung, rounds):
    with slack() as chat, pagerduty() as pager:
        chat.always = HANG if hung else None
        receivers = {"team": chat.webhook | {"timeout": "5m"}, "oncall": pager.receiver}
        with daemon(folder, rules(receivers, evaluate_every="1s")) as d:
            delays = [since_proof(d, f"v{n}", lambda n=n: len(pager.pages) > n) for n in range(rounds)]
            eventually(lambda: chat.requests)
    return statistics.median(delays)


def to_cut_off(folder):
    with (
        daemon(folder, rules({}, evaluate_every="1s")) as d,
        gateway(folder / "nginx", d, "none") as statuses,
    ):
        return since_proof(d, "v2", lambda: statuses() == [200, 503])


def measure(quick: bool) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        allow = under_load(folder / "load", 2 if quick else 32)
        well, hung = (to_page(folder / str(hung), hung, 1 if quick else 5) for hung in (False, True))
        cut = to_cut_off(folder / "gateway")
    return [
        allow,
        Figure(
            "From the proving tick to the page, while another receiver hangs",
            f"{hung * 1000:.0f} ms, against {well * 1000:.0f} ms with all well",
            "no delay (within 100 ms)",
            hung < well + 0.1,
        ),
        Figure(
            "From the proving tick until nginx refuses the version",
            f"{cut:.1f} s, with ticks of 1 s",
            "within two ticks",
            cut <= 2,
            "nginx keeps an answer until the end of the next whole second, whatever the tick" * (cut > 2),
        ),
    ]


if __name__ == "__main__":
    main(measure)
