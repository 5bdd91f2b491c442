"""An incident holds the result of the search for its causes."""

from typing import Any


def upgrade_incident(record: dict[str, Any]) -> None:
    record["explanation"] = None
