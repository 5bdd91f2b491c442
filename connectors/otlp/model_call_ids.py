"""Decides which model call an OTLP record belongs to.

A span id identifies a call. A response id does not, since some servers reuse theirs: Ollama has only 999. But
an evaluation or a label may refer to its call by the response id alone. So in a source that joins evaluations
or labels, the first span with a given response id uses that id as its `call`, and any later span keeps its
span id.

This is recorded in the shared store, where a "mark" is a key and its "owner" is the value stored under it.
Here the key is the hash of a response id, and the value is the hash of the first span that had it.
"""

from connectors.otlp.flat_record import RESPONSE_ID, ColumnValues
from connectors.otlp.span_memory_interface import Marks, digest


class ResponseIds:
    """Remembers the first span that had each response id, and which ids a second span has reused."""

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
    """Return the stored key whose presence means that a second span has reused this response id."""
    return response + b"+"
