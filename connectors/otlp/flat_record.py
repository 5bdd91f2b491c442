"""A span, a log record or an evaluation result, flattened into columns."""

from typing import Any, Literal, NamedTuple


class Record(NamedTuple):
    kind: Literal["span", "log", "details", "evaluation"]
    """`details` is a log that describes the same call as a span, under the same id."""
    columns: dict[str, Any]
    """Its attributes, and the columns that guardband derives, such as `duration_ms`."""
    resource: dict[str, Any]
    parent: str | None = None
