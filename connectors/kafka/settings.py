"""The settings of a `kafka` source, which reads JSON messages from a topic."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, SecretStr

from connectors.source import Pulled, Reader
from rules.core.quantities import Duration
from rules.spec.settings_base import Names, Problem

FIXED_OPTIONS = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "earliest",
}
"""Properties that `options` cannot change, since other values could lose or duplicate messages."""


def _as_property(value: Any) -> Any:
    """A bool or a number from the file, as the text that librdkafka expects."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


class Kafka(Pulled):
    cursor_keys = ("topic", "offsets", "last")
    optional_cursor_keys = ("samples",)

    type: Literal["kafka"]
    brokers: Names = pydantic.Field(min_length=1)
    """One `host:port`, or a list."""
    topic: str = pydantic.Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    group: str | None = None
    """The consumer group that offsets are committed to. Default: `guardband`."""
    options: dict[str, Annotated[SecretStr, BeforeValidator(_as_property)]] = {}
    """librdkafka properties, such as `security.protocol` and `sasl.password`."""
    every: Duration = 1.0
    """How often it is read."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        for name in self.options.keys() & {*FIXED_OPTIONS, "group.id", "bootstrap.servers"}:
            yield Problem(("options", name), f"guardband sets `{name}` itself")
        if self.per_replica and not (self.id and self.group):
            yield Problem(
                ("per_replica",),
                "replicas share a topic through a `group` of this source's own, and need `id` to drop "
                "what a rebalance repeats; give both",
                depends_on=("group", "id"),
            )

    def reader(self, folder: Path) -> Reader:
        from connectors.kafka.reader import KafkaReader

        return KafkaReader(self)
