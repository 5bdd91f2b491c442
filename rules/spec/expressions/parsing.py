"""Parses an expression with Python's parser, and checks its syntax and types against the language."""

import ast
import keyword
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rules.spec.settings_base import unknown

if TYPE_CHECKING:
    from rules.spec.source_schema import Field

MAX_LENGTH = 10_000
MAX_DEPTH = 50
_TOO_DEEP = f"an expression may nest at most {MAX_DEPTH} levels deep"

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": np.abs, "log": np.log, "sqrt": np.sqrt}
VARIADIC_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
_WORDS = {"true": True, "false": False, "null": None}

# Python's other keywords, such as `lambda` and `class`, are valid field names here. They are given a prefix
# while Python's parser reads the text.
_ESCAPE = "__field_"
_FREE = sorted(set(keyword.kwlist) - {"and", "or", "not", "in", "is", "True", "False", "None"})
_STRING_OR_KEYWORD = re.compile(rf"""("(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)|\b({"|".join(_FREE)})\b""")


def parse(source: str) -> ast.expr:
    """Raises `ValueError` if the text is malformed, too long or too deeply nested."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH:,} characters")
    try:
        try:
            tree = _python_tree(source, keywords=())
        except SyntaxError:  # `if` and `else` are field names wherever they can be
            tree = _python_tree(source, keywords=("if", "else"))
    except (RecursionError, MemoryError):
        raise ValueError(_TOO_DEEP) from None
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
        raise ValueError(_TOO_DEEP)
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


def type_of(node: ast.expr, fields: "Mapping[str, Field]") -> str:
    """`number`, `bool` or `text`. Raises `ValueError` for a wrong type, or syntax outside the language."""

    def need(allowed: tuple[str, ...], *operands: ast.expr) -> None:
        for operand in operands:
            if (found := type_of(operand, fields)) not in allowed:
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
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            need(numeric, left, right)
            return "number"
        case ast.IfExp(test, chosen, other):
            need(("bool",), test)
            types = {type_of(chosen, fields), type_of(other, fields)}
            if len(types) > 1 and "text" in types:
                raise ValueError(f"`{ast.unparse(node)[:80]}` must give text on both sides or on neither")
            return types.pop() if len(types) == 1 else "number"
        case ast.Call(ast.Name("bin"), arguments, []):
            bin_edges(arguments[1] if len(arguments) == 2 else node)
            need(numeric, arguments[0])
            return "text"
        case ast.Call(ast.Name(name), arguments, []):
            if name not in UNARY_FUNCTIONS | VARIADIC_FUNCTIONS:
                raise ValueError(unknown("function", name, [*UNARY_FUNCTIONS, *VARIADIC_FUNCTIONS, "bin"]))
            if not arguments or (len(arguments) == 1) != (name in UNARY_FUNCTIONS):
                raise ValueError(
                    f"{name} takes " + ("one value" if name in UNARY_FUNCTIONS else "two values or more")
                )
            need(numeric, *arguments)
            return "number"
        case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            return "bool"
        case ast.Compare(
            left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items) | ast.Set(items)]
        ):
            need(("text",) if type_of(left, fields) == "text" else numeric, *items)
            return "bool"
        case ast.Compare(left, ops, others) if all(type(op) in COMPARISONS for op in ops):
            need(("text",) if type_of(left, fields) == "text" else numeric, *others)
            return "bool"
        case ast.Compare(_, [ast.In() | ast.NotIn()]):
            raise ValueError("`in` takes a list, as in `region in ['eu', 'us']`")
        case ast.Constant(None):
            raise ValueError("test for an absent value with `FIELD is null` or `FIELD is not null`")
    raise ValueError(f"`{ast.unparse(node)[:80]}` is not part of the expression language")


def bin_edges(node: ast.expr) -> list[float]:
    """The second argument of `bin`. Raises `ValueError` unless it is a list of rising numbers."""
    try:
        written = ast.literal_eval(node) if isinstance(node, ast.List | ast.Tuple) else []
    except (ValueError, TypeError):
        written = []
    edges = [float(edge) for edge in written if type(edge) in (int, float) and math.isfinite(edge)]
    if not edges or len(edges) < len(written) or any(a >= b for a, b in pairwise(edges)):
        raise ValueError("bin takes a value and a list of rising numbers, as in `bin(tokens, [1000, 4000])`")
    return edges


def needed_names(node: ast.AST) -> set[str]:
    """The fields that are needed whichever branch of an `and`, `or` or `if` decides the value."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.BoolOp(_, operands):
            return set.intersection(*map(needed_names, operands))
        case ast.IfExp(test, chosen, other):
            return needed_names(test) | (needed_names(chosen) & needed_names(other))
    return set().union(*map(needed_names, ast.iter_child_nodes(node)))
