"""A log whose rows point to the kept events instead of copying them, so that each event is stored once."""

import pyarrow as pa

from monitor.engine.join.columns import KEY
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.log.append_log import AppendLog
from rules.core.frame import Frame
from rules.core.hashing import Keys


class PointerLog(AppendLog):
    """A row with a KEPT_AT stores no cell that the kept event holds. Only `newest` fills those in again."""

    def __init__(self, schema: pa.Schema, kept: KeptEvents) -> None:
        super().__init__(schema, KEY)
        self._kept = kept

    def add(self, frame: Frame) -> None:
        super().add(self._kept.without_kept(frame))

    def newest(self, wanted: Keys) -> Frame:
        return self._kept.with_kept(super().newest(wanted))
