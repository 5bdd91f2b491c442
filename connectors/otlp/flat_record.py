"""A span, a log record or an evaluation result, flattened into columns."""

from typing import Any, Literal, NamedTuple

_MODEL_NAMES = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")


class Record(NamedTuple):
    kind: Literal["span", "log", "details", "evaluation"]
    """`details` is a log that describes the same call as a span, under the same id."""
    columns: dict[str, Any]
    """Its attributes, and the columns that guardband derives, such as `duration_ms`."""
    resource: dict[str, Any]
    parent: str | None = None


def names_a_model(columns: dict[str, Any]) -> bool:
    return any(name in columns for name in _MODEL_NAMES)
