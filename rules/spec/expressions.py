"""A small Python-like language over a source's fields. It is parsed and walked, and never executed.

Numbers and bools are float arrays in which NaN means unknown. An unknown spreads through arithmetic and
comparisons; `and` and `or` give an answer wherever the known side settles it. Against a literal, absent text
is ""; against another field it is unknown. Text is compared in the spelling that `spell` gives it.
"""

import ast
import keyword
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic_core import core_schema

from rules.core.frame import Floats, Frame, Mask, Text, numbers, present, text
from rules.spec.bins import binned, read_edges
from rules.spec.canonical_values import Spelling, spell
from rules.spec.settings import KeyPath, Problem, undeclared, unknown

if TYPE_CHECKING:
    from rules.spec.schema import Field

MAX_LENGTH = 10_000
MAX_DEPTH = 50

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": np.abs, "log": np.log, "sqrt": np.sqrt}
_VARIADIC_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
_WORDS = {"true": True, "false": False, "null": None}

# Python's other keywords, such as `lambda` and `class`, are valid field names here. They are given a prefix
# while Python's parser reads the text.
_ESCAPE = "__field_"
_FREE = sorted(set(keyword.kwlist) - {"and", "or", "not", "in", "is", "True", "False", "None"})
_STRING_OR_KEYWORD = re.compile(rf"""("(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)|\b({"|".join(_FREE)})\b""")


