"""Keeps an edit of the configuration from killing on evidence that came before it.

A proof gets `Doubt.EDIT` if it uses events from before an edit and might not stand under the earlier
settings. This includes every proof that uses the events from which a constraint was rebuilt. An open incident
gets `Doubt.ARMED` when its switch becomes `automatic`. To clear either doubt, a second, initially empty copy
of the evidence (the "new evidence") receives only the rows that arrive afterwards, and must prove the
violation again.

A gauge's next reading is no new evidence, since it repeats the last one. Its doubt therefore lasts until the
series has been within the edited limit, or is beyond the earlier limit too.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rules.core.frame import ENTERED, Ints, Mask, numbers
from rules.core.quantities import MINUTE
from rules.core.sorted_runs import distinct
from rules.evaluation.edits.editable_settings import Arming, EditableSettings, EditLog
from rules.evaluation.incidents import Incidents
from rules.model.constraint import Constraint, Limit
from rules.model.evidence import Change, Context, Evidence, Rows
from rules.model.proof_doubts import Doubt, Doubts, doubt_if
from rules.model.statuses_and_incidents import Transition
from rules.state import UNUSED, Columns, Parts, dump_all, load_all, under
from rules.wording.closing_reasons import LAPSED

EDIT_DOUBTS = frozenset({Doubt.EDIT, Doubt.ARMED})
_OTHER_MEASURE = EditableSettings(Limit(None, None), {"rebuilt": True})
"""A placeholder for the settings before a rebuild. Its `rebuilt` key makes `accepts` reject every proof."""


class EditReview:
    """Adds and removes the doubts that edits cast on one constraint's incidents."""

    def __init__(self, rule: Constraint, context: Context, evidence: Evidence, incidents: Incidents) -> None:
        self._context, self._evidence, self._incidents = context, evidence, incidents
        self._settings, self._log = EditableSettings.of(rule, context.window), EditLog()
        self._rule, self._facets = rule, rule.facets(context.schema)
        self._state = Columns(
            predates=0,  # whether the series has evidence from before an edit
            collected_since=np.nan,  # the start time of its new evidence; NaN if none is being collected
            proved=0,  # whether the new evidence alone has a clean proof
        )
        self._offended: set[int] = set()
        self.just_edited = False
        """Set from an edit of the settings until the evidence has been judged by them."""
        self.superseded = False
        """Whether the file no longer declares this constraint. Every further proof then has a doubt."""

    @cached_property
    def _new_evidence(self) -> Evidence:
        """Made at its first use, since most constraints never need it."""
        return self._rule.evidence(self._context)

    def follow(self, arming: Arming | None, series: Ints, now: float) -> list[Transition]:
        """Compare the settings with those last run, and return the changes that this makes to incidents."""
        log = self._log
        settings, armed = log.settings, log.arming
        if (settings, armed) == (self._settings, arming):
            return []
        log.settings, log.arming, log.changed = self._settings, arming, True
        if settings is None:  # its first run
            return []
        self._state.reserve(series)
        if settings != self._settings:
            reach = now - self._context.window - self._context.lag
            log.earlier = [*(one for one in log.earlier if one[0] > reach), (now, settings)]
            log.edited_at, self.just_edited = now, True
            self._state["predates"][series] = 1
        transitions = []
        for one, incident in self._incidents.by_series().items():
            proof = Change(one, "worse", now, incident.estimate, incident.proof)
            if Doubt.EDIT in incident.doubts and not self._settings.accepts(proof, settings):
                self._evidence.withdraw(one)
                transitions.append(self._incidents.close(one, now, LAPSED))
            elif arming != armed:
                added = doubt_if(Doubt.ARMED, arming and arming.mode == "automatic")
                transitions.append(self._incidents.amend(one, incident.doubts - {Doubt.ARMED} | added, now))
        self.stop_collecting(series)
        self._state["collected_since"][self._doubted()] = now
        return transitions

    def doubt_all(self, series: Ints, edited_at: float) -> None:
        """Mark all evidence of these series as predating the edit, and add `Doubt.EDIT` to open incidents."""
        self._state.reserve(series)
        self._log.earlier, self._log.edited_at = [(edited_at, _OTHER_MEASURE)], edited_at
        self._log.changed = True
        self._state["predates"][series] = 1
        for one, incident in self._incidents.by_series().items():
            self._incidents.amend(one, incident.doubts | {Doubt.EDIT}, edited_at)
        self._state["collected_since"][self._doubted()] = edited_at

    def fold(self, rows: Rows, offending: Mask) -> None:
        if not self._active():
            return
        own = self._facets.of_slots(distinct(rows.series[rows.series >= 0]) // self._facets.size)
        self._state.reserve(own)
        starts = self._state["collected_since"]
        if self._log.edited_at is not None:
            # A proof's span may begin a little before an edit, though all of its events came after.
            starts[own] = np.fmax(starts[own], self._log.edited_at)
        # Rows that all series share, such as a control group's, have the series -1.
        since = np.append(starts, np.fmin.reduce(starts, initial=self._log.edited_at or np.inf))
        # A row feeds all facets of its slice, so use the earliest start among them.
        since[own[:, 0]] = np.fmin.reduce(starts[own], axis=1)
        since = since[rows.series]
        # Select rows by ENTERED, which a correction shares with the row that it corrects. Otherwise a
        # correction could retract a row that the new evidence never received.
        correctable = ENTERED in rows.frame.column_names
        new = numbers(rows.frame, ENTERED) > since if correctable else np.isfinite(since)
        if new.any():
            self._new_evidence.share_reference(self._evidence)
            self._new_evidence.fold(rows.subset(new))
            self._offended.update(np.unique(rows.series[new & offending & (rows.sign > 0)]).tolist())

    def review(self, change: Change) -> Change:
        """A change of the main evidence, with the doubts of edits added. Call it before it is applied."""
        if self.superseded and change.event != "closed":
            return replace(change, doubts=change.doubts | {Doubt.EDIT})
        if not self._log.earlier and not self._active():
            return change
        self._state.reserve(change.series)
        if change.event == "closed":
            self.stop_collecting(np.array([change.series]))
            return change
        if change.event == "opened":
            doubts = doubt_if(Doubt.EDIT, self._rests_on_edit(change))
        else:
            doubts = self._remaining(change)
        if doubts and not self._collected()[change.series]:
            self._state["collected_since"][change.series] = change.at
        return replace(change, doubts=change.doubts | doubts)

    def judge(self, now: float) -> dict[int, Change]:
        """Judge the new evidence, before the main evidence's changes are reviewed. Returns its proofs."""
        proofs: dict[int, Change] = {}
        for change in self._new_evidence.judge(now) if self._active() else ():
            # Ignore COLD_START here, because the new evidence always has a short history. The main evidence
            # decides whether that doubt applies.
            clean = change.event != "closed" and change.doubts <= {Doubt.COLD_START}
            if clean:
                proofs[change.series] = change
            if clean or change.event == "closed":
                self._state["proved"][change.series] = clean
        return proofs

    def settled(self, proofs: dict[int, Change], now: float) -> list[Change]:
        """Return a change for each incident that loses a doubt. Call it after applying the main changes."""
        self.just_edited = False
        if self._rule.sparse and self._log.earlier:
            self._note_gauges_within_limit(now)
        if self.superseded or not self._active():
            return []
        changes, offended, self._offended = [], self._offended, set()
        for series in self._doubted().tolist():
            incident = self._incidents.of(series)
            if series in proofs:
                change = replace(proofs[series], event="worse")
            elif series in offended and (self._evidence.cumulative or self._gauge_proved(series)):
                (reading,) = self._evidence.read(np.array([series]), now)
                if reading.estimate is None or self._settings.limit.excess(reading.estimate) <= 0:
                    continue
                if self._rule.sparse and reading.details.get("out_of_range"):
                    continue
                change = Change(series, "worse", now, reading.estimate, details=reading.details)
            else:
                continue
            left = self._remaining(change) - {Doubt.ARMED}
            if (doubts := incident.doubts - EDIT_DOUBTS | left) != incident.doubts:
                changes.append(replace(change, doubts=doubts))
        if self._log.edited_at and now > self._log.edited_at + MINUTE + 2 * self._context.every:
            self._log.edited_at, self._log.changed = None, True
        if self._log.edited_at is None:
            self.stop_collecting(np.setdiff1d(np.flatnonzero(self._collected()), self._doubted()))
        return changes

    def forget(self, series: Ints) -> None:
        if len(series := series[series < len(self._state)]):
            self.stop_collecting(series)
            self._state.clear(series)

    def dump(self) -> Parts:
        # The state has no rows until the first edit.
        return dump_all(
            log=self._log, state=self._state, new_evidence=self._new_evidence if len(self._state) else UNUSED
        )

    def load(self, parts: dict[str, bytes]) -> None:
        used = under("new_evidence", parts)
        load_all(parts, log=self._log, state=self._state, new_evidence=self._new_evidence if used else UNUSED)
        # After another edit, the loaded evidence is judged even if no new row has come, so it needs the
        # reference now.
        if used or self._active():
            self._new_evidence.share_reference(self._evidence)

    def _rests_on_edit(self, change: Change) -> bool:
        if not self._state["predates"][change.series]:
            return False
        limits = (self._settings._replace(limit=settings.limit) for _, settings in self._log.earlier)
        if self._rule.sparse and not all(one.accepts(change, self._settings) for one in limits):
            return True
        if self._state["proved"][change.series]:
            return False
        proof = change.proof
        since = proof.since if proof and proof.since is not None else change.at - self._evidence.looks_back
        return any(
            until >= since and not settings.accepts(change, self._settings)
            for until, settings in self._log.earlier
        )

    def _note_gauges_within_limit(self, now: float) -> None:
        """Clear `predates` for gauges that now hold, since a later violation cannot be due to the edit."""
        if len(series := self._incidents.without(np.flatnonzero(self._state["predates"]))):
            within = np.array([reading.holds for reading in self._evidence.read(series, now)])
            self._state["predates"][series[within]] = 0

    def _gauge_proved(self, series: int) -> bool:
        return self._rule.sparse and bool(self._state["proved"][series])

    def _remaining(self, change: Change) -> Doubts:
        """The doubts of edits that an open incident keeps in spite of this newer proof."""
        doubts = self._incidents.of(change.series).doubts & EDIT_DOUBTS
        return doubts if self._rests_on_edit(change) else doubts - {Doubt.EDIT}

    def _active(self) -> bool:
        return self._log.edited_at is not None or bool(len(self._state) and self._collected().any())

    def _collected(self) -> Mask:
        return ~np.isnan(self._state["collected_since"])

    def _doubted(self) -> Ints:
        return self._incidents.with_any(EDIT_DOUBTS)

    def stop_collecting(self, series: Ints) -> None:
        fed = self._facets.of_slots(np.flatnonzero(self._collected()) // self._facets.size)
        if len(series := np.intersect1d(series, fed)):
            self._new_evidence.forget(series)
            self._state["collected_since"][series], self._state["proved"][series] = np.nan, 0
