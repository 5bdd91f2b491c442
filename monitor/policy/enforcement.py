"""Whether the receivers under a switch's `enforce` have carried out its state.

A switch's state is the desired state. An engaged slice is *enforced* once each of its enforcers has confirmed
the kill, and for as long as none reports otherwise.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from alerting.notice import Notice
from monitor.config import Config
from monitor.config.action_settings import switch_fields
from monitor.model.enforcer_delivery import Deliveries, EnforcerDelivery
from monitor.model.kill import Kill
from monitor.model.known_switch import SwitchHistory
from monitor.policy.switch_history import name_in_file
from monitor.presentation.notices import MAX_FACT, for_slice
from rules.core.text import one_line

NOT_ENFORCED = "engaged, not yet enforced"


@dataclass(frozen=True)
class Enforcer:
    """How far one receiver is with one kill."""

    receiver: str
    enforced: bool
    error: str | None = None


def enforcers(config: Config, history: SwitchHistory, kill: Kill) -> tuple[str, ...]:
    """The receivers that must enforce a kill. A switch that was removed keeps those that it had."""
    if not kill.engaged:
        return ()
    switch = config.switches.get(name_in_file(config, history, kill.switch))
    return tuple(dict.fromkeys(switch.enforce)) if switch else kill.enforced


def by_has_changed(config: Config, history: SwitchHistory, switch: str, slice: Mapping[str, str]) -> bool:
    """Whether a kill is older than an edit of `by`, so that today's receivers might stop too much."""
    switch = name_in_file(config, history, switch)
    return switch in config.switches and slice.keys() != set(switch_fields(config, switch))


def progress(
    config: Config, history: SwitchHistory, kill: Kill, deliveries: Deliveries, committed: bool = True
) -> list[Enforcer]:
    """Each enforcer's progress. A kill that is not `committed` yet has no deliveries, which is no error."""
    found = []
    for name in enforcers(config, history, kill):
        delivery = deliveries.get((kill.slice_key, name))
        if delivery and delivery.key == kill.key:
            found.append(Enforcer(name, delivery.confirmed, None if delivery.confirmed else delivery.error))
        elif by_has_changed(config, history, kill.switch, kill.slice):
            found.append(
                Enforcer(name, False, "it is not called for a kill that is older than the switch's `by`")
            )
        else:
            not_called = "it has not been called; engage the slice again to call it"
            found.append(Enforcer(name, False, not_called if committed and name in kill.enforced else None))
    return found


def as_json(config: Config, history: SwitchHistory, kill: Kill, deliveries: Deliveries) -> dict[str, Any]:
    """The keys that the API adds to a slice of a switch. `enforced` is null if nothing is to enforce it."""
    found = progress(config, history, kill, deliveries)
    enforced = all(one.enforced for one in found) if found else None
    summary = {True: "engaged and enforced", False: NOT_ENFORCED, None: "engaged"}[enforced]
    return {
        "enforced": enforced,
        "enforcers": [vars(one) for one in found],
        "summary": summary if kill.engaged else "awaiting approval",
    }


def unconfirmed_releases(config: Config, deliveries: Deliveries) -> list[EnforcerDelivery]:
    """The slices that are released, but that an enforcer may still hold."""
    return [
        one
        for one in deliveries.values()
        if one.event == "released" and not one.confirmed and one.receiver in config.receivers
    ]


def with_enforcement(
    notice: Notice, config: Config, history: SwitchHistory, kills: Iterable[Kill], deliveries: Deliveries
) -> Notice:
    """A notice that says how far these kills are enforced, with the unenforced ones first."""
    waiting, done = [], []
    for kill in kills:
        found = progress(config, history, kill, deliveries, committed=False)
        what = f"switch {kill.switch}{for_slice(kill.slice)}"
        if behind := [one for one in found if not one.enforced]:
            waiting.append(f"{what} is {NOT_ENFORCED} by {_names(behind)}")
        elif found:
            done.append(f"{what} is enforced by {_names(found)}")
    if not waiting and not done:
        return notice
    fact = {"Enforcement": one_line("; ".join(waiting + done), MAX_FACT)}
    leading = {label: text for label, text in notice.facts.items() if label in ("Done", "Note")}
    return replace(
        notice,
        title=notice.title + (" [not yet enforced]" if waiting and notice.event != "closed" else ""),
        facts=leading | fact | notice.facts,
        data=notice.data | {"enforced": not waiting},
    )


def _names(some: Sequence[Enforcer]) -> str:
    return ", ".join(
        f"{one.receiver} ({one_line(one.error, 100)})" if one.error else one.receiver for one in some
    )
