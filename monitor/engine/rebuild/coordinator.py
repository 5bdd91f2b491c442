"""Runs a source's rebuilds, and keeps open the incidents that wait for their results."""

from collections.abc import Iterator, Sequence

from monitor.engine.join.kept.reader import KeptReader
from monitor.engine.rebuild.choose_usable_events import plan_rebuild
from monitor.engine.rebuild.constraint_rebuild import Held, Rebuild
from monitor.engine.row_routing import RowRouter
from monitor.presentation.kept_event_notes import REBUILDING
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents import closed
from rules.model.constraint import Constraint
from rules.model.status_details import Details
from rules.model.statuses_and_incidents import Incident, Status, Transition
from rules.state import Records

STEP_ROWS = 1 << 17
"""About how many kept rows are judged between two chances for a live tick."""
MAX_HELD_ROWS = 1 << 21
"""Once this many live rows wait in memory for a rebuild, it runs to its end before the next tick."""


class Rebuilds:
    def __init__(self) -> None:
        self.running: dict[str, Rebuild] = {}
        self.awaited: dict[str, Constraint] = {}
        """The constraints that have no verdict until their rebuild ends.

        A pipeline that was loaded only to report status lists them here, but has nothing in `running`.
        """
        self.saved = Records()
        """The incidents that stay open meanwhile. Nothing else of a rebuild is saved."""

    def begin(self, evaluator: ConstraintEvaluator, kept: KeptReader, now: float) -> None:
        """Start on a constraint that has no saved state, if any kept events can serve it."""
        rule = evaluator.constraint
        since, obstacle = plan_rebuild(rule, kept.fields, kept.completeness, now)
        evaluator.earlier.record(since, obstacle, until=now + evaluator.context.window)
        if since is not None and kept.count(since, labelled=evaluator.needs_truth):
            self.running[rule.name], self.awaited[rule.name] = Rebuild(evaluator, kept, since, now), rule

    def incidents(self, name: str | None = None) -> list[Incident]:
        """The incidents from before the edit that stay open, of all constraints or of the named one."""
        return [Incident.from_record(one) for one in self.saved.values() if name in (None, one["name"])]

    def keep_open(self, incidents: Sequence[Incident]) -> None:
        """Set the incidents that stay open until the rebuilds have ended."""
        if list(incidents) != self.incidents():
            self.saved.remove(list(self.saved))
            for number, incident in enumerate(incidents):
                self.saved[number] = incident.as_record()

    def hold(self, give: Held, rows: int = 0) -> None:
        """Keep live input back until each rebuild has judged all that came before it."""
        for rebuild in self.running.values():
            rebuild.held.append(give)
            rebuild.held_rows += rows

    def advance(self, router: RowRouter, now: float) -> list[Transition]:
        """Judge some more kept rows. Returns the incident transitions of the rebuilds that finish."""
        left, transitions = STEP_ROWS, []
        for name, rebuild in list(self.running.items()):
            still_open = self.incidents(name)
            while not rebuild.done and (left > 0 or rebuild.held_rows > MAX_HELD_ROWS):
                left -= rebuild.step(router, still_open)
            if rebuild.done:
                transitions += rebuild.finish(still_open, now)
                self.keep_open([one for one in self.incidents() if one.name != name])
                del self.running[name], self.awaited[name]
        return transitions

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        for number, record in self.saved.items():
            if record["key"] == key:
                end = closed(Incident.from_record(record), now, why)
                self.saved.remove([number])
                self.running[end.incident.name].note_resolved([end.incident])
                return end
        return None

    def status(self, wider: Sequence[Incident]) -> Iterator[Status]:
        """`wider` are the open incidents of slices that an added `by` has split."""
        for name, rule in self.awaited.items():
            still_open = [*self.incidents(name), *(one for one in wider if one.name == name)]
            for one in still_open:
                details: Details = {"summary": REBUILDING, "incident": one.key}
                yield Status(name, one.slice, "violated", one.limit, details=details, percent=one.percent)
            if not still_open:
                yield Status(name, {}, "no_data", rule.limit, details={"summary": REBUILDING})
