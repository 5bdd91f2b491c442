"""The settings of an `otlp` source, whose spans and logs are posted to `/v1/traces` and `/v1/logs`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from connectors.decode.column_lookup import field_columns
from connectors.source import Source
from rules.spec.canonical_values import spell
from rules.spec.settings_base import Names, Problem
from rules.spec.source_schema import feed_path

NEEDS_EXTRA = "OTLP needs an extra: pip install 'guardband[otlp]'"
Signal = Literal["traces", "logs"]
EVALUATION = "evaluation."
"""What an evaluation result's columns start with: `evaluation.NAME.value`, `.label` and `.error`."""
PARENT = "parent."
"""The prefix of a column that is read from an ancestor of the event's span."""


def _normalized(values: Any) -> Any:
    listed = values if isinstance(values, list | tuple) else [values]
    return [spell(value, "text") if isinstance(value, str | int | float) else value for value in listed]


Attributes = dict[str, Annotated[tuple[str, ...], BeforeValidator(_normalized, json_schema_input_type=Names)]]


class Otlp(Source):
    type: Literal["otlp"]
    id: Names = ("call",)
    """What identifies an event. `call` is its span, which a label may name by `gen_ai.response.id`."""
    time: str | None = "time"
    """Default: when the span ended, or the log record's time."""
    convention: Literal["genai", "openinference"] = "genai"
    """Which attributes the instrumentation gives to a model call. OpenLLMetry's are `genai`."""
    only: Attributes = {}
    """Take only records whose attributes have one of these values, such as `service.name: chat`."""
    skip: Attributes = {}
    """Leave out records whose attributes have one of these values."""

    @model_validator(mode="before")
    @classmethod
    def _merge_by_default(cls, keys: Any) -> Any:
        """Default to `on_repeat: merge` if an event arrives in parts.

        A span, its evaluations and its parent's values are such parts, and may arrive in any order.
        """
        if isinstance(keys, dict) and isinstance(fields := keys.get("fields"), dict):
            columns = [field.get("from") for field in fields.values() if isinstance(field, dict)]
            joins = "complete_within" in keys or any(str(c).startswith((EVALUATION, PARENT)) for c in columns)
            if joins and keys.get("on_repeat", "merge") == "merge":
                return {"on_repeat": "merge", "complete_within": "2m"} | keys
        return keys

    @property
    def parent_columns(self) -> list[str]:
        return sorted(
            {column for one in self.fields.values() if (column := one.from_ or "").startswith(PARENT)}
        )

    @property
    def joins_by_call(self) -> bool:
        """Whether labels or evaluations are joined to calls, which they may identify by response id."""
        evaluated = any(column.startswith(EVALUATION) for column in field_columns(self).values())
        return "call" in self.id and (evaluated or bool(self.feeds))

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.parent_columns and self.on_repeat != "merge":
            yield Problem(("on_repeat",), "a parent span may come after its child, so this must be `merge`")
        if self.parent_columns and len(self.parent_columns) == len(
            {one.from_ or name for name, one in self.fields.items()}
        ):
            yield Problem(("fields",), "parents are not events, so declare a field of the call itself too")
        if any(column.startswith(PARENT) for column in self.id):
            yield Problem(
                ("id",), "an event's id must come from its own span, since its parent may come later"
            )
        for name, column in field_columns(self).items():
            if column.startswith("gen_ai.evaluation."):
                yield Problem(
                    self.field_path(name),
                    "a response can have several evaluations; name one, as in "
                    "`from: evaluation.Relevance.value` (or `.label`, or `.error`)",
                )
            for feed in self.feeds_with([name]) if column.startswith(EVALUATION) else ():
                if not self.feeds[feed].from_:
                    yield Problem(feed_path(feed), "to take evaluations as labels, add `from: {type: otlp}`")
