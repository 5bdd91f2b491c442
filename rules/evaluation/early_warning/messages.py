"""A constraint's early warnings. They notify, and never kill or retrain."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rules.evaluation.early_warning.episodes import WarningEpisode
from rules.evaluation.early_warning.online_multiplier import DriftChange
from rules.model.constraint import Constraint
from rules.model.evidence import Change, EarlyCause, Excursion
from rules.model.verdicts import show_slice

_WHY: dict[EarlyCause, str] = {
    "drift": "It does not usually stray this far.",
    "burst": "This burst is at least twice as large as any that it has shown when healthy.",
}


class WarningChange(NamedTuple):
    cause: EarlyCause
    at: float
    message: str | None
    """None where the warning ends."""


class EarlyWarnings:
    """A steady series warns when its online multiplier climbs, and a bursty one after an unusual burst."""

    def __init__(
        self, constraint: Constraint, percent: bool, slice_of: Callable[[int], dict[str, str]]
    ) -> None:
        self._rule, self._percent, self._slice_of = constraint, percent, slice_of
        self.by_cause: dict[EarlyCause, WarningEpisode] = {cause: WarningEpisode() for cause in _WHY}
        self._changes: list[WarningChange] = []

    def follow(
        self,
        drift_changes: Sequence[DriftChange],
        excursions: Sequence[Excursion],
        changes: Sequence[Change],
        incidents: int,
        now: float,
    ) -> None:
        """Take in what one `judge` found. `incidents` is how many were open before its changes."""
        found = {(one.cause, one.series, one.at): one for one in excursions}
        climbs = [
            drift
            for drift in drift_changes
            if not drift.drifting or ("drift", drift.series, drift.at) in found
        ]
        # A burst has no end event, so it counts as a drift that ends as soon as it starts.
        bursts = [
            DriftChange(one.at, one.series, one.side, begins, one.at)
            for one in excursions
            if one.cause == "burst"
            for begins in (True, False)
        ]
        for (cause, episode), events in zip(self.by_cause.items(), (climbs, bursts), strict=True):
            for at, series in episode.follow(events, changes, incidents, now):
                message = None if series is None else self._message(found[cause, series, at])
                self._changes.append(WarningChange(cause, at, message))

    def take_news(self) -> list[WarningChange]:
        changes, self._changes = self._changes, []
        return changes

    def open(self) -> list[EarlyCause]:
        return [cause for cause, episode in self.by_cause.items() if episode.warning]

    def components(self) -> dict[str, object]:
        return {str(cause): episode for cause, episode in self.by_cause.items()}

    def _message(self, found: Excursion) -> str:
        where = f" for {show_slice(values)}" if (values := self._slice_of(found.series)) else ""
        return (
            f"{self._rule.name} is beyond its limit{where}: {found.figure} over the last {found.n:,} events, "
            f"where the limit is {self._rule.limit.show(self._percent)}. {_WHY[found.cause]} "
            "This is an early warning, and no proof of a violation."
        )
