"""The sentences that explain the verdict of the gate."""

from monitor.model.kill import Kill
from monitor.presentation.notices import for_slice
from rules.model.statuses_and_incidents import Status

IS_BASELINE = "This is the baseline, which cannot differ from itself."
_STATES = {"violated": "is violated", "undecided": "is undecided", "no_data": "has no data"}


def verdict_summary(worst_first: list[Status], slice: dict[str, str]) -> str:
    if not worst_first:
        return "No constraint is `hard`, so nothing gates."
    if (worst := worst_first[0]).verdict == "holds":
        unjudged = {one.name: names for one in worst_first if (names := one.details.get("not_judged"))}
        gaps = "".join(f" Not judged by {name}: {'; '.join(names)}." for name, names in unjudged.items())
        return f"Every hard constraint holds{for_slice(slice)}.{gaps}"
    why = f" {blind['message']}" if (blind := worst.details.get("blind")) else ""
    return f"{worst.name} {_STATES[worst.verdict]}{for_slice(worst.slice)}.{why}"


def kill_summary(kill: Kill) -> str:
    return f"Switch {kill.switch} is engaged{for_slice(kill.slice)}."
