"""Reading and comparing slices, which map field names to values."""

import re

from rules.spec.canonical_values import same_value

# Split at the first `=` that is not part of the field. A field may be an expression from `by`, which can
# contain `=` in quotes, or in a comparison operator that follows a space.
_PAIR = re.compile(r"""((?:'[^']*'|"[^"]*"| [=!<>]=|[^=])*+)(=?)(.*)""", re.DOTALL)


def split_pair(text: str) -> tuple[str, ...]:
    """`FIELD=VALUE` in three parts, as `str.partition` gives them."""
    found = _PAIR.match(text)
    assert found
    return found.groups()


def within(slice: dict[str, str], wider: dict[str, str]) -> bool:
    """Whether `slice` has every value that `wider` has. Every slice lies within the empty one."""
    return all(field in slice and same_value(slice[field], value) for field, value in wider.items())
