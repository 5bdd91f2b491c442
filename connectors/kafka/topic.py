"""One consumer's connection to a Kafka topic, in plain offsets. Its failures hold no secret."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from connectors.kafka.settings import FIXED_OPTIONS, Kafka
from connectors.source import SourceError
from rules.core.redaction import redact

EARLIEST, LATEST = -2, -1
STALLED = "Kafka holds messages but sent none within `timeout`"

Offsets = dict[int, int]
"""An offset for each partition."""

_POLL = 0.05  # seconds
_DEFAULTS = {"client.id": "guardband", "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
_SECRET_OPTION = re.compile("password|secret|key|config")
_REBALANCING = ("partition.assignment.strategy", "group.protocol")


class Topic:
    """A consumer of one topic. Methods that talk to Kafka, except `close`, must run within `connected`."""

    def __init__(self, source: Kafka) -> None:
        self._source = source
        self._options = {name: value.get_secret_value() for name, value in source.options.items()}
        self._consumer: Any = None
        self._kafka: Any = None
        self._broker_error = ""

    @property
    def is_open(self) -> bool:
        return self._consumer is not None

    @contextmanager
    def connected(self) -> Iterator[None]:
        try:
            import confluent_kafka
        except ImportError:
            raise SourceError("a kafka source needs an extra: pip install 'guardband[kafka]'") from None
        self._kafka, self._broker_error = confluent_kafka, ""
        try:
            if not self.is_open:
                self._consumer = confluent_kafka.Consumer(self._properties())
            yield
        except confluent_kafka.KafkaException as error:
            if self.is_open:
                self._consumer.poll(0)  # runs the callback that reports a broker's error
            self.close()
            raise self.failure(error.args[0].str()) from None

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def failure(self, cause: str) -> SourceError:
        secrets = [value for name, value in self._options.items() if _SECRET_OPTION.search(name)]
        cause = redact(cause + self._broker_error, secrets)
        return SourceError(f"cannot read the topic {self._source.topic}: {cause[:400]}")

    def partitions(self) -> list[int]:
        name = self._source.topic
        topic = self._consumer.list_topics(name, self._source.timeout).topics[name]
        if topic.error:
            raise self._kafka.KafkaException(topic.error)
        return list(topic.partitions)

    def offsets(self, partitions: list[int], moment: int) -> Offsets:
        """The offsets at `EARLIEST`, `LATEST` or a time in milliseconds; negative if none is so late."""
        asked = self._to_partitions(dict.fromkeys(partitions, moment))
        return self._to_offsets(self._consumer.offsets_for_times(asked, self._source.timeout))

    def committed(self, partitions: list[int]) -> Offsets:
        asked = self._to_partitions(dict.fromkeys(partitions, 0))
        found = self._consumer.committed(asked, self._source.timeout) if asked else []
        return {partition: at for partition, at in self._to_offsets(found).items() if at >= 0}

    def commit(self, offsets: Offsets) -> str | None:
        """Commit the offsets. Returns the reason if the broker refuses."""
        try:
            self._to_offsets(self._consumer.commit(offsets=self._to_partitions(offsets), asynchronous=False))
        except self._kafka.KafkaException as error:
            return str(error.args[0].str())
        return None

    def assign(self, offsets: Offsets) -> None:
        self._consumer.incremental_assign(self._to_partitions(offsets))

    def subscribe(self, starts: Callable[[list[int]], Offsets]) -> None:
        """Join the group. `starts` says where to read the partitions that it assigns."""
        strategy, protocol = (self._options.get(key, "") for key in _REBALANCING)
        incremental = "cooperative" in strategy or protocol.lower() == "consumer"

        def on_assign(consumer: Any, partitions: list[Any]) -> None:
            listed = self._to_partitions(starts([found.partition for found in partitions]))
            (consumer.incremental_assign if incremental else consumer.assign)(listed)

        self._consumer.subscribe([self._source.topic], on_assign=on_assign)

    def assigned(self) -> list[int]:
        return [found.partition for found in self._consumer.assignment()]

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(*self._to_partitions({partition: offset}))

    def messages(self, wait: bool) -> list[Any]:
        """Return the next messages. A message with an `error()` only marks the end of its partition."""
        messages: list[Any] = self._consumer.consume(1000, _POLL if wait else 0)
        for message in messages:
            if (error := message.error()) and error.code() != self._kafka.KafkaError._PARTITION_EOF:
                raise self._kafka.KafkaException(error)
        return messages

    def _to_partitions(self, offsets: Offsets) -> list[Any]:
        return [self._kafka.TopicPartition(self._source.topic, *item) for item in offsets.items()]

    def _to_offsets(self, listed: list[Any]) -> Offsets:
        for found in listed:
            if found.error:
                raise self._kafka.KafkaException(found.error)
        return {found.partition: found.offset for found in listed}

    def _properties(self) -> dict[str, Any]:
        silent = logging.Logger("librdkafka")
        silent.addHandler(logging.NullHandler())
        brokers, group = ",".join(self._source.brokers), self._source.group or "guardband"
        ours = {"bootstrap.servers": brokers, "group.id": group, "error_cb": self._on_error, "logger": silent}
        return _DEFAULTS | self._options | FIXED_OPTIONS | ours

    def _on_error(self, error: Any) -> None:
        """A broker's refusal comes by callback, while the call that needed the broker only times out."""
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._broker_error = f"; {error.str()}"
