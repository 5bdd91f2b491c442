"""A receiver that is failing is a matter of its own, of which the other receivers hear."""

from dataclasses import replace
from typing import TYPE_CHECKING

from alerting.notice import Event, digest
from monitor.model.acting_state import OWN, Case, Effects, Letter, Memory
from monitor.policy.enforcement import NOT_ENFORCED, Delivery
from monitor.policy.notifications import Paging
from monitor.policy.severity import trouble_severity, wanting
from monitor.presentation.notices import about_trouble, for_slice
from rules.core.quantities import MINUTE
from rules.model.verdicts import Trouble

if TYPE_CHECKING:
    from monitor.config import Config

NAMED = 3
"""The slices that an alarm names."""
UPDATE_EVERY = 5 * MINUTE


def refused(memory: Memory, receiver: str) -> list[Delivery]:
    """The kills and releases that a receiver is failing to carry out. Its taking a notice mends none."""
    return [
        one
        for one in memory.deliveries.values()
        if one.receiver == receiver and one.state in ("pending", "failed") and one.error
    ]


def failing(
    config: "Config", memory: Memory, effects: Effects, receiver: str, error: str, now: float
) -> None:
    """Said once for each spell, so that receivers which all fail do not tell each other for ever.

    It is said again only when the receiver fails at another kill or release.
    """
    case = next((case for case in memory.cases.values() if case.name == receiver), None)
    owed = _owed(refused(memory, receiver))
    if case and case.trouble:
        if (
            not owed
            or case.trouble.message.startswith(owed)
            or (case.notices and now - case.grew < UPDATE_EVERY)
        ):
            return
        case.notices += 1
    else:
        case = Case(digest("receiver", receiver, now), OWN, receiver, began=now)
    switches = [name for name, switch in config.switches.items() if receiver in switch.enforce]
    affected = tuple(rule.name for rule in config.constraints if rule.kill in switches)
    risk = f", so switch {', '.join(switches)} may NOT BE ENFORCED" if switches else ""
    cure = "guardband keeps trying." if owed else "Once it is mended, run `guardband resend`."
    message = f"{owed}Notices to {receiver} are not getting through{risk} ({error}). {cure}"
    began = case.trouble.at if case.trouble else now
    case.trouble, case.grew = Trouble("opened", case.key, "receiver", OWN, affected, message, began), now
    memory.cases[case.key] = case
    others = (name for rule in config.constraints for name in rule.notify if name != receiver)
    for name in wanting(config, others, trouble_severity(config, case.trouble)):
        event: Event = "updated" if name in case.told else "opened"
        effects.letters.append(
            Letter(name, case.key, about_trouble(config, case.trouble, case.notices, event, now))
        )
        case.told[name] = now


def _owed(deliveries: list[Delivery]) -> str:
    """What is left undone, kills first, in sentences that each end with a space."""
    ordered = sorted(deliveries, key=lambda one: (one.event, one.id))
    states = {"engaged": NOT_ENFORCED, "released": "released, but may still be stopped"}
    sentences = [
        f"Switch {one.switch}{for_slice(one.slice)} is {states[one.event]}. " for one in ordered[:NAMED]
    ]
    more = len(ordered) - NAMED
    return "".join(sentences) + (f"`guardband switch list` shows {more:,} more. " if more > 0 else "")


def mended(config: "Config", memory: Memory, effects: Effects, receiver: str, now: float) -> None:
    for case in [case for case in memory.cases.values() if case.name == receiver]:
        if case.trouble:
            # What the alarm said of switches is no longer true, so its end does not repeat that.
            case.trouble = replace(case.trouble, message=f"Notices to {receiver} are no longer failing.")
        Paging(config, memory, effects, now).close(case)
