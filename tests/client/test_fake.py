"""The fake that users' tests take in place of the client."""

import doctest
import inspect

import guardband.testing
from guardband import Client
from guardband.testing import FakeClient


def test_its_example():
    assert doctest.testmod(guardband.testing) == (0, 5)


def test_it_replaces_every_call_that_would_need_a_daemon():
    shared = {"aflush", "aclose"}
    for name in {name for name in vars(Client) if not name.startswith("_")} - shared:
        real, fake = vars(Client)[name], vars(FakeClient)[name]
        assert isinstance(real, property) or inspect.signature(real) == inspect.signature(fake)


def test_it_answers_as_it_is_told():
    with FakeClient("http://127.0.0.1:9788", source="chat") as client:
        client.engage("serving", model=2)
        assert not client.allowed("serving", model="2", region="eu") and client.allowed("other", model=2)
        assert [client.gate(model=model)["verdict"] for model in (1, 2)] == ["holds", "violated"]
        client.release("serving", model=2)
        assert client.allowed("serving", model=2)
        for value in (3.0, 0.5):
            client.set_multiplier("harm", value, model="v1")
        assert [client.multiplier("harm", model=model) for model in ("v1", "v2")] == [0.5, 0]
        client.drawn = [{"id": "r1"}, {"id": "r2"}]
        for audit in client.audits(1):
            client.label(request_id=audit["id"], harmful=True)
        assert client.labels == [{"request_id": "r1", "harmful": True}] and client.counts.accepted == 1
