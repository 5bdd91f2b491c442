"""The digest of what a constraint measures. Evidence is stored under it, so it must never change.

It is built from the keys of the YAML file, and leaves out values that are at their defaults.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rules.spec.expressions import Expression
from rules.spec.settings_base import Settings
from rules.spec.source_schema import Field, Truth

_FIELD_KEYS = ("type", "range", "from")
_TRUTH_KEYS = ("sampling", "where", "otherwise", "probability")
_SPELLINGS = {"as": "as_", "from": "from_"}  # as the first release hashed them


def identity(
    constraint: Settings,
    keys: Iterable[str],
    fields: Mapping[str, Field],
    slices: Sequence[str],
    truth: Truth | None,
    reference: Settings | None = None,
) -> str:
    """Compute the digest. `keys` are the settings that define the measure, and `fields` the fields read."""
    measured = {
        "keys": _block(constraint, set(keys)),
        "fields": {name: _block(field, _FIELD_KEYS) for name, field in fields.items()},
        "slices": slices,
    } | ({"truth": _block(truth, _TRUTH_KEYS)} if truth else {})
    if reference:
        measured["reference"] = _block(reference)
    return hashlib.sha256(json.dumps(measured, sort_keys=True, default=_plain).encode()).hexdigest()[:16]


def _block(settings: Settings, only: Collection[str] | None = None) -> dict[str, Any]:
    block = {}
    for attribute, declared in type(settings).model_fields.items():
        key, value = declared.alias or attribute, getattr(settings, attribute)
        if (only is None or key in only) and value != declared.get_default(call_default_factory=True):
            block[_SPELLINGS.get(key, key)] = value
    return block


def _plain(value: Any) -> Any:
    if isinstance(value, Expression):
        return value.normal
    if isinstance(value, Settings):
        return _block(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a constraint's identity")
