"""Recognizes each followed file after it has been rotated, moved or compressed.

Names and inodes are only hints: files are renamed, copied, compressed and rewritten, and inodes are reused. A
file is a known one if its first bytes, and those just before the stored offset, match what was read.
"""

import glob
import os
import re
import stat
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from connectors.decode.chunks import Piece
from connectors.decode.input_file import InputFile, opened
from rules.core.errors import InputError
from rules.spec.source_schema import Schema

Statuses = dict[str, os.stat_result]

_HEAD_BYTES = 4096
_HEAD_ROWS = 20_000
_TRAINER = "trainer_state.json"
_ROTATED = re.compile(r"[.-](?:(?P<number>[0-9]{1,4})|(?P<date>[0-9][0-9_T-]{7,}))(?:\.[a-z]+){0,2}")
"""What rotation adds to a name, as in `events.log.2` and `events-20260301.log.gz`."""


class FileEntry(NamedTuple):
    """One file's entry in the cursor."""

    inode: int
    offset: int = 0
    lines: int = 0
    head: str = ""
    """A digest of the file's first bytes, or of its first rows in a format without lines."""
    tail: str = ""
    """A digest of the `tail_size` bytes before `offset`."""
    tail_size: int = 0
    done: str = ""
    """The file's `version` when all of it had been read."""


