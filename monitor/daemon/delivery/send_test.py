"""`check --send-test`: sends a real test notice, and only probes receivers that would retrain or kill."""

import secrets
import time
from collections.abc import Iterator

from alerting.receiver import Attempt, Notifier, Receiver, explain
from monitor.config import Config
from monitor.presentation.notices import about_test, after_test


def send_test(config: Config) -> Iterator[tuple[str, bool, str]]:
    """Yield each receiver's name, whether it works, and a summary. Nothing is retrained or enforced."""
    notified = {name for rule in config.constraints for name in rule.notify}
    enforcing = {name for switch in config.switches.values() for name in switch.enforce}
    for name, receiver in config.receivers.items():
        try:
            # A webhook that no constraint notifies is only probed, since calling it might start a retraining
            # job.
            if receiver.jobs == {"notify"} or name in notified - enforcing:
                yield name, True, _send_notice(config, receiver)
            else:
                yield name, True, receiver.probe(config.folder)
        except Exception as error:
            yield name, False, explain(error, receiver)


def _send_notice(config: Config, receiver: Receiver) -> str:
    """Send a test notice. Its alert is left open, since one that is resolved at once may page nobody."""
    now = time.time()
    receiver.send(Attempt(about_test(secrets.token_hex(12), now), now, config.folder))
    return after_test(left_open=isinstance(receiver, Notifier) and receiver.alerts)
