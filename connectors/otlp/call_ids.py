"""Which call an OTLP record belongs to.

A span identifies a call. A response id cannot, since some servers repeat theirs: Ollama has only 999. Yet an
evaluation or a label may name its call by the response id alone. So in a source that joins those, the first
span with a response id takes it as its `call`, and any later one keeps its span's id.
"""

from typing import Any, Protocol

from xxhash import xxh3_128_digest

RESPONSE_ID = "gen_ai.response.id"
ColumnValues = dict[str, Any]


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


class ResponseIds:
    """Remembers which span took each response id, and which ids have come with a second span."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks

    def name_calls(self, calls: list[ColumnValues]) -> None:
        """Set `call` to the response id in each record whose span is the first to have it."""
        named = [
            (digest(row[RESPONSE_ID]), digest(row["call"]), row) for row in calls if row.get(RESPONSE_ID)
        ]
        firsts = {response: span for response, span, _ in reversed(named)}
        owners = firsts | self._marks.owners(list(self._marks.claim(firsts)))
        repeated = {}
        for response, span, row in named:
            if owners[response] == span:
                row["call"] = row[RESPONSE_ID]
            else:
                repeated[_repeated(response)] = b""
        self._marks.claim(repeated)

    def find_calls(self, labels: list[ColumnValues]) -> None:
        """Set `call` in records that describe a call, such as evaluations, or to None if it is ambiguous.

        The response id is preferred, since a label's span may be the judge's. Once that id has repeated, only
        the span can tell the calls apart.
        """
        named = [(digest(row[RESPONSE_ID]), row) for row in labels if row.get(RESPONSE_ID)]
        owners = self._marks.owners([mark for first, _ in named for mark in (first, _repeated(first))])
        for response, row in named:
            unique = _repeated(response) not in owners
            is_first = owners.get(response) == digest(row["span"])
            row["call"] = row[RESPONSE_ID] if unique or is_first else row["span"]


def _repeated(response: bytes) -> bytes:
    """The mark which records that a response id has come with a second span."""
    return response + b"+"
