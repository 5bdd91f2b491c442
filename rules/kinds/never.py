"""`never`: one event violates it, and it stays violated until a person resolves it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np

from rules.core.frame import ID, Ints
from rules.core.quantities import show_time
from rules.core.sorted_runs import run_starts, run_sums
from rules.deterministic.ordered_readings import known, steps_of
from rules.deterministic.sliding_window import SUMS, SlidingWindow, doubts
from rules.model.constraint import Constraint, Limit
from rules.model.event_contributions import Contributions, IncidentRows, share_of_offenders
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits
from rules.model.interval_history import IntervalFigure, total_of
from rules.model.proof_doubts import Doubt, doubt_if
from rules.model.status_details import Details
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath
from rules.spec.source_schema import Schema
from rules.state import Columns, Records

_GRAINS = 100  # the resolution of the window, which affects only the counts in the status
# An offending row, which waits for `judge`.
_HIT = np.dtype(
    [
        ("series", "i8"),
        *((name, "f8") for name in ("tick", "time", "step")),
        ("id", "u8"),
        ("amount", "f8"),
        ("beyond", "?"),
    ]
)


class NeverDetails(Details, total=False):
    first_at: str


class Never(Constraint):
    kind = "never"

    never: Expression
    """What must not be true of any event. A number or a counter is true when it is above 0."""

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("never",), self.never

    def can_pool(self) -> bool:
        return True

    def measure(self) -> str:
        return f"events with {self.never}"

    def requirement(self, schema: Schema) -> str:
        return f"no event may have {self.never}"

    def contributions(self, rows: IncidentRows) -> Contributions:
        values, first_at = rows.values(self.never), rows.incident.details.get("first_at")
        found = share_of_offenders(values > 0, ~np.isnan(values), f"share of {self.measure()}", 0.0)
        return found._replace(since=datetime.fromisoformat(str(first_at)).timestamp() if first_at else None)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        sums = events.sums([Expression(f"({self.never}) > 0")])
        return LinearLimits(sums.limit_means(Limit(None, 0).sides), share=f"share of {self.measure()}")

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        if schema.metrics.get(self.never.field or "") == "counter":
            return total_of(lambda rows: rows.values(self.never))
        return total_of(lambda rows: np.heaviside(rows.values(self.never), 0))

    def evidence(self, context: Context) -> Evidence:
        return NeverEvidence(self, context)


class NeverEvidence(Evidence):
    def __init__(self, constraint: Never, context: Context) -> None:
        self._never, self._timed = constraint.never, context.timed
        self._counter = context.schema.metrics.get(self._never.field or "") == "counter"
        self._window = SlidingWindow(context, _GRAINS)
        self._open = Records()  # the details of each open incident
        self._doubted = Records()  # the open incidents that rest only on values that are out of range
        self._clock = Columns(resolved=-np.inf)
        self._hits: list[Any] = []

    @property
    def looks_back(self) -> float:
        """A single event violates it under any settings, so a change never depends on earlier events."""
        return -np.inf

    def fold(self, rows: Rows) -> Folded:
        values = rows.values(self._never)
        offending = values > 0
        amounts = np.where(offending, np.nan_to_num(values, posinf=1) if self._counter else 1, 0.0)
        self._window.add(rows, np.where(np.isnan(values), np.nan, amounts))
        self._clock.reserve(rows.series)
        if offending.any():
            ids = rows.frame[ID].to_numpy() if ID in rows.frame.column_names else np.zeros(len(values))
            columns = rows.series, rows.tick, rows.time, steps_of(rows), ids, rows.sign * amounts, rows.beyond
            self._hits.append(np.rec.fromarrays([column[offending] for column in columns], dtype=_HIT))
        return Folded(~np.isnan(values), offending)

    def judge(self, now: float) -> list[Change]:
        self._window.advance(now, self._clock["resolved"])
        if not self._hits:
            return []
        hits = np.concatenate(self._hits)
        self._hits.clear()
        hits = hits[~np.isin(hits["series"], list(self._open.keys() - self._doubted.keys()))]
        hits["tick"] = np.minimum(np.maximum(hits["tick"], self._clock["resolved"][hits["series"]]), now)
        hits = hits[np.lexsort([hits[name] for name in ("id", "step", "time", "tick", "series")])]
        # A restated event is taken back and added again, which is no new offence.
        events = run_starts(*(hits[name] for name in ("series", "tick", "time", "id")))
        hits["amount"][events] = run_sums(hits["amount"], events)
        hits = hits[events & (hits["amount"] > 0)]
        ticks = run_starts(hits["series"], hits["tick"])
        counts, in_range = run_sums(hits["amount"], ticks), run_sums(1.0 - hits["beyond"], ticks)
        hits = hits[ticks]
        # Only a series' first offending tick, and its first with a value in range, can change its incident.
        clean = np.flatnonzero(in_range)
        first_clean = clean[run_starts(hits["series"][clean])]
        firsts = np.union1d(np.flatnonzero(run_starts(hits["series"])), first_clean)
        changes = []
        for row in firsts:
            if (series := int(hits["series"][row])) not in self._open:
                changes.append(self._opened(hits[row], float(counts[row]), not in_range[row]))
            elif in_range[row]:
                self._doubted.remove([series])
                at, count = float(hits["tick"][row]), float(counts[row])
                changes.append(Change(series, "worse", at, count, details=self._open[series]))
        return changes

    def _opened(self, hit: Any, count: float, beyond: bool) -> Change:
        series, step = int(hit["series"]), known(hit["step"])
        details: NeverDetails = {"first_at": show_time(hit["time"])} if self._timed else {}
        when = (
            f" at step {step:.15g}" if step is not None else f" at {details['first_at']}" if details else ""
        )
        details["summary"] = f"An event had `{self._never}`{when}; this stays open until it is resolved."
        self._open[series] = details
        if beyond:
            self._doubted[series] = True
        doubted = doubt_if(Doubt.OUT_OF_RANGE, beyond)
        return Change(series, "opened", float(hit["tick"]), count, None, step, doubted, details)

    def read(self, series: Ints, now: float) -> list[Reading]:
        # A correction may take back an event from before a person resolved the series.
        sums = [np.maximum(self._window.totals[name][series], 0) for name in SUMS]
        columns = series, *sums, self._window.since()[series]
        return list(map(self._reading, *(column.tolist() for column in columns)))

    def _reading(
        self, series: int, n: float, count: float, unusable: float, beyond: float, since: float
    ) -> Reading:
        details = doubts(n, unusable, beyond) | self._open.get(series, {})
        if n < 0.5:
            return Reading(0, False, details=details)
        holds = "summary" not in details
        return Reading(round(n), holds, count, since=known(since), excess=count, details=details)

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))
        self._clock["resolved"][series] = now

    def forget(self, series: Ints) -> None:
        self._window.forget(series)
        self._open.remove(series.tolist())
        self._doubted.remove(series.tolist())
        self._clock.clear(series)

    def components(self) -> dict[str, object]:
        return {"window": self._window, "open": self._open, "doubted": self._doubted, "clock": self._clock}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self._window.totals.reserve(len(self._clock) - 1)
