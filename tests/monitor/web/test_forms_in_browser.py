"""Two people, each in a Chromium of their own, work one switch through the forms."""

import pytest
from playwright.sync_api import expect

from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.servers.browser import PHONE, chromium, tab

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def scene(browser, tmp_path):
    """A kill that two regions ask for, and two people who are signed in."""
    with (
        daemon(tmp_path, rules({}, mode="approval"), in_process=True) as d,
        tab(browser, d.url, expected="status of 409") as ada,
        tab(browser, d.url, expected="status of 409", viewport=PHONE) as bob,
    ):
        harm(d, "first")
        for page in (ada, bob):
            page.goto(d.process.sign_in_link)
        yield d, ada, bob


def harm(d, tag):
    d.post("chat", events(50, True, region="eu", tag=tag) + events(50, True, region="<b>us</b>", tag=tag))
    d.judged()


def fill(page, link, name):
    page.get_by_role("link", name=link, exact=True).first.click()
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Reason").fill("<i>checked</i>")


def submit(page):
    with page.expect_navigation():
        page.locator("main button").click()


def serves(d):
    return d.http.get("/v1/switches/serving/allow?model=v2").status_code == 200


def test_the_loser_of_a_race_is_told_who_won_and_an_old_form_lifts_no_new_kill(scene):
    d, ada, bob = scene
    fill(ada, "Approve the kill", "ada")
    fill(bob, "Decline", "bob")
    effects = bob.get_by_role("list", name="What else this does").get_by_role("listitem")
    assert sorted(item.split("region=")[1].split()[0] for item in effects.all_text_contents()) == [
        "<b>us</b>",
        "eu",
    ]
    assert bob.evaluate("document.documentElement.scrollWidth <= innerWidth")
    submit(ada)
    submit(bob)
    expect(bob.get_by_role("alert")).to_contain_text("ada approved this kill meanwhile, at 20")
    assert bob.locator("main button").count() == 0 and not serves(d)

    bob.get_by_role("link", name="See how things stand").click()
    fill(bob, "Release", "bob")
    fill(ada, "Release", "ada")
    submit(ada)
    assert serves(d)
    harm(d, "second")
    ada.goto(d.url)
    fill(ada, "Approve the kill", "kim")
    submit(ada)
    address = bob.url
    for again in (lambda: submit(bob), lambda: bob.goto(address)):
        again()
        for words in ("ada released the earlier kill", "<i>checked</i>", "A new kill is engaged", "kim"):
            expect(bob.get_by_role("alert")).to_contain_text(words)
    assert not serves(d)


def test_a_form_that_is_sent_twice_silences_once(scene):
    d, ada, _ = scene
    ada.goto(f"{d.url}/incidents/{d.status()['incidents'][0]['key']}")
    fill(ada, "Silence", "ada")
    # The first click of two: its request goes out, and the browser drops the reply.
    ada.evaluate(
        """() => fetch(location.href, {
            method: "POST", body: new URLSearchParams(new FormData(document.querySelector("main form")))
        }).then(reply => reply.status)"""
    )
    assert len(d.get("/v1/silences")["silences"]) == 1
    submit(ada)
    expect(ada.locator(".heading")).to_contain_text("silenced")
    fill(ada, "End", "ada")
    expect(ada.locator("main")).to_contain_text("Notices go out again")
    submit(ada)
    assert not d.get("/v1/silences")["silences"]
