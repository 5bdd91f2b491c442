"""The interface through which an OTLP source remembers spans from one request to the next.

A "mark" is a key in the daemon's store, which all replicas share. Its "owner" is the value stored under that
key. The value can be any bytes, such as the hash of the first span that had a response id.
"""

from collections.abc import Callable
from typing import Protocol

from xxhash import xxh3_128_digest

Revise = Callable[[dict[bytes, bytes | None], Callable[[bytes, bytes], bytes]], object]
"""A function `revise(marks, merge)` that inserts or updates stored keys.

`marks` maps each key to the value to insert if the key is new, or to None to insert nothing. A key that
already exists is set to `merge(key, stored_value)` instead.
"""


class Marks(Protocol):
    """A durable key-value store in which the first value written to a key is kept."""

    def claim(self, marks: dict[bytes, bytes]) -> set[bytes]:
        """Insert the keys that do not exist yet. Return the keys that already hold a different value."""

    def owners(self, marks: list[bytes]) -> dict[bytes, bytes]:
        """Return the stored value of each of these keys that exists."""

    def starting_with(self, prefixes: list[bytes]) -> list[tuple[bytes, bytes]]:
        """Return (prefix, value) for each stored key with one of these prefixes.

        All the prefixes must have the same length.
        """


def digest(value: object) -> bytes:
    return xxh3_128_digest(str(value).encode())
