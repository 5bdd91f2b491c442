"""Recognises a model's log, and drafts its usual rules: performance, calibration and drift."""

import re
import textwrap

import numpy as np
import pyarrow.compute as pc

from connectors.decode import ids
from connectors.decode.column_lookup import folded
from monitor.scaffolding.type_inference import Column, FileSample, as_numbers
from monitor.scaffolding.yaml_writer import quoted, rounded_up
from rules.core.errors import InputError
from rules.core.frame import Floats
from rules.core.quantities import show_number

_SCORE = re.compile(r"(?i)(.*_)?(proba?|probability|score|confidence)(_.*)?")
_PREDICTION = re.compile(r"(?i)(.*_)?(pred|prediction|predicted|forecast|y_?hat)(_.*)?")
_TARGET = re.compile(r"(?i)y|y_true|(.*_)?(target|label|actual|truth|outcome)|(actual|true|target)_.*")
_ROW_NUMBER = re.compile(r"(?i)__index_level_\d+__|unnamed: ?\d+|index|level_\d+")  # as pandas saves it
_MOST_CLASSES = 20
_MOST_CATEGORIES = 100  # text with more values than this is taken for names or free text
_DRIFT_LIMIT = "at_most: 0.05  # no range or set of values may gain or lose more than 5% of the events"
_COMPARED = "compared_with: reference"


