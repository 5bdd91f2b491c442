"""Fingerprints a sample of the messages read, to tell a truncated or mirrored log from an unrelated one."""

import time
from contextlib import closing
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from connectors.kafka.settings import Kafka
from connectors.kafka.topic import STALLED, Topic

_SEARCHED = 1000
"""How many messages are searched for a fingerprint, starting at its expected offset."""


class Fingerprint(NamedTuple):
    offset: int
    stamp: int
    digest: str


def fingerprint_of(message: Any) -> Fingerprint:
    return Fingerprint(message.offset(), message.timestamp()[1], xxh3_64_hexdigest(message.value() or b""))


def thinned(samples: list[Fingerprint]) -> list[Fingerprint]:
    """Thin out samples, given in the order of reading, so that their number stays logarithmic.

    They are grouped by their distance from the newest, in powers of 8, and the oldest of each group stays.
    """
    kept: dict[int, Fingerprint] = {}
    for one in samples:
        kept.setdefault(((samples[-1].offset - one.offset).bit_length() + 2) // 3, one)
    return list(kept.values())


def holds_any(source: Kafka, partition: int, samples: list[Fingerprint]) -> bool:
    """Whether the partition has one of these messages, at its old offset or else at its time."""
    for one in reversed(samples):
        with closing(Topic(source)) as topic, topic.connected():
            by_time = topic.offsets([partition], max(one.stamp, 0))[partition]
        if by_time >= 0 and any(_is_near(source, partition, at, one) for at in {one.offset, by_time}):
            return True
    return False


def _is_near(source: Kafka, partition: int, offset: int, wanted: Fingerprint) -> bool:
    """Whether the wanted message is among the `_SEARCHED` from this offset on."""
    with closing(Topic(source)) as topic, topic.connected():
        topic.assign({partition: offset})
        searched, deadline = 0, time.monotonic() + source.timeout
        while searched < _SEARCHED:
            if time.monotonic() > deadline:
                raise topic.failure(STALLED)
            for message in topic.messages(wait=True):
                if message.error():  # the end of the partition
                    return False
                if fingerprint_of(message)[1:] == wanted[1:]:
                    return True
                searched += 1
    return False
