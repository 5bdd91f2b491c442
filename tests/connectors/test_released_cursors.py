"""Each connector reads on from the cursor that release 4860154 stored, after the events 1 and 10."""

import contextlib
import json
import re

import httpx
import pytest
import sqlalchemy as sa
import yaml

from connectors import SOURCES
from connectors.source import Pulled
from monitor.config import load
from monitor.store.database import Database as Store
from monitor.store.migrate import migrate
from monitor.store.sources.cursors import cursors
from rules.state import StateError
from tests.support.series import Database
from tests.support.servers.kafka import Cluster
from tests.support.servers.pages import page
from tests.support.sources import Pull, source
from tests.support.stores import released_store
from tests.support.stores.released_store import FOLDER, PULLED

pytestmark = pytest.mark.slow

WAS, EVENTS = released_store.recorded(), (1, 10, 100)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = released_store.unpack(tmp_path_factory.mktemp("released") / "guardband.db")
    with Store(f"sqlite:///{path}") as store:
        migrate(store, load(FOLDER / "guardband.yaml", secrets=False))
        with store.read() as connection:
            return dict(connection.execute(sa.select(cursors.c.source, cursors.c.cursor)).all())


def redirected(name, server, monkeypatch):
    """A cursor knows its metrics by their URL, so that is kept, and requests go to today's port."""
    send = httpx.HTTPTransport.handle_request

    def to_server(transport, request):
        request.url = request.url.copy_with(port=httpx.URL(server.url).port)
        return send(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", to_server)
    return {"url": WAS["env"][name.upper()]}


@pytest.mark.parametrize("name", PULLED)
def test_only_the_new_event_is_read(name, stored, request, tmp_path, monkeypatch):
    keys, cursor = yaml.safe_load((FOLDER / "guardband.yaml").read_text())["sources"][name], stored[name]
    with contextlib.ExitStack() as stack:
        if name == "file":
            released_store.write_file(tmp_path, EVENTS)
            cursor = re.sub(r'[^"]*/events.jsonl', str(tmp_path / "events.jsonl"), cursor)
        elif name == "sql":
            released_store.write_sql(tmp_path, EVENTS)
        elif name == "kafka":
            released_store.write_kafka(cluster := Cluster(), EVENTS, WAS["began"])
            keys["brokers"] = cluster.address
        elif name == "mlflow":
            server = request.getfixturevalue("mlflow_server")
            keys |= {"url": server.url, "run_id": released_store.write_mlflow(server, EVENTS, WAS["began"])}
            cursor = cursor.replace(WAS["env"]["RUN"], keys["run_id"])
        elif name == "scrape":
            keys |= redirected(name, stack.enter_context(page("x 111\n")), monkeypatch)
        else:
            series = Database()
            for at, value in [*WAS["samples"], (WAS["made_at"] + 10, 111)]:
                series.add("up", at, 1)
                series.add("x", at, value)
            keys |= redirected(name, stack.enter_context(page(series)), monkeypatch)

        def total(cursor):
            with Pull(source(**keys), tmp_path) as pull:
                pull.cursor = cursor
                return sum(row["x"] for row in pull.read(WAS["made_at"] + 60))

        assert total(json.loads(cursor)) == 100
        assert total(None) != 100


@pytest.mark.parametrize("name", PULLED)
def test_a_cursor_with_a_lost_or_unknown_key_is_refused(name, stored):
    connector, cursor = SOURCES[name], json.loads(stored[name])
    assert issubclass(connector, Pulled)
    connector.check_cursor(cursor)
    for key in cursor:
        with pytest.raises(StateError, match=f"{key}_x"):
            connector.check_cursor({f"{k}_x" if k == key else k: value for k, value in cursor.items()})
    with pytest.raises(StateError, match="lacks the key"):
        connector.check_cursor({})