class Expression:
    """A parsed expression. Creating one checks its grammar, and `problems` its names and types."""

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        self._tree = _parse(self.source)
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
        """The same text for any spacing, quoting or spare brackets."""
        return ast.unparse(self._tree)

    @property
    def field(self) -> str | None:
        """The field's name, if the expression is nothing else."""
        return self._tree.id if isinstance(self._tree, ast.Name) else None

    @property
    def optional_names(self) -> frozenset[str]:
        """The fields without which it can still have a value, as both in `harmful and severity > 3`."""
        return self.names - _needed(self._tree)

    def type(self, fields: "Mapping[str, Field]") -> str:
        return _type(self._tree, fields)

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

        `version` names the field in which a literal `'1.0'` does not match `1`. In the fields
        `unknown_if_absent`, absent text is unknown against literals too, unless one of them is `''`.
        """
        with np.errstate(all="ignore"):
            values = _value(self._tree, frame, version, unknown_if_absent)
            return np.broadcast_to(np.asarray(values, float), len(frame))

    def rests_on_absent(self, frame: Frame, version: str | None, fields: Collection[str]) -> Mask:
        """The rows that have a value only because absent text in one of these fields is taken to be ""."""
        if not any(frame[name].null_count for name in self.names.intersection(fields)):
            return np.zeros(len(frame), bool)
        resting: Mask = np.isnan(self.evaluate(frame, version, fields))
        return resting & ~np.isnan(self.evaluate(frame, version))

    def column(self, frame: Frame, version: str | None = None) -> Any:
        """Each row's value, as a frame holds a field of the expression's type."""
        if not _is_text(self._tree, frame):
            return self.evaluate(frame, version) + 0.0
        with np.errstate(all="ignore"):
            codes, values = _text(self._tree, frame, version, ())
        return pa.array([value or None for value in values], pa.string()).take(codes)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            cls,
            core_schema.str_schema(coerce_numbers_to_str=True),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda parsed: parsed.normal),
        )


def _parse(source: str) -> ast.expr:
    if len(source) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH:,} characters")
    try:
        try:
            tree = _python_tree(source, keywords=())
        except SyntaxError:  # `if` and `else` are field names wherever they can be
            tree = _python_tree(source, keywords=("if", "else"))
    except (RecursionError, MemoryError):
        raise ValueError(f"an expression may nest at most {MAX_DEPTH} levels deep") from None
    except (SyntaxError, ValueError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(
            f"cannot read the expression {source[:80]!r}: {cause}. It may use comparisons (==, <=, in), "
            "and, or, not, `a if c else b`, arithmetic, abs, min, max, log, sqrt and bin"
        ) from None
    normalized: ast.expr = _normalize(tree, 0)
    return normalized


def _python_tree(source: str, keywords: tuple[str, ...]) -> ast.expr:
    def escape(found: re.Match[str]) -> str:
        return found[0] if found[1] or found[2] in keywords else _ESCAPE + found[2]

    with warnings.catch_warnings(action="ignore"):
        return ast.parse(_STRING_OR_KEYWORD.sub(escape, source.replace("\n", " ")), mode="eval").body


def _normalize(node: Any, depth: int) -> Any:
    """Restore escaped names, read `true`, `false` and `null`, and refuse deep nesting."""
    if depth > MAX_DEPTH:
        raise ValueError(f"an expression may nest at most {MAX_DEPTH} levels deep")
    if isinstance(node, ast.Name):
        name = unicodedata.normalize("NFC", node.id.removeprefix(_ESCAPE))
        return ast.Constant(_WORDS[name]) if name in _WORDS else ast.Name(name)
    if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value.bit_length() > 1000:
        raise ValueError("a number in the expression is too large")
    for key, child in ast.iter_fields(node):
        if isinstance(child, list):
            setattr(node, key, [_normalize(c, depth + 1) if isinstance(c, ast.AST) else c for c in child])
        elif isinstance(child, ast.AST):
            setattr(node, key, _normalize(child, depth + 1))
    return node


def _type(node: ast.expr, fields: "Mapping[str, Field]") -> str:
    def need(allowed: tuple[str, ...], *operands: ast.expr) -> None:
        for operand in operands:
            if (found := _type(operand, fields)) not in allowed:
                raise ValueError(f"`{ast.unparse(operand)}` is {found}, where {allowed[0]} is needed")

    numeric = ("number", "bool")
    match node:
        case ast.Name(name):
            return fields[name].type
        case ast.Constant(bool()):
            return "bool"
        case ast.Constant(int() | float()):
            return "number"
        case ast.Constant(str()):
            return "text"
        case ast.BoolOp(_, operands):
            need(("bool",), *operands)
            return "bool"
        case ast.UnaryOp(ast.Not(), operand):
            need(("bool",), operand)
            return "bool"
        case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
            need(numeric, operand)
            return "number"
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            need(numeric, left, right)
            return "number"
        case ast.IfExp(test, chosen, other):
            need(("bool",), test)
            types = {_type(chosen, fields), _type(other, fields)}
            if len(types) > 1 and "text" in types:
                raise ValueError(f"`{ast.unparse(node)[:80]}` must give text on both sides or on neither")
            return types.pop() if len(types) == 1 else "number"
        case ast.Call(ast.Name("bin"), arguments, []):
            read_edges(arguments[1] if len(arguments) == 2 else node)
            need(numeric, arguments[0])
            return "text"
        case ast.Call(ast.Name(name), arguments, []):
            if name not in _UNARY_FUNCTIONS | _VARIADIC_FUNCTIONS:
                raise ValueError(unknown("function", name, [*_UNARY_FUNCTIONS, *_VARIADIC_FUNCTIONS, "bin"]))
            if not arguments or (len(arguments) == 1) != (name in _UNARY_FUNCTIONS):
                raise ValueError(
                    f"{name} takes " + ("one value" if name in _UNARY_FUNCTIONS else "two values or more")
                )
            need(numeric, *arguments)
            return "number"
        case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            return "bool"
        case ast.Compare(
            left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items) | ast.Set(items)]
        ):
            need(("text",) if _type(left, fields) == "text" else numeric, *items)
            return "bool"
        case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
            need(("text",) if _type(left, fields) == "text" else numeric, *others)
            return "bool"
        case ast.Compare(_, [ast.In() | ast.NotIn()]):
            raise ValueError("`in` takes a list, as in `region in ['eu', 'us']`")
        case ast.Constant(None):
            raise ValueError("test for an absent value with `FIELD is null` or `FIELD is not null`")
    raise ValueError(f"`{ast.unparse(node)[:80]}` is not part of the expression language")


def _value(node: ast.expr, frame: Frame, version: str | None, unknown_if_absent: Collection[str]) -> Any:
    def value(node: ast.expr) -> Any:
        return _value(node, frame, version, unknown_if_absent)

    def compare(test: Callable[..., Any], left: ast.expr, right: ast.expr) -> Any:
        if _is_text(left, frame):
            return _compare_text(test, left, right, frame, version, unknown_if_absent)
        a, b = value(left), value(right)
        return np.where(np.isnan(a) | np.isnan(b), math.nan, test(a, b))

    match node:
        case ast.Name(name):
            return numbers(frame, name)
        case ast.Constant(int(number) | float(number)):
            return np.float64(number)
        case ast.BoolOp(op, operands):
            return _three_valued([value(operand) for operand in operands], float(isinstance(op, ast.Or)))
        case ast.UnaryOp(op, operand):
            found = value(operand)
            return 1 - found if isinstance(op, ast.Not) else -found if isinstance(op, ast.USub) else found
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](value(left), value(right))
        case ast.IfExp(test, chosen, other):
            holds = value(test)
            return np.where(np.isnan(holds), math.nan, np.where(holds == 1, value(chosen), value(other)))
        case ast.Call(ast.Name(name), arguments):
            operands = [value(argument) for argument in arguments]
            return (
                _UNARY_FUNCTIONS[name](*operands)
                if name in _UNARY_FUNCTIONS
                else reduce(_VARIADIC_FUNCTIONS[name], operands)
            )
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test]):
            return (present(frame, name) == isinstance(test, ast.IsNot)).astype(float)
        case ast.Compare(
            left, [ast.In() | ast.NotIn() as test], [ast.List(xs) | ast.Tuple(xs) | ast.Set(xs)]
        ):
            literals = [item.value for item in xs if isinstance(item, ast.Constant)]
            if isinstance(left, ast.Name) and _is_text(left, frame) and len(literals) == len(xs):
                found = _among_text(frame, left.id, literals, version, unknown_if_absent)
            else:
                found = _three_valued(
                    [np.float64(0), *(compare(operator.eq, left, item) for item in xs)], 1.0
                )
            return found if isinstance(test, ast.In) else 1 - found
        case ast.Compare(left, ops, others):
            links = zip(ops, (left, *others), others, strict=False)
            return _three_valued([compare(_COMPARISONS[type(op)], a, b) for op, a, b in links], 0.0)
    raise AssertionError(f"{ast.dump(node)} passed the type check")


def _needed(node: ast.AST) -> set[str]:
    """The names that no branch of `and`, `or` or `if` does without."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.BoolOp(_, operands):
            return set.intersection(*map(_needed, operands))
        case ast.IfExp(test, chosen, other):
            return _needed(test) | (_needed(chosen) & _needed(other))
    return set().union(*map(_needed, ast.iter_child_nodes(node)))


