"""The gate for CI and rollouts: one verdict on whether a model may proceed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from monitor.config import Config
from monitor.config.requested_slice_normalisation import rule_spellings
from monitor.model.kill import Kill
from monitor.model.slice_matching import within
from monitor.presentation.gate_summary import IS_BASELINE, kill_summary, verdict_summary
from rules.core.errors import InputError
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import OVERFLOW, WORST_FIRST, Status
from rules.spec.canonical_values import same_value, spell_slice
from rules.spec.settings_base import unknown

MAX_LISTED = 100


def gate(
    config: Config, statuses: Iterable[Status], slice: dict[str, str], kills: Iterable[Kill] = ()
) -> dict[str, Any]:
    """The worst verdict among the hard constraints' series that are relevant to a slice.

    A series is relevant unless one of its fields has a different value. A killed slice is `violated`. A hard
    constraint with no relevant series is `no_data`, and so is a slice that no series names, so that a canary
    with no evidence does not pass.
    """
    hard = {rule.name: rule for rule in config.constraints if rule.hard}
    known = {field for rule in hard.values() for field in rule.slice_names(config.sources[rule.source])}
    if hard and (unknown_keys := sorted(slice.keys() - known)):
        detail = unknown("slice key", unknown_keys[0], known)
        raise InputError(f"no hard constraint is sliced that way: {detail}")
    slice = spell_slice(slice, rule_spellings(config, hard.values()))
    if empty := [key for key, value in slice.items() if not value]:
        raise InputError(f"the slice has no value for {empty[0][:100]!r}; is a variable unset?")
    series = [status for status in statuses if status.name in hard]
    relevant = [
        one for one in series if all(same_value(one.slice.get(key, v), v) for key, v in slice.items())
    ]
    with_series = {status.name for status in relevant}
    # An overflow series mixes many slices, so its verdict may not be this slice's.
    relevant += [
        replace(status, verdict="undecided")
        for status in series
        if status.name in with_series and _may_overflow_into(slice, status.slice)
    ]
    relevant += [_without_series(config, hard[name], slice) for name in hard.keys() - with_series]
    relevant.sort(key=lambda status: (WORST_FIRST.index(status.verdict), status.name))
    verdict, summary = relevant[0].verdict if relevant else "no_data", verdict_summary(relevant, slice)
    slices = [slice, *(slice | status.slice for status in relevant)]
    engaged = (
        one for one in kills if one.engaged and any(within(candidate, one.slice) for candidate in slices)
    )
    if verdict != "violated" and (kill := next(engaged, None)):
        verdict, summary = "violated", kill_summary(kill)
    listed = [status.as_json() for status in relevant[:MAX_LISTED]]
    return {"verdict": verdict, "summary": summary, "constraints": listed}


def _may_overflow_into(slice: dict[str, str], series: dict[str, str]) -> bool:
    """Whether part of a slice may be in this overflow series, although the series does not name it."""
    shared = series.keys() & slice.keys()
    differing = {series[key] for key in shared if not same_value(series[key], slice[key])}
    return differing == {OVERFLOW} and len(shared) < len(series)


def _without_series(config: Config, rule: Constraint, slice: dict[str, str]) -> Status:
    if rule.is_baseline(slice, config.sources[rule.source]):
        return Status(rule.name, slice, "holds", rule.limit, details={"summary": IS_BASELINE})
    return Status(rule.name, slice, "no_data", rule.limit)
