"""Why an edit of the configuration closed an incident. Each of these becomes an incident's `closed_why`."""

LAPSED = "the edit that it rested on was changed or undone"
REDEFINED = "the constraint now measures something else"
NOT_PROVED = f"{REDEFINED}, of which the kept events prove no violation"
NOTHING_COUNTED = f"{REDEFINED}, and counts NONE of the kept events, so check its `where` and its fields"


def renamed_to(name: str) -> str:
    return f"the constraint was renamed to {name}"


def continued_as(key: str) -> str:
    return f"{REDEFINED}, and the violation goes on as incident {key}"
