"""Why an incident was closed without a recovery. Each of these becomes an incident's `closed_why`."""

USUAL_BURST = "it is within the bursts that this series has since shown to be usual"
CONSTRAINT_REMOVED = "the constraint was removed"
LAPSED = "the edit that it rested on was changed or undone"
REDEFINED = "the constraint now measures something else"
NOT_PROVED = f"{REDEFINED}, of which the kept events prove no violation"
NOTHING_COUNTED = f"{REDEFINED}, and counts NONE of the kept events, so check its `where` and its fields"


def renamed_to(name: str) -> str:
    return f"the constraint was renamed to {name}"


def continued_as(key: str) -> str:
    return f"{REDEFINED}, and the violation goes on as incident {key}"
