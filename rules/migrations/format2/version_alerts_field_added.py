"""Adds an empty `version_alerts` to alert groups, since format 1 shared no alerts between constraints."""

from typing import Any


def upgrade_case(record: dict[str, Any]) -> None:
    record["version_alerts"] = {}
