"""Reads a Kafka topic from the offsets in the stored cursor, and commits them to Kafka once they are stored.

By default one reader takes every partition, with no rebalancing, and only the cursor decides its position. A
crash between storing and committing therefore duplicates nothing. Under `per_replica` the consumer group
assigns the partitions, and a partition that moves resumes from the group's offset.

An offset is meaningless once its log is truncated or its topic recreated. So a starting reader fetches the
last message that was read again. If a different message is there, the log has been replaced. If the new log
still holds some messages that were read, the reader seeks to the last one's timestamp. Otherwise it reads the
new log from the beginning.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from connectors.decode.column_lookup import Broken
from connectors.decode.json_rows import parsed
from connectors.decode.typed_frames import typed_records
from connectors.kafka.message_fingerprints import Fingerprint, fingerprint_of, holds_any, thinned
from connectors.kafka.settings import Kafka
from connectors.kafka.topic import EARLIEST, LATEST, STALLED, Offsets, Topic
from connectors.source import Batch, Reader, SourceError

BATCH = 10_000
BATCH_BYTES = 32 << 20
_DELETED = "were deleted by the topic's retention before they were read"
_HEADER_SIZES = {b"\x00": 5, b"\x01": 17}
"""The size of a Confluent Schema Registry header, by its first byte.

