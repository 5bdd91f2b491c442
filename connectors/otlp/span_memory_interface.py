"""The interface through which an OTLP source remembers spans from one request to the next.

A mark is a key in the daemon's store, which all replicas share. Its value is called its owner.
"""

from collections.abc import Callable
from typing import Protocol

from xxhash import xxh3_128_digest

Revise = Callable[[dict[bytes, bytes | None], Callable[[bytes, bytes], bytes]], object]
"""Stores each new mark's value, unless that is None. A mark that is there already gets the value that the
function makes of the mark and its stored value."""


class Marks(Protocol):
    """Durable keys, each of which belongs to the first owner that asked for it."""

    def claim(self, marks: dict[bytes, bytes]) -> set[bytes]:
        """Store each mark's owner, unless it has one already. Return the marks that have another owner."""

    def owners(self, marks: list[bytes]) -> dict[bytes, bytes]:
        """The owner of each of these marks that has one."""

    def starting_with(self, prefixes: list[bytes]) -> list[tuple[bytes, bytes]]:
        """The prefix and the owner of each mark that has one of these prefixes, which are of one length."""


def digest(value: object) -> bytes:
    return xxh3_128_digest(str(value).encode())
