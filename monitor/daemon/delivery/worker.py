"""Delivery from the outbox. Each receiver has a thread of its own, so one that hangs delays no other."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from alerting.receiver import Attempt, Failure, Receiver, explain
from monitor.config import Config
from monitor.model.alert_group import NO_SOURCE
from monitor.model.switch_across_edits import SwitchHistory
from monitor.policy import receiver_health
from monitor.policy.switch_name_history import by_has_changed
from monitor.store.acting import alert_groups, kills_and_cooldowns, outbox, switch_name_history
from monitor.store.acting.load_and_save_state import deciding
from monitor.store.database import Database, cause
from rules.core.quantities import MINUTE

log = logging.getLogger(__name__)

LONGEST_PAUSE = MINUTE
LONGEST_KILL_PAUSE = 15.0
"""The most seconds between two attempts at a kill or a release, unless the enforcer asks for more."""
ALARM_AFTER = 5 * MINUTE
"""A receiver that has accepted nothing for this long is reported to the other receivers."""


class DeliveryWorker:
    """Sends one receiver's rows of the outbox. Its thread lives only while there is something to send."""

    def __init__(
        self, database: Database, config: Config, replica: str, name: str, on_attempt: Callable[[], None]
    ) -> None:
        self._database, self._name, self._on_attempt = database, name, on_attempt
        self._config, self._replica = config, replica
        self._receiver: Receiver = config.receivers[name]
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._not_before = 0.0
        self._failing_since = math.inf
        self.in_flight: outbox.Claimed | None = None
        self.attempts: Counter[str] = Counter()

    def reload(self, config: Config) -> None:
        """Adopt a reloaded config. A removed receiver keeps its old settings, so its alerts can close."""
        receiver = config.receivers.get(self._name, self._receiver)
        if receiver != self._receiver:
            # The receiver may now point at another service, so drop any pause that the old one asked for.
            self._not_before = 0.0
        self._config, self._receiver = config, receiver

    def wake(self) -> None:
        if not (self._thread and self._thread.is_alive()) and self._may_send():
            self._thread = threading.Thread(target=self._run, name=f"delivery {self._name}", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping = True

    def wait(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(0.0, deadline - time.monotonic()))

    @property
    def _declared(self) -> bool:
        return self._name in self._config.receivers

    def _may_send(self) -> bool:
        return not self._stopping and time.monotonic() >= self._not_before

    def _run(self) -> None:
        try:
            while self._may_send():
                receiver = self._receiver
                with self._database.write() as connection:
                    row = outbox.claim(
                        connection, self._replica, self._name, not self._declared, receiver.target
                    )
                    history = switch_name_history.load(connection) if row and row.enforces else {}
                if row is None:
                    return
                self.in_flight = row
                self._settle(row, self._send(receiver, row, history))
                self.in_flight = None
                self._on_attempt()
        except SQLAlchemyError as error:
            log.warning("cannot deliver to %s while the store fails: %s", self._name, cause(error))
        finally:
            self.in_flight = None

    def _send(self, receiver: Receiver, row: outbox.Claimed, history: SwitchHistory) -> Failure | None:
        def remember(memo: dict[str, Any]) -> None:
            with self._database.write() as connection:
                if not outbox.remember(connection, row, memo):
                    raise Failure("another replica has taken this notice over")

        config, notice = self._config, row.notice
        outdated = row.enforces and by_has_changed(config, history, notice.name, notice.slice)
        try:
            receiver.send(Attempt(notice, time.time(), config.folder, row.memo, remember, outdated))
        except Failure as failure:
            wait = failure.wait
            # A pause that a receiver asks for delays all of its rows. Cap it for enforcers, so that no kill
            # waits long.
            if wait and (row.enforces or any(self._name in one.enforce for one in config.switches.values())):
                wait = min(wait, LONGEST_PAUSE)
            return Failure(explain(failure, receiver), final=failure.final, wait=wait)
        except SQLAlchemyError:
            raise
        # An unexpected error in a channel counts as a failed attempt, so that the thread survives.
        except Exception as error:
            return Failure(explain(error, receiver))
        return None

    def _settle(self, row: outbox.Claimed, failure: Failure | None) -> None:
        """Store the result of an attempt, and open or close the alert about this receiver."""
        outcome, again_in = self._outcome(row, failure)
        self.attempts["sent" if failure is None else "failed" if outcome == "failed" else "retried"] += 1
        if failure is None:
            self._note_success(row, again_in)
        else:
            self._note_failure(row, failure, outcome, again_in)

    def _outcome(self, row: outbox.Claimed, failure: Failure | None) -> tuple[str, float | None]:
        """The row's next state, and in how many seconds it is due again."""
        backoff = 2.0 ** min(row.attempts, 10)
        if failure is not None and row.enforces and self._declared:
            return "pending", failure.wait or min(backoff, LONGEST_KILL_PAUSE)
        if failure is None or row.repeat:
            return "sent", self._receiver.again_in(row.notice, row.age)
        if failure.final or row.age >= self._receiver.give_up_after:
            return "failed", None
        return "pending", failure.wait or min(backoff, LONGEST_PAUSE)

    def _note_success(self, row: outbox.Claimed, again_in: float | None) -> None:
        self._failing_since = math.inf
        if not row.repeat:
            log.info("told %s: %s", self._name, row.notice.title)
        with self._database.write() as connection:
            # Take the lock on kills before locking the outbox row. A tick uses the same order, which prevents
            # a deadlock.
            if row.enforces:
                kills_and_cooldowns.lock(connection)
            if alert_open := self._name in alert_groups.names(connection, NO_SOURCE):
                kills_and_cooldowns.lock(connection)
            outbox.settle(connection, row, "sent", None, again_in)
            if alert_open:
                with deciding(connection, NO_SOURCE, now := time.time()) as (state, effects):
                    if not receiver_health.failing_deliveries(state, self._name):
                        receiver_health.close_alert(self._config, state, effects, self._name, now)

    def _note_failure(
        self, row: outbox.Claimed, failure: Failure, outcome: str, again_in: float | None
    ) -> None:
        pause = failure.wait or 0
        self._failing_since = min(self._failing_since, time.monotonic())
        self._not_before = time.monotonic() + pause
        level, then = (logging.ERROR, "giving up") if outcome == "failed" else (logging.WARNING, "will retry")
        log.log(level, "receiver %s did not take %s: %s; %s", self._name, row.notice.key, failure, then)
        # Count the coming pause as time already spent failing, since no attempt during it could raise the
        # alarm.
        silent_for = min(row.age, time.monotonic() - self._failing_since) + pause
        alarm = outcome == "failed" or silent_for >= ALARM_AFTER
        if row.enforces and self._declared:
            # A failing kill or release raises the alarm early: on a final error, a long pause or a repeated
            # failure. One transient error does not.
            alarm = alarm or failure.final or pause > LONGEST_KILL_PAUSE or row.failing
        with self._database.write() as connection:
            if alarm or row.enforces:
                kills_and_cooldowns.lock(connection)
            outbox.settle(connection, row, outcome, str(failure), again_in)
            if alarm:
                with deciding(connection, NO_SOURCE, now := time.time()) as (state, effects):
                    undone = receiver_health.failing_deliveries(state, self._name)
                    if outcome == "failed" or not row.enforces or undone:
                        receiver_health.open_alert(
                            self._config, state, effects, self._name, str(failure), now
                        )
