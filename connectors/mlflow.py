"""The `mlflow` source, which reads the metric history of runs as one row for each step."""

import heapq
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from connectors.decode.column_lookup import Broken, field_columns
from connectors.decode.typed_frames import typed_records
from connectors.http_pull.base_classes import Endpoint, EndpointReader
from connectors.source import Batch, Reader, SourceError
from rules.core.quantities import MINUTE, Duration
from rules.spec.settings_base import Names, Problem

PAGE = 5000
MAX_RUNS = 1000
_API = "/api/2.0/mlflow"
_RUN_COLUMNS = ("step", "timestamp", "run_id", "run_name")


class Mlflow(Endpoint):
    cursor_keys = ("since", "runs")

    host_advice: ClassVar[str] = (
        "add {host} to `--allowed-hosts` of `mlflow server`, or to its MLFLOW_SERVER_ALLOWED_HOSTS"
    )

    type: Literal["mlflow"]
    run_id: Names = ()
    """One run, or a list."""
    experiment: str | None = None
    """An experiment's name: its newest 1,000 runs are read, also those that start later."""
    step: str | None = "step"
    """The column that orders the readings."""
    join_within: Duration = MINUTE
    """How long a step waits for metrics that have not been logged for it yet."""

    @property
    def keys(self) -> list[str]:
        """The metrics to read: every column that is not one of the run's own."""
        columns = dict.fromkeys(field_columns(self).values())
        return [
            name for name in columns if name not in _RUN_COLUMNS and not name.startswith(("params.", "tags."))
        ]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if bool(self.run_id) == bool(self.experiment):
            yield Problem((), "give either `run_id` or `experiment`")
        elif len(self.run_id) != 1 and not self.version and not self.id:
            yield Problem((), "several runs would mix; declare `run_id: text`, and set `version: run_id`")
        if not self.keys:
            yield Problem(
                ("fields",), "declare the metrics to read, as in `lam: {type: number, from: dual/lam}`"
            )

    def rewind_cursor(self, cursor: dict[str, Any], now: float) -> dict[str, Any]:
        return cursor | {"since": min(cursor["since"], now * 1000)}

    def reader(self, folder: Path) -> Reader:
        return MlflowReader(self, folder)


class _MetricPoint(NamedTuple):
    """One value of a metric. MLflow sorts points by timestamp and step."""

    timestamp: int
    step: int
    key: str
    value: Any


class _MetricPosition(NamedTuple):
    """How far one metric has been read."""

    token: str
    """The token of the page to request next. Tokens are offsets, which shift if a point is logged late."""
    last: list[int]
    passed: int | None
    """How many of that page's points were at or before `last`, the newest (timestamp, step) read.

    If a later read finds more, the extra points were logged late.
    """


class _HistoryPage(NamedTuple):
    points: list[_MetricPoint]
    position: _MetricPosition
    has_more: bool
    late: int


