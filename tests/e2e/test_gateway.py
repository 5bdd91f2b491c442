"""The shipped nginx gateway against a real daemon."""

import time

from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.gateway import gateway

READ, ADMIN = "the-gateways-token-0123456789", "the-operators-token-0123456789"


def file(gateways=READ):
    tokens = [
        {"token": gateways, "scopes": ["read"]},
        {"token": ADMIN, "scopes": ["admin", "ingest", "read"]},
    ]
    return rules({}, tokens=tokens)


def steadily(ask, expected):
    """For longer than the gateway keeps an answer fresh."""
    until = time.monotonic() + 2.5
    while time.monotonic() < until:
        assert ask() == expected
        time.sleep(0.1)


def test_a_bad_version_is_cut_off_stays_off_whatever_befalls_guardband_and_returns_on_release(tmp_path):
    with daemon(tmp_path, file(), token=ADMIN) as d:
        with gateway(tmp_path / "nginx", d, READ) as ask:
            assert ask() == [200, 200]
            d.post("chat", events(200, False, "v1") + events(50, True, "v2"))
            (incident,) = d.judged()["incidents"]
            assert incident["actions"] == ["kill:serving"]
            eventually(lambda: ask() == [200, 503])
            d.reload(file(gateways="a-rotated-token-0123456789"))
            steadily(ask, [200, 503])
            d.kill()
            steadily(ask, [200, 503])
        with gateway(tmp_path / "nginx", d, READ) as ask:
            assert ask() == [200, 503]
            d.write(file())
            d.start()
            steadily(ask, [200, 503])
            done = d.cli(
                "switch", "release", "serving", "--slice", "model=v2", "--name", "ada", "--reason", "fixed"
            )
            assert done.stdout == "Switch serving is released for model=v2. Incidents resolved: 1.\n"
            eventually(lambda: ask() == [200, 200])
        with gateway(tmp_path / "stranger", d, "a-wrong-token") as ask:
            assert ask() == [200, 200]
            assert (tmp_path / "stranger/guardband-unanswered.log").read_text()
            d.kill()
            assert ask() == [200, 200]
