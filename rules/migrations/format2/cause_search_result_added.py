"""Adds the field `explanation`, the result of the search for an incident's causes."""

from typing import Any


def upgrade_incident(record: dict[str, Any]) -> None:
    record["explanation"] = None
