"""Prometheus series selectors, such as `requests_total{code=~"5.."}`."""

import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from json import dumps
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator

MAX_LENGTH = 10_000

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)"""
_LABEL = "[a-zA-Z_][a-zA-Z0-9_]*"
_NAME = "[a-zA-Z_:][a-zA-Z0-9_:]*"
_SELECTOR = re.compile(rf"({_NAME})?\s*(?:\{{(.*)\}})?", re.DOTALL)
_TERM = re.compile(rf"\s*({_LABEL}|{_STRING})\s*(?:(=~|!~|!=|=)\s*({_STRING})\s*)?(?:,|\Z)")
_ESCAPES = {"\\": "\\", '"': '"', "'": "'", "n": "\n", "t": "\t", "r": "\r"}
NUMERIC_LABELS = ("le", "quantile")
"""Prometheus 3 stores their `1` as `1.0`, so they are compared as numbers."""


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
    whole = _SELECTOR.fullmatch(text.strip()) if isinstance(text, str) else None
    mistake = ValueError(
        f"{str(text)[:80]!r} is no series selector; write a metric and its labels, as in requests_total"
        '{code=~"5.."}, with no rate() or sum(): guardband takes the increments and adds them itself'
    )
    if not whole:
        raise mistake
    names, matchers = [whole[1]] if whole[1] else [], []
    terms, at = (whole[2] or "").strip(), 0
    while at < len(terms):
        if not (term := _TERM.match(terms, at)):
            raise mistake
        at, label = term.end(), _unquoted(term[1])
        if term[2] is None and label == term[1]:
            raise mistake
        if term[2] is None or (label, term[2]) == ("__name__", "="):
            names.append(_unquoted(term[3] or term[1]))
        else:
            matchers.append(_matcher(label, term[2], _unquoted(term[3])))
    if len(names) != 1 or not names[0] or any(matcher.label == "__name__" for matcher in matchers):
        raise ValueError(f"{text[:80]!r} must name exactly one metric")
    return Selector(names[0], tuple(matchers))


def _matcher(label: str, operator: str, value: str) -> Matcher:
    if "~" in operator:
        # Python would read such a class as a set of its letters, and quietly match other series.
        if named := re.search(r"\[:\^?[a-z]+:\]", value):
            raise ValueError(f"{named[0]} is not supported; write the class as a range, such as 0-9")
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                re.compile(value)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{value[:60]!r} is no regular expression: {error}") from None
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


def _unquoted(word: str) -> str:
    def unescaped(escape: re.Match[str]) -> str:
        if escape[1] not in _ESCAPES:
            raise ValueError(f"{escape[0]} is no escape in a selector; double the backslash")
        return _ESCAPES[escape[1]]

    if word[0] == "`":
        return word[1:-1]
    return re.sub(r"\\(.)", unescaped, word[1:-1]) if word[0] in "\"'" else word


def _quoted(text: str) -> str:
    return dumps(text, ensure_ascii=False)


SeriesSelector = Annotated[
    Selector, PlainValidator(parse_selector, json_schema_input_type=str), PlainSerializer(str)
]
