"""Opens, updates and closes one constraint's incidents, and keeps the open ones by series."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from rules.core.frame import Ints
from rules.evaluation.incidents_after_rebuild import overlapping
from rules.model.constraint import Constraint
from rules.model.evidence import Change, Context
from rules.model.proof_doubts import Doubts
from rules.model.statuses_and_incidents import Incident, Transition
from rules.state import Columns, Records, under
from rules.wording.closing_reasons import NOT_PROVED, NOTHING_COUNTED, continued_as, renamed_to


class Incidents:
    def __init__(self, constraint: Constraint, context: Context) -> None:
        self._rule, self._context = constraint, context
        self._identity = constraint.identity(context.schema)
        self._open, self._counts = Records(), Columns(incidents=0)

    def __len__(self) -> int:
        return len(self._open)

    def all(self) -> list[Incident]:
        return [Incident.from_record(record) for record in self._open.values()]

    def of(self, series: int) -> Incident:
        return Incident.from_record(self._open[series])

    def by_series(self) -> dict[int, Incident]:
        return {series: self.of(series) for series in self._open}

    def with_any(self, doubts: Doubts) -> Ints:
        """The series whose incident has one of these doubts."""
        names = {doubt.value for doubt in doubts}
        return np.array([s for s, record in self._open.items() if names & set(record["doubts"])], np.int64)

    def key(self, series: int) -> str | None:
        return self._open[series]["key"] if series in self._open else None

    def find(self, key: str) -> int | None:
        return next((series for series in self._open if self.key(series) == key), None)

    def without(self, series: Ints) -> Ints:
        """Those of these series that have no open incident."""
        return np.setdiff1d(series, np.fromiter(self._open, np.int64)) if len(series) else series

    def prove(self, change: Change, slice: dict[str, str], examples: tuple[str, ...]) -> Transition:
        """Open an incident, or report a newer proof of an open one.

        The stored incident keeps its first proof and takes the latest doubts.
        """
        opened, proof = change.event == "opened", change.proof
        incident = replace(
            self._new(change, slice) if opened else self.of(change.series),
            estimate=change.estimate,
            proof=proof and replace(proof, since=self._context.shown(proof.since)),
            doubts=change.doubts,
            examples=examples,
            details=change.details,
        )
        if opened:
            self._open[change.series] = incident.as_record()
        else:
            self.amend(change.series, change.doubts, change.at)
        return Transition(change.event, incident, self._context.shown(change.at))

    def amend(self, series: int, doubts: Doubts, at: float) -> Transition:
        """Replace an open incident's doubts, and have its kill considered again."""
        incident = replace(self.of(series), doubts=doubts)
        self._open[series] = incident.as_record()
        return Transition("worse", incident, self._context.shown(at))

    def reopen_renamed(self, now: float) -> list[Transition]:
        """Close each incident that bears its constraint's former name, and open it under the present one."""
        transitions = []
        for series, old in self.by_series().items():
            if old.name != self._rule.name:
                change = Change(
                    series, "opened", now, old.estimate, old.proof, old.opened_step, old.doubts, old.details
                )
                transitions.append(self.close(series, now, renamed_to(self._rule.name)))
                transitions.append(self.prove(change, old.slice, old.examples))
        return transitions

    def follow_hard(self, now: float) -> list[Transition]:
        """Give the open incidents the constraint's `hard`, if an edit has changed that."""
        transitions = []
        for series, old in self.by_series().items():
            if old.hard != self._rule.hard:
                self._open[series] = replace(old, hard=self._rule.hard).as_record()
                transitions.append(self.amend(series, old.doubts, now))
        return transitions

    def succeed(
        self, still_open: Sequence[Incident], edited_at: float, now: float, counted: bool
    ) -> list[Transition]:
        """After a rebuild: report the open incidents, and settle those `still_open` from before the edit.

        The worst new incident that overlaps an old one inherits its key, so that the existing page and kill
        carry over. `counted` says whether the constraint counted any of the kept events.
        """
        new, transitions = self.by_series(), []
        taken: dict[int, Incident] = {}
        for old, candidates in overlapping(still_open, new):
            if (series := next((one for one in candidates if one not in taken), None)) is not None:
                taken[series] = old
            elif candidates:
                transitions.append(closed(old, now, continued_as(taken[candidates[0]].key)))
            else:
                transitions.append(closed(old, now, NOT_PROVED if counted else NOTHING_COUNTED))
        for series, incident in new.items():
            if before := taken.get(series):
                incident = incident.continuing(before)
            else:  # If an edit was undone, the same evidence gave this key to an incident that has closed.
                incident = replace(incident, key=_key([incident.key, edited_at]))
            self._open[series] = incident.as_record()
            transitions.append(Transition("worse" if before else "opened", incident, now))
        return transitions

    def continue_incident(self, earlier: Incident, key: str) -> bool:
        """Make the open incident with this key continue `earlier`. Returns False if there is none."""
        if (series := self.find(key)) is not None:
            self._open[series] = self.of(series).continuing(earlier).as_record()
        return series is not None

    def close(self, series: int, at: float, why: str) -> Transition:
        incident = self.of(series)
        self._open.remove([series])
        return closed(incident, self._context.shown(at), why)

    def forget(self, series: Ints) -> None:
        self._counts.clear(series)

    def components(self) -> dict[str, object]:
        return {"incidents": self._open, "counts": self._counts}

    def _new(self, change: Change, slice: dict[str, str]) -> Incident:
        rule = self._rule
        self._counts.reserve(change.series)
        self._counts["incidents"][change.series] += 1
        unique = [rule.name, self._identity, slice, change.at, int(self._counts["incidents"][change.series])]
        return Incident(
            key=_key(unique),
            name=rule.name,
            source=rule.source,
            slice=slice,
            hard=rule.hard,
            measure=rule.measure(),
            limit=rule.limit,
            percent=rule.in_percent(self._context.schema),
            opened_at=self._context.shown(change.at),
            opened_step=change.step,
        )


def saved_incidents(parts: dict[str, bytes]) -> list[Incident]:
    """The open incidents in the saved state of a constraint that no longer exists."""
    records = Records()
    records.load(under("incidents", parts))
    return [Incident.from_record(record) for record in records.values()]


def closed(incident: Incident, at: float | None, why: str) -> Transition:
    return Transition("closed", replace(incident, closed_at=at, closed_why=why), at)


def _key(unique: Sequence[object]) -> str:
    return hashlib.sha256(orjson.dumps(unique)).hexdigest()[:24]
