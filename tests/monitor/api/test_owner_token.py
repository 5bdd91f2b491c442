"""Without `tokens`, a local process may post and read, but only the daemon's owner may act."""

import re
import signal

import httpx
import pytest

from tests.support.cli import guardband
from tests.support.daemon import Daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.pages import page
from tests.support.terminal import terminal

pytestmark = pytest.mark.slow

SWITCHES = {"serving": {"mode": "approval"}}
ALLOW, ENGAGE, RELEASE = (f"/v1/switches/serving/{act}" for act in ("allow", "engage", "release"))
KIM, BY_KIM = {"name": "kim", "reason": "a drill"}, ("--name", "kim", "--reason", "a drill")
FORM = "/act/engage?target=serving"


def local_process(d):
    return httpx.Client(base_url=d.url, headers={"Origin": d.url}, trust_env=False, timeout=60)


def bearer(token):
    return {"Authorization": f"Bearer {token.strip()}"}


def test_a_local_process_posts_and_reads_but_every_act_is_refused(start, store):
    d = start(rules(switches=SWITCHES, store=store))
    d.http.post(ENGAGE, json=KIM).raise_for_status()
    with local_process(d) as model:
        assert model.post("/v1/sources/chat/events", json=events(1)).status_code == 200
        shown = [
            model.get(path).raise_for_status().text for path in ("/", "/v1/status", "/metrics", "/v1/log")
        ]
        acts = ["silences", "silences/x/end", "resend", "incidents/x/resolve", "switches/serving/approve"]
        for path in (ENGAGE, RELEASE, *(f"/v1/{act}" for act in acts)):
            for headers in ({}, bearer("0" * 64), {"X-API-Key": "x"}):
                refused = model.post(path, json=KIM, headers=headers)
                assert (refused.status_code, "`tokens`" in refused.text) == (401, True), path
        form = model.post("/act/release?target=serving", data=KIM, follow_redirects=True)
        assert form.url.path == "/sign-in" and d.token_file.name in form.text
        for wrong in ("", "x"):
            assert model.post("/sign-in", data={"token": wrong}).status_code == 403
        assert model.get("/sign-in", params={"code": "é"}).status_code == 403
        assert not model.cookies and model.get(ALLOW).status_code == 403
    assert d.token_file.stat().st_mode & 0o777 == 0o600
    assert d.token_file.read_text().strip() not in "".join([*shown, form.text])


def test_the_owners_commands_find_the_token_and_send_it_to_no_other_address(start, store):
    d = start(rules(switches=SWITCHES, store=store))
    guardband("switch", "engage", d.file, "serving", *BY_KIM, cwd="/")
    guardband("switch", "release", "serving", "--url", f"localhost:{d.port}", *BY_KIM, cwd=d.folder)
    assert d.http.get(ALLOW).status_code == 200
    with page("{}") as other:
        other.status = 401
        guardband("switch", "engage", "serving", "--url", other.url, *BY_KIM, cwd=d.folder, code=2)
        assert [asked["Authorization"] for asked in other.asked] == [None]
    d.token_file.unlink()
    assert d.token_file.name in guardband("switch", "engage", "serving", *BY_KIM, cwd=d.folder, code=2).stderr


def test_the_token_outlasts_a_restart_and_is_replaced_if_others_could_read_it(start, tmp_path):
    d = start(rules(switches=SWITCHES))
    first = d.token_file.read_text()
    d.stop()
    assert d.start().token_file.read_text() == first

    (elsewhere := tmp_path / "elsewhere").write_text("a" * 64)
    elsewhere.chmod(0o600)
    for spoil in (
        lambda: d.token_file.chmod(0o644),
        lambda: d.token_file.write_text(""),
        d.token_file.unlink,
        lambda: (d.token_file.unlink(), d.token_file.symlink_to(elsewhere)),
    ):
        old = d.token_file.read_text()
        spoil()
        d.reload(rules(switches=SWITCHES))
        assert d.token_file.lstat().st_mode & 0o777 == 0o600
        assert d.http.post(ENGAGE, json=KIM, headers=bearer(old)).status_code == 401
        assert d.http.post(ENGAGE, json=KIM, headers=bearer(d.token_file.read_text())).status_code == 200
    assert elsewhere.read_text() == "a" * 64


def test_a_daemon_that_cannot_write_its_token_starts_and_names_tokens_as_the_cure(start, tmp_path):
    (tmp_path / "guardband.db.token").mkdir()
    d = start(rules(switches=SWITCHES))
    d.post("chat", events(1))
    for refused in (d.http.post(ENGAGE, json=KIM), d.http.get(FORM)):
        assert refused.status_code == 403 and re.search("cannot write its token.*add .*tokens", refused.text)
    assert not list(tmp_path.glob(".*.token"))

    d.http.headers.update(bearer("sesame"))
    d.reload(rules(switches=SWITCHES, tokens=[{"token": "sesame", "scopes": ["admin"]}]))
    assert d.http.post(ENGAGE, json=KIM).status_code == 200


def test_tokens_in_the_file_end_the_generated_token_and_its_link(start):
    d = start(rules(switches=SWITCHES))
    link = d.process.sign_in_link
    d.write(rules(switches=SWITCHES, tokens=[{"token": "sesame", "scopes": ["admin"]}]))
    d.signal(signal.SIGHUP)
    eventually(lambda: d.http.get("/v1/status").status_code == 401)
    assert d.http.post(ENGAGE, json=KIM).status_code == 401
    assert d.http.get(link).status_code == 403


def test_run_shows_a_terminal_a_link_that_signs_in_and_shows_a_log_none(tmp_path):
    d = Daemon(tmp_path, rules(switches=SWITCHES))
    with terminal("run", d.file) as read, local_process(d) as browser:
        shown = read("sign-in?code=")
        shown += "" if shown.endswith("\n") else read("\n")
        link = re.search(r"http\S+code=\w+", shown)[0]
        assert browser.get(link, follow_redirects=True).url.path == "/"
        assert "Your name" in browser.get(FORM).text
        assert browser.post(ENGAGE, json=KIM).status_code == 401, "a session opens only the pages"
    try:
        assert d.start().http.get(link).status_code == 403
    finally:
        d.stop()
        d.http.close()
    assert "code=" not in d.log and d.token_file.read_text().strip() not in d.log + shown


@pytest.mark.parametrize("name", ["data/my%20store.db?timeout=5", "{folder}/data/my store.db"])
def test_the_token_lies_beside_a_store_in_another_folder(start, tmp_path, name):
    (tmp_path / "data").mkdir()
    d = start(rules(switches=SWITCHES, store=f"sqlite:///{name.format(folder=tmp_path)}"))
    assert (tmp_path / "data/my store.db.token").is_file()
    assert d.cli("switch", "engage", "serving", *BY_KIM).returncode == 0
