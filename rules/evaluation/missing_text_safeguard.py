"""Keeps a verdict from resting on text fields that were missing.

Against a literal, absent text is "", so `status != 'ok'` is true, and `status == 'error'` false, of every
event whose `status` is misspelt or lost. Unless the rule says what absence means:

- An event that passes only because it lacks an expected field is unscored, so that enough of them are a blind
  spot. `ExpectedText` says which fields are expected.
- From the first event of a series that offends only because of absent text, a second copy of the evidence
  takes such events as missing values. A proof has `Doubt.MISSING_TEXT` until that copy has a clean proof too.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from rules.core.frame import ENTERED, KNOWN, Frame, Ints, Mask, numbers, present
from rules.core.signs_and_arrivals import signs
from rules.evaluation.incidents import Incidents
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Change, Context, Evidence, Rows
from rules.model.proof_doubts import Doubt, doubt_if
from rules.spec.expressions import Expression
from rules.spec.source_schema import Field
from rules.state import UNUSED, Columns, Parts, Records, dump_all, load_all, under

FIRST_EVENTS = 500
"""A text field is expected if this many events have it before any lacks it. Otherwise it is optional."""
_OPTIONAL = -1


class ExpectedText:
    """Tells a text field that has been lost from one that is optional, by a constraint's first events.

    The first event that lacks a field fixes the decision permanently. All events that lack the field, and the
    rows that retract them, are therefore treated alike however they are batched.
    """

    def __init__(self, expressions: Iterable[Expression], fields: Mapping[str, Field]) -> None:
        self._names = sorted(
            {name for one in expressions for name in one.names if fields[name].type == "text"}
        )
        self.state = Records()
        """Key 0 maps each field to how many events have had it (up to FIRST_EVENTS), or to _OPTIONAL."""

    @property
    def optional(self) -> frozenset[str]:
        return frozenset(name for name, count in self.state.get(0, {}).items() if count == _OPTIONAL)

    def lost(self, frame: Frame, offending: Mask | None = None) -> list[str]:
        """Learn from these rows, and return the expected fields that some of them lack.

        `offending` rows do not make a field expected, since in an outage every event may have an `error`.
        """
        counts = dict.fromkeys(self._names, 0) | self.state.get(0, {})
        for name in (name for name, count in counts.items() if 0 <= count < FIRST_EVENTS):
            unbroken = np.logical_and.accumulate(present(frame, name))
            counted = unbroken & (signs(frame) > 0) & (True if offending is None else ~offending)
            count = min(counts[name] + int(counted.sum()), FIRST_EVENTS)
            counts[name] = count if count == FIRST_EVENTS or unbroken.all() else _OPTIONAL
            self.state[0] = counts
        return [name for name in self._names if counts[name] == FIRST_EVENTS and frame[name].null_count]


class MissingTextReview:
    def __init__(self, rule: Constraint, context: Context, evidence: Evidence, incidents: Incidents) -> None:
        self._rule, self._context, self._evidence, self._incidents = rule, context, evidence, incidents
        self._expressions = [expression for _, expression in rule.expressions()]
        self._where, fields = [rule.where] if rule.where else [], context.schema.all_fields
        self._texts = [name for name in rule.names() if fields[name].type == "text"]
        # `where` sees all events, and the values only those that it keeps.
        self._in_where = ExpectedText(self._where, fields)
        self._in_values = ExpectedText(self._expressions, fields)
        self._lost_in_where: list[str] = []
        self._state = Columns(
            collected_since=np.nan,  # when the series' second evidence starts
            proved=0,  # whether that evidence has a clean proof
        )
        # When the first shared row came that may offend only because of absent text. It has at most one
        # value.
        self._shared = Columns(collected_since=np.nan)

    @cached_property
    def _second_evidence(self) -> Evidence:
        """The second copy of the evidence. It has no burst allowance, since the main evidence applies one."""
        rule = self._rule
        if isinstance(rule, Bounded):
            rule = rule.model_copy(update={"bursts": "violate"})
        return rule.evidence(self._context)

    @property
    def optional(self) -> frozenset[str]:
        return self._in_where.optional | self._in_values.optional

    def lost_in_where(self, frame: Frame) -> list[str]:
        """The expected fields of `where` that some of these rows lack. Call it before they are folded."""
        self._lost_in_where = self._in_where.lost(frame)
        return self._lost_in_where

    def fold(self, rows: Rows, offending: Mask) -> Mask:
        """Returns the rows that pass only because they lack an expected field."""
        lost = _resting_on(rows, self._expressions, self._in_values.lost(rows.frame, offending))
        assumed = self._assumed(rows, offending, lost)
        if assumed.any() or self._active():
            self._collect(rows, assumed)
        return lost & ~offending

    def _collect(self, rows: Rows, assumed: Mask) -> None:
        self._state.reserve(rows.series)
        starts, own, new = self._state["collected_since"], rows.series >= 0, assumed & (rows.sign > 0)
        # A correction has the ENTERED of the row that it corrects, so both are collected or neither is.
        entered = numbers(rows.frame, ENTERED if ENTERED in rows.frame.column_names else KNOWN)
        # Rows that all series share, such as a control group's, have the series -1.
        if (new & ~own).any() and not len(self._shared):
            self._shared.reserve(0)
            self._shared["collected_since"][0] = entered[new & ~own].min()
        shared_since = np.fmin.reduce(self._shared["collected_since"], initial=np.inf)
        first = own & (new | (entered >= shared_since)) & np.isnan(np.append(starts, np.nan)[rows.series])
        np.fmin.at(starts, rows.series[first], entered[first])
        since = np.append(starts, np.fmin.reduce(starts, initial=shared_since))[rows.series]
        if (collected := entered >= since).any():
            self._second_evidence.share_reference(self._evidence)
            self._second_evidence.fold(replace(rows, unsure=rows.unsure | assumed).subset(collected))

    def review(self, changes: list[Change], now: float) -> Iterator[Change]:
        """Yield the main evidence's changes, with `Doubt.MISSING_TEXT` added where it applies.

        Also yield a change that removes the doubt when the second evidence has a clean proof. The caller must
        apply each change before it takes the next.
        """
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
        """Add `Doubt.MISSING_TEXT` to a change if it applies, unless the incident has had a clean proof."""
        series = change.series
        if change.event == "closed" or series >= len(self._state) or self._state["proved"][series]:
            return change
        if change.event == "worse" and not self._incidents.of(series).doubts:
            return change
        applies = self._state["collected_since"][series] <= (change.at if change.at < now else np.inf)
        return replace(change, doubts=change.doubts | doubt_if(Doubt.MISSING_TEXT, applies))

    def follow_edits(self) -> None:
        """Withdraw the second evidence's proof for each series whose incident an edit has closed."""
        for series in self._incidents.without(np.flatnonzero(self._state["proved"])).tolist():
            self._second_evidence.withdraw(series)
            self._state["proved"][series] = 0

    def forget(self, series: Ints) -> None:
        if len(series := np.intersect1d(series, np.flatnonzero(~np.isnan(self._state["collected_since"])))):
            self._second_evidence.forget(series)
            self._state.clear(series)

    def dump(self) -> Parts:
        return dump_all(**self._components(bool(len(self._state) or len(self._shared))))

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, **self._components(bool(under("state", parts) or under("shared", parts))))
        if self._active():
            self._second_evidence.share_reference(self._evidence)

    def _components(self, collecting: bool) -> dict[str, object]:
        return {
            "state": self._state,
            "shared": self._shared,
            "evidence": self._second_evidence if collecting else UNUSED,
            "expected_in_where": self._in_where.state,
            "expected_in_values": self._in_values.state,
        }

    def _assumed(self, rows: Rows, offending: Mask, lost: Mask) -> Mask:
        """The rows that may count against the model only because of absent text."""
        assumed = lost | _resting_on(rows, self._where, self._lost_in_where)
        for name in self._evidence.grouped_by:
            assumed |= ~present(rows.frame, name) & (rows.series >= 0)
        if self._evidence.names_offenders:
            texts = self._texts if offending.any() else []
            return offending & (assumed | _resting_on(rows, self._expressions, texts))
        # A kind that compares rows with each other cannot say which rows offend. So keep all rows found
        # above, and add those whose value is positive only because of absent text.
        for one in self._expressions:
            if (resting := _resting_on(rows, [one], self._texts)).any():
                assumed |= resting & (rows.values(one) > 0)
        return assumed

    def _active(self) -> bool:
        return bool(len(self._shared)) or not np.isnan(self._state["collected_since"]).all()


def _resting_on(rows: Rows, expressions: list[Expression], fields: Collection[str]) -> Mask:
    """The usable rows for which an expression has a value only if absent text in these fields is ""."""
    found = np.zeros(len(rows.series), bool)
    for one in expressions if fields else ():
        found |= one.rests_on_absent(rows.frame, rows.version, fields) & ~rows.unsure
    return found
