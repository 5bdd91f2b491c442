"""Evaluates a parsed and type-checked expression for all rows of a frame at once.

Numbers and bools are float arrays in which NaN means unknown. An unknown spreads through arithmetic and
comparisons; `and` and `or` give an answer wherever the known side settles it. Against a literal, absent text
is ""; against another field it is unknown. Text is compared in the spelling that `spell` gives it.
"""

import ast
import math
import operator
from collections.abc import Callable, Collection
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import Floats, Frame, Text, numbers, present, text
from rules.spec.canonical_values import Spelling, spell
from rules.spec.expressions.parsing import (
    ARITHMETIC,
    COMPARISONS,
    UNARY_FUNCTIONS,
    VARIADIC_FUNCTIONS,
    bin_edges,
)


class FrameEvaluator(NamedTuple):
    """`Expression.evaluate` explains the fields."""

    frame: Frame
    version: str | None
    unknown_if_absent: Collection[str] = ()

    def numbers(self, node: ast.expr) -> Floats:
        """Each row's value of a number or a bool."""
        return np.broadcast_to(np.asarray(self._value(node), float), len(self.frame))

    def is_text(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return bool(self.frame[name].type == "string")
            case ast.IfExp(body=chosen):
                return self.is_text(chosen)
            case ast.Constant(str()) | ast.Call(ast.Name("bin")):
                return True
        return False

    def text(self, node: ast.expr) -> Text:
        """Each row's value of a text. Text that is unknown is absent. A value may be listed twice."""
        match node:
            case ast.Name(name):
                codes, values = text(self.frame, name)
                # A frame already holds each field in its own spelling, so only a version needs another.
                return Text(codes, [spell(one, "text") for one in values] if name == self.version else values)
            case ast.Constant(literal):
                return Text(np.zeros(len(self.frame), np.int64), [spell(literal, "text")])
            case ast.Call(args=[number, edges]):
                return _binned(self.numbers(number), bin_edges(edges))
            case ast.IfExp(test, chosen, other):
                holds, if_true, if_false = self.numbers(test), self.text(chosen), self.text(other)
                codes = np.where(holds == 1, if_true.codes, len(if_true.values) + if_false.codes)
                values = [*if_true.values, *if_false.values, ""]
                return Text(np.where(np.isnan(holds), len(values) - 1, codes), values)
        raise AssertionError(f"{ast.dump(node)} passed the type check")

    def _value(self, node: ast.expr) -> Any:
        """An array with an entry for each row, or a scalar if the node reads no field."""
        value = self._value
        match node:
            case ast.Name(name):
                return numbers(self.frame, name)
            case ast.Constant(int(number) | float(number)):
                return np.float64(number)
            case ast.BoolOp(op, operands):
                return _three_valued([value(operand) for operand in operands], float(isinstance(op, ast.Or)))
            case ast.UnaryOp(op, operand):
                found = value(operand)
                return 1 - found if isinstance(op, ast.Not) else -found if isinstance(op, ast.USub) else found
            case ast.BinOp(left, op, right):
                return ARITHMETIC[type(op)](value(left), value(right))
            case ast.IfExp(test, chosen, other):
                holds = value(test)
                return np.where(np.isnan(holds), math.nan, np.where(holds == 1, value(chosen), value(other)))
            case ast.Call(ast.Name(name), [argument]):
                return UNARY_FUNCTIONS[name](value(argument))
            case ast.Call(ast.Name(name), arguments):
                return reduce(VARIADIC_FUNCTIONS[name], map(value, arguments))
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test]):
                return (present(self.frame, name) == isinstance(test, ast.IsNot)).astype(float)
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as test], [ast.List() | ast.Tuple() | ast.Set() as items]
            ):
                found = self._among(left, items.elts)
                return found if isinstance(test, ast.In) else 1 - found
            case ast.Compare(left, ops, others):
                links = zip(ops, (left, *others), others, strict=False)
                return _three_valued([self._compare(COMPARISONS[type(op)], a, b) for op, a, b in links], 0.0)
        raise AssertionError(f"{ast.dump(node)} passed the type check")

    def _among(self, left: ast.expr, items: list[ast.expr]) -> Any:
        """Evaluates `in`. A text field and a list of literals take one pass, however long the list is."""
        literals = [item.value for item in items if isinstance(item, ast.Constant)]
        if not (isinstance(left, ast.Name) and self.is_text(left) and len(literals) == len(items)):
            matches = [self._compare(operator.eq, left, item) for item in items]
            return _three_valued([np.float64(0), *matches], 1.0)
        spelling: Spelling = "version" if left.id == self.version else "text"
        wanted = {spell(literal, spelling) for literal in literals}
        codes, values = text(self.frame, left.id)
        found = np.array([value in wanted for value in values], float)
        if left.id in self.unknown_if_absent and "" not in wanted:
            found[[not value for value in values]] = math.nan
        return found[codes]

    def _compare(self, test: Callable[..., Any], left: ast.expr, right: ast.expr) -> Any:
        if self.is_text(left):
            return self._compare_text(test, left, right)
        a, b = self._value(left), self._value(right)
        return np.where(np.isnan(a) | np.isnan(b), math.nan, test(a, b))

    def _compare_text(self, test: Callable[..., Any], left: ast.expr, right: ast.expr) -> Any:
        fields = [ast.unparse(side) for side in (left, right) if not isinstance(side, ast.Constant)]
        spelling: Spelling = "version" if fields == [self.version] else "text"

        def side(node: Any) -> tuple[Any, Any]:
            """Its distinct values, and each row's index into them."""
            if isinstance(node, ast.Constant):
                return np.array([spell(node.value, spelling)], object), 0
            codes, values = text(self.frame, node.id) if spelling == "version" else self.text(node)
            return np.array(values, object), codes

        (a, a_codes), (b, b_codes) = side(left), side(right)
        if len(fields) < 2:  # each distinct value is compared once
            found = test(a, b).astype(float)
            literal, values = (a[0], b) if isinstance(left, ast.Constant) else (b[0], a)
            names = (node.id for one in (left, right) for node in ast.walk(one) if isinstance(node, ast.Name))
            if literal and any(name in self.unknown_if_absent for name in names):
                found[values == ""] = math.nan
            return found[a_codes + b_codes]
        absent = (a == "")[a_codes] | (b == "")[b_codes]
        return np.where(absent, math.nan, test(a[a_codes], b[b_codes]))


def _binned(values: Floats, edges: list[float]) -> Text:
    """Names the range that each number lies in, which includes its lower edge. NaN gives absent text."""
    shown = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    names = [f"below {shown[0]}", *(f"{a} to {b}" for a, b in pairwise(shown)), f"{shown[-1]} and up", ""]
    return Text(np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right")), names)


def _three_valued(operands: list[Any], decisive: float) -> Any:
    """Three-valued `or` (one 1 is decisive) or `and` (one 0 is)."""
    if len(operands) == 1:
        return operands[0]
    settled = reduce(np.logical_or, (operand == decisive for operand in operands))
    return np.where(settled, decisive, reduce(np.maximum, operands))
