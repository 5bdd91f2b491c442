"""Commands on a source's pipeline. Any replica can queue one in the store, and the lease holder runs it."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from monitor.daemon.ingest.intake import Unavailable
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.store.database import Database
from monitor.store.sources import commands

ANSWER_TIMEOUT = 30.0


def _resolve_all(pipeline: SourcePipeline, now: float, keys: list[str], why: str) -> tuple[list[str], News]:
    """The keys of the incidents that were still open, and their ends."""
    ends = [end for key in keys if (end := pipeline.resolve(key, now, why))]
    return [end.incident.key for end in ends], [*ends]


def _lease(
    pipeline: SourcePipeline, now: float, count: int, feed: str = "", slice: dict[str, str] | None = None
) -> tuple[list[dict[str, Any]], News]:
    return pipeline.joiner.lease(count, now, feed, slice), []


def _audit_outcomes(
    pipeline: SourcePipeline, now: float, ids: list[int], feed: str = ""
) -> tuple[dict[str, int], News]:
    return pipeline.joiner.outcomes(np.array(ids, np.uint64), now, feed)._asdict(), []


# Each takes a pipeline, the time and JSON arguments, and returns a JSON result and the events to announce.
COMMANDS: dict[str, Callable[..., tuple[Any, News]]] = {
    commands.RESOLVE: _resolve_all,
    "lease": _lease,
    "audit_outcomes": _audit_outcomes,
}


def run(
    database: Database, source: str, name: str, arguments: dict[str, Any], wake: Callable[[], None]
) -> Any:
    """Queue a command, and wait for its result."""
    with database.write() as connection:
        key = commands.ask(connection, source, name, arguments, time.time())
    try:
        return result(database, source, key, wake)
    finally:
        with database.write() as connection:
            commands.withdraw(connection, key)


def result(database: Database, source: str, key: str, wake: Callable[[], None]) -> Any:
    """Wait for the result of a command that is in the store."""
    wake()
    answer, deadline = None, time.monotonic() + ANSWER_TIMEOUT
    while answer is None and time.monotonic() < deadline:
        time.sleep(0.02)
        with database.read() as connection:
            answer = commands.answer(connection, key)
    if answer is None:
        raise Unavailable(f"the replica that judges {source} did not answer in {ANSWER_TIMEOUT:.0f} s")
    if "error" in answer:
        raise Unavailable(f"the replica that judges {source} failed with {answer['error']}")
    return answer["result"]
