"""The five-minute sums of the events that arrived today, which wait to be summarised."""

import numpy as np

from rules.core.frame import Ints
from rules.core.quantities import MINUTE
from rules.sequential.bursts.daily_summaries import merge_blocks
from rules.state import Parts, RowSets
from rules.state.incrementally_saved_tables import Table
from rules.stats.spans.time_buckets import Cells

_PAGE = 15 * MINUTE  # cells are saved in pages by time of arrival, so that a tick rewrites only a few


class OpenBlocks:
    """Holds cells whose bucket is a five-minute block. Saving rounds each tick up to the end of its page."""

    def __init__(self) -> None:
        self._pages: dict[int, Cells] = {}
        self._unsaved: list[Cells] = []
        self._changed: set[int] = set()
        self._saved = RowSets()

    def add(self, blocks: Cells) -> None:
        if len(blocks.accumulator):
            self._unsaved.append(blocks)

    def take_all(self) -> list[Cells]:
        taken = [*self._pages.values(), *self._unsaved]
        self._changed.update(self._pages)
        self._pages, self._unsaved = {}, []
        return taken

    def take(self, accumulators: Ints) -> list[Cells]:
        """Remove and return the blocks of these accumulators."""
        taken = []
        if self._unsaved:
            blocks = Cells.join(self._unsaved)
            chosen = np.isin(blocks.accumulator, accumulators)
            taken, self._unsaved = [blocks.where(chosen)] if chosen.any() else [], []
            self.add(blocks.where(~chosen))
        for page, blocks in self._pages.items():
            if (chosen := np.isin(blocks.accumulator, accumulators)).any():
                taken.append(blocks.where(chosen))
                self._pages[page] = blocks.where(~chosen)
                self._changed.add(page)
        return taken

    def dump(self) -> Parts:
        self._fill_pages()
        changed, self._changed = self._changed, set()
        return self._saved.dump({page: _rows(self._pages.get(page)) for page in changed})

    def load(self, parts: dict[str, bytes]) -> None:
        for page, rows in self._saved.load(parts, ("line", "start", "sums")).items():
            ticks = np.full(len(rows), page * _PAGE)
            self._pages[page] = Cells(rows["line"], rows["start"], ticks, rows["sums"])

    def _fill_pages(self) -> None:
        if not self._unsaved:
            return
        new, self._unsaved = Cells.join(self._unsaved), []
        page_of = np.ceil(new.tick / _PAGE)
        new = new._replace(tick=page_of * _PAGE)
        for page in np.unique(page_of).astype(int).tolist():
            saved = [self._pages[page]] if page in self._pages else []
            self._pages[page] = merge_blocks(Cells.join([*saved, new.where(page_of == page)]))
            self._changed.add(page)


def _rows(blocks: Cells | None) -> Table | None:
    if blocks is None:
        return None
    columns = [("line", "i8"), ("start", "f8"), ("sums", "f8", blocks.sums.shape[1:])]
    rows = np.empty(len(blocks.bucket), np.dtype(columns))
    rows["line"], rows["start"], rows["sums"] = blocks.accumulator, blocks.bucket, blocks.sums
    return rows
