"""A joiner fed by hand, with a dict for its store."""

from collections import Counter

from connectors.source import Batch
from monitor.engine.incident_events.offenders_to_keep import IncidentOffenders
from monitor.engine.join import Joiner
from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment import ROWS, Storage
from monitor.model.feeds_and_deliveries import Delivery, in_order, stamped
from rules.core.frame import REF, SIGN
from tests.support.engine import START, batch, pipeline


class Feeder:
    """`rows` and `labelled` collect all that came out. `now` is when a live delivery is received.

    With a `cache` folder, sealed segments are read from the store as in the daemon, and `fetched` lists them.
    """

    def __init__(self, source, live=True, constraints=(), cache=None):
        self.live, self.now = live, START
        self.constraints, self.cache = constraints, cache
        self.rows, self.labelled, self.store, self.fetched = [], [], {}, []
        self.joiner = self._new_joiner(source)

    def _new_joiner(self, source):
        self._settings, made = source, pipeline(source, *self.constraints)
        self.source = made.source
        storage = Storage(self._fetch, DiskCache(self.cache, "s")) if self.cache else None
        return Joiner(self.source, self.live, [one.constraint for one in made.evaluators.values()], storage)

    def _fetch(self, name):
        self.fetched.append(name)
        return self.store[name]

    def events(self, rows, at=None):
        return self._take("events", batch(rows, self.source), at)

    def labels(self, rows, at=None):
        return self._take("labels", batch(rows, self.source.labels()), at)

    def advance(self, now=None):
        self.now = now or self.now
        self._collect(self.joiner.advance(self.now))
        while self.joiner.behind:
            self._collect(self.joiner.advance(self.now))
        self.joiner.trim_kept(self.now, IncidentOffenders(()))
        return self

    def save(self):
        """Commit as the daemon does; how many bytes that wrote."""
        changed = self.joiner.dump()
        self.store = {name: blob for name, blob in (self.store | changed).items() if blob is not None}
        return sum(len(blob or b"") for blob in changed.values())

    def restart(self, source=None):
        self.save()
        self.joiner = self._new_joiner(source or self._settings)
        left_out = {name: b"" for name in self.store if self.cache and name.endswith(ROWS)}
        self.joiner.load(self.store | left_out)
        self.joiner.kept.begin(self.now)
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
        for rows, frame in ((self.rows, joined.events), (self.labelled, joined.labelled.get(""))):
            rows += [] if frame is None else frame.to_pylist()
        return self
