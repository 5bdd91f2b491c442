"""Brings the outbox in line with the switches and the file, after a start, a reload or an upgrade.

The outbox already retries a failed kill or release. This module handles what retries cannot: a receiver that
now has another target, one that leaves or rejoins `enforce`, and rows that were given up while their receiver
was missing from the file.
"""

import time

import sqlalchemy as sa

from monitor.config import Config
from monitor.model.alert_group import NO_SOURCE
from monitor.model.enforcer_delivery import EnforcerDelivery
from monitor.model.switch_across_edits import SwitchHistory
from monitor.policy import receiver_health
from monitor.policy.enforcement_progress import Enforcement
from monitor.policy.switch_name_history import by_has_changed, history_under
from monitor.store.acting import enforcer_deliveries, outbox
from monitor.store.acting.load_and_save_state import deciding


def reconcile(connection: sa.Connection, config: Config, new_file: bool) -> None:
    """Restart stalled deliveries. With a `new_file`, also suspend or resend those that the edit affects.

    The second step runs only once for each loaded file, because replicas reload at different times and would
    otherwise keep undoing each other's work.
    """
    with deciding(connection, NO_SOURCE, now := time.time()) as (state, effects):
        kills, deliveries = state.kills.values(), state.deliveries
        progress = Enforcement(config, state.switch_history, deliveries)
        for one in progress.stalled(kills):
            (enforcer_deliveries.make_due if one.confirmed else enforcer_deliveries.send_again)(
                connection, one
            )
        if not new_file:
            return
        state.switch_history = history_under(config, state.switch_history)
        progress = Enforcement(config, state.switch_history, deliveries)
        wanted = {one.id for one in progress.wanted(kills)}
        for one in deliveries.values():
            if one.id in wanted:
                _follow_receiver(connection, config, state.switch_history, one)
            elif one.event == "engaged":
                enforcer_deliveries.suspend(connection, one)
        dropped = {one.receiver for one in deliveries.values() if one.id not in wanted}
        for name in dropped - {receiver for receiver, *_ in outbox.counts(connection)}:
            receiver_health.close_alert(config, state, effects, name, now)


def _follow_receiver(
    connection: sa.Connection, config: Config, history: SwitchHistory, delivery: EnforcerDelivery
) -> None:
    """Resend a delivery if its receiver's target has changed, or else retry it now if it is unconfirmed.

    The retry is immediate because the edit may have fixed a failing receiver.
    """
    target = config.receivers[delivery.receiver].target
    if delivery.target is None:
        enforcer_deliveries.set_target(connection, delivery, target)
    moved = delivery.target not in (None, target) and not by_has_changed(
        config, history, delivery.switch, delivery.slice
    )
    if moved:
        enforcer_deliveries.send_again(connection, delivery)
    elif not delivery.confirmed:
        enforcer_deliveries.make_due(connection, delivery)
