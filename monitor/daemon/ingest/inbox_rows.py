"""Converts batches to inbox rows, and inbox rows to deliveries. The file may be reloaded in between."""

import math
import uuid
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from connectors.decode import cell_conversion, ids
from connectors.decode.typed_frames import MAX_REASONS, concatenated, merged
from connectors.ignored_records import Ignored
from connectors.source import Batch, Source
from monitor.model.feeds_and_deliveries import Delivery, Feed, labels_of, stamped
from monitor.store.sources import inbox
from rules.core.frame import ID, KNOWN, REF, STEP, Frame, numbers

SPLIT_FROM = 24 * 2**20
PIECE_BYTES = 8 * 2**20
"""Posted events of more than `SPLIT_FROM` bytes are stored in pieces of about this size."""


def feeds_of(source: Source) -> dict[Feed, Source]:
    """The settings of each of a source's feeds: its events, and the labels of each feed of truth."""
    return {"events": source} | {labels_of(name): source.labels(name) for name in source.feeds}


def inbox_row(
    source: str, feed: Feed, settings: Source, batches: list[Batch], received: float, repeated: int = 0
) -> dict[str, Any]:
    """Merge one feed's batches into an inbox row. `repeated` counts the events of dropped duplicate posts."""
    # Arrow loses count of rows that have no columns.
    whole = merged(
        [b if b.frame.num_columns else replace(b, frame=stamped(b.frame, feed, received)) for b in batches]
        or [Batch(pa.table({}))]
    )
    account = {
        "shape": _column_types(settings) if batches else {},
        "rejected": whole.rejected,
        "repeated": repeated,
        "unreadable": whole.unreadable,
        "reasons": whole.reasons,
    }
    if whole.rejected_rows:
        account["rejected_rows"] = whole.rejected_rows
    if whole.ignored.count:
        account["ignored"] = whole.ignored.as_json()
    return inbox.row(source, feed, received, whole.frame, account)


def posted_rows(
    source: str, feed: Feed, settings: Source, batches: list[Batch], received: float, repeated: int
) -> list[dict[str, Any]]:
    """As `inbox_row`, but events that would take much memory to judge become several rows, oldest first."""
    if feed != "events" or (size := sum(batch.frame.nbytes for batch in batches)) <= SPLIT_FROM:
        return [inbox_row(source, feed, settings, batches, received, repeated)]
    frame = concatenated([batch.frame for batch in batches])
    order = np.argsort(numbers(stamped(frame, feed, received), KNOWN), kind="stable")
    pieces = np.array_split(order, min(math.ceil(size / PIECE_BYTES), len(order)))
    # The counts and reasons of rejected input all go into the first inbox row.
    accounts = merged([replace(batch, frame=batch.frame[:0]) for batch in batches])
    first = replace(accounts, frame=frame.take(pieces[0]))
    return [
        inbox_row(source, feed, settings, [first], received, repeated),
        *(inbox_row(source, feed, settings, [Batch(frame.take(rows))], received) for rows in pieces[1:]),
    ]


def delivery(row: Any, feeds: dict[Feed, Source]) -> Delivery | None:
    """Convert an inbox row to a delivery under the current settings. None if its feed was removed."""
    if (settings := feeds.get(row.feed)) is None:
        return None
    frame, shape = stamped(inbox.frame_of(row.body), row.feed, row.received), row.account["shape"]
    if shape != _column_types(settings):
        frame = _migrated(frame, shape, settings)
    sample, reasons = row.account.get("rejected_rows", ()), tuple(row.account["reasons"])
    ignored = Ignored.from_json(row.account.get("ignored"))
    return Delivery(row.feed, frame, row.received, row.account["rejected"], sample, reasons, ignored)


def add_input_errors(accounts: dict[str, Any], row: Any) -> dict[str, Any]:
    """Each feed's running totals of bad input, with those of one more inbox row added."""
    new, old = row.account, accounts.get(row.feed, {"repeated": 0, "unreadable": {}, "reasons": []})
    if not (new["repeated"] or new["unreadable"] or new["reasons"] or "ignored" in new):
        return accounts
    account = {
        "repeated": old["repeated"] + new["repeated"],
        "unreadable": dict(Counter(old["unreadable"]) + Counter(new["unreadable"])),
        "reasons": list(dict.fromkeys([*new["reasons"], *old["reasons"]]))[:MAX_REASONS],
    }
    if (ignored := Ignored.from_json(old.get("ignored")) + Ignored.from_json(new.get("ignored"))).count:
        account["ignored"] = ignored.as_json()
    return accounts | {row.feed: account}


def _column_types(settings: Source) -> dict[str, str]:
    shape: dict[str, str] = {name: field.type for name, field in settings.all_fields.items()}
    return shape | ({ID: "id"} if settings.id else {}) | ({STEP: "number"} if settings.step else {})


def _migrated(frame: Frame, stored_types: dict[str, str], settings: Source) -> Frame:
    """Convert a frame that was stored before the source's fields were edited to the current fields."""
    shape = _column_types(settings)
    gone = stored_types.keys() - shape.keys() | (set() if settings.id else {REF})
    columns = {
        name: frame[name] for name in frame.column_names if (name.partition("@")[0] or name) not in gone
    }
    for name, kind in shape.items():
        if name == ID and ID not in stored_types:
            unique = uuid.uuid4().hex
            columns[REF] = pa.array([f"{unique}-{row}" for row in range(len(frame))], pa.string())
            columns[ID] = ids.hashed(columns[REF])
        # The step is unknown (NaN), as it is for readings that were judged before `step` was set.
        elif name == STEP and STEP not in stored_types:
            columns[STEP] = pa.array(np.full(len(frame), np.nan))
        elif name not in stored_types:
            columns[name] = pa.nulls(len(frame), pa.string() if kind == "text" else pa.float64())
        elif kind != stored_types[name]:
            columns[name] = _retyped(frame[name].combine_chunks(), kind, settings)
    return pa.table(columns)


def _retyped(column: pa.Array, kind: str, settings: Source) -> pa.Array:
    if kind == "number":
        return cell_conversion.numbers(column, settings.decimal, False).values
    if kind == "bool":
        return cell_conversion.bools(column).values
    return cell_conversion.texts(column.cast(pa.string())).values
