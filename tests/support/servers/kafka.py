"""librdkafka's mock cluster, which speaks the Kafka protocol on loopback and lives in its producer."""

import contextlib
import json

from confluent_kafka import Consumer, Producer, TopicPartition


class Cluster:
    """Topics are made on first use, with four partitions."""

    def __init__(self):
        self.producer = Producer(
            {"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 1, "queue.buffering.max.messages": 0}
        )
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def send(self, topic, messages, partitions=4, stamp=lambda message: 0):
        """`stamp` gives a message's time in milliseconds, or 0 for now."""
        self.producer.list_topics(topic, timeout=30)
        for at, message in enumerate(messages):
            value = json.dumps(message) if isinstance(message, dict) else message
            self.producer.produce(topic, value, partition=at % partitions, timestamp=stamp(message))
        assert self.producer.flush(60) == 0

    def committed(self, group, topic):
        """How many of the topic's messages the group has committed."""
        with contextlib.closing(Consumer({"bootstrap.servers": self.address, "group.id": group})) as consumer:
            found = consumer.committed([TopicPartition(topic, at) for at in range(4)], timeout=30)
        return sum(max(partition.offset, 0) for partition in found)
