"""The named metrics of a classifier or a regressor, each as a weighted mean of one value for each event.

Precision is the mean of `actual` over the events that were predicted. F1 is the share of true positives, if
a false positive or a false negative weighs a half. A weight of at most 1 keeps the test valid, since
x ** w <= 1 + w (x - 1).
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator

from rules.core.frame import Floats, Frame, Ints, text
from rules.spec.canonical_values import spell
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Range, Schema
from rules.stats.macro_average import ClassLayout
from rules.stats.unit_interval_scale import RootScale, Scale

ERRORS = ("mae", "rmse")
_PER_CLASS = {
    "precision": "predicted",
    "recall": "actually",
    "f1": "predicted or actually",
    "false_positive_rate": "actually other than",
}
"""The metrics of one class, each with the words for the events that it counts."""
_WORDS = {"f1": "F1", "mae": "MAE", "rmse": "RMSE", "brier": "Brier score"}
_BOOLS = {"true": 1.0, "false": 0.0}
_UNKNOWN = -1


def _spelt(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Class = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | float | bool)]


class NamedMetric(Settings):
    name: Literal["accuracy", "precision", "recall", "f1", "false_positive_rate", "mae", "rmse", "brier"]
    predicted: Expression
    """The predicted class or number, or for `brier` the probability."""
    actual: Expression
    class_: Class | None = pydantic.Field(None, alias="class")
    """The class that counts as positive. Default: true, or 1."""
    average: Literal["macro"] | None = None
    """`macro` is the plain average of the metric over `classes`."""
    classes: tuple[Class, ...] = pydantic.Field((), max_length=100)

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.class_ is not None or self.average) and self.name not in _PER_CLASS:
            raise ValueError(f"`class` and `average` belong to {', '.join(_PER_CLASS)}")
        if self.class_ is not None and self.average:
            raise ValueError("give either `class` or `average`")
        if bool(self.average) != bool(self.classes) or len(self.classes) == 1:
            raise ValueError("`average: macro` goes with `classes`, a list of two or more")
        self.expression()
        return self

    def __str__(self) -> str:
        name = _WORDS.get(self.name, self.name.replace("_", " "))
        which = f" for class {self.class_}" if self.class_ is not None else ""
        return f"{'macro ' * bool(self.average)}{name} of {self.predicted} against {self.actual}{which}"

    def expression(self) -> Expression:
        """An expression for the absolute error, or for a classifier whether the prediction is right.

        It uses every field that the metric does, so it stands in for the metric when fields are checked.
        """
        predicted, actual = (one.field or f"({one})" for one in (self.predicted, self.actual))
        numeric = self.name in (*ERRORS, "brier")
        return Expression(f"abs({predicted} - {actual})" if numeric else f"{predicted} == {actual}")

    @property
    def is_rate(self) -> bool:
        return self.name not in (*ERRORS, "brier")

    @property
    def counts_only(self) -> str | None:
        """Words for the events that the metric counts, such as `actually positive`; None if it counts all."""
        if self.name not in _PER_CLASS or self.average:
            return None
        return f"{_PER_CLASS[self.name]} {'positive' if self.class_ is None else self.class_}"

    @property
    def layout(self) -> ClassLayout | None:
        """How a macro average is stored. In a false positive rate, an event counts for all other classes."""
        shared = len(self.classes) - 1 if self.name == "false_positive_rate" else 1
        return ClassLayout(len(self.classes), shared) if self.average else None

    def scale(self, declared: Range | None, schema: Schema) -> Scale | None:
        """An error's range is the constraint's, or else follows from those of the two fields."""
        if self.name not in ERRORS:
            return Scale()
        fields = (one.field and schema.all_fields[one.field].range for one in (self.predicted, self.actual))
        predicted, actual = fields
        if not declared and predicted and actual:
            declared = 0, max(predicted[1] - actual[0], actual[1] - predicted[0])
        return self.error_scale(declared[1]) if declared else None

    def error_scale(self, largest: float) -> Scale:
        return RootScale(0, largest) if self.name == "rmse" else Scale(0, largest)

    def problems(self, declared: Range | None, schema: Schema, path: KeyPath) -> Iterator[Problem]:
        """Mistakes in the range or the classes. Call it only after `expression` has passed its own checks."""
        if declared and self.name in ERRORS and declared[0]:
            yield Problem(("range",), "this is the range of an error's size, so write [0, largest]")
        elif declared not in (None, (0, 1)) and self.name not in ERRORS:
            yield Problem(("range",), f"the range of {self.name} is always [0, 1]")
        is_text = self.actual.type(schema.all_fields) == "text"
        if is_text and not (self.predicted.field and self.actual.field):
            yield Problem(path, "where the classes are text, `predicted` and `actual` must each be a field")
        elif is_text and self.name in _PER_CLASS and self.class_ is None and not self.average:
            yield Problem(path, f"{self.name} of text needs `class`, or `average: macro` with `classes`")
        values = [spell(name, "text") if is_text else _number(name) for name in self._named()]
        if None in values:
            wrong = self._named()[values.index(None)]
            yield Problem(path, f"the class {wrong[:60]!r} is no value that `{self.actual}` can have")
        elif len(set(values)) < len(values):
            yield Problem((*path, "classes"), "a class is listed twice")

    def values(self, frame: Frame, schema: Schema) -> tuple[Floats, Floats]:
        """Each row's value and weight. An unusable row has NaN and 1. For `rmse` the value is the error.

        For a macro average, these are the figures of all classes pooled.
        """
        found, ones = self.expression().evaluate(frame, schema.version), np.ones(len(frame))
        if self.name in ERRORS:
            return np.where(np.isinf(found), np.nan, found), ones
        if self.name == "brier":
            chance = self.predicted.evaluate(frame, schema.version)
            usable = (chance >= 0) & (chance <= 1) & (self._classes(self.actual, frame, schema) != _UNKNOWN)
            return np.where(usable, found**2, np.nan), ones
        if self.name == "accuracy":
            # When a number is compared with a bool, any value but 0 or 1 is likely a score, so it is
            # unusable.
            if {one.type(schema.all_fields) for one in (self.predicted, self.actual)} == {"bool", "number"}:
                found = np.where(np.minimum(*self.classes_of(frame, schema)) == _UNKNOWN, np.nan, found)
            return found, ones
        if layout := self.layout:
            return (1 - found) / layout.shared if self.name == "false_positive_rate" else found, ones
        predicted, actual = (np.where(c == _UNKNOWN, np.nan, c == 0) for c in self.classes_of(frame, schema))
        hits, weight = self.hits_and_weight(predicted * actual, predicted, actual, ones)
        value = np.where(weight == 0, 0, hits / np.where(weight == 0, 1, weight))
        return value, np.where(np.isnan(value), 1, weight)

    def hits_and_weight(
        self, both: Floats, predicted: Floats, actual: Floats, total: Floats
    ) -> tuple[Floats, Floats]:
        """The numerator and the denominator of the metric for one class.

        The arguments count the events that were predicted as the class, those that actually belong to it,
        those for which both are true, and all events.
        """
        if self.name == "false_positive_rate":
            return predicted - both, total - actual
        return both, {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}[self.name]

    def class_sums(
        self, predicted: Ints, actual: Ints, n: Floats, cell: Ints, cells: int
    ) -> tuple[Floats, Floats]:
        """The `hits_and_weight` by cell and class, from each row's classes, count and cell."""
        width = len(self.classes) + 1

        def counted(classes: Ints, counts: Floats) -> Floats:
            found = np.bincount(cell * width + classes % width, counts, cells * width)
            return found.reshape(cells, width)[:, :-1].astype(float)

        both = counted(actual, n * (predicted == actual))
        total = np.bincount(cell, n, cells)[:, None].astype(float)
        return self.hits_and_weight(both, counted(predicted, n), counted(actual, n), total)

    def classes_of(self, frame: Frame, schema: Schema) -> tuple[Ints, Ints]:
        """Each row's predicted and actual class, as an index into those that are named.

        Any other class has the next index, and an unusable value -1.
        """
        return self._classes(self.predicted, frame, schema), self._classes(self.actual, frame, schema)

    def _named(self) -> tuple[str, ...]:
        return self.classes or (() if self.class_ is None else (self.class_,))

    def _classes(self, expression: Expression, frame: Frame, schema: Schema) -> Ints:
        named = self._named()
        if expression.field and expression.type(schema.all_fields) == "text":
            index = {spell(name, "text"): at for at, name in enumerate(named)} | {"": _UNKNOWN}
            codes, values = text(frame, expression.field)
            return np.array([index.get(value, len(named)) for value in values], np.int64)[codes]
        found = expression.evaluate(frame, schema.version)
        # With no class named there are two, and any other number is likely a score that was given by mistake.
        classes = np.where(~np.isnan(found) & bool(named), len(named), _UNKNOWN)
        for at, name in enumerate(named or ("1", "0")):
            classes[found == _number(name)] = at
        return classes


def _number(name: str) -> float | None:
    with suppress(ValueError):
        return _BOOLS[name] if name in _BOOLS else float(name)
    return None