That byte is followed by the schema's 4-byte id or 16-byte GUID. JSON never starts with either byte.
"""


class _SkippedOffsets(NamedTuple):
    partition: int
    first: int
    end: int


class KafkaReader(Reader):
    def __init__(self, source: Kafka) -> None:
        self.source, self._topic = source, Topic(source)
        self._next_offsets: Offsets = {}
        self._last: dict[int, tuple[int, int]] = {}  # the offset and time of the last message read
        self._samples: dict[int, list[Fingerprint]] = {}
        self._committed: Offsets = {}
        self._details: dict[str, Any] = {}

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        saved = cursor if cursor and cursor["topic"] == self.source.topic else {"offsets": {}}
        stored = {int(partition): at for partition, at in saved["offsets"].items()}
        # They differ if the last batch was not stored, or another replica has read on.
        if stored != self._next_offsets or not self._topic.is_open:
            self.close()
            self._last = {int(p): (offset, stamp) for p, (offset, stamp) in saved.get("last", {}).items()}
            self._samples = {
                int(p): [Fingerprint(*one) for one in some] for p, some in saved.get("samples", {}).items()
            }
        with self._topic.connected():
            ends = self._topic.offsets(self._topic.partitions(), LATEST)
            (self._join_group if self.source.per_replica else self._assign_partitions)(stored, ends, now)
            while True:
                records, deleted = self._consume(ends)
                batch = typed_records(records, self.source, now=max(now, time.time()))
                batch = batch.with_lost(deleted, _DELETED)
                lag = self._lag(ends)
                details = batch.details | self._details | {"lag": lag}
                yield replace(batch, cursor=self._cursor(), details=details)
                self._commit({p: self._next_offsets[p] for p in self._topic.assigned()})
                if not lag:
                    return

    def probe(self) -> str:
        with self._topic.connected():
            partitions = self._topic.partitions()
            low, high = (sum(self._topic.offsets(partitions, edge).values()) for edge in (EARLIEST, LATEST))
        return f"{len(partitions)} partitions, {high - low:,} messages"

    def close(self) -> None:
        self._topic.close()
        self._next_offsets = {}

    def _cursor(self) -> dict[str, Any]:
        return {
            "topic": self.source.topic,
            "offsets": {str(partition): at for partition, at in self._next_offsets.items()},
            "last": {str(partition): list(last) for partition, last in self._last.items()},
            "samples": {str(partition): list(map(list, some)) for partition, some in self._samples.items()},
        }

    def _assign_partitions(self, stored: Offsets, ends: Offsets, now: float) -> None:
        """Start to read the partitions that are not being read yet."""
        if new := [*ends.keys() - self._topic.assigned()]:
            if not stored:
                adopts = self.source.group and not self.source.start
                stored = (self._topic.committed(new) if adopts else {}) or self._start(ends, now)
            self._next_offsets = self._topic.offsets(new, EARLIEST) | stored
            self._topic.assign({partition: self._resume_at(partition) for partition in new})

    def _join_group(self, stored: Offsets, ends: Offsets, now: float) -> None:
        if not self._next_offsets:
            if not (committed := self._topic.committed([*ends])):
                self._commit(committed := self._start(ends, now))
            self._next_offsets = self._topic.offsets([*ends], EARLIEST) | committed | stored
            self._topic.subscribe(self._on_assigned)

    def _on_assigned(self, partitions: list[int]) -> Offsets:
        """Where to read newly assigned partitions from.

        The stored offset is ahead of the group's only after a crash between storing and committing.
        """
        committed = self._topic.committed(partitions)
        for partition in partitions:
            if committed.get(partition, 0) > self._next_offsets.setdefault(partition, 0):
                self._next_offsets[partition] = committed[partition]
                self._last.pop(partition, None)
        return {partition: self._resume_at(partition) for partition in partitions}

    def _resume_at(self, partition: int) -> int:
        """The last message is fetched again, to check that the log is still the same one."""
        return self._last[partition][0] if partition in self._last else self._next_offsets[partition]

    def _start(self, ends: Offsets, now: float) -> Offsets:
        if self.source.starts_at_end:
            return ends
        start = self.source.start_time(now)
        moment = EARLIEST if start is None or start == -math.inf else max(int(start * 1000), 0)
        return self._offsets_at(moment, ends)

    def _offsets_at(self, moment: int, ends: Offsets) -> Offsets:
        """Each partition's first offset from this moment on, or its end if it has none so late."""
        return {p: at if at >= 0 else ends[p] for p, at in self._topic.offsets([*ends], moment).items()}

    def _lag(self, ends: Offsets) -> int:
        return sum(max(ends.get(p, 0) - self._next_offsets[p], 0) for p in self._topic.assigned())

    def _consume(self, ends: Offsets) -> tuple[list[Any], int]:
        """The next records, and how many were deleted unread. A message that holds none is `Broken`."""
        records: list[Any] = []
        gaps: list[_SkippedOffsets] = []
        size, before, deadline = 0, dict(self._next_offsets), time.monotonic() + self.source.timeout
        while len(records) < BATCH and size < BATCH_BYTES:
            messages = self._topic.messages(wait=self._next_offsets == before)
            for message in self._unread(messages, ends, gaps):
                if (value := message.value()) is not None:  # a tombstone is not an event
                    size += len(value)
                    records.append(_record_of(value, message))
            moved = self._next_offsets != before
            if not self._lag(ends) or (moved and not messages):
                break
            if not moved and time.monotonic() > deadline:
                raise self._topic.failure(STALLED)
        return records, self._count_deleted(gaps)

    def _unread(self, messages: list[Any], ends: Offsets, gaps: list[_SkippedOffsets]) -> list[Any]:
        """Move past these messages, and add to `gaps` the offsets that they skip."""
        unread, moved_elsewhere = [], set[int]()
        for message in messages:
            partition, offset = message.partition(), message.offset()
            if partition in moved_elsewhere:
                continue
            # A message with an error only marks the end of the partition. Its offset may be past a
            # transaction's closing marker, which is never delivered.
            identity = None if message.error() else (offset, message.timestamp()[1])
            if offset < self._next_offsets[partition]:
                if not identity or identity != self._last.get(partition):
                    self._seek_in_new_log(partition, ends)
                    moved_elsewhere.add(partition)
                continue
            if offset > self._next_offsets[partition]:
                gaps.append(_SkippedOffsets(partition, self._next_offsets[partition], offset))
            self._next_offsets[partition] = offset + 1 if identity else offset
            if identity:
                self._last[partition] = identity
                unread.append(message)
        self._take_samples(unread)
        return unread

    def _take_samples(self, messages: list[Any]) -> None:
        """Sample the first and the last of these messages in each partition."""
        for ordered in (reversed(messages), messages):
            for partition, message in {one.partition(): one for one in ordered}.items():
                earlier = self._samples.get(partition, [])
                self._samples[partition] = thinned([*earlier, fingerprint_of(message)])

    def _seek_in_new_log(self, partition: int, ends: Offsets) -> None:
        """The partition's log is not the one that was read, so find where its unread messages begin."""
        try:
            samples = self._samples.get(partition)
            unrelated = samples and not holds_any(self.source, partition, samples)
        except SourceError:
            self.close()  # The consumer has moved past messages that were not stored.
            raise
        last = self._last.pop(partition, None)
        if unrelated:
            last, self._samples[partition] = None, []
        ends |= self._topic.offsets([partition], LATEST)
        # Unread messages may have the same millisecond as the last one read. If the source has ids, read that
        # millisecond again, since duplicates are dropped by id. Otherwise skip it.
        moment = max(last[1] + (0 if self.source.id else 1), 0) if last else EARLIEST
        self._next_offsets |= self._offsets_at(moment, {partition: ends[partition]})
        self._topic.seek(partition, self._next_offsets[partition])
        earlier = self._samples.get(partition, [])
        self._samples[partition] = [one for one in earlier if one.offset < self._next_offsets[partition]]
        self._details["log_replaced"] = self._details.get("log_replaced", 0) + 1

    def _count_deleted(self, gaps: list[_SkippedOffsets]) -> int:
        """Count messages that retention deleted unread: the gaps before the start of the log.

        Gaps within the log come from compaction and transactions, and are no loss.
        """
        earliest = self._topic.offsets([*{gap.partition for gap in gaps}], EARLIEST) if gaps else {}
        if lost := sum(max(min(end, earliest[partition]) - first, 0) for partition, first, end in gaps):
            self._details["deleted_before_read"] = self._details.get("deleted_before_read", 0) + lost
        return lost

    def _commit(self, offsets: Offsets) -> None:
        """A refused commit loses nothing, since the cursor is stored; it only misleads lag monitors."""
        if changed := dict(offsets.items() - self._committed.items()):
            if refusal := self._topic.commit(changed):
                self._details["commit_failed"] = refusal
            else:
                self._committed |= changed
                self._details.pop("commit_failed", None)


def _record_of(value: bytes, message: Any) -> Any:
    """The JSON in a message's `value`, alone or after a Schema Registry header, or else `Broken`."""
    header = _HEADER_SIZES.get(value[:1], 0)
    record = parsed(value[header:])
    if header and not isinstance(record, dict):
        fault = "has Schema Registry framing but holds no JSON object; Avro and Protobuf are not read"
    elif isinstance(record, Broken):
        fault = "is not JSON"
    else:
        return record
    return Broken(f"the message at offset {message.offset()} of partition {message.partition()} {fault}")
