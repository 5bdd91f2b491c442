"""Spells each value of a field in one way, and raises `InputError` for one that the field cannot hold.

The rules themselves are in the client's package, since the client must match kills in the same way.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from guardband import canonical_values
from guardband.canonical_values import (
    BOOL_TEXT,
    BOOLS,
    MAX_VALUE,
    MISSING,
    MISSING_TEXT,
    OVERFLOW,
    Spelling,
    bool_of,
    same_value,
    without_hash,
)
from rules.core.errors import InputError

if TYPE_CHECKING:
    from rules.spec.source_schema import Schema

__all__ = ["BOOLS", "BOOL_TEXT", "MAX_VALUE", "MISSING", "MISSING_TEXT", "OVERFLOW", "Spelling", "bool_of"]
__all__ += ["same_value", "slice_value", "spell", "spell_slice", "spellings_of", "without_hash"]

P = ParamSpec("P")
T = TypeVar("T")


def _with_input_errors(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except ValueError as error:
            raise InputError(str(error)) from None

    return checked


spell = _with_input_errors(canonical_values.spell)
slice_value = _with_input_errors(canonical_values.slice_value)
spell_slice = _with_input_errors(canonical_values.spell_slice)


def spellings_of(sources: "Iterable[Schema]") -> dict[str, Spelling]:
    """The spelling of each field. Where sources declare one name differently, the first of them decides."""
    found: dict[str, Spelling] = {}
    for source in sources:
        for name, field in source.all_fields.items():
            found.setdefault(name, "version" if name == source.version else field.type)
    return found
