"""Adds the field `findings`, the list of an incident's proofs, which format 1 did not have."""

from typing import Any


def upgrade_incident(record: dict[str, Any]) -> None:
    record["findings"] = []
