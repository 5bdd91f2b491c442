"""Makes the pictures in docs/images from two weeks of events. Run: python -m docs.screenshots"""

import tempfile
from pathlib import Path

from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.browser import chromium, tab
from tests.support.simulations import fortnight

IMAGES = Path(__file__).with_name("images")
WIDTH = 1200


def save(page, name, down_to):
    box = page.locator(down_to).first.bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 15}
    page.screenshot(path=IMAGES / name, clip=clip)


def main():
    size = {"viewport": {"width": WIDTH, "height": 1400}, "device_scale_factor": 1.5}
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon(folder, fortnight.rules() | {"evaluate_every": "5s"}, in_process=True) as d,
        chromium() as browser,
        tab(browser, d.url, **size) as page,
    ):
        fortnight.backfill(d, 250_000)
        (incident,) = eventually(lambda: [one for one in d.status()["incidents"] if one["causes"]])
        eventually(lambda: d.status()["switches"][0]["slices"])
        page.goto(d.url)
        save(page, "dashboard.png", ".card:has(.incidents)")
        page.goto(f"{d.url}/incidents/{incident['key']}")
        save(page, "incident.png", ".card:has(.chart)")


if __name__ == "__main__":
    main()
