"""Removes secrets from text before it reaches a log, a page or the store.

Servers and drivers often echo credentials in their error messages, so all such text goes through `redact`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from pydantic import BaseModel, SecretStr

MASK = "***"
MIN_DISTINCTIVE = 6
"""A shorter string is likely to match ordinary words, so it is hidden only where it is known to be secret."""


def redact(text: str, secrets: Iterable[str | None] | Mapping[str, str]) -> str:
    """Replace each secret with `MASK`, or with its value if `secrets` is a mapping.

    The longest goes first, so that a secret which contains another is hidden whole.
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, secrets[secret] if isinstance(secrets, Mapping) else MASK)
    return text


def secrets_in(settings: object) -> Iterator[str]:
    """The value of every `SecretStr` in these settings, at any depth."""
    if isinstance(settings, SecretStr):
        yield settings.get_secret_value()
    elif isinstance(settings, BaseModel):
        yield from secrets_in(vars(settings))
    elif isinstance(settings, dict | tuple | list):
        for inner in settings.values() if isinstance(settings, dict) else settings:
            yield from secrets_in(inner)


def with_parts(secrets: Iterable[str]) -> set[str]:
    """The secrets, and the parts of a URL or a header that may be echoed alone. Short ones are left out."""
    parts = (part for secret in secrets for part in (secret, *re.split(r"[/?&=:@\s]", secret)))
    return {part for part in parts if len(part) >= MIN_DISTINCTIVE}
