"""A constraint's early warnings. They notify, and never kill or retrain."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rules.evaluation.early_warning.episodes import WarningEpisode
from rules.evaluation.early_warning.online_multiplier import Turn
from rules.model.constraint import Constraint
from rules.model.evidence import Change, EarlyCause, Excursion
from rules.model.verdicts import show_slice

_WHY: dict[EarlyCause, str] = {
    "drift": "It does not usually stray this far.",
    "burst": "This burst is at least twice as large as any that it has shown when healthy.",
}


class WarningNews(NamedTuple):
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
        self._news: list[WarningNews] = []

    def follow(
        self,
        turns: Sequence[Turn],
        excursions: Sequence[Excursion],
        changes: Sequence[Change],
        incidents: int,
        now: float,
    ) -> None:
        """Take in what one `judge` found. `incidents` is how many were open before its changes."""
        found = {(one.cause, one.series, one.at): one for one in excursions}
        climbs = [turn for turn in turns if not turn.drifting or ("drift", turn.series, turn.at) in found]
        # A burst has no end event, so it counts as a drift that ends as soon as it starts.
        bursts = [
            Turn(one.at, one.series, one.side, begins, one.at)
            for one in excursions
            if one.cause == "burst"
            for begins in (True, False)
        ]
        for (cause, drift), events in zip(self.by_cause.items(), (climbs, bursts), strict=True):
            for at, series in drift.follow(events, changes, incidents, now):
                message = None if series is None else self._message(found[cause, series, at])
                self._news.append(WarningNews(cause, at, message))

    def take_news(self) -> list[WarningNews]:
        news, self._news = self._news, []
        return news

    def open(self) -> list[EarlyCause]:
        return [cause for cause, drift in self.by_cause.items() if drift.warning]

    def components(self) -> dict[str, object]:
        return {str(cause): drift for cause, drift in self.by_cause.items()}

    def _message(self, found: Excursion) -> str:
        where = f" for {show_slice(values)}" if (values := self._slice_of(found.series)) else ""
        return (
            f"{self._rule.name} is beyond its limit{where}: {found.figure} over the last {found.n:,} events, "
            f"where the limit is {self._rule.limit.show(self._percent)}. {_WHY[found.cause]} "
            "This is an early warning, and no proof of a violation."
        )