def _is_text(node: ast.expr, frame: Frame) -> bool:
    match node:
        case ast.Name(name):
            return bool(frame[name].type == "string")
        case ast.IfExp(body=chosen):
            return _is_text(chosen, frame)
        case ast.Constant(str()) | ast.Call(ast.Name("bin")):
            return True
    return False


def _text(node: ast.expr, frame: Frame, version: str | None, unknown_if_absent: Collection[str]) -> Text:
    """Text that is unknown is absent. A value may be listed twice."""

    def value(node: ast.expr) -> Floats:
        return np.broadcast_to(_value(node, frame, version, unknown_if_absent), len(frame))

    match node:
        case ast.Name(name):
            codes, values = text(frame, name)
            # A frame already holds each field in its own spelling, so only a version needs another.
            return Text(codes, [spell(one, "text") for one in values] if name == version else values)
        case ast.Constant(literal):
            return Text(np.zeros(len(frame), np.int64), [spell(literal, "text")])
        case ast.Call(args=[number, edges]):
            return binned(value(number), read_edges(edges))
        case ast.IfExp(test, chosen, other):
            holds = value(test)
            (a, b) = (_text(x, frame, version, unknown_if_absent) for x in (chosen, other))
            codes = np.where(holds == 1, a.codes, len(a.values) + b.codes)
            values = [*a.values, *b.values, ""]
            return Text(np.where(np.isnan(holds), len(values) - 1, codes), values)
    raise AssertionError(f"{ast.dump(node)} passed the type check")


def _among_text(
    frame: Frame, name: str, literals: list[Any], version: str | None, unknown_if_absent: Collection[str]
) -> Any:
    """Whether a field is among the literals, in one pass over the rows however long the list is."""
    spelling: Spelling = "version" if name == version else "text"
    wanted = {spell(literal, spelling) for literal in literals}
    codes, values = text(frame, name)
    found = np.array([value in wanted for value in values], float)
    if name in unknown_if_absent and "" not in wanted:
        found[[not value for value in values]] = math.nan
    return found[codes]


def _compare_text(
    test: Callable[..., Any],
    left: ast.expr,
    right: ast.expr,
    frame: Frame,
    version: str | None,
    unknown_if_absent: Collection[str],
) -> Any:
    fields = [ast.unparse(side) for side in (left, right) if not isinstance(side, ast.Constant)]
    spelling: Spelling = "version" if fields == [version] else "text"

    def side(node: Any) -> tuple[Any, Any]:
        """Its distinct values, and each row's index into them."""
        if isinstance(node, ast.Constant):
            return np.array([spell(node.value, spelling)], object), 0
        codes, values = (
            text(frame, node.id) if spelling == "version" else _text(node, frame, version, unknown_if_absent)
        )
        return np.array(values, object), codes

    (a, a_codes), (b, b_codes) = side(left), side(right)
    if len(fields) < 2:  # each distinct value is compared once
        found = test(a, b).astype(float)
        literal, values = (a[0], b) if isinstance(left, ast.Constant) else (b[0], a)
        names = (node.id for one in (left, right) for node in ast.walk(one) if isinstance(node, ast.Name))
        if literal and any(name in unknown_if_absent for name in names):
            found[values == ""] = math.nan
        return found[a_codes + b_codes]
    absent = (a == "")[a_codes] | (b == "")[b_codes]
    return np.where(absent, math.nan, test(a[a_codes], b[b_codes]))


def _three_valued(operands: list[Any], decisive: float) -> Any:
    """Three-valued `or` (one 1 is decisive) or `and` (one 0 is)."""
    if len(operands) == 1:
        return operands[0]
    settled = reduce(np.logical_or, (operand == decisive for operand in operands))
    return np.where(settled, decisive, reduce(np.maximum, operands))
