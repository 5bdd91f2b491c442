"""An incident holds each of its proofs."""

from typing import Any


def upgrade_incident(record: dict[str, Any]) -> None:
    record["findings"] = []
