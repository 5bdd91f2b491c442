"""The data that pages are rendered from. A running daemon and a replay both provide it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monitor.config import Config
from monitor.config.action_settings import switch_fields
from monitor.engine.history.chart_readings_by_step import StepHistory
from monitor.engine.history.chart_samples import (
    HistorySample,
    SampleHistory,
    Trace,
    points_of,
    series_id,
    trace,
)
from monitor.engine.history.interval_sums import Intervals, IntervalSource, interval_figures
from monitor.model.slice_matching import within
from monitor.presentation.status_notes import JsonObject
from monitor.store.sources.past_limits import LimitEdit
from rules.core.quantities import DAY, HOUR
from rules.model.constraint import Constraint, Limit
from rules.model.interval_history import IntervalFigure
from rules.model.statuses_and_incidents import OVERFLOW, WORST_FIRST, DatedProof, Incident, Status

_RANK = {verdict: index for index, verdict in enumerate(WORST_FIRST)}
MAX_CHOICES = 200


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


def of_finding(one: DatedProof, percent: bool) -> Figures:
    if not (proof := one.proof):
        return Figures(one.limit, percent, one.estimate)
    return Figures(one.limit, percent, proof.estimate, proof.lower, proof.upper, proof.n, proof.since, True)


def of_incident(one: Incident) -> Figures:
    """The figures of an incident's latest proof."""
    return of_finding(one.history[-1], one.percent)


