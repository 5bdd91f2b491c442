"""Counts a call once when nested instrumentation, such as a framework and its client, gives it several spans.

A parent and its child describe the same call if they have the same token counts or the same response id.
They may arrive in separate requests, in either order. So each span claims a durable mark for itself and one
for its parent, and whichever of the two spans comes second finds the parent's mark taken.
"""

from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_digest, xxh3_128_digest

from connectors.otlp.call_ids import RESPONSE_ID
from connectors.otlp.flat_record import Record
from connectors.otlp.parent_spans import MAX_DEPTH
from connectors.otlp.settings import Otlp

Claim = Callable[[dict[bytes, bytes]], set[bytes]]
"""Gives each mark to the owner beside it, unless it has one. Returns the marks that have another owner."""

_OWNED_BY_A_CHILD = b""
_CALL_KEYS = {
    RESPONSE_ID,
    *(f"gen_ai.usage.{kind}_tokens" for kind in ("input", "prompt", "output", "completion")),
}


def duplicate_spans(spans: list[Record], request: list[Record], source: Otlp, claim: Claim) -> set[str]:
    """The ids of those `spans` whose call is counted through another. `request` has all of its records."""
    between = _spans_between(spans, request)
    span_of, owner_of, parent_of = {}, {}, {}  # each by mark
    first_id, *other_ids = source.id or ["span"]
    for _, columns, _, parent in spans:
        if (span_id := columns["span"]) and (marks := _marks(columns, span_id, between.get(parent, parent))):
            event_id = f"{columns.get(first_id)}"
            for name in other_ids:
                event_id += f" {columns.get(name)}"
            owner = xxh3_128_digest(event_id.encode())
            for mark, parent_mark in marks:
                span_of[mark], owner_of[mark] = span_id, owner
                if parent_mark:
                    parent_of[mark] = parent_mark

    # Within one request, the innermost span counts.
    wrappers = span_of.keys() & parent_of.values()
    innermost = (
        {mark: owner for mark, owner in owner_of.items() if mark not in wrappers} if wrappers else owner_of
    )
    first_descendant: dict[bytes, bytes] = {}
    for inner in innermost if parent_of else ():
        mark = inner
        while mark in parent_of and (mark := parent_of[mark]) not in first_descendant:
            first_descendant[mark] = inner

    taken = claim(innermost | dict.fromkeys(first_descendant, _OWNED_BY_A_CHILD))
    earlier_parents = {mark: first_descendant[mark] for mark in taken & first_descendant.keys()}
    duplicates = wrappers | (taken & innermost.keys()) | _covered_children(earlier_parents, innermost, claim)
    return {span_of[mark] for mark in duplicates}


def _spans_between(spans: list[Record], request: list[Record]) -> dict[str | None, str | None]:
    """For each span that describes no call, such as an HTTP request's, the nearest above it that may."""
    above: dict[str | None, str | None] = {
        one.columns["span"]: one.parent for one in request if one.kind == "span" and one.parent
    }
    for _, columns, _, _ in spans if above else ():
        if not _CALL_KEYS.isdisjoint(columns):
            above.pop(columns["span"], None)
    above.pop(None, None)
    for _ in range(MAX_DEPTH.bit_length()):  # Each round doubles the reach.
        above = {span: above.get(parent, parent) for span, parent in above.items()}
    return above


def _covered_children(child_of: dict[bytes, bytes], owner_of: dict[bytes, bytes], claim: Claim) -> set[bytes]:
    """The marks of the children whose parent arrived earlier, and was counted in their place.

    A parent stands for one child only: the one that claims its mark with `+` appended. A child that has its
    parent's event id is left in, since the join merges or drops it by that id.
    """
    as_same_event = {parent: owner_of[child] for parent, child in child_of.items()}
    as_only_child = {parent + b"+": child for parent, child in child_of.items()}
    taken = claim(as_same_event | as_only_child)
    return {child for parent, child in child_of.items() if parent in taken and parent + b"+" not in taken}


def _marks(columns: dict[str, Any], span_id: str, parent: str | None) -> list[tuple[bytes, bytes | None]]:
    """The span's mark, and its parent's, for its token counts and for its response id. Stores hold these."""
    get, marks = columns.get, []
    # Older instrumentation uses the second names.
    taken = str(get("gen_ai.usage.input_tokens", get("gen_ai.usage.prompt_tokens", "")))
    given = str(get("gen_ai.usage.output_tokens", get("gen_ai.usage.completion_tokens", "")))
    if taken or given:
        tokens = f" [{taken!r}, {given!r}]"
        parent_mark = xxh3_128_digest((parent + tokens).encode()) if parent else None
        marks.append((xxh3_128_digest((span_id + tokens).encode()), parent_mark))
    if response := get(RESPONSE_ID):
        # A common prefix puts both on one page of the store's index, which makes them cheaper to write.
        prefix = xxh3_64_digest(str(response).encode())
        parent_mark = prefix + xxh3_64_digest(parent.encode()) if parent else None
        marks.append((prefix + xxh3_64_digest(span_id.encode()), parent_mark))
    return marks
