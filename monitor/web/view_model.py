"""The data that pages are rendered from. A running daemon and a replay both provide it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monitor.config import Config
from monitor.engine.history import History, HistorySample, Trace, points_of, series_id, trace
from monitor.engine.step_history import StepHistory
from monitor.model.slices import within
from monitor.presentation.status_notes import Record
from rules.model.constraint import Constraint, Limit
from rules.model.verdicts import WORST_FIRST, Incident, Status

_RANK = {verdict: index for index, verdict in enumerate(WORST_FIRST)}


class Figures(NamedTuple):
    """An estimate and its bounds, to be drawn against a limit."""

    limit: Limit
    percent: bool
    estimate: float | None
    lower: float | None = None
    upper: float | None = None
    n: int | None = None
    since: float | None = None
    proved: bool = False
    """Whether the figures cover the span that proved a violation, rather than the whole window."""


def of_window(one: Status) -> Figures:
    return Figures(one.limit, one.percent, one.estimate, one.lower, one.upper, one.n, one.since)


def of_incident(one: Incident) -> Figures:
    if not (proof := one.proof):
        return Figures(one.limit, one.percent, one.estimate)
    return Figures(
        one.limit, one.percent, proof.estimate, proof.lower, proof.upper, proof.n, proof.since, True
    )


@dataclass(frozen=True)
class ViewModel:
    config: Config
    statuses: list[Status]
    state: Record
    """The rest of the status: `sources`, and a daemon's `switches`, `silences`, `receivers` and `daemon`."""
    now: float | None
    """None after a replay of input that has no time."""
    history: History
    incident: Callable[[str], Incident | None]
    incidents: Callable[[str | None, int], list[Incident]]
    """Takes a constraint's name (None for all) and a limit. Open incidents come first, then the newest."""
    timeline: Callable[[str], list[Record]]
    steps: Mapping[str, StepHistory] = field(default_factory=dict)
    """The readings of constraints that are charted by step, because their input has no times."""
    period: str = ""
    """After a replay of timed input: its period and the incidents in it, as a headline."""
    scope: str = ""
    """With `period`: what the verdicts and figures cover."""

    @cached_property
    def series(self) -> dict[str, list[Status]]:
        """By constraint. Constraints, and the series of each, come worst first."""
        named: dict[str, list[Status]] = {}
        for one in sorted(self.statuses, key=_worst_first):
            named.setdefault(one.name, []).append(one)
        rules = [rule for rule in self.config.constraints if rule.name in named]
        rules.sort(key=lambda rule: (_RANK[named[rule.name][0].verdict], not rule.hard))
        return {rule.name: named[rule.name] for rule in rules}

    @property
    def verdicts(self) -> dict[str, int]:
        """How many constraints have each verdict as their worst."""
        return count_verdicts([series[0] for series in self.series.values()])

    @property
    def kills(self) -> list[Record]:
        return [kill for switch in self.state.get("switches", ()) for kill in switch["slices"]]

    def figures(self, one: Status) -> Figures:
        """A long window dilutes a recent violation, so a violated series shows its proof."""
        incident = self.incident(one.details["incident"]) if "incident" in one.details else None
        return of_incident(incident) if incident and incident.proof else of_window(one)

    def silences(self, name: str, slice: dict[str, str]) -> list[Record]:
        listed: list[Record] = self.state.get("silences", [])
        return [one for one in listed if one["constraint"] in (None, name) and within(slice, one["slice"])]

    def find(self, name: str, slice: dict[str, str]) -> Status | None:
        return next((one for one in self.series.get(name, ()) if one.slice == slice), None)

    def trace(self, rule: Constraint, slice: dict[str, str], since: float, until: float = np.inf) -> Trace:
        """A series' history. The current status is appended, since the last sample may be minutes old."""
        identity = rule.identity(self.config.sources[rule.source])
        id = series_id(identity, slice)
        samples = [*self.history.samples(rule.name, id, since, until)]
        if samples and samples[-1].at < (self.now or 0) <= until and (one := self.find(rule.name, slice)):
            samples.append(HistorySample(self.now or 0, points_of(identity, [one]), []))
        return trace(samples, id)


def count_verdicts(statuses: list[Status]) -> dict[str, int]:
    counts = Counter(one.verdict for one in statuses)
    return {verdict: counts[verdict] for verdict in WORST_FIRST}


def _worst_first(one: Status) -> tuple[Any, ...]:
    return _RANK[one.verdict], np.inf if one.estimate is None else -one.limit.excess(one.estimate)
