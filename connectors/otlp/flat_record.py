"""A span, a log record or an evaluation result, flattened into columns."""

from typing import Any, Literal, NamedTuple

RESPONSE_ID = "gen_ai.response.id"
ColumnValues = dict[str, Any]
_MODEL_NAMES = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")


class Record(NamedTuple):
    kind: Literal["span", "log", "details", "evaluation"]
    """`details` is a GenAI log record that describes the same call as a span, and shares that span's id."""
    columns: ColumnValues
    """Its attributes, and the columns that guardband derives, such as `duration_ms`."""
    resource: dict[str, Any]
    parent: str | None = None


def names_a_model(columns: ColumnValues) -> bool:
    return any(name in columns for name in _MODEL_NAMES)
