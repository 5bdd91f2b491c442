"""How the operating commands reach a daemon."""

import ssl

import pytest

from tests.support.cli import guardband
from tests.support.daemon import daemon
from tests.support.servers.certificates import certificate

pytestmark = pytest.mark.slow

RULES = {
    "sources": {"s": {"type": "http", "fields": {"bad": "bool"}}},
    "constraints": [{"name": "harm", "source": "s", "mean": "bad", "at_most": "10%", "hard": True}],
}
MINE = {"GUARDBAND_CLIENT_CERT": "client.pem", "GUARDBAND_CLIENT_KEY": "client.key"}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A daemon that demands a certificate of every caller."""
    folder = tmp_path_factory.mktemp("strict")
    certificate(folder, "client")
    tls = certificate(folder, "server") | {"client_ca_file": "client.pem"}
    context = ssl.create_default_context(cafile=folder / "server.pem")
    context.load_cert_chain(folder / "client.pem", folder / "client.key")
    with daemon(folder, RULES | {"tls": tls}, in_process=True, verify=context) as running:
        yield running


def test_a_command_shows_a_client_certificate_to_the_daemon_of_its_file(strict):
    assert "no_data" in guardband("status", cwd=strict.folder, env=MINE).stdout
    assert "set GUARDBAND_CLIENT_CERT" in guardband("status", cwd=strict.folder, code=2).stderr


def test_a_gate_takes_the_url_the_authority_and_the_certificate_from_the_environment(strict):
    env = {"GUARDBAND_URL": strict.url, "SSL_CERT_FILE": "server.pem", "no_proxy": "127.0.0.1"}
    assert "no_data" in guardband("gate", cwd=strict.folder, env=env | MINE, code=3).stdout
    assert "GUARDBAND_CLIENT_CERT" in guardband("gate", cwd=strict.folder, env=env, code=2).stderr
    (strict.folder / "e.csv").write_text("bad\n" + "0\n" * 500)
    assert "holds" in guardband("gate", "--input", "e.csv", cwd=strict.folder, env=env).stdout


def test_a_certificate_that_cannot_be_used_is_named(strict):
    wrong = MINE | {"GUARDBAND_CLIENT_KEY": "server.key"}
    assert "cannot use client.pem" in guardband("status", cwd=strict.folder, env=wrong, code=2).stderr


def test_an_empty_slice_as_from_an_unset_variable_is_refused(strict):
    assert "is not FIELD=VALUE" in guardband("gate", "--slice", "", cwd=strict.folder, code=2).stderr
