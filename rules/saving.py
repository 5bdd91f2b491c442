"""The former home of `rules.state`. It goes once nothing imports it."""

from rules.state import NARROW_PAGE, PAGE, Columns, Parts, Records, dump_all, load_all, pack, prefixed, under
from rules.state.blobs import unpack_unchecked as unpack

__all__ = [
    "NARROW_PAGE",
    "PAGE",
    "Columns",
    "Parts",
    "Records",
    "dump_all",
    "load_all",
    "pack",
    "prefixed",
    "under",
    "unpack",
]
