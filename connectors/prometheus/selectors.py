"""Parses and matches Prometheus series selectors, such as `requests_total{code=~"5.."}`."""

import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from json import dumps
from typing import Annotated, Any, NamedTuple

import promql_parser
from pydantic import PlainSerializer, PlainValidator

MAX_LENGTH = 10_000

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
_LABEL = "[a-zA-Z_][a-zA-Z0-9_]*"
_NAME = "[a-zA-Z_:][a-zA-Z0-9_:]*"
# A name and one pair of braces. Nothing else may reach promql-parser, which overflows the stack, and so ends
# the process, on a deeply nested expression.
_OUTLINE = re.compile(rf"""({_NAME})?\s*(\{{(?:{_STRING}|[\w\s=!~,])*\}})?""")
_OPERATORS = {"MatchOp.Equal": "=", "MatchOp.NotEqual": "!=", "MatchOp.Re": "=~", "MatchOp.NotRe": "!~"}
NUMERIC_LABELS = ("le", "quantile")
"""Labels that are compared as numbers, since Prometheus 3 stores the value `1` in them as `1.0`."""


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def matches(self, found: str) -> bool:
        if "~" in self.operator:
            return bool(re.fullmatch(self.value, found, re.DOTALL)) == (self.operator == "=~")
        return (found == self.value) == (self.operator == "=")

    def __str__(self) -> str:
        label = self.label if re.fullmatch(_LABEL, self.label) else _quoted(self.label)
        return f"{label}{self.operator}{_quoted(self.value)}"


@dataclass(frozen=True)
class Selector:
    name: str
    matchers: tuple[Matcher, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether a series of this name is selected. An absent label is an empty one."""
        return all(matcher.matches(labels.get(matcher.label, "")) for matcher in self.matchers)

    @property
    def classic(self) -> bool:
        """Whether its name was legal before Prometheus 3, which allows any text."""
        return bool(re.fullmatch(_NAME, self.name))

    def __str__(self) -> str:
        if self.classic:
            return self.name + ("{" + ",".join(map(str, self.matchers)) + "}" if self.matchers else "")
        return "{" + ",".join(map(str, [Matcher("__name__", "=", self.name), *self.matchers])) + "}"


def parse_selector(text: Any) -> Selector:
    if isinstance(text, str) and len(text) > MAX_LENGTH:
        raise ValueError(f"a series selector may hold at most {MAX_LENGTH:,} characters")
    parsed = _parse_promql(text)
    names, matchers = [parsed.name] if parsed.name else [], []
    for term in parsed.matchers.matchers:
        operator = _OPERATORS[str(term.op)]
        if (term.name, operator) == ("__name__", "="):
            names.append(term.value)
        else:
            matchers.append(_matcher(term.name, operator, term.value))
    if len(names) != 1 or not names[0] or any(matcher.label == "__name__" for matcher in matchers):
        raise ValueError(f"{text[:80]!r} must name exactly one metric")
    return Selector(names[0], tuple(matchers))


def _parse_promql(text: Any) -> promql_parser.VectorSelector:
    refusal = f"{str(text)[:80]!r} is not a series selector"
    if isinstance(text, str) and _OUTLINE.fullmatch(text.strip()):
        try:
            parsed = promql_parser.parse(re.sub(_STRING, _without_backticks, text))
        except ValueError as error:
            advice = "; double the backslash" if "escape" in str(error) else ""
            raise ValueError(f"{refusal}: {str(error)[:100]}{advice}") from None
        if isinstance(parsed, promql_parser.VectorSelector) and not parsed.matchers.or_matchers:
            return parsed
    raise ValueError(
        f'{refusal}; write a metric and its labels, as in requests_total{{code=~"5.."}}, '
        "with no rate() or sum(): guardband takes the increments and adds them itself"
    )


def _without_backticks(string: re.Match[str]) -> str:
    """Rewrite a backtick string as a quoted one. Unlike Prometheus, promql-parser reads escapes in it."""
    return _quoted(string[0][1:-1]) if string[0].startswith("`") else string[0]


def _matcher(label: str, operator: str, value: str) -> Matcher:
    if "~" in operator:
        # Scraped series are matched in Python, which would read a POSIX class as a set of its letters.
        if named := re.search(r"\[:\^?[a-z]+:\]", value):
            raise ValueError(f"{named[0]} is not supported; write the class as a range, such as 0-9")
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                re.compile(value)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{value[:60]!r} is not a supported regular expression: {error}") from None
    elif label in NUMERIC_LABELS:
        with suppress(ValueError):
            if math.isfinite(float(value)):
                same = sorted(map(re.escape, _spellings(value)))
                return Matcher(label, "=~" if operator == "=" else "!~", "|".join(same))
    return Matcher(label, operator, value)


def _spellings(value: str) -> set[str]:
    """The ways in which clients and Prometheus write this number."""
    number = float(value)
    forms = {value, repr(number), f"{number:g}", f"{number:.0f}"}
    if abs(number) >= 1e6:  # Go gives it an exponent, and the fewest digits that are exact
        forms.add(next(form for digits in range(17) if float(form := f"{number:.{digits}e}") == number))
    return {form for form in forms if float(form) == number}


def _quoted(text: str) -> str:
    return dumps(text, ensure_ascii=False)


SeriesSelector = Annotated[
    Selector, PlainValidator(parse_selector, json_schema_input_type=str), PlainSerializer(str)
]
