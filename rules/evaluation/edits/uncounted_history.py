"""Records how far back a new or edited constraint has counted events, and notes any gap in its statuses."""

import math
import sys
from dataclasses import replace

from rules.core.safe_text import sentences
from rules.model.evidence import Context
from rules.model.statuses_and_incidents import Status
from rules.state import Records
from rules.wording.status_summaries import not_rebuilt, understated_total


class EarlierEvents:
    def __init__(self) -> None:
        self.state = Records()

    def record(self, since: float | None, obstacle: str, until: float) -> None:
        """Events after `since` count. `obstacle` says why others do not, and is shown until `until`."""
        finite = since and max(since, -sys.float_info.max)  # JSON has no infinity
        self.state[0] = {"since": finite, "obstacle": obstacle, "until": until}

    @property
    def since(self) -> float:
        """The time after which events from before the edit are counted; infinity if none of them are."""
        since: float | None = self.state[0]["since"] if self.state else None
        return math.inf if since is None else since

    @property
    def obstacle(self) -> str:
        return str(self.state[0]["obstacle"]) if self.state else ""

    def discard(self) -> None:
        if self.since < math.inf:
            self.state[0] = self.state[0] | {"since": None}

    def without_understated(self, statuses: list[Status], context: Context, now: float) -> list[Status]:
        """Change `holds` to `undecided` for a sum whose window still includes uncounted events.

        A version is exempt if its first event came more than `stale_after` after counting began. It is
        assumed to have been released since then, and so to have no uncounted events.
        """
        if not self.obstacle:
            return statuses
        whole_at = min(self.since + context.window, self.state[0]["until"])
        if now >= whole_at:
            return statuses
        version, newer = context.schema.version or "", whole_at - context.window + context.stale_after
        older = {one.slice.get(version) for one in statuses if not version or (one.since or 0) <= newer}
        summary = understated_total(whole_at)
        return [
            replace(one, verdict="undecided", details=one.details | {"summary": summary})
            if one.verdict == "holds" and one.slice.get(version) in older
            else one
            for one in statuses
        ]

    def noted(self, statuses: list[Status], now: float) -> list[Status]:
        """Add the obstacle to each status, and to its summary while it has no verdict."""
        if self.obstacle and now < self.state[0]["until"]:
            sentence = not_rebuilt(self.obstacle, some_count=self.since < math.inf)
            for status in statuses:
                status.details["not_rebuilt"] = sentence
                if status.verdict in ("no_data", "undecided"):
                    status.details["summary"] = sentences(status.details.get("summary"), sentence)
        return statuses
