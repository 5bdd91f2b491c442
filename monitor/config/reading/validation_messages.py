"""Turns pydantic's validation errors into problems that a person can act on."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from monitor.config.reading.yaml_document import MAX_MISTAKES, Document
from rules.spec.key_descriptions import key_descriptions
from rules.spec.settings_base import KeyPath, Problem, nearest, unknown

M = TypeVar("M", bound=BaseModel)

_MESSAGES = {
    "string_pattern_mismatch": "use only the letters A to Z, digits, `_`, `.` and `-`",
    "string_too_long": "this may have at most {max_length} characters",
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length}",
    "greater_than": "this must be above {gt:,}",
    "greater_than_equal": "this must be at least {ge:,}",
    "less_than": "this must be below {lt:,}",
    "less_than_equal": "this must be at most {le:,}",
}
# What was expected, by the first word of the error's type.
_EXPECTED = {
    "model": "keys with values",
    "dict": "keys with values",
    "list": "a list, as in [a, b] or with `- ` before each item",
    "tuple": "a list, as in [a, b] or with `- ` before each item",
    "bool": "true or false",
    "int": "a whole number, in digits",
    "float": "a number",
    "string": "text; put it in quotes",
}


def validate(model: type[M], data: Any) -> tuple[M | None, list[Problem]]:
    """The model, and every problem with the data.

    If the data is valid without its bad keys, that partial model is returned, so that the names it refers to
    can still be checked.
    """
    try:
        return model.model_validate(data), []
    except ValidationError as failure:
        errors = failure.errors(include_url=False)[:MAX_MISTAKES]
    located = [(_keys(data, error["loc"]), error) for error in errors]
    problems: dict[tuple[KeyPath, str | int], Problem] = {}
    for keys, error in _root_causes(model, located):
        # Each member of a union reports an error for the same value. Keep only the first.
        about = error["loc"][-1] if error["type"] == "missing" else ""
        problems.setdefault((keys, about), Problem(keys, _message(model, error)))
    try:
        return model.model_validate(_without_bad_keys(data, located)), list(problems.values())
    except ValidationError:
        return None, list(problems.values())


def validate_or_raise(model: type[M], data: Any, document: Document) -> M:
    """Validate a document's data. On a mistake, raise a `ConfigError` with all of the document's errors."""
    parsed, problems = validate(model, data)
    for problem in problems:
        document.report(problem)
    if problems:
        document.raise_errors()
    assert parsed is not None
    return parsed


def _without_bad_keys(data: Any, located: list[tuple[KeyPath, ErrorDetails]]) -> Any:
    """A copy without the block's own keys that hold an error, and without unknown keys at any depth."""
    rest = copy.deepcopy(data)
    for keys, error in located:
        if keys and (len(keys) == 1 or error["type"] == "extra_forbidden"):
            parent: Any = rest
            for key in keys[:-1]:
                parent = parent[int(key)] if isinstance(parent, list) else parent.get(key, {})
            parent.pop(keys[-1], None)
    return rest


def invalid_keys(model: type[BaseModel], problems: list[Problem]) -> set[str]:
    """A block's own keys that hold a mistake, or that a mistyped key was meant to be."""
    names = _fields([model])
    return {meant for one in problems if one.path and (meant := nearest(str(one.path[0]), names))}


def _root_causes(
    model: type[BaseModel], located: list[tuple[KeyPath, ErrorDetails]]
) -> Iterator[tuple[KeyPath, ErrorDetails]]:
    """Drop the errors that are only consequences of another error.

    A required key is not reported as missing if it was mistyped or misplaced, and a list is not reported as
    too short if that is because its items are invalid.
    """
    unknown_keys = [error["loc"] for _, error in located if error["type"] == "extra_forbidden"]
    meant = [
        (*unknown_key[:-1], *block)
        for unknown_key in unknown_keys
        if (block := _intended_keys(model, unknown_key))
    ]
    for keys, error in located:
        location, length = error["loc"], len(error["loc"])
        absent = error["type"] == "missing" or (error["input"] is None and location not in unknown_keys)
        if absent and any(location == other[:length] for other in meant):
            continue
        if error["type"] == "too_short" and error["input"]:
            continue
        yield keys, error


def _intended_keys(model: type[BaseModel], unknown_key: KeyPath) -> tuple[str, ...]:
    """What an unknown key was probably meant to be: `(similar_key,)`, `(sibling_block, key)` or `()`."""
    key, fields = str(unknown_key[-1]), _fields(_models_at(model, unknown_key[:-1]))
    if similar := nearest(key, fields):
        return (similar,)
    blocks = (name for name, field in fields.items() if key in _fields(list(_models_in(field.annotation))))
    return next(((block, key) for block in blocks), ())


def _keys(data: Any, location: KeyPath) -> KeyPath:
    """The part of an error's location that is in the file, without the names of union members."""
    keys = []
    for key in location:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and key in range(len(data))):
            keys.append(key)
            data = data[key]  # type: ignore[index]
    return tuple(keys)


def _message(model: type[BaseModel], error: ErrorDetails) -> str:
    kind, location, given = error["type"], error["loc"], error["input"]
    last, parents = location[-1] if location else "", _models_at(model, location[:-1])
    if kind == "extra_forbidden":
        if len(meant := _intended_keys(model, location)) == 2:
            return f"`{last}` belongs under `{meant[0]}`; indent it there"
        return unknown("key", str(last), _fields(parents))
    if kind == "missing":
        if not isinstance(last, str):
            return "the list is too short"
        about = {key: text for one in parents for key, text in key_descriptions(one).items()}
        return f"`{last}` is required. {about.get(last, '')}".rstrip()
    if given is None:
        return "a value is missing"
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return unknown("value", str(given)[:60], choices)
    if kind in _MESSAGES:
        return _MESSAGES[kind].format(**error["ctx"])
    if kind == "string_type" and isinstance(given, list | dict):
        return f"expected one value, not {'a list' if isinstance(given, list) else 'keys with values'}"
    if kind == "model_type":
        return f"expected keys with values; the keys are {', '.join(_fields(_models_at(model, location)))}"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"expected {expected}" + ", not a list" * isinstance(given, list)
    return plain_message(error)


def plain_message(error: ErrorDetails) -> str:
    """pydantic's own message, without the words that only a Python programmer would understand."""
    return error["msg"].removeprefix("Value error, ").replace("Input should", "this should")


def _fields(models: list[type[BaseModel]]) -> dict[str, Any]:
    return {field.alias or name: field for model in models for name, field in model.model_fields.items()}


def _models_at(model: type[BaseModel], location: KeyPath) -> list[type[BaseModel]]:
    """The models that the value at `location` may have. Names and list indexes in it are skipped."""
    models = [model]
    for key in location:
        field = _fields(models).get(str(key))
        models = (field and list(_models_in(field.annotation))) or models
    return models


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
