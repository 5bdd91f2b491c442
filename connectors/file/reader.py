"""The reader of a `file` source. Its cursor holds a position in each file."""

import glob
import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from connectors.decode.chunks import FilePosition, Unfinished, Writer
from connectors.decode.column_lookup import Raw, absent_columns, require_columns
from connectors.decode.input_file import opened
from connectors.decode.typed_frames import merged, typed_cells
from connectors.file import rotation
from connectors.file.rotation import FileEntry, RotationSearch, Statuses, version
from connectors.file.settings import File
from connectors.source import Batch, Reader, SourceError
from rules.core.errors import InputError
from rules.core.frame import TIME
from rules.core.quantities import MINUTE

SETTLED = MINUTE
"""A file that has not changed for this long is taken to be finished."""
CHUNK = 2 * 2**20
_BATCH_ROWS = 10_000


class FileReader(Reader):
    def __init__(self, source: File, folder: Path) -> None:
        self._source = source
        self._path = os.path.join(folder.absolute(), os.path.expanduser(source.path))
        self._pattern = os.path.join(glob.escape(str(folder.absolute())), os.path.expanduser(source.path))

    def _matches(self) -> Statuses:
        paths = [self._path] if os.path.isfile(self._path) else glob.glob(self._pattern, recursive=True)
        return rotation.statuses(paths)

    def probe(self) -> str:
        try:
            if not (matches := self._matches()):
                raise SourceError(f"no file matches {self._path}")
            with opened(newest := Path(list(matches)[-1])) as file:
                for piece in islice(file.pieces(self._source, FilePosition(), CHUNK, "busy"), 1):
                    if (raw := piece.cells()).names:
                        require_columns(raw.columns, raw.names, self._source)
        except (InputError, OSError) as error:
            raise SourceError(str(error)) from None
        return f"{len(matches)} file{'s' * (len(matches) > 1)}; the newest is {newest.name}"

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        try:
            matches = self._matches()
            read_pass = _ReadPass(self._source, matches, cursor, now)
        except OSError as error:
            raise SourceError(f"{self._path}: {error.strerror}") from None
        yield from read_pass.batches()
        if read_pass.failures:
            raise SourceError("; ".join(read_pass.failures[:3]))
        if not read_pass.files:
            raise SourceError(f"no file matches {self._path}")


class _ReadPass:
    """One pass over the files. A file that cannot be read does not block the others, and is retried later."""

    def __init__(self, source: File, matches: Statuses, cursor: Any, now: float) -> None:
        self._source, self._matches, self._now, self._began = source, matches, now, time.monotonic()
        self._skip = cursor is None and source.starts_at_end
        start = source.start_time(now)
        since = None if self._skip or start == -math.inf else start
        self._since = since if cursor is None else cursor["since"]
        before = {path: FileEntry(*entry) for path, entry in cursor["files"].items()} if cursor else {}
        search = RotationSearch(matches, source)
        search.run(before)
        self.files, self._entries = search.files, search.entries
        self.failures: list[str] = []
        self._details: dict[str, Any] = {"files": len(matches)}

    def batches(self) -> Iterator[Batch]:
        pending: list[Batch] = []
        rows = 0
        for path, status in sorted(self.files.items(), key=lambda item: item[1].st_mtime_ns):
            for batch in self._file(path, status):
                pending.append(batch)
                if (rows := rows + len(batch.frame) + batch.rejected) >= _BATCH_ROWS:
                    yield self._with_cursor(pending)
                    pending, rows = [], 0
        yield self._with_cursor(pending or [typed_cells(Raw({}, ()), self._source, None)])

    def _with_cursor(self, pending: list[Batch]) -> Batch:
        batch = merged(pending)
        cursor = {"since": self._since, "files": {path: list(entry) for path, entry in self._entries.items()}}
        return replace(batch, cursor=cursor, details=batch.details | self._details)

    def _file(self, path: str, status: os.stat_result) -> Iterator[Batch]:
        changed = status.st_mtime if path in self._matches else status.st_ctime  # ctime includes a rename
        settled = self._now - changed >= SETTLED
        entry = self._entries.get(path)
        if entry and entry.done == version(status):
            if settled and path not in self._matches:
                del self._entries[path]
            return
        try:
            yield from self._unread_batches(path, status, settled)
        except InputError as error:
            if settled or not isinstance(error, Unfinished):
                self.failures.append(str(error))

    def _unread_batches(self, path: str, status: os.stat_result, settled: bool) -> Iterator[Batch]:
        source = self._source
        with opened(Path(path)) as file:
            entry = self._entries.get(path)
            if not entry or os.fstat(file.file.fileno()).st_ino != status.st_ino:
                return  # it was replaced during this pass; the next pass finds it again
            if not entry.offset:
                earlier = rotation.other_checkpoints(path, self._entries)
                entry = next((one for one in earlier if rotation.continues(file, one, source)), entry)
                entry = entry._replace(inode=status.st_ino, done="")
            elif not rotation.continues(file, entry, source):
                return
            writer: Writer = "quiet" if settled else "busy"
            if file.zipped or not file.has_lines or (settled and path not in self._matches):
                writer = "done"
            for piece in file.pieces(source, FilePosition(entry.offset, entry.lines), CHUNK, writer):
                batch = None if self._skip else self._typed(piece.cells(), path)
                self._entries[path] = entry = rotation.after(entry, piece, file, source)
                if batch:
                    yield batch
            if settled and writer != "done" and 0 < entry.offset < status.st_size:
                self._details["half_written"] = path
            whole = writer == "done" or entry.offset == status.st_size
            self._entries[path] = entry._replace(done=version(status) if whole else "")

    def _typed(self, raw: Raw, path: str) -> Batch:
        batch = typed_cells(raw, self._source, self._now + time.monotonic() - self._began)
        frame = batch.frame
        if self._since is not None and self._source.time:
            frame = frame.filter(pc.greater_equal(frame[TIME], self._since))
        if raw.rows and not raw.names and (missing := absent_columns(raw.columns, self._source)):
            self._details["missing_columns"] = missing
        name = os.path.basename(path)
        return replace(batch, frame=frame, reasons=tuple(f"{name}, {reason}" for reason in batch.reasons))
