"""What an operator meets in Chromium while kills wait, files change, sign-ins expire and the store fails."""

import re
from unittest import mock

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from tests.support.daemon import daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.browser import PHONE, chromium, tab

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)

LOCKED = sa.exc.OperationalError(None, None, Exception("database is locked"))


def file(**keys):
    return rules(
        constraint={"by": ["region"], "hard": True, "kill": "s"} | keys,
        switches={"s": {"mode": "approval", "by": ["region"]}},
        tokens=[{"token": f"secret-{scope}", "scopes": [scope]} for scope in ("admin", "read")],
        evaluate_every="500ms",
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    """30 violated regions, whose kills wait, and 111 tenants with too few events to tell."""
    with daemon(
        tmp_path_factory.mktemp("operating"), file(), in_process=True, token="secret-admin"
    ) as started:
        rows = [row for n in range(30) for row in events(60, True, region=f"bad-{n}")]
        rows += [row for n in range(111) for row in events(3, n != 1, region=f"tenant-{n}")[: 1 + (n == 1)]]
        started.post("chat", rows)
        started.judged()
        yield started


def sign_in(page, scope="admin"):
    page.get_by_label("Token").fill(f"secret-{scope}")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_label("Token")).to_have_count(0)


@pytest.fixture
def page(browser, d):
    with tab(browser, d.url, expected="status of (403|404|503)", viewport=PHONE) as opened:
        opened.goto(f"{d.url}/sign-in?back=audit-log")
        sign_in(opened)
        yield opened


def fill(page, reason="as agreed"):
    page.get_by_label("Your name").fill("ada")
    page.get_by_label("Reason").fill(reason)


def test_a_slice_without_an_incident_is_stopped_by_a_button_and_comes_first_on_a_phone(page, d):
    waiting = len(d.get("/v1/incidents", state="open")["incidents"])  # Another test may have resolved one.
    page.goto(d.url)
    page.get_by_label("region").select_option("region=tenant-7")
    page.get_by_role("button", name="Engage s").click()
    fill(page)
    page.get_by_role("button", name="Engage").click()
    expect(page.locator(".kills")).to_have_text(f"1 kill is engaged, and {waiting} kills wait for approval.")
    for shown in (page.locator(".kills"), page.locator(".callout").first):
        expect(shown).to_be_in_viewport(ratio=1)
    expect(page.locator(".callout").first).to_contain_text("is engaged region=tenant-7")
    expect(page.locator(".callout").nth(1)).to_contain_text(re.compile(r"waits .* for harm", re.S))
    page.get_by_role("link", name="Audit log", exact=True).click()
    expect(page.locator(".timeline li").first).to_contain_text("ada engaged s region=tenant-7")

    page.goto(f"{d.url}/constraints/harm?slice=region=tenant-8")
    page.get_by_role("link", name="Stop region=tenant-8").click()
    expect(page.locator("h1")).to_have_text("Engage switch s")


def test_a_form_outlasts_an_expired_sign_in_and_a_locked_store_and_its_silence_shows(page, d):
    page.goto(f"{d.url}/constraints/harm")
    page.get_by_role("link", name="Silence").click()
    fill(page, reason := "a <b>known</b> fault & more")
    page.get_by_label("For how long").fill("2 hours")

    def kept():
        expect(page.get_by_role("alert")).to_contain_text("Nothing was done")
        expect(page.get_by_label("Reason")).to_have_value(reason)
        expect(page.get_by_label("For how long")).to_have_value("2 hours")
        assert not d.get("/v1/silences")["silences"]

    addresses = []
    page.on("request", lambda asked: addresses.append(asked.url))
    page.context.clear_cookies()
    page.get_by_role("button", name="Silence").click()
    expect(page.get_by_role("status")).to_contain_text("Nothing was done")
    page.get_by_label("Token").fill("mistyped")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    sign_in(page)
    kept()
    assert "secret-admin" not in page.content()
    assert addresses and not [one for one in addresses if re.search("ada|known|hours|secret", one)]
    with mock.patch("monitor.daemon.operations.operator.Operator.silence", side_effect=LOCKED):
        page.get_by_role("button", name="Silence").click()
        expect(page.get_by_role("alert")).to_contain_text("database is locked")
    kept()
    page.get_by_role("button", name="Silence").click()
    expect(page.get_by_role("status").first).to_contain_text("Notices are silenced until")
    for path in ("", "incidents", f"incidents/{d.status()['incidents'][0]['key']}", "constraints/harm"):
        assert '<span class="tag">silenced' in d.http.get(f"/{path}").text, path


