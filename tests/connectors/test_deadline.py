import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from connectors import deadline
from connectors.source import SourceError
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


class Stuck:
    """A reader that gives one batch, and hangs in the named step until it is freed."""

    def __init__(self, step, freed):
        self.step, self.freed, self.closed = step, freed, False

    def at(self, step):
        if step == self.step:
            self.freed.wait()

    def read(self, cursor, now):
        self.at("read")
        try:
            yield "batch"
        finally:
            self.at("drop")

    def probe(self):
        self.at("probe")

    def close(self):
        self.at("close")
        self.closed = True


@pytest.fixture
def watched(monkeypatch):
    """Makes a `Watched` whose readers hang in these steps, one after another."""

    def make(*steps):
        readers = [Stuck(step, freed) for step in steps]
        unused = iter(readers)
        source = SimpleNamespace(timeout=0.2, reader=lambda _: next(unused))
        return deadline.Watched(source, Path()), readers

    freed = threading.Event()
    monkeypatch.setattr(deadline, "GRACE", 0.1)
    yield make
    freed.set()


def test_the_wait_doubles_with_each_hang_and_readers_that_were_left_are_closed_once_they_return(watched):
    reader, made = watched("probe", "read", None)
    with pytest.raises(SourceError, match=r"hung.*500ms"):
        reader.probe()
    with pytest.raises(SourceError, match=r"hung.*1s"):
        list(reader.read(None, 0))
    assert list(reader.read(None, 0)) == ["batch"]
    assert not any(one.closed for one in made)
    made[0].freed.set()
    eventually(lambda: [one.closed for one in made] == [True, True, False])


def test_a_reader_that_hangs_as_it_is_dropped_or_closed_holds_nobody_up(watched):
    reader, made = watched("drop", "close", None)
    batches = reader.read(None, 0)
    next(batches)
    batches.close()
    reader.probe()
    reader.close()
    assert list(reader.read(None, 0)) == ["batch"] and not made[1].closed
