"""Adds the equivalent GenAI attributes to OpenInference spans, and unpacks their JSON attributes."""

from collections.abc import Collection
from typing import Any

import orjson

from connectors.otlp.flat_record import RESPONSE_ID, Record

SPAN_KIND = "openinference.span.kind"
_PARAMETERS = "llm.invocation_parameters"
_GENAI_NAMES = {
    "llm.token_count.prompt": "gen_ai.usage.input_tokens",
    "llm.token_count.completion": "gen_ai.usage.output_tokens",
    "exception.type": "error.type",
}


def completed(records: list[Record], columns: Collection[str], joins: bool) -> list[Record]:
    """Return the records, with the extra columns added to each OpenInference span.

    `columns` lists the columns that the source reads. `joins` says that the source matches labels or
    evaluations to calls, and so needs each call's response id too.
    """
    unpacked = [
        key for key in ("metadata", _PARAMETERS) if any(column.startswith(f"{key}.") for column in columns)
    ]
    needs_id = joins or RESPONSE_ID in columns
    return [
        record._replace(columns=_completed(record.columns, unpacked, needs_id))
        if record.kind == "span" and SPAN_KIND in record.columns
        else record
        for record in records
    ]


def _completed(given: dict[str, Any], unpacked: list[str], needs_id: bool) -> dict[str, Any]:
    columns = given | {key: _object(given.get(key)) for key in unpacked if key in given}
    if given[SPAN_KIND] != "LLM":
        return columns
    # Use the requested model's name for `llm.model_name`. A reply names a snapshot, such as
    # gpt-4o-2024-08-06, but a failed call has only the requested name. If one column mixed the two, all
    # failures would appear as a separate version.
    parameters, answered = _object(given.get(_PARAMETERS)), given.get("llm.model_name")
    asked = parameters.get("model") or parameters.get("model_name") or answered
    found = {name: given.get(own) for own, name in _GENAI_NAMES.items()}
    found |= {"gen_ai.request.model": asked, "gen_ai.response.model": answered}
    if needs_id:
        found[RESPONSE_ID] = _object(given.get("output.value")).get("id")
    columns = {name: value for name, value in found.items() if value is not None} | columns
    return columns | {"llm.model_name": asked} if asked else columns


def _object(text: object) -> dict[str, Any]:
    """Parse a JSON object. Return an empty dict for anything else."""
    try:
        parsed = orjson.loads(text) if isinstance(text, str) else None
    except orjson.JSONDecodeError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
