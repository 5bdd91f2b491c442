"""Which notices of blindness a source has open, and what they say."""

from collections import defaultdict
from collections.abc import Mapping

from rules.evaluation.coverage.coverage import Coverage
from rules.model.blind_spots import Cause
from rules.model.verdicts import HealthAlert, show_slice

_MARK = "/blind/"
_MAX_NAMED = 3

Notices = dict[str, tuple[list[str], str]]
"""The constraints and the message of each notice, by a name that starts with its cause."""


def notices(coverages: Mapping[str, Coverage], told: Mapping[str, HealthAlert]) -> Notices:
    """A notice lasts while any of its constraints is blind. Those that go blind together share one."""
    blind = [name for name, coverage in coverages.items() if coverage.alarm.raised]
    lasting = {
        key: (list(health_alert.constraints), health_alert.message)
        for key, health_alert in told.items()
        if _MARK in key and any(name in blind for name in health_alert.constraints)
    }
    covered = {name for names, _ in lasting.values() for name in names}
    new: dict[Cause, list[str]] = defaultdict(list)
    for name in blind:
        if name not in covered and coverages[name].spots:
            new[coverages[name].spots[0].cause].append(name)
    return lasting | {
        f"{cause.outcome}{_MARK}{names[0]}": (names, _message(names, coverages[names[0]]))
        for cause, names in new.items()
    }


def _message(names: list[str], coverage: Coverage) -> str:
    worst, *others = coverage.spots
    sentences = [worst.sentence(names[0], f" for {show_slice(worst.slice)}" if worst.slice else "")]
    if slices := [show_slice(spot.slice) for spot in others if spot.slice]:
        sentences.append(f"It has blind spots for {_listed(slices)} too.")
    if len(names) > 1:
        sentences.append(f"The same goes for {_listed(names[1:])}.")
    return " ".join([*sentences, "This could hide a violation, so it does not hold."])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return "; ".join(names[:_MAX_NAMED]) + more
