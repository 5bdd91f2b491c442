"""Fingerprints of a few messages that were read, which tell a truncated or mirrored log from a new one."""

import time
from contextlib import closing
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from connectors.kafka.settings import Kafka
from connectors.kafka.topic import Topic

_POLL = 0.05
_SEARCHED = 1000
"""How many messages are searched, from the place where one should be."""


class Fingerprint(NamedTuple):
    offset: int
    stamp: int
    digest: str


def sample_of(message: Any) -> Fingerprint:
    return Fingerprint(message.offset(), message.timestamp()[1], xxh3_64_hexdigest(message.value() or b""))


def thinned(samples: list[Fingerprint]) -> list[Fingerprint]:
    """Of samples in the order of reading, the oldest at each power of 8 of the distance from the newest."""
    kept: dict[int, Fingerprint] = {}
    for one in samples:
        kept.setdefault(((samples[-1].offset - one.offset).bit_length() + 2) // 3, one)
    return list(kept.values())


def holds_any(source: Kafka, partition: int, samples: list[Fingerprint]) -> bool:
    """Whether the partition has one of these messages, at its old offset or else at its time."""
    for one in reversed(samples):
        with closing(Topic(source)) as topic, topic.connected():
            by_time = topic.offsets([partition], max(one.stamp, 0))[partition]
        if by_time >= 0 and any(_follows(source, partition, at, one) for at in {one.offset, by_time}):
            return True
    return False


def _follows(source: Kafka, partition: int, offset: int, wanted: Fingerprint) -> bool:
    with closing(Topic(source)) as topic, topic.connected():
        topic.assign({partition: offset})
        searched, deadline = 0, time.monotonic() + source.timeout
        while searched < _SEARCHED:
            if time.monotonic() > deadline:
                raise topic.failure("Kafka holds messages but sent none within `timeout`")
            for message in topic.messages(_POLL):
                if message.error():  # the end of the partition
                    return False
                if sample_of(message)[1:] == wanted[1:]:
                    return True
                searched += 1
    return False
