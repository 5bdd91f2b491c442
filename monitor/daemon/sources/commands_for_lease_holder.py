"""Commands on a source's pipeline. Any replica can queue one in the store, and the lease holder runs it."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from monitor.daemon.ingest.intake import Unavailable
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.store.database import Database
from monitor.store.sources import command_queue

ANSWER_TIMEOUT = 30.0


def _resolve_all(pipeline: SourcePipeline, now: float, keys: list[str], why: str) -> tuple[list[str], News]:
    """Returns the keys of the incidents that were still open, and the transitions that close them."""
    ends = [end for key in keys if (end := pipeline.resolve(key, now, why))]
    return [end.incident.key for end in ends], [*ends]


def _lease_audits(
    pipeline: SourcePipeline, now: float, count: int, feed: str = "", slice: dict[str, str] | None = None
) -> tuple[list[dict[str, Any]], News]:
    return pipeline.joiner.lease(count, now, feed, slice), []


def _audit_outcomes(
    pipeline: SourcePipeline, now: float, ids: list[int], feed: str = ""
) -> tuple[dict[str, int], News]:
    return pipeline.joiner.outcomes(np.array(ids, np.uint64), now, feed)._asdict(), []


# Each takes a pipeline, the time and JSON arguments, and returns a JSON result and the events to announce.
COMMANDS: dict[str, Callable[..., tuple[Any, News]]] = {
    command_queue.RESOLVE: _resolve_all,
    "lease": _lease_audits,
    "audit_outcomes": _audit_outcomes,
}


def wait_for_result(database: Database, source: str, key: str) -> Any:
    """Poll the store until the command with this key has been answered."""
    answer, deadline = None, time.monotonic() + ANSWER_TIMEOUT
    while answer is None and time.monotonic() < deadline:
        time.sleep(0.02)
        with database.read() as connection:
            answer = command_queue.answer(connection, key)
    if answer is None:
        raise Unavailable(f"the replica that judges {source} did not answer in {ANSWER_TIMEOUT:.0f} s")
    if "error" in answer:
        raise Unavailable(f"the replica that judges {source} failed with {answer['error']}")
    return answer["result"]