def version(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def statuses(paths: Iterable[str]) -> Statuses:
    """The regular files among these, oldest first, and each only once however many links lead to it."""
    found = {}
    for path in sorted(paths, key=lambda path: (not os.path.islink(path), path)):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                found[status.st_dev, status.st_ino] = path, status
    return dict(sorted(found.values(), key=lambda item: (item[1].st_mtime_ns, item[0])))


def after(entry: FileEntry, piece: Piece, file: InputFile, source: Schema) -> FileEntry:
    """The entry of a file that has been read to the end of this piece."""
    is_head_final = entry.offset >= max(_HEAD_BYTES, _HEAD_ROWS)
    head = entry.head if is_head_final else _head(file, source, piece.end.offset)
    return FileEntry(entry.inode, *piece.end, head, xxh3_64_hexdigest(piece.tail), len(piece.tail))


def _head(file: InputFile, source: Schema, offset: int) -> str:
    """A digest of the first bytes, or of the first rows in a format that is rewritten as it grows."""
    if file.has_lines:
        return xxh3_64_hexdigest(file.head[: min(offset, _HEAD_BYTES)])
    with file.again() as again:
        return xxh3_64_hexdigest(ascii(list(islice(again.rows(source), min(offset, _HEAD_ROWS)))).encode())


def continues(file: InputFile, entry: FileEntry, source: Schema) -> bool:
    """Whether this file holds the content that was read for this entry."""
    if not entry.offset:
        return True
    if _head(file, source, entry.offset) != entry.head:
        return False
    if not file.has_lines:
        return True
    with file.again() as again:
        again.stream.seek(entry.offset - entry.tail_size)
        return xxh3_64_hexdigest(again.stream.read(entry.tail_size)) == entry.tail


class _Folder:
    """An index of the files in a lost file's folder, since thousands may be deleted at once."""

    def __init__(self, path: str) -> None:
        self.files = statuses(glob.glob(os.path.join(glob.escape(path), "*")))
        self._inodes = {status.st_ino: path for path, status in self.files.items()}
        self._names = sorted(self.files)

    def with_inode(self, inode: int) -> list[str]:
        return [self._inodes[inode]] if inode in self._inodes else []

    def named_after(self, path: str) -> list[str]:
        """Its rotated names, such as `events.log.1` or `events-20260301.log.gz`, newest first."""
        found: set[str] = set()
        for start in (f"{path}.", f"{path}-", f"{os.path.splitext(path)[0]}-"):
            first, end = (bisect_left(self._names, edge) for edge in (start, start + "\U0010ffff"))
            found.update(self._names[first:end])
        return sorted(found, key=lambda name: (self.files[name].st_mtime_ns, name), reverse=True)

    def rotated_after(self, path: str, rotated: str) -> list[str]:
        """Return the files that were rotated from `path` after the file `rotated`.

        Both the suffix of the name and the modification time must show that a file is later.
        """
        stem = os.path.splitext(path)[0]
        endings = {
            name: _ROTATED.fullmatch(name, len(path if name.startswith(path) else stem))
            for name in self.named_after(path)
        }
        if not (own := endings.get(rotated)):
            return []

        def is_later(ending: re.Match[str]) -> bool:
            if own["number"] and ending["number"]:
                return int(ending["number"]) < int(own["number"])
            return bool(own["date"] and ending["date"] and ending["date"] > own["date"])

        written = self.files[rotated].st_mtime_ns
        return [
            name
            for name, ending in endings.items()
            if ending and is_later(ending) and self.files[name].st_mtime_ns >= written
        ]


class RotationSearch:
    """Matches the files that are there now with the entries of the last read."""

    def __init__(self, matches: Statuses, source: Schema) -> None:
        self.files = dict(matches)
        """The files that match the glob, plus known files that were renamed and no longer match it."""
        self.entries: dict[str, FileEntry] = {}
        self._unreadable: set[str] = set()
        self._found_as: dict[FileEntry, str] = {}
        self._source = source
        self._start = cache(self._read_start)
        self._folder = cache(_Folder)

    def run(self, before: dict[str, FileEntry]) -> None:
        """Fill `files` and `entries`. Known files are sought by inode and then by name; the rest are new."""
        inodes = {status.st_ino: path for path, status in self.files.items()}
        lost = {}
        for path, entry in before.items():
            same_inode = [inodes[entry.inode]] if entry.inode in inodes else []
            if entry.offset and not self._claim(entry, same_inode, {}):
                lost[path] = entry
        new = [path for path in self.files if path not in self.entries]
        lost = self._still_lost(lost, new)
        for path, entry in before.items():  # an unread file is identified only by its inode and name
            if not entry.offset and inodes.get(entry.inode) != path:
                folder = self._folder(os.path.dirname(path))
                renamed = set(folder.with_inode(entry.inode)).intersection(folder.named_after(path))
                self._claim(entry, renamed, folder.files)
        for path in new:
            if path not in self.entries:
                self._add_new(path)
        for path, entry in before.items():
            if (rotated := self._found_as.get(entry, path)) != path:
                self._add_rotated_since(path, rotated)
        if lost and (self._unreadable or not self.files):
            self._keep_lost_entries(lost)

    def _still_lost(self, lost: dict[str, FileEntry], new: list[str]) -> dict[str, FileEntry]:
        """The entries that are not found as a renamed, copied, rewritten, moved or compressed file."""
        zipped, by_name = [path for path in new if path.endswith(".gz")], defaultdict(list)
        for path in new:
            by_name[os.path.basename(path)].append(path)
        left = {}
        for path, entry in lost.items():
            folder, moved = self._folder(os.path.dirname(path)), by_name[os.path.basename(path)]
            candidates = chain(
                folder.with_inode(entry.inode), folder.named_after(path), [path], moved, zipped
            )
            if not self._claim(entry, candidates, folder.files):
                left[path] = entry
        return left

    def _keep_lost_entries(self, lost: dict[str, FileEntry]) -> None:
        """Keep the entries of missing files, which may only be unmounted or unreadable for the moment."""
        for path in self._unreadable:
            if path in self.entries and not self.entries[path].offset:
                del self.entries[path]
        self.entries = lost | self.entries

    def _claim(self, entry: FileEntry, candidates: Iterable[str], folder: Statuses) -> bool:
        """Assign the entry to the first unassigned candidate that matches it. Return whether any did."""
        for path in candidates:
            status = self.files.get(path) or folder.get(path)
            if not status or path in self.entries:
                continue
            if version(status) == entry.done or self._matches_entry(path, entry):
                self.files[path], self.entries[path] = status, entry._replace(inode=status.st_ino)
                self._found_as[entry] = path
                return True
        return False

    def _add_rotated_since(self, path: str, rotated: str) -> None:
        """Add the files that were rotated from `path` after the file now named `rotated`.

        A log that rotates twice between two reads leaves a file that was never seen under the name `path`.
        """
        folder = self._folder(os.path.dirname(path))
        for name in folder.rotated_after(path, rotated):
            if name not in self.entries:
                self.files[name] = folder.files[name]
                self._add_new(name)

    def _add_new(self, path: str) -> None:
        """A new file is read from its start, unless it is a copy of one that is still being followed."""
        original = self.entries.get(path.rpartition(".")[0])
        if original and original.offset and (self._matches_entry(path, original) or path in self._unreadable):
            del self.files[path]
        else:
            self.entries[path] = FileEntry(self.files[path].st_ino)

    def _matches_entry(self, path: str, entry: FileEntry) -> bool:
        try:
            start = self._start(path)
            if entry.offset and start is not None and xxh3_64_hexdigest(start[: entry.offset]) != entry.head:
                return False
            with opened(Path(path)) as file:
                return continues(file, entry, self._source)
        except InputError:
            self._unreadable.add(path)
            return False

    def _read_start(self, path: str) -> bytes | None:
        with opened(Path(path)) as file:
            return file.head[:_HEAD_BYTES] if file.has_lines else None


def other_checkpoints(path: str, entries: dict[str, FileEntry]) -> Iterator[FileEntry]:
    """Entries of a trainer's other checkpoints, longest first. Each checkpoint repeats the earlier log."""
    if os.path.basename(path) == _TRAINER:
        others = (entry for other, entry in entries.items() if os.path.basename(other) == _TRAINER)
        yield from sorted(others, key=lambda entry: -entry.offset)
