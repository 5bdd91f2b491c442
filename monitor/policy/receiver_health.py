"""A receiver that is failing is a matter of its own, of which the other receivers hear."""

from dataclasses import replace
from typing import TYPE_CHECKING

from alerting.notice import Event, digest
from monitor.model.acting_state import OWN, ActingState, AlertGroup, Effects, OutboxMessage
from monitor.policy.enforcement import NOT_ENFORCED, EnforcerDelivery
from monitor.policy.notifications import Notifications
from monitor.policy.severity import health_alert_severity, wanting
from monitor.presentation.notices import about_health_alert, for_slice
from rules.core.quantities import MINUTE
from rules.model.verdicts import HealthAlert

if TYPE_CHECKING:
    from monitor.config import Config

NAMED = 3
"""The slices that an alarm names."""
UPDATE_EVERY = 5 * MINUTE


def refused(memory: ActingState, receiver: str) -> list[EnforcerDelivery]:
    """The kills and releases that a receiver is failing to carry out. Its taking a notice mends none."""
    return [
        one
        for one in memory.deliveries.values()
        if one.receiver == receiver and one.state in ("pending", "failed") and one.error
    ]


def failing(
    config: "Config", memory: ActingState, effects: Effects, receiver: str, error: str, now: float
) -> None:
    """Said once for each spell, so that receivers which all fail do not tell each other for ever.

    It is said again only when the receiver fails at another kill or release.
    """
    case = next((case for case in memory.cases.values() if case.name == receiver), None)
    owed = _owed(refused(memory, receiver))
    if case and case.health_alert:
        if (
            not owed
            or case.health_alert.message.startswith(owed)
            or (case.notices and now - case.grew < UPDATE_EVERY)
        ):
            return
        case.notices += 1
    else:
        case = AlertGroup(digest("receiver", receiver, now), OWN, receiver, began=now)
    switches = [name for name, switch in config.switches.items() if receiver in switch.enforce]
    affected = tuple(rule.name for rule in config.constraints if rule.kill in switches)
    risk = f", so switch {', '.join(switches)} may NOT BE ENFORCED" if switches else ""
    cure = "guardband keeps trying." if owed else "Once it is mended, run `guardband resend`."
    message = f"{owed}Notices to {receiver} are not getting through{risk} ({error}). {cure}"
    began = case.health_alert.at if case.health_alert else now
    case.health_alert, case.grew = (
        HealthAlert("opened", case.key, "receiver", OWN, affected, message, began),
        now,
    )
    memory.cases[case.key] = case
    others = (name for rule in config.constraints for name in rule.notify if name != receiver)
    for name in wanting(config, others, health_alert_severity(config, case.health_alert)):
        event: Event = "updated" if name in case.told else "opened"
        effects.letters.append(
            OutboxMessage(
                name, case.key, about_health_alert(config, case.health_alert, case.notices, event, now)
            )
        )
        case.told[name] = now


def _owed(deliveries: list[EnforcerDelivery]) -> str:
    """What is left undone, kills first, in sentences that each end with a space."""
    ordered = sorted(deliveries, key=lambda one: (one.event, one.id))
    states = {"engaged": NOT_ENFORCED, "released": "released, but may still be stopped"}
    sentences = [
        f"Switch {one.switch}{for_slice(one.slice)} is {states[one.event]}. " for one in ordered[:NAMED]
    ]
    more = len(ordered) - NAMED
    return "".join(sentences) + (f"`guardband switch list` shows {more:,} more. " if more > 0 else "")


def mended(config: "Config", memory: ActingState, effects: Effects, receiver: str, now: float) -> None:
    for case in [case for case in memory.cases.values() if case.name == receiver]:
        if case.health_alert:
            # What the alarm said of switches is no longer true, so its end does not repeat that.
            case.health_alert = replace(
                case.health_alert, message=f"Notices to {receiver} are no longer failing."
            )
        Notifications(config, memory, effects, now).close(case)
