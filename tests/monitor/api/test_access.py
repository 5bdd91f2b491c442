import re
import ssl

import httpx
import pytest

from monitor.config import ConfigError, load
from tests.support.daemon import Daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.certificates import certificate

pytestmark = pytest.mark.slow

SCOPES = ("ingest", "read", "events", "review", "admin")
TOKENS = [{"token": f"secret-{scope}", "scopes": [scope]} for scope in SCOPES]
SWITCHES = {"serving": {"mode": "approval"}}
ALLOW, PROBES = "/v1/switches/serving/allow", ("/healthz", "/readyz")


def scope_of(method, path):
    """The rule, stated apart from the routes: whatever changes something, besides data, is `admin`."""
    if path.endswith("/audits"):
        return "review"
    if path.startswith(("/v1/sources/", "/v1/logs", "/v1/traces")) and method == "POST":
        return "ingest"
    if path.endswith("/events"):
        return "events"
    return "read" if method == "GET" or path.startswith(("/ofrep/", "/v1/gate", ALLOW)) else "admin"


def test_every_route_is_tried_with_no_token_a_wrong_one_and_each_scope(start):
    d = start(rules(tokens=TOKENS, switches=SWITCHES))
    described = d.http.get("/openapi.json", headers={"Authorization": "Bearer secret-read"}).json()["paths"]
    names = {"source": "chat", "name": "serving"}
    routes = [
        (method.upper(), re.sub(r"{(\w+)}", lambda found: names.get(found[1], "x"), path))
        for path, methods in described.items()
        for method in methods
    ]
    assert len(routes) > 20
    for method, path in [*routes, ("POST", ALLOW), ("DELETE", f"{ALLOW}/any/path")]:
        needed = scope_of(method, path)
        for token in (None, "wrong", "secret-", *(f"secret-{scope}" for scope in SCOPES)):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            code = d.http.request(method, path, headers=headers, json={}).status_code
            answers = path.endswith("/audits/sheet") and token == "secret-review"
            if path in PROBES or answers or token in (f"secret-{needed}", "secret-admin"):
                assert code not in (401, 403) and code < 500, (method, path, token)
            else:
                known = token in (entry["token"] for entry in TOKENS) and not path.startswith(ALLOW)
                assert code == (403 if known else 401), (method, path, token)


def test_a_token_may_come_as_a_password_or_an_api_key_and_is_revoked_by_a_reload(start):
    d = start(rules(tokens=TOKENS), token="secret-admin")
    with httpx.Client(base_url=d.url, trust_env=False) as bare:
        assert bare.get("/v1/status", auth=("anyone", "secret-read")).status_code == 200
        assert bare.get("/v1/status", headers={"X-API-Key": "secret-read"}).status_code == 200
        assert bare.get("/v1/status", headers={"Authorization": b"Basic \xff!"}).status_code == 401
        assert (
            bare.get("/v1/status", headers={"Accept": "text/html"}).headers["WWW-Authenticate"][:5] == "Basic"
        )
        assert "secret" not in d.http.get("/v1/status").text + d.http.get("/metrics").text
        d.reload(rules(tokens=TOKENS[2:]))
        assert bare.get("/v1/status", headers={"X-API-Key": "secret-read"}).status_code == 401


def test_a_body_sent_as_curl_does_by_default_is_told_which_type_to_name(start):
    d, form = start(rules()), {"Content-Type": "application/x-www-form-urlencoded"}
    for path in ("/v1/sources/chat/events", "/v1/resend"):
        reply = d.http.post(path, content='{"name": "kim", "reason": "mended"}', headers=form)
        assert reply.is_client_error and "application/json" in reply.json()["detail"]