class ModelLog:
    """Finds the prediction, scores and target among a draft's `fields` and `truth`, by their names.

    Without a reference, the sample itself serves as one. A constraint is a list of its name and its lines.
    """

    def __init__(
        self,
        events: FileSample,
        fields: dict[str, Column],
        truth: dict[str, Column],
        labels: FileSample | None,
        reference: FileSample | None,
        event_id: Column | None,
        version: str | None,
    ) -> None:
        self.fields, self.truth = dict(fields), dict(truth)
        self._events, self._labels, self._reference = events, labels, reference
        self._id, self._version = event_id, version
        self._scores = [key for key, column in fields.items() if column.is_fraction and _SCORE.fullmatch(key)]
        named = (key for key in fields if _PREDICTION.fullmatch(key) and key not in self._scores)
        self._prediction = next(named, None)
        targets = [key for key in truth or fields if _TARGET.fullmatch(key) and key != self._prediction]
        self._target = next(iter(targets or self._named_after_prediction(truth or fields) or truth), None)
        self.recognised = bool(reference or (self._target and (self._prediction or self._scores)))
        pair = (self._prediction, self._target) if self._prediction and self._target else ()
        if any(self._column(key).kind == "text" for key in pair):
            for key in pair:  # classes can be compared only if both are text
                own = self.truth if key in truth else self.fields
                own[key] = own[key]._replace(kind="text")

    def _named_after_prediction(self, columns: dict[str, Column]) -> list[str]:
        """The columns that a prediction or score is named after, such as `price` for `predicted_price`."""
        matches = [_PREDICTION.fullmatch(self._prediction or ""), *map(_SCORE.fullmatch, self._scores)]
        stems = {folded((found[1] or "") + (found[3] or "")) for found in matches if found}
        return [key for key in columns if folded(key) in stems - {""}]

    def reference_lines(self) -> list[str]:
        if self._reference:
            return [f"reference: {{file: {quoted(self._reference.place)}}}"]
        labels = f", labels: {quoted(self._labels.place)}" if self._labels else ""
        advice = "# better: a time when the model was healthy, or its test set"
        return [f"reference: {{file: {quoted(self._events.place)}{labels}}}  {advice}"] * self.recognised

    def constraints(self) -> list[list[str]]:
        found = [*self._performance(), *self._drift()] if self.recognised else []
        if found and not self._target and (self._prediction or self._scores):
            found[0].append(
                "# No target was found, so performance is not judged: give --labels, or call it y_true"
            )
        if self._reference and not found:
            raise InputError(f"{self._reference.place} has none of the events' columns to compare")
        return found

    def _column(self, key: str) -> Column:
        return (self.fields | self.truth)[key]

    def _in_reference(self, *keys: str) -> bool:
        """Whether the reference has values for these fields. The sample, as its own reference, always has."""
        found = (self._reference.column(self._column(key).name) for key in keys if self._reference)
        return all(column and column.distinct for column in found)

    def _performance(self) -> list[list[str]]:
        prediction, target = self._prediction, self._target
        if not target:
            return []
        is_binary = self._column(target).kind == "bool"
        score = self._scores[0] if len(self._scores) == 1 and is_binary else None
        if prediction and is_binary and self.fields[prediction].is_fraction:
            prediction, score = None, score or prediction  # The so-called prediction is a probability.
        found = []
        if prediction and not self._has_classes(prediction, target):
            found += self._regression(prediction, target)
        elif predicted := prediction or (score and f'"{score} >= 0.5"'):
            metric = f"metric: {{name: accuracy, predicted: {predicted}, actual: {target}}}"
            found.append(
                ["accuracy", metric, *self._no_lower("1%", "80%", prediction or score or "", target)]
            )
        if score:
            pair = f"{{proxy: {score}, truth: {target}}}"
            found.append(["auc", f"agreement: {pair}", *self._no_lower("0.02", "0.7", score, target)])
            limit = "at_most: 3%  # how far the mean score may lie from the true rate"
            found.append(["calibration", f"divergence: {pair}", limit])
        return found

    def _has_classes(self, prediction: str, target: str) -> bool:
        columns = map(self._column, (prediction, target))
        return all(
            c.kind != "number" or (c.distinct <= _MOST_CLASSES and not (c.values % 1).any()) for c in columns
        )

    def _no_lower(self, drop: str, lowest: str, *keys: str) -> list[str]:
        """The lines of a lower limit: `drop` below the reference if that has these keys, or else `lowest`."""
        if self._in_reference(*keys):
            return [_COMPARED, f"at_least: -{drop}  # the most that it may fall below the reference's"]
        return [f"at_least: {lowest}  # give the reference {' and '.join(keys)}, to compare with it instead"]

    def _regression(self, prediction: str, target: str) -> list[list[str]]:
        errors = self._errors(prediction, target)
        if not len(errors := errors[np.isfinite(errors)]) or not errors.any():
            return []
        mae, largest = float(np.abs(errors).mean()), rounded_up(2 * float(np.abs(errors).max()))
        if self._in_reference(prediction, target):
            limit = [
                _COMPARED,
                f"at_most: {rounded_up(mae / 10)}  # above the reference's, of about {show_number(mae)}",
            ]
        else:
            limit = [f"at_most: {rounded_up(mae * 1.1)}  # the sample has {show_number(mae)}"]
        return [
            [
                "mae",
                f"metric: {{name: mae, predicted: {prediction}, actual: {target}}}",
                f"range: [0, {largest}]  # twice the largest error that was seen",
                *limit,
            ],
            [
                "calibration",
                f"mean: {prediction} - {target}",
                f"range: [-{largest}, {largest}]",
                "equals: 0",
                f"tolerance: {rounded_up(abs(float(errors.mean())) + mae / 5)}  # on the mean error",
            ],
        ]

    def _errors(self, prediction: str, target: str) -> Floats:
        """Each row's prediction minus its target, from the reference if it has both, or else the sample."""
        predicted, actual = self.fields[prediction], self._column(target)
        answers = actual.cells
        if self._reference and self._in_reference(prediction, target):
            found = [self._reference.column(column.name) or column for column in (predicted, actual)]
            predicted, answers = found[0], found[1].cells
        elif self._labels and self._id and (label_id := self._labels.column(self._id.name)):
            event_ids, label_ids = ids.part(self._id.cells).values, ids.part(label_id.cells).values
            answers = answers.take(pc.index_in(event_ids, label_ids))
        return as_numbers(predicted.cells) - as_numbers(answers)

    def _drift(self) -> list[list[str]]:
        outputs = [key for key in (self._prediction, *self._scores) if key]
        inputs = [key for key in self.fields if key not in (*outputs, self._target, self._version)]
        found = []
        for name, keys in (("inputs", inputs), ("outputs", outputs)):
            watched = [key for key in keys if self._can_drift(self.fields[key]) and self._in_reference(key)]
            if not watched:
                continue
            listed = f"drift: [{', '.join(watched)}]"
            lines = textwrap.wrap(listed, 100, subsequent_indent="  ", break_long_words=False)
            if others := ", ".join(key for key in keys if key not in watched):
                lines.append(
                    f"# Left out, as they are names, dates or counters, or not in the reference: {others}"
                )
            found.append([name, *lines, _DRIFT_LIMIT])
        return found

    @staticmethod
    def _can_drift(column: Column) -> bool:
        """Whether a column is worth watching for drift.

        Row numbers, dates, increasing counters and text with many values are not. Their new values seldom
        occur in the reference, so they would always seem to drift.
        """
        if _ROW_NUMBER.fullmatch(column.name):
            return False
        if column.distinct <= _MOST_CATEGORIES:
            return column.name.lower() not in ("year", "month", "week", "date")
        return column.kind == "number" and bool((np.diff(column.values) < 0).any())