class MlflowReader(EndpointReader[Mlflow]):
    """Reads MLflow runs. For each run, the cursor holds each metric's position and the incomplete rows."""

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        start = self.source.start_time(now)
        since = cursor["since"] if cursor else max(start or 0, 0) * 1000
        runs = {run["info"]["run_id"]: run for run in self._runs()}
        states = {name: state for name, state in (cursor or {}).get("runs", {}).items() if name in runs}
        details = self._details(list(runs.values()))

        def batch(rows: list[Any]) -> Batch:
            typed = typed_records(rows, self.source, now=max(now, time.time()))
            return replace(typed, cursor={"since": since, "runs": dict(states)}, details=details)

        for name, run in runs.items():
            ended = _end_marker(run)
            state = states.get(name, {"keys": {}, "waiting": []})
            more = ended is None or state.get("ended") != ended
            while more:
                points, keys, more, late = self._page(name, state["keys"])
                rows = _joined(state["waiting"], [point for point in points if point.timestamp >= since])
                # The time up to which all points are known. Nothing more will come for a run that has ended.
                clock = points[-1].timestamp if more else now * 1000 if ended is None else math.inf
                # Metrics are requested one after another, so a step that was logged during this read may look
                # incomplete. On an active run's last page, only rows that were already waiting may time out.
                seen = len(state["waiting"]) if ended is None and not more else len(rows)
                ready = self._ready(rows, clock, seen)
                state = states[name] = {
                    "keys": keys,
                    "waiting": rows[ready:],
                    "ended": None if more else ended,
                }
                if ready or late:
                    about = _run_columns(run)
                    yield batch([about | row for row in rows[:ready]] + late)
        yield batch([])

    def probe(self) -> str:
        runs = self._runs()
        found, never = f"{len(runs)} run{'s' * (len(runs) != 1)}", self._details(runs).get("never_logged")
        return f"{found}; never logged: {', '.join(never)}" if never else found

    def _ready(self, rows: list[dict[str, Any]], clock: float, seen: int) -> int:
        """How many leading rows can be emitted.

        A row is ready if it has every metric, or if it is among the first `seen` rows and has waited for
        `join_within`. All rows before a ready row are emitted with it.
        """
        keys, oldest = set(self.source.keys), clock - self.source.join_within * 1000
        done = (
            at
            for at in reversed(range(len(rows)))
            if keys <= rows[at].keys() or (at < seen and rows[at]["timestamp"] < oldest)
        )
        return next(done, -1) + 1

    def _page(
        self, run: str, keys: dict[str, Any]
    ) -> tuple[list[_MetricPoint], dict[str, Any], bool, list[Broken]]:
        """Read the next page of every metric.

        Returns the points up to the time to which all metrics are known, the new positions, whether more
        follow, and a rejection for each point that was logged too late. If such a point were kept, its old
        step would look as if the run had resumed from a checkpoint.
        """
        # For the same reason, a metric that was added to the configuration starts where the others are.
        furthest = _MetricPosition("", max((last for _, last, _ in keys.values()), default=[-1, 0]), None)
        pages = {
            key: self._history(run, key, _MetricPosition(*keys.get(key, furthest)))
            for key in self.source.keys
        }
        horizon = min((page.points[-1][:2] for page in pages.values() if page.has_more), default=None)
        taken, positions, late = [], {}, []
        for key, (points, (token, last, passed), _, missed) in pages.items():
            taken.append(near := [point for point in points if horizon is None or point[:2] <= horizon])
            positions[key] = [token, list(near[-1][:2]) if near else last, (passed or 0) + len(near)]
            late += [Broken(f"a point of {key!r} is stamped earlier than one that was already read")] * missed
        return list(heapq.merge(*taken, key=lambda point: point[:2])), positions, horizon is not None, late

    def _history(self, run: str, key: str, position: _MetricPosition) -> _HistoryPage:
        """Return the first page that has points after this position, or the last page if none has."""
        token, behind, followed = position.token, 0, set()
        while True:
            asked = {"run_id": run, "metric_key": key, "max_results": PAGE}
            page = self._get("metrics/get-history", asked | ({"page_token": token} if token else {}))
            listed = [
                _MetricPoint(
                    int(found["timestamp"]), int(found.get("step", 0)), key, found.get("value", "NaN")
                )
                for found in page.get("metrics", ())
            ]
            points = sorted((p for p in listed if p[:2] > tuple(position.last)), key=lambda point: point[:2])
            behind += (passed := len(listed) - len(points))
            next_token = page.get("next_page_token")
            if points or not next_token:
                late = 0 if position.passed is None else max(behind - position.passed, 0)
                return _HistoryPage(
                    points, _MetricPosition(token, position.last, passed), bool(next_token), late
                )
            if next_token in followed:
                raise SourceError(f"MLflow's pages lead in a circle for the metric {key!r}")
            followed.add(token := next_token)

    def _runs(self) -> list[Any]:
        if self.source.run_id:
            return [self._get("runs/get", {"run_id": run}, "run") for run in self.source.run_id]
        found = self._get(
            "experiments/get-by-name", {"experiment_name": self.source.experiment}, "experiment"
        )
        asked = {"experiment_ids": [found["experiment_id"]], "max_results": MAX_RUNS}
        return list(reversed(self.client.json("POST", f"{_API}/runs/search", json=asked).get("runs", [])))

    def _details(self, runs: list[Any]) -> dict[str, Any]:
        logged = {metric["key"] for run in runs for metric in run.get("data", {}).get("metrics", ())}
        never = [key for key in self.source.keys if key not in logged]
        return {"runs": len(runs)} | ({"never_logged": never} if never else {})

    def _get(self, path: str, asked: dict[str, Any], part: str = "") -> Any:
        reply = self.client.json("GET", f"{_API}/{path}", params=asked)
        if not isinstance(reply, dict) or (part and not reply.get(part)):
            raise SourceError("the reply is not that of MLflow; `url` is the tracking server's address")
        return reply[part] if part else reply


def _joined(waiting: list[dict[str, Any]], points: list[_MetricPoint]) -> list[dict[str, Any]]:
    """Group points into one row per step. A metric logged again for a step starts a new row.

    That happens when a run resumes from a checkpoint.
    """
    rows = [dict(row) for row in waiting]
    by_step = {row["step"]: row for row in rows}
    for timestamp, step, key, value in points:
        row = by_step.get(step)
        if row is None or key in row:
            rows.append(row := {"step": step, "timestamp": timestamp})
            by_step[step] = row
        row[key] = value
    return rows


def _end_marker(run: Any) -> int | None:
    """Return None for an active run, or else a number that changes if more metrics are logged later."""
    if run["info"].get("status") in ("RUNNING", "SCHEDULED"):
        return None
    latest = [int(metric.get("timestamp", 0)) for metric in run.get("data", {}).get("metrics", ())]
    return int(run["info"].get("end_time", 0)) + sum(latest)


def _run_columns(run: Any) -> dict[str, Any]:
    data, info = run.get("data", {}), run["info"]
    pairs = {kind: {p["key"]: p.get("value") for p in data.get(kind, ())} for kind in ("params", "tags")}
    return pairs | {"run_id": info["run_id"], "run_name": info.get("run_name")}
