"""Stops an automatic kill whose proof rests on text fields that were missing.

Against a literal, absent text is "", so `status != 'ok'` is true of every event whose `status` is misspelt or
lost. From the first event of a series that offends only in this way, a second copy of the evidence takes such
events as missing values. A proof has `Doubt.MISSING_TEXT` until that copy has a clean proof too.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from rules.core.frame import ENTERED, KNOWN, Ints, Mask, numbers, present
from rules.evaluation.incidents import Incidents
from rules.model.bounded import Bounded
from rules.model.constraint import Constraint
from rules.model.doubts import Doubt, doubt_if
from rules.model.evidence import Change, Context, Evidence, Rows
from rules.sequential.mean_inputs import some_rows
from rules.state import UNUSED, Columns, Parts, dump_all, load_all, under


class MissingTextReview:
    def __init__(self, rule: Constraint, context: Context, evidence: Evidence, incidents: Incidents) -> None:
        self._rule, self._context, self._evidence, self._incidents = rule, context, evidence, incidents
        fields = context.schema.all_fields
        self._expressions = [
            (expression, texts)
            for _, expression in rule.expressions()
            if (texts := [name for name in expression.names if fields[name].type == "text"])
        ]
        self._state = Columns(
            collected_since=np.nan,  # when the series' second evidence starts
            proved=0,  # whether that evidence has a clean proof
        )

    @cached_property
    def _second_evidence(self) -> Evidence:
        """It learns no allowance for bursts, since the main evidence applies its own."""
        rule = self._rule
        if isinstance(rule, Bounded):
            rule = rule.model_copy(update={"bursts": "violate"})
        return rule.evidence(self._context)

    def fold(self, rows: Rows, offending: Mask) -> None:
        if not self._expressions:
            return
        assumed = self._assumed(rows, offending)
        if not assumed.any() and not self._active():
            return
        self._state.reserve(rows.series)
        starts, own = self._state["collected_since"], assumed & (rows.series >= 0) & (rows.sign > 0)
        # A correction has the ENTERED of the row that it corrects, so both are collected or neither is.
        entered = numbers(rows.frame, ENTERED if ENTERED in rows.frame.column_names else KNOWN)
        first = own & np.isnan(np.append(starts, np.nan)[rows.series])
        np.fmin.at(starts, rows.series[first], entered[first])
        # Rows that all series share, such as a control group's, have the series -1.
        since = np.append(starts, np.fmin.reduce(starts, initial=np.inf))[rows.series]
        if (collected := entered >= since).any():
            self._second_evidence.share_reference(self._evidence)
            self._second_evidence.fold(some_rows(replace(rows, unsure=rows.unsure | assumed), collected))

    def review(self, changes: list[Change], now: float) -> Iterator[Change]:
        """The main evidence's changes with this doubt, and those that lift it. Apply each before the next."""
        if not self._active():
            yield from changes
            return
        second = [(change, True) for change in self._second_evidence.judge(now)]
        both = second + [(change, False) for change in changes]
        for change, is_second in sorted(both, key=lambda pair: pair[0].at):
            if not is_second:
                yield self.doubted(change, now)
            elif change.event == "closed":
                self._state["proved"][change.series] = 0
            elif not change.doubts:
                self._state["proved"][change.series] = 1
                if self._incidents.key(change.series):
                    doubts = self._incidents.of(change.series).doubts
                    if Doubt.MISSING_TEXT in doubts:
                        yield replace(change, event="worse", doubts=doubts - {Doubt.MISSING_TEXT})

    def doubted(self, change: Change, now: float) -> Change:
        """One clean proof is enough, so an incident that has had one gets no doubt."""
        series = change.series
        if change.event == "closed" or series >= len(self._state) or self._state["proved"][series]:
            return change
        if change.event == "worse" and not self._incidents.of(series).doubts:
            return change
        applies = self._state["collected_since"][series] <= (change.at if change.at < now else np.inf)
        return replace(change, doubts=change.doubts | doubt_if(Doubt.MISSING_TEXT, applies))

    def follow_edits(self) -> None:
        """An incident that an edit has closed leaves no proof behind."""
        for series in self._incidents.without(np.flatnonzero(self._state["proved"])).tolist():
            self._second_evidence.withdraw(series)
            self._state["proved"][series] = 0

    def forget(self, series: Ints) -> None:
        if len(series := np.intersect1d(series, np.flatnonzero(~np.isnan(self._state["collected_since"])))):
            self._second_evidence.forget(series)
            self._state.clear(series)

    def dump(self) -> Parts:
        return dump_all(state=self._state, evidence=self._second_evidence if len(self._state) else UNUSED)

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(
            parts, state=self._state, evidence=self._second_evidence if under("state", parts) else UNUSED
        )
        if self._active():
            self._second_evidence.share_reference(self._evidence)

    def _assumed(self, rows: Rows, offending: Mask) -> Mask:
        """The rows that count against the model only because their absent text was taken to be ""."""
        assumed = np.zeros(len(offending), bool)
        if self._evidence.names_offenders and not offending.any():
            return assumed
        for expression, texts in self._expressions:
            if all(present(rows.frame, name).all() for name in texts):
                continue
            against = offending if self._evidence.names_offenders else rows.values(expression) > 0
            assumed |= against & np.isnan(
                expression.evaluate(rows.frame, rows.version, absent_is_unknown=True)
            )
        return assumed

    def _active(self) -> bool:
        return bool(len(self._state)) and not np.isnan(self._state["collected_since"]).all()
