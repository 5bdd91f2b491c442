"""Fills placeholders such as `{{ slice.model }}` into parsed JSON, so that no value can change its shape."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from rules.spec.settings_base import unknown

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_FILTERS: dict[str, Callable[[Any], Any]] = {
    "": lambda value: value,
    "json": lambda value: orjson.dumps(value).decode(),
    "base64": lambda value: base64.b64encode(orjson.dumps(value)).decode(),
}
_FIGURES = ("since", "n", "estimate", "lower", "upper")
# Each placeholder name, with its allowed keys. None means that the keys depend on the configuration.
_NAMES: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(("notice", "type", "id", "key", "timestamp", "severity", "summary", "text"), ()),
    **dict.fromkeys(("constraint", "source", "estimate", "since", "until", "examples", "actions"), ()),
    **dict.fromkeys(("count", "incidents", "url", "runbook", "cause", "switch", "who", "reason"), ()),
    **dict.fromkeys(("sequence", "enforced", "causes", "events_url", "description"), ()),
    "proof": _FIGURES,
    "limit": ("at_least", "at_most"),
    "slice": None,
    "labels": None,
    "multipliers": None,
}


def placeholders(template: Any) -> Iterator[tuple[str, str]]:
    """Each placeholder's name and key, as in `("slice", "model")`. Raises `ValueError` on a wrong one."""
    if isinstance(template, str):
        yield from (_parse(text)[:2] for text in PLACEHOLDER.findall(template))
    elif isinstance(template, dict | list):
        for inner in template.values() if isinstance(template, dict) else template:
            yield from placeholders(inner)


def checked(template: Any) -> Any:
    """A validator that refuses a template with a wrong placeholder."""
    list(placeholders(template))
    return template


def fill(template: Any, values: dict[str, Any]) -> Any:
    """Fill in the placeholders throughout a JSON template.

    A string that consists of one placeholder is replaced by the value itself, which keeps its type. A missing
    value is null there, and empty within longer text.
    """
    if isinstance(template, dict):
        return {name: fill(inner, values) for name, inner in template.items()}
    if isinstance(template, list):
        return [fill(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return _value(whole[1], values)
    return fill_text(template, values)


def fill_text(template: str, values: dict[str, Any], encode: Callable[[str], str] = str) -> str:
    """Each value is written as text, and passed through `encode`."""
    return PLACEHOLDER.sub(lambda match: encode(_text(_value(match[1], values))), template)


def _parse(text: str) -> tuple[str, str, str]:
    path, _, filter_name = (part.strip() for part in text.partition("|"))
    name, _, key = path.partition(".")
    if name not in _NAMES:
        raise ValueError(unknown("placeholder", name, _NAMES))
    if key and (keys := _NAMES[name]) is not None and key not in keys:
        raise ValueError(unknown("placeholder", path, [name, *(f"{name}.{one}" for one in keys)]))
    if filter_name not in _FILTERS:
        raise ValueError(unknown("filter", filter_name, filter(None, _FILTERS)))
    return name, key, filter_name


def _value(text: str, values: dict[str, Any]) -> Any:
    name, key, filter_name = _parse(text)
    value = values if name == "notice" else values.get(name)
    return _FILTERS[filter_name]((value or {}).get(key) if key else value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()