@dataclass(frozen=True)
class ViewModel:
    config: Config
    statuses: list[Status]
    state: JsonObject
    """The rest of the status: `sources`, and a daemon's `switches`, `silences`, `receivers` and `daemon`."""
    now: float | None
    """The current time, or the time at which a replay ended. None if the replayed input has no times."""
    history: SampleHistory
    intervals: IntervalSource
    incident: Callable[[str], Incident | None] = lambda key: None
    incidents: Callable[[str | None, int], list[Incident]] = lambda name, most: []
    """Takes a constraint's name (None for all) and a limit. Open incidents come first, then the newest."""
    timeline: Callable[[str], list[JsonObject]] = lambda key: []
    """Takes an incident's key, and gives what was sent and done about it."""
    limit_edits: Callable[[str, str], list[LimitEdit]] = lambda name, identity: []
    """Takes a constraint's name and identity, and gives the recorded changes of its limit."""
    steps: Mapping[str, StepHistory] = field(default_factory=dict)
    """The readings of constraints that are charted by step, because their input has no times."""
    period: str = ""
    """After a replay of timed input: its period and the incidents in it, as a headline."""
    scope: str = ""
    """After a replay that is longer than a window: a note that the figures cover only the last window."""

    @cached_property
    def series(self) -> dict[str, list[Status]]:
        """Each constraint's series, by its name. Both the constraints and their series come worst first."""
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
    def kills(self) -> list[JsonObject]:
        return [kill for switch in self.state.get("switches", ()) for kill in switch["slices"]]

    @property
    def labels(self) -> list[str]:
        """The distinct labels of all constraints, sorted, in the form `team=search`."""
        return sorted({f"{k}={v}" for rule in self.config.constraints for k, v in rule.labels.items()})

    def has_label(self, name: str, label: str) -> bool:
        """Whether the named constraint has this `key=value` label. An empty label matches all."""
        rule, (key, _, value) = self.config.constraint(name), label.partition("=")
        return not label or bool(rule and rule.labels.get(key) == value)

    def recent_incidents(self, label: str, most: int) -> list[Incident]:
        found = self.incidents(None, 50 * most if label else most)
        return [one for one in found if self.has_label(one.name, label)][:most]

    def kills_in(self, state: str) -> list[JsonObject]:
        return [kill for kill in self.kills if kill["state"] == state]

    def kills_of(self, switch: str | None, slice: dict[str, str]) -> list[JsonObject]:
        """The kills of this switch, engaged or waiting, that cover the slice."""
        return [kill for kill in self.kills if kill["switch"] == switch and within(slice, kill["slice"])]

    def stoppable(self, switch: str) -> dict[str, list[str]]:
        """For each of a switch's fields, the values that series have, the worst series' first."""
        values: dict[str, dict[str, None]] = {name: {} for name in switch_fields(self.config, switch)}
        for name, found in values.items():
            for series in self.series.values():
                found |= dict.fromkeys(one.slice[name] for one in series if name in one.slice)
            found.pop(OVERFLOW, None)
        return {name: [*found][:MAX_CHOICES] for name, found in values.items()}

    def open_incident(self, one: Status) -> Incident | None:
        return self.incident(one.details["incident"]) if "incident" in one.details else None

    def figures(self, one: Status) -> Figures:
        """The figures to show for a series: those of its open incident's proof, or else of its window.

        The proof is preferred because a long window dilutes a recent violation.
        """
        if (incident := self.open_incident(one)) and incident.proof:
            return of_incident(incident)
        return Figures(one.limit, one.percent, one.estimate, one.lower, one.upper, one.n, one.since)

    def silences(self, name: str, slice: dict[str, str]) -> list[JsonObject]:
        listed: list[JsonObject] = self.state.get("silences", [])
        return [one for one in listed if one["constraint"] in (None, name) and within(slice, one["slice"])]

    def find(self, name: str, slice: dict[str, str]) -> Status | None:
        return next((one for one in self.series.get(name, ()) if one.slice == slice), None)

    def trace(self, rule: Constraint, slice: dict[str, str], since: float, until: float = np.inf) -> Trace:
        """A series' history. The current status is appended, since the last sample may be minutes old."""
        identity = self._identity(rule)
        id = series_id(identity, slice)
        samples = [*self.history.samples(rule.name, id, since, until)]
        if samples and samples[-1].at < (self.now or 0) <= until and (one := self.find(rule.name, slice)):
            samples.append(HistorySample(self.now or 0, points_of(identity, [one]), []))
        return trace(samples, id)

    def series_id(self, rule: Constraint, slice: dict[str, str]) -> int:
        return series_id(self._identity(rule), slice)

    def interval_figure(self, rule: Constraint) -> IntervalFigure:
        return rule.interval_figure(self.config.source_of(rule))

    def by_interval(
        self, rule: Constraint, ids: Sequence[int], step: float, since: float, until: float
    ) -> Intervals:
        cells = self.intervals.cells(rule.name, ids, step, since, until)
        return interval_figures(cells, step, self.interval_figure(rule))

    def over(self, rule: Constraint, slice: dict[str, str], since: float, until: float) -> Figures | None:
        """The figures of the events between two times, rounded out to the intervals that are kept."""
        step = self.intervals.finest(rule.name, since)
        if until - since > 60 * DAY:
            step = max(step, DAY)
        elif until - since > DAY:
            step = max(step, HOUR)
        cells = self.intervals.cells(rule.name, [self.series_id(rule, slice)], step, since, until)
        found = interval_figures(cells, np.inf, self.interval_figure(rule))
        if not len(found.at):
            return None
        columns = found.estimate, found.lower, found.upper
        estimate, lower, upper = (float(one[0]) if np.isfinite(one[0]) else None for one in columns)
        n, first = round(found.n[0]), cells["at"].min() // step * step
        return Figures(rule.limit, self.intervals_in_percent(rule), estimate, lower, upper, n, first)

    def intervals_in_percent(self, rule: Constraint) -> bool:
        source = self.config.source_of(rule)
        of_one_group = rule.interval_figure(source).of_one_group
        return rule.groups_in_percent(source) if of_one_group else rule.in_percent(source)

    def limits(self, rule: Constraint) -> list[LimitEdit]:
        """The limits that a constraint has had, the oldest first. Empty if its kind has no limit."""
        edits = self.limit_edits(rule.name, self._identity(rule))
        if not edits or edits[-1].limit != rule.limit:
            edits = [*edits, LimitEdit(self.now or 0, rule.limit)]
        return edits if rule.limit.sides else []

    def _identity(self, rule: Constraint) -> str:
        return rule.identity(self.config.source_of(rule))


def count_verdicts(statuses: list[Status]) -> dict[str, int]:
    counts = Counter(one.verdict for one in statuses)
    return {verdict: counts[verdict] for verdict in WORST_FIRST}


def _worst_first(one: Status) -> tuple[Any, ...]:
    return _RANK[one.verdict], np.inf if one.estimate is None else -one.limit.excess(one.estimate)
