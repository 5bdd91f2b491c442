"""Real Chromium, through the demo and behind a proxy. `tab` fails on any console error or outside request."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import every_kind
from tests.support.acting import NOW
from tests.support.cli import guardband
from tests.support.daemon import daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually, free_port, program, running
from tests.support.servers.browser import PHONE, chromium, demo, demo_token, tab

pytestmark = pytest.mark.slow

HOSTILE = ["<script>", "<script>alert(1)</script>", "<!channel>", "=1+1", 'a"b\nc', "{{7*7}}&x=#'"]
NGINX = """
daemon off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  {temporary}
  server {{ listen 127.0.0.1:{port}; location /ml/guard/ {{ proxy_pass {upstream}/; }} }}
}}
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def act(page, link, button=None):
    page.get_by_role("link", name=link, exact=True).first.click()
    page.get_by_label("Your name").fill("ada")
    page.get_by_label("Reason").fill(f"<b>{link}</b>")
    page.get_by_role("button", name=button or link).click()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_person_sees_the_demos_violation_approves_the_kill_and_releases_it(browser, tmp_path):
    with demo(tmp_path) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as http:

        def allowed():
            return http.get("/v1/switches/chat-serving/allow", params={"model": "v2"}).status_code

        with tab(browser, url) as page:
            page.goto(url)
            expect(page.locator("h1")).to_contain_text("violated")
            worst = page.get_by_role("table", name="Constraints").get_by_role("row").nth(1)
            for words in ("Violated", "harm", "model=v2", "The proxy hides a violation"):
                expect(worst).to_contain_text(words)

            worst.get_by_role("link", name="Open the incident").click()
            expect(page.locator(".lead").first).to_contain_text("It must be at most 2%")
            expect(page.locator(".timeline")).to_contain_text("Notice to oncall")
            expect(page.locator(".chart .wide .band path").first).to_be_attached()
            assert allowed() == 200

            incident = page.url
            page.get_by_role("link", name="Approve the kill").first.click()
            page.get_by_label("Token").fill(demo_token(tmp_path))
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("h1")).to_contain_text("Approve the kill")
            page.goto(incident)

            act(page, "Approve the kill")
            expect(page.locator("main")).to_contain_text("Switch chat-serving is engaged")
            expect(page.locator(".timeline")).to_contain_text("<b>Approve the kill</b>")
            assert allowed() == 403

            act(page, "Release")
            expect(page.locator("h1")).to_contain_text("Closed")
            expect(page.locator(".timeline")).to_contain_text("ada released chat-serving")
            assert allowed() == 200

            # These arrive while the page is open, so it must refresh itself to show them.
            page.goto(f"{url}/constraints/judged-harm")
            rows = [
                {"request_id": f"hostile-{index}-{n}", "model": model, "judge": 1}
                for index, model in enumerate(HOSTILE)
                for n in range(60)
            ]
            http.post("/v1/sources/chat/events", json=rows).raise_for_status()
            for model in HOSTILE:
                shown = "model=" + model.replace("\n", "\\n")
                page.locator("#slices").get_by_role("link", name=shown, exact=True).click()
                expect(page.locator("h2").first).to_contain_text(f"Slice {shown} Violated")
                assert page.locator("script").count() == 2
            page.get_by_role("link", name="Open the incident").click()
            act(page, "Silence")
            expect(page.locator(".heading")).to_contain_text("silenced")
            assert http.get("/v1/silences").json()["silences"][0]["slice"] == {"model": HOSTILE[-1]}

        with tab(browser, url, viewport=PHONE, color_scheme="dark") as page:
            key = http.get("/v1/incidents").json()["incidents"][-1]["key"]
            for path in ("", "constraints/harm", "incidents", f"incidents/{key}"):
                page.goto(f"{url}/{path}")
                assert fits(page), path


def test_behind_a_prefix_a_link_leads_through_sign_in_by_keyboard_and_a_lost_daemon_shows(browser, tmp_path):
    port = free_port()
    home = f"http://127.0.0.1:{port}/ml/guard"
    config = rules(external_url=home, tokens=[{"token": "sesame", "scopes": ["admin"]}])
    with daemon(tmp_path, config, token="sesame") as d:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = " ".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
        (file := tmp_path / "nginx.conf").write_text(
            NGINX.format(folder=tmp_path, temporary=temporary, port=port, upstream=d.url)
        )
        d.post("chat", events(100, bad=True))
        key = d.judged()["incidents"][0]["key"]
        with (
            running(program("nginx"), "-e", "stderr", "-c", file, log=tmp_path / "nginx.log"),
            tab(browser, home, expected="status of 50[23]") as page,
        ):
            eventually(lambda: httpx.get(f"{home}/healthz", trust_env=False), ignoring=[httpx.TransportError])
            page.goto(f"{home}/incidents/{key}")
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type("sesame\n")
            expect(page.locator("h1")).to_contain_text("harm is violated")
            (cookie,) = page.context.cookies()
            assert (cookie["path"], cookie["httpOnly"], cookie["sameSite"]) == ("/ml/guard", True, "Lax")

            resolve, before = page.get_by_role("link", name="Resolve"), page.locator("footer").inner_text()
            resolve.focus()
            expect(page.locator("footer")).not_to_have_text(before)
            expect(resolve).to_be_focused()
            page.keyboard.press("Enter")
            expect(page.get_by_label("Your name")).to_be_focused()
            page.keyboard.type("ada")
            page.keyboard.press("Tab")
            page.keyboard.type("a fluke\n")
            expect(page.locator("h1")).to_contain_text("Closed")

            page.get_by_role("link", name="Overview").click()
            expect(page.get_by_role("table", name="Constraints")).to_be_visible()
            d.kill()
            expect(page.get_by_role("alert")).to_contain_text("does not answer")
            expect(page).to_have_title("No answer · guardband")
            d.start()
            expect(page.get_by_role("alert")).to_be_hidden()
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_label("Token")).to_be_visible()
            assert not page.context.cookies()


def test_a_replays_report_is_one_styled_file_with_every_kind_and_no_secret(browser, tmp_path):
    frames = every_kind.events(NOW, regions=HOSTILE[1:5], count=15_000)
    text = every_kind.RULES.replace("RECEIVER", "9").replace("evaluate_every: 1m", "evaluate_every: 3h")
    guardband(*every_kind.replay_words(tmp_path, text, frames), "--report", out := tmp_path / "out.html")
    assert "hunter2" not in out.read_text()
    with tab(browser, out.as_uri(), viewport=PHONE) as page:
        page.goto(out.as_uri())
        assert fits(page)
        assert page.locator("script, link, img, form").count() == 0
        expect(page.locator(".card").first).to_have_css("border-radius", "12px")
        assert page.locator("[id^=constraint-]").count() == 13
        assert page.locator("[id^=constraint-]:has(.chart .drawn)").count() == 12
        expected = {
            "constraint-harm": ["Proxy and truth", "1% per 30d", "events to be independent"],
            "constraint-honest": ["Proxy and truth"],
            "constraint-parity": ["<script>alert(1)</script>", "<!channel>", "=1+1"],
            "constraint-refusals": ["What it would take", "more events"],
            "constraint-dual": ["diverging"],
            "constraint-optimal": ["cost - 25"],
            "constraint-quiet": ["No data"],
        }
        for id, phrases in expected.items():
            for words in phrases:
                expect(page.locator(f"#{id}")).to_contain_text(words)
        expect(page.locator("#constraint-harm .wide .version-label text.label")).to_have_text("v2")
        expect(page.locator("main")).to_contain_text("Ask for approval to engage serving")
