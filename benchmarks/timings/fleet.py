"""Two replicas on a real PostgreSQL on this machine, with the default lease and tick.

Ingest is the workload of the benchmark `ingest`, posted to the replica that does not judge it, and timed to
the last acknowledgement. The server runs without fsync, so this is guardband's cost and not the disk's.
Failover runs from `kill -9` of the replica that holds the source's lease until the other has committed a
tick.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, numbered, post_all
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres


def measure(quick: bool) -> list[Figure]:
    posts = 100 if quick else 1_000
    with tempfile.TemporaryDirectory() as name, postgres() as server:
        config = RULES | {"store": server.database()}
        with daemon(Path(name, "a"), config) as holder:
            holder.judged()
            with daemon(Path(name, "b"), config) as other:
                began = time.perf_counter()
                post_all(other.port, numbered(1_000, posts), 4)
                rate = posts * 1_000 / (time.perf_counter() - began)
                holder.kill()
                began, last = time.perf_counter(), other.status()["sources"]["w"]["judged_at"]
                eventually(lambda: other.status()["sources"]["w"]["judged_at"] != last)
                seconds = time.perf_counter() - began
                assert other.judged()["sources"]["w"]["accepted"] == posts * 1_000
    return [
        Figure("One replica's ingest into PostgreSQL, in batches of 1,000", f"{rate:,.0f} events/s"),
        Figure(
            "Failover after `kill -9` of the replica that judges a source",
            f"{seconds:.0f} s",
            "under 30 s",
            seconds < 30,
        ),
    ]


if __name__ == "__main__":
    main(measure)
