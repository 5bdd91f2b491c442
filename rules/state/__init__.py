"""Saved state: named blobs and JSON records, with a format version, explicit names and migrations."""

from rules.state.blobs import pack, pack_json, unpack, unpack_json, unpack_rows
from rules.state.errors import StateError, check_names, safe_cause
from rules.state.incrementally_saved_tables import RowSet, RowSets, Segments
from rules.state.named_blob_tree import (
    UNUSED,
    Composite,
    Parts,
    SinglePart,
    dump_all,
    load_all,
    prefixed,
    under,
)
from rules.state.series_containers import PAGE, Columns, Records, Scalars

__all__ = [
    "PAGE",
    "UNUSED",
    "Columns",
    "Composite",
    "Parts",
    "Records",
    "RowSet",
    "RowSets",
    "Scalars",
    "Segments",
    "SinglePart",
    "StateError",
    "check_names",
    "dump_all",
    "load_all",
    "pack",
    "pack_json",
    "prefixed",
    "safe_cause",
    "under",
    "unpack",
    "unpack_json",
    "unpack_rows",
]
