"""Starts and ends a constraint's early warnings. They notify, and never kill or retrain.

Drifts in any of the constraint's series are merged into one warning, with one start and one end. Bursts are
merged into a second warning in the same way.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rules.core.quantities import DAY
from rules.evaluation.early_warning.online_multiplier import DriftChange
from rules.model.constraint import Constraint
from rules.model.evidence import Change, Context, EarlyCause, Excursion
from rules.state import Parts, check_names, pack_json, unpack_json
from rules.wording.early_warnings import early_warning

QUIET_PERIOD = DAY
"""How long all multipliers must be back at 0 before the warning ends, so daily peaks give one warning."""


class EpisodeChange(NamedTuple):
    """The start of a warning, with the series that caused it; or its end, with None."""

    at: float
    series: int | None


class WarningEpisode:
    """A warning starts only while no incident is open, and ends when one opens, since that supersedes it."""

    def __init__(self) -> None:
        self.warning = False
        self._drifting: set[tuple[int, int]] = set()
        self._ends: float | None = None
        self._saved = self._state()

    def follow(
        self, drift_changes: Sequence[DriftChange], changes: Sequence[Change], incidents: int, now: float
    ) -> list[EpisodeChange]:
        """Apply the changes in time order, and return the starts and ends of the warning.

        `incidents` is the number of incidents that were open before `changes`.
        """
        notices: list[EpisodeChange] = []
        events: list[Change | DriftChange] = (
            [*changes, *drift_changes] if drift_changes or self.warning else []
        )
        for event in sorted(
            events, key=lambda event: (event.at, isinstance(event, DriftChange), event.series)
        ):
            notices += self._end(event.at)
            if isinstance(event, Change):
                incidents += {"opened": 1, "worse": 0, "closed": -1}[event.event]
                if incidents and self.warning:
                    self._ends = float(event.at)
            elif event.drifting and not incidents:
                notices += [] if self.warning else [EpisodeChange(event.at, event.series)]
                self.warning, self._ends = True, None
                self._drifting.add((event.series, event.side))
            elif (event.series, event.side) in self._drifting:
                self._stop_drifting({(event.series, event.side)}, event.at)
        return notices + self._end(now)

    def keep(self, drifts: Callable[[int, int], bool], now: float) -> None:
        """Stop waiting for series that were forgotten, and for sides that no longer have a limit."""
        if gone := {key for key in self._drifting if not drifts(*key)}:
            self._stop_drifting(gone, now)

    def _stop_drifting(self, keys: set[tuple[int, int]], at: float) -> None:
        self._drifting -= keys
        if not self._drifting:
            self._ends = float(at) + QUIET_PERIOD

    def _end(self, now: float) -> list[EpisodeChange]:
        if self._ends is None or self._ends > now:
            return []
        notice = EpisodeChange(self._ends, None)
        self.warning, self._drifting, self._ends = False, set(), None
        return [notice]

    def _state(self) -> bytes:
        return pack_json(warning=self.warning, drifting=sorted(self._drifting), ends=self._ends)

    def dump(self) -> Parts:
        before, self._saved = self._saved, self._state()
        return {} if before == self._saved else {"state": self._saved}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["state"])
        self._saved = parts.get("state", self._saved)
        saved = unpack_json(self._saved, "warning", "drifting", "ends")
        self.warning, self._ends = saved["warning"], saved["ends"]
        self._drifting = {(series, side) for series, side in saved["drifting"]}


class WarningChange(NamedTuple):
    cause: EarlyCause
    at: float
    message: str | None
    """None where the warning ends."""


class EarlyWarnings:
    """A steady series warns when its online multiplier climbs, and a bursty one after an unusual burst."""

    def __init__(self, rule: Constraint, context: Context) -> None:
        self._rule, self._context = rule, context
        self.by_cause: dict[EarlyCause, WarningEpisode] = {
            "drift": WarningEpisode(),
            "burst": WarningEpisode(),
        }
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
                excursion = None if series is None else found[cause, series, at]
                message = early_warning(self._rule, self._context, excursion) if excursion else None
                self._changes.append(WarningChange(cause, at, message))

    def take_news(self) -> list[WarningChange]:
        changes, self._changes = self._changes, []
        return changes

    def open(self) -> list[EarlyCause]:
        return [cause for cause, episode in self.by_cause.items() if episode.warning]

    def components(self) -> dict[str, object]:
        return {str(cause): episode for cause, episode in self.by_cause.items()}
