"""The metrics of switches, silences and receivers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import Metric

from monitor.daemon.acting.switch_and_receiver_status import StatusCache
from monitor.daemon.prometheus_metric_builders import LabelledValues, counter, gauge


def families(status: StatusCache, attempts: Mapping[str, Mapping[str, int]]) -> Iterator[Metric]:
    """Yield the metric families. `attempts` counts this replica's deliveries by receiver and outcome."""
    switches, cache = status.switches(), status.switch_cache

    def kills(engaged: bool) -> LabelledValues:
        names = [cache.name(kill.switch) for kill in cache.kills if kill.engaged == engaged]
        return [({"switch": name}, names.count(name)) for name in cache.fields]

    def by_switch(value: Callable[[dict[str, Any]], int]) -> LabelledValues:
        return [({"switch": one["name"]}, value(one)) for one in switches]

    def by_receiver(key: str) -> LabelledValues:
        return [({"receiver": name}, one[key]) for name, one in status.receivers.items()]

    yield gauge("switch_engaged", "Slices for which a switch is engaged.", kills(True))
    behind = by_switch(lambda one: sum(slice["enforced"] is False for slice in one["slices"]))
    yield gauge("switch_not_enforced", "Engaged slices that an enforcer has not confirmed.", behind)
    releasing = by_switch(lambda one: len(one["releasing"]))
    yield gauge("switch_releasing", "Releases that an enforcer has not confirmed.", releasing)
    yield gauge("switch_awaiting_approval", "Slices whose kill waits for a person.", kills(False))
    yield gauge("receiver_failing", "1 while notices do not get through.", by_receiver("failing"))
    yield gauge("outbox_pending", "Notices that wait to be delivered.", by_receiver("pending"))
    yield gauge("outbox_failed", "Notices that were given up, and can be resent.", by_receiver("failed"))
    waited = [(labels, status.at - (since or status.at)) for labels, since in by_receiver("waiting_since")]
    yield gauge("outbox_oldest_seconds", "How long the oldest notice has waited.", waited)
    yield gauge("silences", "Silences in force.", [({}, len(status.silences))])
    yield gauge(
        "switches_read_timestamp_seconds", "When this replica last read the switches.", [({}, status.at)]
    )
    tries = [
        ({"receiver": name, "outcome": outcome}, counts.get(outcome, 0))
        for name, counts in attempts.items()
        for outcome in ("sent", "retried", "failed")
    ]
    yield counter("deliveries", "Attempts of this replica to deliver a notice.", tries)
