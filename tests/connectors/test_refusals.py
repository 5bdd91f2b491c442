"""Every source that is read over HTTP passes on why its server refused."""

import pytest

from connectors.source import SourceError
from tests.support.servers.pages import page
from tests.support.sources import Pull, source

KEYS = {
    "mlflow": {"run_id": "r", "fields": {"x": "number"}},
    "prometheus": {"gauges": {"g": "g"}},
    "scrape": {"gauges": {"g": "g"}},
}


def refusal(kind, status, body, content_type="text/plain", **keys):
    with page(body) as server, Pull(source(type=kind, url=server.url, **KEYS[kind] | keys)) as pull:
        server.status, server.headers = status, {"Content-Type": content_type}
        with pytest.raises(SourceError) as refused:
            pull.reader.probe()
    return str(refused.value).replace(server.address, "ADDRESS")


@pytest.mark.parametrize("kind", KEYS)
def test_the_servers_own_words_come_before_any_advice(kind):
    assert refusal(kind, 401, "") == "ADDRESS answered 401: check `bearer_token` or `basic_auth`"
    assert "401: no org id; if that is about credentials" in refusal(kind, 401, "no org id")
    assert "403: Blocked by policy;" in refusal(kind, 403, "<html><h1>Blocked by policy</h1>", "text/html")
    for status in (400, 403):
        cause = refusal(kind, status, "Invalid host header")
        assert "Invalid host header" in cause and cause.count("ADDRESS") == 2 and "bearer_token" not in cause


@pytest.mark.parametrize(
    ("keys", "echo"),
    [
        ({"basic_auth": {"username": "u", "password": "hunter2"}}, "dTpodW50ZXIy"),
        ({"headers": {"Authorization": "Token hunter2"}}, "hunter2"),
    ],
)
def test_a_refusal_that_echoes_the_credentials_does_not_show_them(keys, echo):
    assert "401: *** is unknown" in refusal("scrape", 401, f"{echo} is unknown", **keys)
