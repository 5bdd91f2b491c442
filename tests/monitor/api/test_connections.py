import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.harm import rules

pytestmark = pytest.mark.slow


def test_a_client_that_always_has_requests_under_way_is_not_charged_for_those_that_were_answered(
    start, monkeypatch
):
    monkeypatch.setattr("monitor.api.connection_limit.MAX_HEADS", 100_000)
    d = start(rules())
    request, ahead = b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n", 10
    with (
        socket.create_connection(("127.0.0.1", d.port), timeout=60) as client,
        client.makefile("rb") as replies,
    ):
        client.sendall(request * ahead)
        for _ in range(200):
            assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
            headers = dict(line.split(b": ", 1) for line in iter(replies.readline, b"\r\n"))
            replies.read(int(headers[b"content-length"]))
            client.sendall(request)


def test_an_otlp_body_that_stalls_gets_a_status_that_exporters_retry(start, monkeypatch):
    monkeypatch.setattr("monitor.api.origin_and_size_checks.BODY_TIMEOUT", 0.2)
    source = {"type": "otlp", "fields": {"bad": "bool"}}
    rule = {"name": "harm", "source": "chat", "mean": "bad", "at_most": "10%"}
    d = start({"sources": {"chat": source}, "constraints": [rule]})
    with closing(HTTPConnection("127.0.0.1", d.port, timeout=60)) as client:
        headers = {"Content-Type": "application/json", "Content-Length": "100"}
        client.request("POST", "/v1/traces", b"{", headers)
        reply = client.getresponse()
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert b"the body took more than" in reply.read()
