"""Sentences about the whole period of a replay, whose verdicts describe only its end."""

from typing import Protocol

from monitor.config import Config
from monitor.presentation.phrases import counted
from rules.core.quantities import show_duration, show_time
from rules.model.statuses_and_incidents import Incident


class ReplaySummary(Protocol):
    """What these sentences need of the engine's `ReplayOutcome`."""

    @property
    def config(self) -> Config: ...
    @property
    def incidents(self) -> list[Incident]: ...
    @property
    def period(self) -> tuple[float, float] | None: ...


def period_note(outcome: ReplaySummary) -> str:
    """The note that is printed below a replay's table of verdicts. Empty if the input has no times."""
    return f"{incidents_in_period(outcome)}. {scope_of_figures(outcome)}".rstrip() if outcome.period else ""


def incidents_in_period(outcome: ReplaySummary) -> str:
    """As in `2 incidents from A to B, 1 still open`. Empty if the input has no times."""
    if outcome.period is None:
        return ""
    count, still_open = len(outcome.incidents), sum(incident.open for incident in outcome.incidents)
    found = counted(count, "incident") if count else "No incidents"
    state = f", {still_open:,} still open" if still_open else ", now closed" if count else ""
    first, last = outcome.period
    return f"{found} from {show_time(first)} to {show_time(last)}{state}"


def scope_of_figures(outcome: ReplaySummary) -> str:
    """A note that the verdicts cover only the last window. Empty if no window is shorter than the period."""
    if outcome.period is None:
        return ""
    config, (first, last) = outcome.config, outcome.period
    windows = sorted({rule.reach(config.sources[rule.source]) for rule in config.constraints})
    if not windows or last - first <= windows[0]:
        return ""
    lengths = " to ".join(dict.fromkeys(map(show_duration, (windows[0], windows[-1]))))
    return f"Verdicts and figures cover only the last window of that period ({lengths})."
