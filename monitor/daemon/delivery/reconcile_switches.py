"""Brings the outbox in line with the switches and the file, after a start, a reload or an upgrade.

The outbox retries a kill or a release by itself. This covers what changes around it: a receiver that points
somewhere else, leaves `enforce` or comes back, and rows that were given up while it was not declared.
"""

import time
from collections.abc import Iterable

import sqlalchemy as sa

from monitor.config import Config
from monitor.model.alert_group import NO_SOURCE
from monitor.model.enforcer_delivery import Deliveries, EnforcerDelivery
from monitor.model.kill import Kill
from monitor.model.known_switch import SwitchHistory
from monitor.policy import receiver_health
from monitor.policy.enforcement import by_has_changed, enforcers, unconfirmed_releases
from monitor.policy.switch_history import history_under
from monitor.store.acting import enforcement, outbox
from monitor.store.acting.state import deciding


def stalled(
    config: Config, history: SwitchHistory, kills: Iterable[Kill], deliveries: Deliveries
) -> list[EnforcerDelivery]:
    """The deliveries that are wanted, and that nothing will try or check again."""
    return [
        one
        for one in _wanted(config, history, kills, deliveries)
        if not one.scheduled and (not one.confirmed or config.receivers[one.receiver].check_kill_every)
    ]


def reconcile(connection: sa.Connection, config: Config, new_file: bool) -> None:
    """Only a `new_file` stops or redirects a delivery.

    Replicas reload at different times, and would otherwise keep undoing each other's work.
    """
    with deciding(connection, NO_SOURCE, now := time.time()) as (state, effects):
        kills, deliveries = state.kills.values(), state.deliveries
        for one in stalled(config, state.switch_history, kills, deliveries):
            (enforcement.make_due if one.confirmed else enforcement.send_again)(connection, one)
        if not new_file:
            return
        state.switch_history = history_under(config, state.switch_history)
        wanted = {one.id for one in _wanted(config, state.switch_history, kills, deliveries)}
        for one in deliveries.values():
            if one.id in wanted:
                _follow_receiver(connection, config, state.switch_history, one)
            elif one.event == "engaged":
                enforcement.suspend(connection, one)
        dropped = {one.receiver for one in deliveries.values() if one.id not in wanted}
        for name in dropped - {receiver for receiver, *_ in outbox.counts(connection)}:
            receiver_health.close_alert(config, state, effects, name, now)


def _follow_receiver(
    connection: sa.Connection, config: Config, history: SwitchHistory, delivery: EnforcerDelivery
) -> None:
    """An edit may have fixed a failing receiver, or pointed it at something new."""
    target = config.receivers[delivery.receiver].target
    if delivery.target is None:
        enforcement.set_target(connection, delivery, target)
    moved = delivery.target not in (None, target) and not by_has_changed(
        config, history, delivery.switch, delivery.slice
    )
    if moved:
        enforcement.send_again(connection, delivery)
    elif not delivery.confirmed:
        enforcement.make_due(connection, delivery)


def _wanted(
    config: Config, history: SwitchHistory, kills: Iterable[Kill], deliveries: Deliveries
) -> list[EnforcerDelivery]:
    of_kills = [
        delivery
        for kill in kills
        for name in enforcers(config, history, kill)
        if name in config.receivers
        and (delivery := deliveries.get((kill.slice_key, name)))
        and delivery.key == kill.key
    ]
    return of_kills + unconfirmed_releases(config, deliveries)