def test_a_reader_sees_no_button_that_needs_more(browser, d):
    with tab(browser, d.url) as page:
        page.goto(d.url)
        sign_in(page, "read")
        for path in ("", "constraints/harm", f"incidents/{d.status()['incidents'][0]['key']}"):
            page.goto(f"{d.url}/{path}")
            expect(page.locator("h1")).to_contain_text(re.compile("violated", re.I))
            assert page.locator("[href*='act/'], [action*='act/']").count() == 0


def test_typed_text_outlasts_a_refresh_and_an_exact_match_comes_first(page, d):
    page.goto(f"{d.url}/constraints/harm")
    page.get_by_label("Search the slices").fill("tenant-1")
    page.locator("h1").click()
    expect(page.locator("footer")).not_to_have_text(page.locator("footer").inner_text())
    expect(page.get_by_label("Search the slices")).to_have_value("tenant-1")
    with page.expect_navigation():
        page.get_by_role("button", name="Search").click()
    found = page.locator(".slices a").all_inner_texts()
    assert found[0] == "region=tenant-1" and len(found) == 22


def test_a_report_of_30_incidents_has_no_dead_link_and_splits_no_word_on_a4(browser, d, tmp_path):
    key = d.status()["incidents"][-1]["key"]  # The other tests use the first.
    d.http.post(f"/v1/incidents/{key}/resolve", json={"name": "ada", "reason": "a fluke"}).raise_for_status()
    (saved := tmp_path / "report.html").write_text(d.http.get("/report").text)
    with tab(browser, saved.as_uri(), viewport={"width": 700, "height": 1000}) as page:
        page.emulate_media(media="print")
        page.goto(saved.as_uri())
        assert page.locator("table.incidents tbody tr").count() == 30
        targets = page.locator("a[href^='#']").evaluate_all("links => links.map(one => one.hash.slice(1))")
        assert set(targets) <= set(page.locator("[id]").evaluate_all("all => all.map(one => one.id)"))
        split = page.evaluate(
            """() => {
                const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), split = [];
                for (let text; (text = texts.nextNode()); )
                    for (const word of text.data.matchAll(/\\d{4}-\\d\\d-\\d\\d|[\\w.,%:]+/g)) {
                        const range = new Range();
                        range.setStart(text, word.index);
                        range.setEnd(text, word.index + word[0].length);
                        if (range.getClientRects().length > 1) split.push(word[0]);
                    }
                return split;
            }"""
        )
        assert not split and page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_start_up_and_a_failing_store_are_pages(page, d):
    with mock.patch.object(d.inside, "ready", False):
        assert page.goto(d.url).status == 503 and d.http.get("/v1/status").status_code == 503
        expect(page.locator("main")).to_contain_text("waits for its store")
        expect(page.locator(".card")).to_have_css("border-radius", "12px")
    expect(page.locator("h1")).to_contain_text("violated")
    with mock.patch.object(d.inside.database, "read", side_effect=LOCKED):
        assert page.goto(f"{d.url}/report").status == 503
        expect(page.locator("h1")).to_have_text("Not available")


def test_an_incident_keeps_its_proofs_and_the_edit_of_its_limit_until_its_constraint_goes(browser, tmp_path):
    config = rules(constraint={"at_most": "2%", "window": "10m"}, evaluate_every="500ms")
    with (
        daemon(tmp_path, config, in_process=True) as d,
        tab(browser, d.url, expected="status of 404") as page,
    ):
        d.post("chat", events(60, True) + events(540))
        (incident,) = eventually(lambda: d.judged()["incidents"])
        config["constraints"][0]["at_most"] = "4%"
        d.reload(config)
        page.goto(f"{d.url}/incidents/{incident['key']}")
        expect(page.locator(".lead").first).to_contain_text("was at most 2% then, and is at most 4% now")
        expect(page.locator(".timeline")).to_contain_text("The limit was edited")
        eventually(lambda: d.post("chat", events(300, True)) and d.judged()["incidents"][0]["estimate"] > 0.2)
        expect(page.locator(".timeline")).to_contain_text("It got worse")
        expect(page.locator(".lead").first).to_contain_text("It must be at most 4%")
        expect(page.locator(".legend")).to_contain_text("at most 4%")
        story = " ".join(page.locator(".timeline").inner_text().split())
        assert re.search(r"opened .* at most 2% .* edited .* got worse .* at most 4%", story)
        times = page.locator(".timeline time").all_inner_texts()
        assert times == sorted(times)

        page.get_by_role("link", name="The constraint").click()
        config["constraints"][0] |= {"name": "other", "mean": "not bad"}
        d.reload(config)
        expect(page.locator("h1")).to_have_text("Not found")
        expect(page.locator("#lost")).to_be_hidden()
