"""Two weeks of backfilled history in Chromium: 0.5% of harm, and 20% of v2's in the last five hours."""

import csv
import io
import re
import time
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from rules.core.quantities import DAY, HOUR
from tests.support.acting import NOW
from tests.support.clock import set_clock
from tests.support.daemon import daemon
from tests.support.servers.browser import PHONE, chromium, tab
from tests.support.simulations import fortnight

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)

END = NOW + 12 * HOUR + 60
"""Intervals follow the clock, so the time of day decides which events share one."""
MORE = (
    {"name": "honest", "divergence": {"proxy": "judge", "truth": "harmful"}, "at_most": "5%"},
    {"name": "no-leak", "never": "leaked"},
    {"name": "canary", "mean": "harmful", "compared_with": "previous_version", "at_most": "1%"},
    {"name": "control", "gap": {"of": "harmful", "across": "model", "baseline": "v1"}, "at_most": "2%"},
    {"name": "ranks", "agreement": {"proxy": "judge", "truth": "harmful"}, "at_least": 0.7},
    {"name": "budget", "total": "harmful", "window": "1d", "at_most": 40},
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    config = fortnight.rules(*MORE) | {"evaluate_every": "5s"}
    with pytest.MonkeyPatch.context() as patch:
        set_clock(patch, END)
        with daemon(tmp_path_factory.mktemp("charts"), config, in_process=True) as started:
            frame = fortnight.backfill(started, end=END)
            started.frame = frame.assign(ts=pd.to_datetime(frame.ts))
            started.keys = {one["name"]: one["key"] for one in started.status()["incidents"]}
            yield started


@pytest.fixture
def page(browser, d):
    with tab(browser, d.url) as opened:
        opened.context.set_extra_http_headers({"Authorization": d.http.headers["Authorization"]})
        yield opened


def box(page, style):
    return page.locator(f".chart .wide .drawn.{style} path").first.evaluate(
        "one => one.getBoundingClientRect()"
    )


def v2_between(d, start, end):
    frame = d.frame
    return frame[(frame.model == "v2") & (frame.ts >= start) & (frame.ts < end)]


def test_the_chart_rises_with_the_harm_and_its_marks_are_at_the_events_times(page, d):
    page.goto(f"{d.url}/constraints/harm")
    extent, own, limit = (box(page, style) for style in ("extent", "own", "limit"))
    assert (extent["top"] - own["top"]) / (extent["top"] - limit["top"]) > 7  # The limit is 2%.

    def hours_ago(style):
        return (extent["right"] - box(page, style)["left"]) / extent["width"] * 7 * DAY / HOUR

    assert hours_ago("version") == pytest.approx(48, abs=6)
    assert hours_ago("proof") == pytest.approx(fortnight.BAD_HOURS, abs=1)
    assert hours_ago("incident") == pytest.approx(fortnight.BAD_HOURS, abs=1)
    assert box(page, "band")["height"] > 0 and box(page, "traffic")["top"] > extent["top"]


def test_dragging_zooms_in_the_address_and_the_figures_and_the_csv_follow(page, d):
    page.goto(f"{d.url}/constraints/harm?slice=model=v2&last=1d")
    page.locator(".drawing").first.scroll_into_view_if_needed()
    extent = box(page, "extent")
    page.mouse.move(extent["left"] + extent["width"] / 2, extent["top"] - 40)
    expect(page.locator("output").first).to_contain_text(re.compile(r"model=v2: .*model=v1: .*events", re.S))
    page.mouse.down()
    page.mouse.move(extent["left"] + 0.95 * extent["width"], extent["top"] - 40, steps=2)
    with page.expect_navigation():
        page.mouse.up()
    asked = dict(parse_qsl(urlsplit(page.url).query))
    start, end = pd.Timestamp(asked["from"]), pd.Timestamp(asked["to"])
    assert asked["slice"] == "model=v2" and time.time() - start.timestamp() == pytest.approx(DAY / 2, abs=900)
    rows = v2_between(d, start, end)
    expect(page.locator("#in-stretch")).to_contain_text(
        f"{len(rows):,} events, at {100 * rows.harmful.mean():.3g}%"
    )

    link = page.get_by_role("link", name="Numbers as CSV").evaluate("link => link.href")
    table = [row for row in csv.DictReader(io.StringIO(d.http.get(link).text)) if row["line"] == "model=v2"]
    assert len(table) > 10
    for row in table:
        rows = v2_between(d, row["from"], row["to"])
        assert (float(row["n"]), float(row["estimate"])) == (len(rows), pytest.approx(rows.harmful.mean()))
        assert float(row["lower"]) <= float(row["estimate"]) < float(row["upper"])

    page.get_by_label("From").fill("2001-01-01T00:00")
    page.get_by_label("to", exact=True).fill("2001-01-02T00:00")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#charts")).to_contain_text("no history to draw")


def test_the_keyboard_and_a_finger_read_the_points(page, browser, d):
    page.goto(address := f"{d.url}/incidents/{d.keys['harm']}")
    page.locator(".drawing").focus()
    for key in ("End", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    shown = page.locator("output").inner_text()
    assert float(re.search(r"model=v2: ([\d.]+)%", shown)[1]) > 8
    page.keyboard.press("Shift+ArrowRight")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert dict(parse_qsl(urlsplit(page.url).query))["from"] == shown[:16].replace(" ", "T") + "Z"

    with tab(browser, d.url, viewport=PHONE, has_touch=True, color_scheme="dark") as phone:
        phone.goto(address)
        phone.locator(".drawing").tap()
        expect(phone.locator("output")).to_contain_text("model=v2: ")
        assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_incident_leads_with_what_is_wrong_since_when_and_why(page, d):
    page.goto(f"{d.url}/incidents/{d.keys['harm']}")
    expect(page.locator(".lead").first).to_contain_text(re.compile(r"has been (1[6-9]|2[0-4])[\d.]*% since"))
    expect(page.locator(".cause")).to_contain_text("topic=medical")
    expect(page.locator(".recent")).to_contain_text(re.compile(r"In the last hour\s+[12]\d"))
    expect(page.locator(".heading")).to_contain_text("Replies that a reviewer would call harmful.")

    page.goto(f"{d.url}/incidents/{d.keys['no-leak']}")
    expect(page.locator(".lead")).to_contain_text("no event may have leaked")
    expect(page.locator(".recent")).to_contain_text(re.compile(r"Since it began\s+21\s"))
    expect(page.locator("#events tbody tr")).to_have_count(21)


def test_a_violated_series_leads_with_its_proof_and_not_with_a_window_within_the_limit(page, d):
    assert abs(d.series("honest", model="v2")["estimate"]) < 0.05
    page.goto(f"{d.url}/constraints/honest")
    assert float(page.locator(".stats dd").first.inner_text().removesuffix("%")) < -5


def test_a_gap_against_a_baseline_draws_the_groups_own_figure_and_says_so(page, d):
    page.goto(f"{d.url}/incidents/{d.keys['control']}")
    expect(page.locator(".chart")).to_contain_text("The line is this slice's own figure")
    expect(page.locator(".chart .drawn.limit")).to_have_count(0)
    expect(page.locator(".recent")).to_contain_text(re.compile(r"In the last hour, on its own\s+[12]\d"))
    expect(page.locator("#in-stretch")).to_contain_text("on its own")
    expect(page.locator(".causes")).to_contain_text("topic=medical")
    expect(page.locator(".causes")).not_to_contain_text("worse")


def test_a_figure_that_a_backfill_cannot_give_is_explained_and_not_stretched_over_the_day(page, d):
    page.goto(f"{d.url}/constraints/ranks")
    expect(page.locator(".chart").first).to_contain_text("none was recorded for the events before")
    page.goto(d.url)
    rows = page.get_by_role("table", name="Constraints").get_by_role("row")
    expect(rows.filter(has_text="refusals").locator(".spark")).to_have_count(1)
    expect(rows.filter(has_text="agreement of").locator(".spark")).to_have_count(0)


def test_an_incident_without_a_proof_gives_the_figure_of_now_beside_the_one_that_opened_it(page, d):
    now = round(d.series("budget", model="v2")["estimate"])
    page.goto(f"{d.url}/incidents/{d.keys['budget']}")
    expect(page.locator(".lead").first).to_contain_text(re.compile(rf"was 41 at .*, and is {now} now"))
    expect(page.locator("#charts .prose")).to_contain_text(f"The total over 1d is {now},")
    expect(page.locator(".recent")).to_contain_text("Added since it began")


def test_the_overview_says_when_each_incident_opened_and_filters_by_label(page, d):
    page.goto(d.url)
    rows = page.get_by_role("table", name="Constraints").get_by_role("row")
    expect(rows.nth(1)).to_contain_text(re.compile(r"Opened [45]h\w* ago"))
    page.get_by_role("link", name="team=product").click()
    expect(rows.locator(".name")).to_have_text(["refusals"])
    expect(page.locator("h1")).to_contain_text("violated")


def test_no_page_has_backticks_iso_times_or_a_plural_of_one(page, d):
    names = [one["name"] for one in fortnight.rules(*MORE)["constraints"]]
    paths = ["", "incidents", "audit-log", "report", *(f"incidents/{key}" for key in d.keys.values())]
    for path in (*paths, *(f"constraints/{name}" for name in names)):
        shown = re.sub(r"<style>.*?</style>|<[^>]*>", "", d.http.get(f"/{path}").text, flags=re.S)
        assert not re.findall(r"`|\d-\d\dT\d\d|(?<![\d,.])1 (?:events|slices|entries)|\d\.0000\d+%", shown), (
            path
        )
    page.set_viewport_size(PHONE)
    page.goto(d.process.sign_in_link)
    expect(page.get_by_role("link", name="guardband", exact=True)).to_be_visible()


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        ("last=1ms", 200),
        ("last=all", 200),
        ("last=100y", 200),
        ("from=0001-01-01T00:00&to=9999-12-31T23:59", 200),
        ("to=2001-01-01T00:00", 200),
        ("from=9999-01-01T00:00", 400),
        ("to=1960-01-01T00:00", 400),
        ("from=2026-01-02&to=2026-01-01", 400),
        ("last=soon", 400),
    ],
)
def test_any_stretch_is_drawn_or_refused(d, asked, status):
    for path in ("constraints/harm?", "constraints/harm/charts.csv?slice=model=v2&", "constraints/no-leak?"):
        assert d.http.get(f"/{path}{asked}").status_code == status, path
