"""A receiver that is failing is a matter of its own, of which the other receivers hear."""

from dataclasses import replace
from typing import TYPE_CHECKING

from alerting.notice import Event, digest
from monitor.config.severity import health_alert_severity, wanting
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import NO_SOURCE, AlertGroup
from monitor.model.effects import Effects, OutboxMessage
from monitor.model.enforcer_delivery import EnforcerDelivery
from monitor.policy.enforcement import NOT_ENFORCED
from monitor.policy.notifications import Notifications
from monitor.presentation.notices import about_health_alert, for_slice
from rules.core.quantities import MINUTE
from rules.model.verdicts import HealthAlert

if TYPE_CHECKING:
    from monitor.config import Config

NAMED = 3
"""The slices that an alarm names."""
UPDATE_EVERY = 5 * MINUTE


def refused(state: ActingState, receiver: str) -> list[EnforcerDelivery]:
    """The kills and releases that a receiver is failing to carry out. Its taking a notice mends none."""
    return [
        one
        for one in state.deliveries.values()
        if one.receiver == receiver and one.state in ("pending", "failed") and one.error
    ]


def failing(
    config: "Config", state: ActingState, effects: Effects, receiver: str, error: str, now: float
) -> None:
    """Said once for each spell, so that receivers which all fail do not tell each other for ever.

    It is said again only when the receiver fails at another kill or release.
    """
    group = next((group for group in state.groups.values() if group.name == receiver), None)
    owed = _owed(refused(state, receiver))
    if group and group.health_alert:
        if (
            not owed
            or group.health_alert.message.startswith(owed)
            or (group.notices and now - group.grew < UPDATE_EVERY)
        ):
            return
        group.notices += 1
    else:
        group = AlertGroup(digest("receiver", receiver, now), NO_SOURCE, receiver, began=now)
    switches = [name for name, switch in config.switches.items() if receiver in switch.enforce]
    affected = tuple(rule.name for rule in config.constraints if rule.kill in switches)
    risk = f", so switch {', '.join(switches)} may NOT BE ENFORCED" if switches else ""
    cure = "guardband keeps trying." if owed else "Once it is mended, run `guardband resend`."
    message = f"{owed}Notices to {receiver} are not getting through{risk} ({error}). {cure}"
    began = group.health_alert.at if group.health_alert else now
    group.health_alert, group.grew = (
        HealthAlert("opened", group.key, "receiver", NO_SOURCE, affected, message, began),
        now,
    )
    state.groups[group.key] = group
    others = (name for rule in config.constraints for name in rule.notify if name != receiver)
    for name in wanting(config, others, health_alert_severity(config, group.health_alert)):
        event: Event = "updated" if name in group.told else "opened"
        effects.messages.append(
            OutboxMessage(
                name, group.key, about_health_alert(config, group.health_alert, group.notices, event, now)
            )
        )
        group.told[name] = now


def _owed(deliveries: list[EnforcerDelivery]) -> str:
    """What is left undone, kills first, in sentences that each end with a space."""
    ordered = sorted(deliveries, key=lambda one: (one.event, one.id))
    states = {"engaged": NOT_ENFORCED, "released": "released, but may still be stopped"}
    sentences = [
        f"Switch {one.switch}{for_slice(one.slice)} is {states[one.event]}. " for one in ordered[:NAMED]
    ]
    more = len(ordered) - NAMED
    return "".join(sentences) + (f"`guardband switch list` shows {more:,} more. " if more > 0 else "")


def mended(config: "Config", state: ActingState, effects: Effects, receiver: str, now: float) -> None:
    for group in [group for group in state.groups.values() if group.name == receiver]:
        if group.health_alert:
            # What the alarm said of switches is no longer true, so its end does not repeat that.
            group.health_alert = replace(
                group.health_alert, message=f"Notices to {receiver} are no longer failing."
            )
        Notifications(config, state, effects, now).close(group)
