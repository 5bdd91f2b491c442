"""A joiner fed by hand, with a dict for its store."""

from collections import Counter

from connectors.source import Batch
from monitor.engine.join import Joiner
from monitor.model.feeds import Delivery, in_order, stamped
from rules.core.frame import REF, SIGN
from tests.support.engine import START, batch, pipeline


class Feeder:
    """`rows` and `labelled` collect all that came out. `now` is when a live delivery is received."""

    def __init__(self, source, live=True):
        self.source, self.live, self.now = pipeline(source).source, live, START
        self.joiner = Joiner(self.source, live)
        self.rows, self.labelled, self.store = [], [], {}

    def events(self, rows, at=None):
        return self._take("events", batch(rows, self.source), at)

    def labels(self, rows, at=None):
        return self._take("labels", batch(rows, self.source.labels()), at)

    def advance(self, now=None):
        self.now = now or self.now
        return self._collect(self.joiner.advance(self.now))

    def save(self):
        """Commit as the daemon does; how many bytes that wrote."""
        changed = self.joiner.dump()
        self.store = {name: blob for name, blob in (self.store | changed).items() if blob is not None}
        return sum(len(blob or b"") for blob in changed.values())

    def restart(self, source=None):
        self.save()
        self.source = pipeline(source).source if source else self.source
        self.joiner = Joiner(self.source, self.live)
        self.joiner.load(self.store)
        return self

    def counts(self):
        return self.joiner.counts()["labels"]

    def standing(self, *names, labelled=True):
        """The rows that were not taken back, as sorted (id, *values); NaN is "nan"."""
        self.advance()
        total = Counter()
        for row in self.labelled if labelled else self.rows:
            total[row[REF], *("nan" if row[n] != row[n] else row[n] for n in names)] += row.get(SIGN, 1)
        assert min(total.values(), default=0) >= 0
        return sorted((row for row, n in total.items() for _ in range(int(n))), key=repr)

    def _take(self, feed, typed: Batch, at):
        self.now = at or self.now
        frame = in_order([stamped(typed.frame, feed, self.now if self.live else None)])
        return self._collect(self.joiner.take(Delivery(feed, frame, self.now)))

    def _collect(self, joined):
        for rows, frame in ((self.rows, joined.events), (self.labelled, joined.labelled)):
            rows += [] if frame is None else frame.to_pylist()
        return self
