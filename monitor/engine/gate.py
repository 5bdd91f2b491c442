"""Whether a model may go on: the verdict for CI and rollouts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from monitor.config import Config
from monitor.config.spellings import rule_spellings
from monitor.model.kill import Kill
from monitor.model.slices import within
from monitor.presentation.notices import for_slice
from rules.core.errors import InputError
from rules.model.constraint import Constraint
from rules.model.details import Details
from rules.model.verdicts import OVERFLOW, WORST_FIRST, Status
from rules.spec.settings import unknown
from rules.spec.spelling import spell_slice

MAX_LISTED = 100

_STATES = {"violated": "is violated", "undecided": "is undecided", "no_data": "has no data"}


def gate(
    config: Config, statuses: Iterable[Status], slice: dict[str, str], kills: Iterable[Kill] = ()
) -> dict[str, Any]:
    """The worst verdict among the hard constraints' series that concern a slice, unless it is killed.

    A series concerns it unless one of its own fields has another value. A hard constraint with no such
    series is `no_data`, and so is a slice that no series names: a canary with no evidence does not pass.
    """
    hard = {rule.name: rule for rule in config.constraints if rule.hard}
    known = {field for rule in hard.values() for field in rule.slice_fields(config.sources[rule.source])}
    if hard and (strange := sorted(slice.keys() - known)):
        raise InputError(f"no hard constraint is sliced that way: {unknown('slice key', strange[0], known)}")
    slice = spell_slice(slice, rule_spellings(config, hard.values()))
    if empty := [key for key, value in slice.items() if not value]:
        raise InputError(f"the slice has no value for {empty[0][:100]!r}; is a variable unset?")
    series = [status for status in statuses if status.name in hard]
    concerned = [one for one in series if all(one.slice.get(key, v) == v for key, v in slice.items())]
    judged = {status.name for status in concerned}
    # Part of the slice may lie in the overflow, whose verdict may as well be another's.
    concerned += [
        replace(status, verdict="undecided")
        for status in series
        if OVERFLOW in status.slice.values()
        and any(status.slice.get(key, value) != value for key, value in slice.items())
        and all(status.slice.get(key, value) in (value, OVERFLOW) for key, value in slice.items())
        and status.name in judged
        and 0 < len(status.slice.keys() & slice.keys()) < len(status.slice)
    ]
    concerned += [_without_series(config, hard[name], slice) for name in hard.keys() - judged]
    concerned.sort(key=lambda status: (WORST_FIRST.index(status.verdict), status.name))
    verdict, summary = _worst(concerned, slice)
    parts = [slice, *(slice | status.slice for status in concerned)]
    stops = (one for one in kills if one.engaged and any(within(part, one.slice) for part in parts))
    if verdict != "violated" and (kill := next(stops, None)):
        verdict, summary = "violated", f"Switch {kill.switch} is engaged{for_slice(kill.slice)}."
    listed = [status.as_json() for status in concerned[:MAX_LISTED]]
    return {"verdict": verdict, "summary": summary, "constraints": listed}


def _without_series(config: Config, rule: Constraint, slice: dict[str, str]) -> Status:
    if rule.is_baseline(slice, config.sources[rule.source]):
        details: Details = {"summary": "This is the baseline, which cannot differ from itself."}
        return Status(rule.name, slice, "holds", rule.limit, details=details)
    return Status(rule.name, slice, "no_data", rule.limit)


def _worst(concerned: list[Status], slice: dict[str, str]) -> tuple[str, str]:
    if not concerned:
        return "no_data", "No constraint is `hard`, so nothing gates."
    if (worst := concerned[0]).verdict == "holds":
        unjudged = {one.name: names for one in concerned if (names := one.details.get("not_judged"))}
        gaps = "".join(f" Not judged by {name}: {'; '.join(names)}." for name, names in unjudged.items())
        return "holds", f"Every hard constraint holds{for_slice(slice)}.{gaps}"
    why = f" {blind['message']}" if (blind := worst.details.get("blind")) else ""
    return worst.verdict, f"{worst.name} {_STATES[worst.verdict]}{for_slice(worst.slice)}.{why}"
