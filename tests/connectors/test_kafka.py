import math
import sys
import time

import confluent_kafka
import pytest

from connectors.source import SourceError
from rules.core.frame import REF
from tests.support.programs import eventually
from tests.support.servers.kafka import Cluster
from tests.support.sources import Pull, problems, source

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    return Cluster()


def pulled(cluster, **keys):
    usual = {"topic": "t", "start": "beginning", "fields": {"x": "number"}}
    return Pull(source(type="kafka", brokers=cluster.address, **usual | keys))


def events(first, end):
    return [{"x": x} for x in range(first, end)]


def xs(*pulls):
    return sorted(row["x"] for pull in pulls for row in pull.rows)


def test_offsets_are_committed_only_after_the_batch_is_stored(cluster):
    cluster.send("t", events(0, 10), partitions=1)
    with pulled(cluster) as pull:
        batches = pull.reader.read(None, time.time())
        while not pull.rows:
            pull.store(next(batches))
        assert cluster.committed("guardband", "t") == 0
        list(batches)
        assert cluster.committed("guardband", "t") == 10


def test_json_in_the_framing_of_a_schema_registry_is_read_and_avro_is_named(cluster):
    headers = [b"", b"\0" + (7).to_bytes(4), b"\0\0\0{\n", b"\1" + bytes(range(16))]
    framed = [header + b'{"x": %d}' % x for x, header in enumerate(headers)]
    cluster.send("t", [*framed, headers[1] + b"2", b"\0"], partitions=1)
    with pulled(cluster) as pull:
        pull.read()
        assert xs(pull) == [0, 1, 2, 3] and sum(batch.rejected for batch in pull.batches) == 2
        assert all("Avro" in reason for batch in pull.batches for reason in batch.reasons)


def test_a_crash_between_the_two_commits_doubles_nothing(cluster):
    cluster.send("t", events(0, 10))
    with pulled(cluster, group="g") as pull:
        pull.read()
        cluster.send("t", events(10, 20))
        batches = pull.reader.read(pull.cursor, time.time())
        while len(pull.rows) == 10:
            pull.store(next(batches))
        pull.restart()
        assert cluster.committed("g", "t") == 10
        pull.read()
    assert xs(pull) == list(range(20)) and cluster.committed("g", "t") == 20


def test_a_poison_message_is_counted_and_passed(cluster):
    cluster.send("t", [{"x": 1}, b"\xff{", b"[1]", None, {"x": 2}], partitions=1)
    with pulled(cluster) as pull:
        pull.read()
        assert not pull.read()
    assert xs(pull) == [1, 2] and sum(batch.rejected for batch in pull.batches) == 2
    assert any(
        "offset 1 of partition 0 is not JSON" in why for batch in pull.batches for why in batch.reasons
    )


def test_a_message_is_read_like_a_posted_event(cluster):
    cluster.send("t", [{"id": 10**30 + n, "x": x} for n, x in enumerate([1, math.nan])], partitions=1)
    with pulled(cluster, id="id") as pull:
        assert [row[REF] for row in pull.read()] == [str(10**30), str(10**30 + 1)]


def test_without_a_time_the_backlog_is_no_news_and_a_named_group_keeps_its_place(cluster):
    cluster.send("t", events(0, 5))
    with pulled(cluster, start=None, group="g") as first:
        assert not first.read()
    cluster.send("t", events(5, 8))
    with pulled(cluster, start=None, group="g") as second, pulled(cluster, start=None) as other:
        second.read(), other.read()
    assert (xs(second), xs(other)) == ([5, 6, 7], [])


@pytest.mark.parametrize("stopped", [True, False], ids=["while stopped", "while reads pause"])
def test_messages_that_retention_deleted_are_reported(cluster, stopped):
    cluster.send("t", events(0, 1), partitions=1)
    with pulled(cluster, options={"queued.min.messages": 1}) as pull:
        pull.read()
        if stopped:
            pull.restart()
        cluster.send("t", [{"x": 1, "filler": "." * 500_000}] * 20, partitions=1)  # the mock keeps 5 MB
        pull.read()
    assert 0 < pull.details["deleted_before_read"] == 21 - len(pull.rows)
    assert sum(batch.rejected for batch in pull.batches) == 21 - len(pull.rows)


