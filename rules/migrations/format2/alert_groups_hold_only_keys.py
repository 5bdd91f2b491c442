"""Format 1 kept a copy of each incident in its alert group. The group now holds only the keys."""

from typing import Any


def upgrade_case(record: dict[str, Any]) -> None:
    record["incidents"] = [incident["key"] for incident in record["incidents"]]
