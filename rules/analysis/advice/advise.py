"""The entry point of `advise`: the score thresholds that best meet the constraints, as plain JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rules.analysis.advice.conflicts import smallest_conflict, smallest_loosening
from rules.analysis.advice.linear_program import TOLERANCE, ThresholdProgram
from rules.analysis.advice.linearise import Linearised, SlicedEvents, linearise
from rules.analysis.advice.threshold_grid import ThresholdGrid, ThresholdSums
from rules.core.errors import InputError
from rules.core.frame import Floats, Frame, Ints, numbers, where
from rules.core.signs_and_arrivals import signs
from rules.deterministic.ordered_readings import known
from rules.model.constraint import Constraint
from rules.model.inequalities_for_advise import NotLinear, check_size
from rules.spec.expressions import Expression
from rules.spec.source_schema import Schema, field_problems
from rules.wording import advice as wording


@dataclass(frozen=True)
class AdviceQuestion:
    """A request for thresholds: `decision` becomes `score >= threshold`, with one for each value of `per`."""

    score: str
    decision: str
    minimize: Expression
    per: str | None = None

    def check(self, schema: Schema) -> None:
        fields = schema.event_fields
        problems = [
            *field_problems(("--score",), self.score, fields, "number"),
            *field_problems(("--decision",), self.decision, fields, "bool"),
            *self.minimize.problems(("--minimize",), schema.all_fields, "number", "bool"),
            *(field_problems(("--per",), self.per, fields) if self.per else ()),
        ]
        if problems:
            raise InputError("\n".join(f"{problem.path[0]}: {problem.message}" for problem in problems))
        if self.per == self.decision:
            raise InputError("--per: the groups cannot be the decision, which is being chosen")


def advise(
    question: AdviceQuestion, schema: Schema, rules: Sequence[Constraint], events: Frame, labelled: Frame
) -> dict[str, Any]:
    """Whatever needs ground truth is computed on `labelled`, and the rest on `events`, as in a replay."""
    needs_truth = bool(question.minimize.names & schema.truth_fields.keys())
    # Which frames are used: False stands for `events`, and True for `labelled`.
    used = sorted({needs_truth, *(rule.needs_truth(schema) for rule in rules)})
    frames = [_scored(labelled if truth else events, question.score, truth) for truth in used]
    per = {question.per: schema.event_fields[question.per]} if question.per else {}
    grid = ThresholdGrid(frames, question.score, question.decision, per, schema.version)
    samples, sums = dict(zip(used, grid.samples, strict=True)), ThresholdSums(grid)
    objective_events = SlicedEvents(sums, samples[needs_truth], schema)
    try:
        objective = objective_events.sums([question.minimize])
    except NotLinear:
        raise InputError(f"--minimize: no event has a usable value of `{question.minimize}`") from None
    limits, skipped = [], {}
    for rule in rules:
        try:
            limits.append(linearise(rule, sums, samples[rule.needs_truth(schema)], schema))
        except NotLinear as why:
            skipped[rule.name] = str(why)
        check_size(sum(len(limit.rows) for limit in limits))
    program = ThresholdProgram(sums, {objective.numerators[0]: 1 / objective.sizes[0]}, limits)

    count = int(signs(samples[needs_truth].frame).sum())
    unscored = int(signs(labelled if needs_truth else events).sum()) - count
    unusable = {limit.name: limit.unusable for limit in limits}
    notes = wording.rows_left_out(question.score, unscored, objective_events.unusable, unusable)
    if True in used and schema.truth and schema.truth.where:
        notes.append(wording.truth_only_where(schema.truth.where))
    report = _AdviceReport(program, limits)
    today = None if np.isnan(sums.today).any() else report.outcome(sums.today)
    advice = report.solved()
    affected = {rule.name for rule in rules if question.decision in rule.columns(schema)}
    # If the thresholds affect a constraint that was left out, "infeasible" is still certain, but "feasible"
    # is not.
    unchecked = [name for name in skipped if name in affected]
    for choice in (advice, advice["best_single"], today):
        if unchecked and choice and choice["feasible"]:
            choice["feasible"] = None
    unaffected = [rule.name for rule in rules if rule.name not in affected]
    fixed_objective = question.decision not in question.minimize.names
    notes += wording.unaffected_by(question.decision, fixed_objective, unaffected)
    notes += [wording.met_without_events(name) for name, value in advice["values"].items() if value is None]
    notes.append(wording.IN_SAMPLE)
    return advice | {"today": today, "n": count, "skipped": skipped, "unchecked": unchecked, "notes": notes}


def _scored(frame: Frame, score: str, labelled: bool) -> Frame:
    """The rows that have a usable score."""
    usable = np.isfinite(numbers(frame, score)) if len(frame) else np.zeros(0, bool)
    if not usable.any():
        hint = "; ground truth goes in the events' own rows, or in --labels" if labelled else ""
        raise InputError(f"no {'labelled ' if labelled else ''}event has a usable {score}{hint}")
    return where(frame, usable)


class _AdviceReport:
    """Solves the program and describes the result in JSON."""

    def __init__(self, program: ThresholdProgram, limits: list[Linearised]) -> None:
        self._program, self._limits = program, limits

    def solved(self) -> dict[str, Any]:
        described = {
            limit.name: {"measure": limit.measure, "percent": limit.percent, "limit": _ends(limit, 0)}
            for limit in self._limits
        }
        answer: dict[str, Any] = {"feasible": False, "objective": None, "thresholds": [], "shadow_prices": {}}
        answer |= {"conflicts": [], "moves": {}, "values": {}, "room": None, "best_single": None}
        feasible = self._program.feasible(self._program.all_rows)
        return answer | (self._best() if feasible else self._conflict()) | {"constraints": described}

    def outcome(self, sums: Floats) -> dict[str, Any]:
        """The objective, and each constraint's figure in its worst slice."""
        program, excesses, values = self._program, self._program.excesses(sums), {}
        for constraint, limit in enumerate(self._limits):
            worst = np.where(program.constraint == constraint, excesses, np.nan)
            row = np.flatnonzero(worst == np.nanmax(worst))[0]
            values[limit.name] = known(program.side[row] * (excesses[row] + program.end[row]))
        met = excesses <= 1e-7 * np.maximum(np.abs(program.end), 1)
        return {"feasible": bool(met.all()), "objective": float(program.objective @ sums), "values": values}

    def _thresholds(self, points: Ints, weights: Floats) -> list[dict[str, Any]]:
        grid = self._program.grid
        rows = zip(points.tolist(), grid.group_of(points).tolist(), weights.tolist(), strict=True)
        return [
            {"group": grid.groups[group], "threshold": float(grid.thresholds[point]), "weight": weight}
            for point, group, weight in sorted(rows, key=lambda row: (row[1], -row[0]))
        ]

    def _best(self) -> dict[str, Any]:
        program = self._program
        best = program.best()
        row_prices = best.duals * program.denominators(best.sums)
        prices = np.bincount(program.constraint, row_prices, len(self._limits)).tolist()
        answer = self.outcome(best.sums) | {
            "feasible": True,
            "thresholds": self._thresholds(best.points, best.weights),
            "shadow_prices": {limit.name: max(0.0, prices[at]) for at, limit in enumerate(self._limits)},
        }
        if single := program.best_single(best):
            points, sums, proved = single
            thresholds = self._thresholds(points, np.ones(len(points)))
            answer["best_single"] = self.outcome(sums) | {"thresholds": thresholds, "proved_best": proved}
        if self._limits:
            unit = np.where(program.end == 0, 1, np.abs(program.end))
            headroom = -program.stretch(program.all_rows, unit)
            answer["room"] = headroom if headroom > TOLERANCE else 0.0
        return answer

    def _conflict(self) -> dict[str, Any]:
        conflict, smallest = smallest_conflict(self._program, len(self._limits))
        moves = {}
        for constraint in conflict:
            limit = self._limits[constraint]
            by, enough = smallest_loosening(self._program, constraint, conflict)
            moves[limit.name] = {"by": by, "to": _ends(limit, by), "enough": enough}
        return {"conflicts": list(moves), "moves": moves, "proved_smallest": smallest}


def _ends(limit: Linearised, loosened: float) -> dict[str, float | None]:
    """A constraint's limit after each end is moved outwards by `loosened`."""
    ends = {row.side: row.end + row.side * loosened for row in limit.rows}
    return {"at_least": ends.get(-1), "at_most": ends.get(1)}
