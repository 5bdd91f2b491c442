import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.spec.expressions import Expression
from rules.spec.source_schema import Field

FIELDS = {"a": "number", "b": "number", "ok": "bool", "g": "text", "lambda": "number"}
FIELDS = {name: Field(type=kind) for name, kind in FIELDS.items()}
FRAME = pa.table(
    {
        "a": [1.0, 2.0, None],
        "b": [2.0, 2.0, 5.0],
        "ok": [1.0, 0.0, math.nan],
        "g": ["eu", "lambda", None],
        "lambda": [0.5, 1.0, 2.0],
    }
)
UNKNOWN = math.nan


def problems(text, *types):
    return [
        problem.message for problem in Expression(text).problems((), FIELDS, *types or ("number", "bool"))
    ]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a + b * 2", [5, 6, UNKNOWN]),
        ("a == b", [0, 1, UNKNOWN]),
        ("1 < a <= 2", [0, 1, UNKNOWN]),
        ("not ok", [0, 1, UNKNOWN]),
        ("ok or b > 4", [1, 0, 1]),
        ("ok and b < 4", [1, 0, 0]),
        ("ok and b > 4", [0, 0, UNKNOWN]),
        ("ok == true", [1, 0, UNKNOWN]),
        ("g in ['eu', 'us']", [1, 0, 0]),
        ("g != 'lambda'", [1, 0, 1]),
        ("a not in (2, 3)", [1, 0, UNKNOWN]),
        ("a is null", [0, 0, 1]),
        ("g is not None", [1, 1, 0]),
        ("max(a, b, 3) - abs(-lambda)", [2.5, 2, UNKNOWN]),
        ("log(a - 2)", [UNKNOWN, -math.inf, UNKNOWN]),
        ("9 ** 9 ** 9 ** 9 > b", [1, 1, 1]),
        ("'x' == 'x'", [1, 1, 1]),
        ("'x' in ['y']", [0, 0, 0]),
        ("3", [3, 3, 3]),
        ("sqrt(2 - a * a) * 3", [3, UNKNOWN, UNKNOWN]),
        ("b if ok else 7", [2, 7, UNKNOWN]),
        ("a if b < 5 else 0", [1, 2, 0]),
        ("(g if ok else 'us') in ['eu', 'x']", [1, 0, 0]),
        ("'2 and up' == bin(a, [-1, 2])", [0, 1, 0]),
    ],
)
def test_an_unknown_spreads_unless_the_rest_settles_it(text, values):
    assert not problems(text)
    np.testing.assert_array_equal(Expression(text).evaluate(FRAME), values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("aa > 1", "unknown field 'aa'"),
        ("g > 1", "where text is needed"),
        ("a and ok", "where bool is needed"),
        ("g + 1", "where number is needed"),
        ("g", "gives text"),
        ("abz(a)", "did you mean 'abs'"),
        ("__import__('os')", "unknown function"),
        ("g.upper()", "not part of"),
        ("g[0]", "not part of"),
        ("min(a)", "two values"),
        ("g in 'eu'", "takes a list"),
        ("a == null", "is null"),
        ("a if b else 1", "where bool is needed"),
        ("a if ok else g", "on both sides"),
        ("bin(a, [2, 1]) == ''", "rising numbers"),
        ("bin(a, [b]) == ''", "rising numbers"),
        ("bin(a) == ''", "rising numbers"),
        ("bin(g, [1]) == ''", "where number is needed"),
    ],
)
def test_a_mistake_is_named(text, cause):
    assert cause in problems(text)[0]


@pytest.mark.parametrize(
    "text", ["a = 1", "", "(" * 500 + "a" + ")" * 500, "-" * 5000 + "a", "a+" * 9000, "\0", "9" * 5000]
)
def test_bad_grammar_and_excess_are_refused(text):
    with pytest.raises(ValueError, match="expression"):
        Expression(text)


def test_spelling_does_not_change_what_is_measured():
    assert (
        Expression("(a>=5)and g=='x'")
        == Expression('a >= 5 and g == "x"')
        != Expression("a > 5 and g == 'x'")
    )


def test_if_and_else_are_still_field_names():
    assert Expression("if > else").names == {"if", "else"}


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("bin(a, [1.5, 2])", ["below 1.5", "2 and up", None]),
        ("bin(b, [2, 4, 1e4])", ["2 to 4", "2 to 4", "4 to 10000"]),
        ("g if ok else 'other'", ["eu", "other", None]),
    ],
)
def test_text_can_be_computed(text, column):
    assert not problems(text, "text")
    assert Expression(text).column(FRAME).to_pylist() == column


def joined(parts, signs):
    return st.tuples(parts, st.sampled_from(signs), parts).map(lambda words: "({} {} {})".format(*words))


SUMS = st.recursive(st.sampled_from(["a", "b", "2", "0.5"]), lambda inner: joined(inner, "+-*"), max_leaves=5)
TESTS = st.recursive(
    joined(SUMS, ["<", "<=", "==", "!=", ">"]),
    lambda inner: joined(inner, ["and", "or"]) | inner.map("(not {})".format),
    max_leaves=4,
)


@given(SUMS | TESTS, st.integers(-5, 5), st.integers(-5, 5))
def test_known_values_give_what_python_gives(text, a, b):
    frame = pa.table({"a": [float(a)], "b": [float(b)]})
    assert Expression(text).evaluate(frame)[0] == eval(text, {"a": a, "b": b})
