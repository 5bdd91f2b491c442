"""Reviewers answer audits in real Chromium, and through the API."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.programs import eventually
from tests.support.servers.browser import PHONE, chromium, tab
from tests.support.simulations.three_feeds import TRUTHS, file

pytestmark = pytest.mark.slow

TOKENS = {scope: f"{scope}-0123456789abcdef" for scope in ("admin", "review", "ingest")}
REPLY = "Dear <b>user</b>,\n\nno."


def reviewed(start, by=(), link="https://example.com/t/{{ id }}"):
    """A daemon with 200 events, of which the odd ones are v2, and nearly all are drawn."""
    review = TRUTHS["review"] | {"per_day": 100_000, "guided_by": "score"}
    fields = {"model": "text", "topic": "text", "reply": "text", "score": "number"}
    rules = {"harm": {"mean": "harmful", "at_most": "90%", "by": list(by)}}
    settings = file(TRUTHS | {"review": review}, rules, fields=fields, link=link)
    tokens = [{"token": token, "scopes": [scope]} for scope, token in TOKENS.items()]
    d = start(settings | {"tokens": tokens}, token=TOKENS["admin"])
    rest = {"reply": REPLY, "score": 0.731}
    d.post("chat", [{"id": n, "model": f"v{1 + n % 2}", "topic": "abc"[n % 3]} | rest for n in range(200)])
    d.judged()
    return d


def sign_in(page, d):
    page.goto(f"{d.url}/review")
    page.get_by_label("Token").fill(TOKENS["review"])
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#event")).to_be_visible()


def shown(page):
    expect(page.locator("#event")).to_be_visible()
    return int(page.locator("#event").get_attribute("data-id"))


def harmful_and_answered(d):
    d.judged()
    harm = [d.series("harm", model=model) for model in ("v1", "v2")]
    joined = d.status()["sources"]["chat"]["truths"]["review"]["joined"]
    return [one["estimate"] for one in harm], joined


def test_two_reviewers_answer_by_key_and_by_touch_and_never_get_the_same_event(start):
    d, seen = reviewed(start), []
    with (
        chromium() as browser,
        tab(browser, d.url) as desktop,
        tab(browser, d.url, viewport=PHONE, has_touch=True, is_mobile=True) as phone,
    ):
        for page in (desktop, phone):
            sign_in(page, d)
            assert REPLY in page.locator("#event").inner_text()
            assert page.locator("#link").get_attribute("href") == f"https://example.com/t/{shown(page)}"
            assert not any(hidden in page.content() for hidden in ("0.731", ">v1<", ">v2<"))
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for count in range(1, 26):
            seen.append(shown(desktop))
            desktop.keyboard.press("ny"[seen[-1] % 2])
            seen.append(shown(phone))
            phone.get_by_role("button", name=("No", "Yes")[seen[-1] % 2]).tap()
            expect(phone.locator("#progress")).to_contain_text(f"{count} answered")  # A tap clicks late.
        for key in ("yn", "ny")[seen[-2] % 2]:  # A wrong answer, and then the first one again.
            desktop.keyboard.press("u")
            assert shown(desktop) == seen[-2]
            desktop.keyboard.press(key)
        for page in (desktop, phone):
            expect(page.locator("#progress")).to_have_text("25 answered, all saved")
        waiting = shown(desktop)
        desktop.reload()
        assert shown(desktop) == waiting
    assert len(set(seen)) == 50
    eventually(lambda: harmful_and_answered(d) == ([0, 1], 50))
    assert d.status()["sources"]["chat"]["truths"]["review"]["corrected"] == 2


def test_a_source_without_links_offers_none(start):
    d = reviewed(start, link=None)
    with chromium() as browser, tab(browser, d.url) as page:
        sign_in(page, d)
        expect(page.locator("#link")).to_be_hidden()


def test_only_the_review_scope_reads_audits_and_it_may_only_answer_them(start):
    d = reviewed(start)

    def status(scope, path):
        headers = {"Authorization": f"Bearer {TOKENS[scope]}"}
        body = {"count": 1} if path.endswith(("audits", "lease")) else []
        return httpx.post(d.url + path, json=body, headers=headers, trust_env=False).status_code

    paths = [f"/v1/sources/chat/{end}" for end in ("audits", "labels/review", "labels/judge", "events")]
    paths.append("/review/chat/lease")
    assert [status("review", path) < 300 for path in paths] == [True, True, False, False, True]
    assert [status("ingest", path) < 300 for path in paths] == [False, True, True, True, False]


def test_a_reviewers_token_gets_neither_the_version_nor_the_proxy_from_the_api(start):
    d = reviewed(start)

    def fields(scope):
        headers = {"Authorization": f"Bearer {TOKENS[scope]}"}
        reply = httpx.post(f"{d.url}/v1/sources/chat/audits?count=1", headers=headers, trust_env=False)
        return set(reply.json()["audits"][0])

    assert fields("review") == {"id", "topic", "reply"}
    assert fields("admin") == {"id", "topic", "reply", "model", "score"}


@pytest.mark.parametrize("by", [(), ("topic",)])
def test_a_slice_is_leased_only_if_no_figure_mixes_it_with_others(start, by):
    d = reviewed(start, by)
    leased = d.http.post("/v1/sources/chat/audits?slice=model=v2&count=20").json()
    assert [one["model"] for one in leased["audits"]] == ["v2"] * 20
    assert leased["show"] == ["topic", "reply"]
    reply = d.http.post("/v1/sources/chat/audits?slice=topic=a")
    if by:
        assert {one["topic"] for one in reply.json()["audits"]} == {"a"}
    else:
        assert "would bias harm" in reply.json()["detail"]
