"""A small Python-like language over a source's fields. It is parsed and walked, and never executed."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic_core import core_schema

from rules.core.frame import Floats, Frame, Mask
from rules.spec.expressions.evaluation import FrameEvaluator
from rules.spec.expressions.parsing import needed_names, parse, type_of
from rules.spec.settings_base import KeyPath, Problem, undeclared

if TYPE_CHECKING:
    from rules.spec.source_schema import Field


class Expression:
    """A parsed expression. Creating one checks its grammar, and `problems` its names and types."""

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        self._tree = parse(self.source)
        functions = {id(node.func) for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        self.names = frozenset(
            node.id
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Name) and id(node) not in functions
        )

    def __str__(self) -> str:
        return self.source

    def __repr__(self) -> str:
        return f"Expression({self.source!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.normal == other.normal

    def __hash__(self) -> int:
        return hash(self.normal)

    @property
    def normal(self) -> str:
        """The canonical text, which does not depend on spacing, quoting or redundant brackets."""
        return ast.unparse(self._tree)

    @property
    def field(self) -> str | None:
        """The field's name, if the expression is nothing else."""
        return self._tree.id if isinstance(self._tree, ast.Name) else None

    @property
    def optional_names(self) -> frozenset[str]:
        """The fields that are not always needed. In `harmful and severity > 3`, either can decide alone."""
        return self.names - needed_names(self._tree)

    def type(self, fields: "Mapping[str, Field]") -> str:
        return type_of(self._tree, fields)

    def problems(self, path: KeyPath, fields: "Mapping[str, Field]", *types: str) -> Iterator[Problem]:
        """Unknown names, mismatched types, and a result that is not one of `types`."""
        if missing := sorted(self.names - fields.keys()):
            bare = {name for name in missing if re.search(rf"[=!]= *{re.escape(name)}\b", self.source)}
            for name in missing:
                hint = f" (text needs quotes, as in '{name}')" if name in bare else ""
                yield undeclared(path, "field", name, fields, hint)
            return
        try:
            if (found := self.type(fields)) not in types:
                yield Problem(path, f"`{self}` gives {found}, where {' or '.join(types)} is needed")
        except ValueError as error:
            yield Problem(path, str(error))

    def evaluate(
        self, frame: Frame, version: str | None = None, unknown_if_absent: Collection[str] = ()
    ) -> Floats:
        """Each row's value; NaN where it is unknown. Do not write to it.

        `version` names the version field, whose values keep their spelling: the literal `'1.0'` does not
        match `1` there. In the fields `unknown_if_absent`, comparing absent text with a literal gives
        unknown, unless `''` is among the literals.
        """
        with np.errstate(all="ignore"):
            return FrameEvaluator(frame, version, unknown_if_absent).numbers(self._tree)

    def rests_on_absent(self, frame: Frame, version: str | None, fields: Collection[str]) -> Mask:
        """The rows that have a value only because absent text in one of these fields is taken to be ""."""
        if not any(frame[name].null_count for name in self.names.intersection(fields)):
            return np.zeros(len(frame), bool)
        resting: Mask = np.isnan(self.evaluate(frame, version, fields))
        return resting & ~np.isnan(self.evaluate(frame, version))

    def column(self, frame: Frame, version: str | None = None) -> Any:
        """Each row's value, as a frame holds a field of the expression's type."""
        evaluator = FrameEvaluator(frame, version)
        if not evaluator.is_text(self._tree):
            return self.evaluate(frame, version) + 0.0
        with np.errstate(all="ignore"):
            codes, values = evaluator.text(self._tree)
        return pa.array([value or None for value in values], pa.string()).take(codes)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            cls,
            core_schema.str_schema(coerce_numbers_to_str=True),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda parsed: parsed.normal),
        )
