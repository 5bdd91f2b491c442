"""Sentences about what a switch's enforcers have yet to confirm, made from the switch's JSON."""

from collections.abc import Iterator

from monitor.presentation.status_notes import JsonObject
from rules.model.statuses_and_incidents import show_slice

RESTORING = "released, not yet restored"


def unconfirmed(switch: JsonObject) -> Iterator[str]:
    """One line for each enforcer that has failed to apply a kill or a release."""
    kills = [row | enforcer for row in switch["slices"] for enforcer in row.get("enforcers", ())]
    for row in (*kills, *switch.get("releasing", ())):
        if row["error"]:
            what = f"{switch['name']} {show_slice(row['slice'])}".rstrip()
            yield f"{what}: {row['receiver']} has not confirmed: {row['error']}"