@pytest.mark.parametrize(
    "log",
    [
        pytest.param([*range(6), 10, 11], id="truncated"),
        pytest.param([*range(6), *range(10, 20)], id="truncated, and grown past our offset"),
        pytest.param([-2, -1, *range(6), *range(10, 20)], id="mirrored at other offsets"),
        pytest.param([10, 11], id="recreated"),
        pytest.param([*range(10, 30)], id="recreated, and grown past our offset"),
    ],
)
@pytest.mark.parametrize("keys", [{}, {"id": "x"}], ids=["no id", "an id, and a stamp twice"])
def test_each_message_of_a_log_that_was_replaced_is_read_once(cluster, log, keys, monkeypatch):
    def stamp(x):
        if x >= log[0] >= 10:  # A recreated topic is filled with older stamps.
            return x
        return 1000 + (9 if keys and x == 10 else x)

    class KnowsTimes(confluent_kafka.Consumer):
        """The mock cluster cannot look up a time."""

        def offsets_for_times(self, asked, timeout):
            if asked[0].offset < 0:
                return super().offsets_for_times(asked, timeout)
            later = (at for at, x in enumerate(log) if stamp(x) >= asked[0].offset)
            return [confluent_kafka.TopicPartition("t", 0, next(later, -1))]

    monkeypatch.setattr(confluent_kafka, "Consumer", KnowsTimes)
    other = Cluster()
    for one, numbers in ((cluster, range(10)), (other, log)):
        one.send("t", [{"x": x} for x in numbers], partitions=1, stamp=lambda message: stamp(message["x"]))
    with pulled(cluster, **keys) as pull:
        pull.read()
        pull.restart(pulled(other, **keys).settings)
        eventually(lambda: [pull.read()] and log[-1] in xs(pull))
    assert xs(pull) == list(range(log[-1] + 1)) and pull.details["log_replaced"] == 1


def test_a_group_may_use_the_protocol_of_kafka_4(cluster):
    cluster.send("t", events(0, 20))
    with pulled(cluster, per_replica=True, group="g", id="x", options={"group.protocol": "consumer"}) as pull:
        eventually(lambda: [pull.read()] and len(pull.rows) == 20)


def test_replicas_share_a_topic_and_one_takes_over_from_the_other(cluster):
    cluster.send("t", events(0, 20))
    quick = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200, "fetch.wait.max.ms": 10}
    keys = {"per_replica": True, "group": "g", "id": "x", "options": quick}
    with pulled(cluster, **keys) as one:
        with pulled(cluster, **keys) as other:
            eventually(lambda: [one.read(), other.read()] and len(xs(one, other)) == 20)
            assert one.rows and other.rows
        cluster.send("t", events(20, 40))
        eventually(lambda: [one.read()] and len(xs(one, other)) >= 40)
    assert xs(one, other) == list(range(40))


def test_a_bad_option_and_a_missing_extra_are_named(cluster, monkeypatch):
    with pulled(cluster, options={"sasl.pasword": "hunter2"}) as pull:
        with pytest.raises(SourceError, match=r"sasl\.pasword") as failure:
            pull.read()
        assert "hunter2" not in str(failure.value)
        monkeypatch.setitem(sys.modules, "confluent_kafka", None)
        with pytest.raises(SourceError, match=r"guardband\[kafka\]"):
            pull.reader.probe()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"options": {"enable.auto.commit": True}}, "sets"), ({"per_replica": True}, "need `id`")],
)
def test_settings_that_could_lose_or_double_events_are_refused(keys, cause):
    assert cause in problems(type="kafka", brokers="127.0.0.1:1", topic="t", **keys)
