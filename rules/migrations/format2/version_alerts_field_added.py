"""An alert group of format 1 shared no alert with the groups of other constraints."""

from typing import Any


def upgrade_case(record: dict[str, Any]) -> None:
    record["version_alerts"] = {}