def test_a_web_page_can_neither_post_nor_read_on_loopback(start):
    d = start(rules(switches=SWITCHES, external_url="https://guardband.test"))
    post, engage = "/v1/sources/chat/events", "/v1/switches/serving/engage"
    for origin in ("https://page.test", "null", "http://127.0.0.1:1"):
        for path in (post, engage):
            assert d.http.post(path, json=events(1), headers={"Origin": origin}).status_code == 403
        assert d.http.get("/v1/status", headers={"Origin": origin}).status_code == 403
    for host in ("page.test", f"page.test:{d.port}", "127.0.0.1.page.test"):
        assert d.http.get("/v1/status", headers={"Host": host}).status_code == 421
        assert d.http.get("/healthz", headers={"Host": host}).status_code == 200
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        for path, body in ((post, '{"id": 1}'), (engage, '{"name": "a", "reason": "b"}')):
            assert d.http.post(path, content=body, headers={"Content-Type": kind}).status_code in (415, 422)
    assert d.judged()["sources"]["chat"]["accepted"] == 0
    for headers in (
        {"Host": "localhost"},
        {"Host": "[::1]:1"},
        {"Host": "guardband.test"},
        {"Origin": d.url},
    ):
        reply = d.http.get("/v1/status", headers=headers)
        assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (200, False)
    # A gateway passes on its caller's Origin, which must neither look like a kill nor lift one.
    assert d.http.get(ALLOW, headers={"Origin": "https://page.test"}).status_code == 200
    d.http.post(engage, json={"name": "kim", "reason": "drill"})
    assert d.http.get(ALLOW, headers={"Origin": "https://page.test"}).json() == {"allow": False}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"listen": "0.0.0.0:9788"}, "without `tokens`"),
        ({"listen": ":9788"}, "without `tokens`"),
        ({"listen": "[::]:9788"}, "without `tokens`"),
        ({"listen": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"store": "mysql://me:hunter2@db/x"}, "sqlite:///FILE"),
        ({"store": "sqlite:///:memory:"}, "sqlite:///FILE"),
        ({"tokens": [{"token": "", "scopes": ["read"]}]}, "printable"),
        ({"tokens": [{"token": "hunter2", "scopes": [s]} for s in SCOPES[:2]]}, "listed twice"),
        ({"store": "postgresql://db/x", "source": {"type": "file", "path": "a"}}, "per_replica"),
    ],
)
def test_an_unsafe_or_unusable_setting_is_refused(tmp_path, keys, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        load(Daemon(tmp_path, rules(**keys)).file, secrets=True)
    assert "hunter2" not in str(refusal.value)


def test_tls_is_served_and_the_commands_find_the_certificate_and_a_token_in_the_file(start, tmp_path):
    tls = certificate(tmp_path, "server")
    trusting = ssl.create_default_context(cafile=tmp_path / "server.pem")
    d = start(rules(tls=tls, tokens=TOKENS), token="secret-admin", verify=trusting)
    d.post("chat", events(100, bad=True))
    (incident,) = d.judged()["incidents"]
    assert re.search(r"harm +violated", d.cli("status").stdout)
    assert incident["key"] in d.cli("incidents", "--open").stdout
    refused = d.cli("status", "--token", "secret-ingest")
    assert (refused.returncode, "scope `read`" in refused.stderr) == (2, True)
    certificate(tmp_path, "server")
    d.process._renewer.wake()
    renewed = (tmp_path / "server.pem").read_text()
    eventually(lambda: ssl.get_server_certificate(("127.0.0.1", d.port)) == renewed)
    d.stop()
    assert "no answer from" in d.cli("status").stderr


def test_a_client_authority_keeps_out_callers_without_its_certificate(start, tmp_path):
    certificate(tmp_path, "client")
    tls = certificate(tmp_path, "server") | {"client_ca_file": "client.pem"}
    context = ssl.create_default_context(cafile=tmp_path / "server.pem")
    d = start(rules(tls=tls), verify=context)
    with pytest.raises(httpx.TransportError):
        d.status()
    context.load_cert_chain(tmp_path / "client.pem", tmp_path / "client.key")
    assert d.status()["constraints"]
