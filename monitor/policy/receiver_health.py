"""The health alert about a failing receiver, which is sent to the other receivers."""

from dataclasses import replace

from alerting.notice import Event
from monitor.config import Config
from monitor.config.severity_and_receivers import health_alert_severity, receivers_wanting
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import NO_SOURCE, AlertGroup
from monitor.model.decision_effects import Effects, OutboxMessage
from monitor.model.enforcer_delivery import EnforcerDelivery
from monitor.model.health_alert_lifecycle import HealthFinding
from monitor.policy.daemon_health_alerts import update_own_alerts
from monitor.policy.whom_to_notify_and_when import Notifications
from monitor.presentation.daemon_faults import RECEIVER_RECOVERED, receiver_failing
from monitor.presentation.enforcement import left_undone
from monitor.presentation.notices import about_health_alert
from rules.core.quantities import MINUTE
from rules.model.health_alert_causes import HealthCause

UPDATE_EVERY = 5 * MINUTE


def failing_deliveries(state: ActingState, receiver: str) -> list[EnforcerDelivery]:
    """The kills and releases that a receiver is failing to carry out, even if it accepts other notices."""
    return [
        delivery
        for delivery in state.deliveries.values()
        if delivery.receiver == receiver and delivery.state in ("pending", "failed") and delivery.error
    ]


def open_alert(
    config: Config, state: ActingState, effects: Effects, receiver: str, error: str, now: float
) -> None:
    """Tell the other receivers that this one is failing.

    They are told once for each episode, so that receivers which all fail do not alert each other for ever.
    An open alert is updated only when the receiver fails at another kill or release.
    """
    undone = left_undone(failing_deliveries(state, receiver))
    group = _group_of(state, receiver)
    if group and group.health_alert:
        nothing_new = not undone or group.health_alert.message.startswith(undone)
        updated_recently = group.notice_count and now - group.changed_at < UPDATE_EVERY
        if nothing_new or updated_recently:
            return
        group.notice_count += 1

    switches = [name for name, switch in config.switches.items() if receiver in switch.enforce]
    affected = tuple(rule.name for rule in config.constraints if rule.kill in switches)
    message = receiver_failing(receiver, error, switches, undone)
    finding = HealthFinding(HealthCause.RECEIVER, affected, message, subject=receiver)
    update_own_alerts(Notifications(config, state, effects, now), NO_SOURCE, [finding], only=receiver)
    group = _group_of(state, receiver)
    assert group and group.health_alert
    alert, group.changed_at = group.health_alert, now

    # Unlike other health alerts, this one ignores silences and has no reminders. It goes to every other
    # receiver that a constraint notifies and that accepts its severity.
    others = (name for rule in config.constraints for name in rule.notify if name != receiver)
    for name in receivers_wanting(config, others, health_alert_severity(config, alert)):
        event: Event = "updated" if name in group.notified_at else "opened"
        notice = about_health_alert(config, alert, group.notice_count, event, now)
        effects.messages.append(OutboxMessage(name, group.key, notice))
        group.notified_at[name] = now


def close_alert(config: Config, state: ActingState, effects: Effects, receiver: str, now: float) -> None:
    if (group := _group_of(state, receiver)) and group.health_alert:
        # What the alert said about switches is no longer true, so the closing notice must not repeat it.
        message = RECEIVER_RECOVERED.format(receiver=receiver)
        group.health_alert = replace(group.health_alert, message=message)
    update_own_alerts(Notifications(config, state, effects, now), NO_SOURCE, [], only=receiver)


def _group_of(state: ActingState, receiver: str) -> AlertGroup | None:
    return next((group for group in state.groups.values() if group.name == receiver), None)
