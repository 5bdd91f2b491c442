"""Makes the pictures in docs/images from `guardband demo --serve`. Run: python -m docs.screenshots"""

import tempfile
import time
from pathlib import Path

from tests.support.servers.browser import chromium, demo, tab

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
        demo(Path(folder)) as url,
        chromium() as browser,
        tab(browser, url, **size) as page,
    ):
        time.sleep(15)  # so that the charts have something to show
        page.goto(url)
        save(page, "dashboard.png", ".card:has(.incidents)")
        page.get_by_role("link", name="See the proof").click()
        page.wait_for_load_state()
        save(page, "incident.png", ".card:has(.chart)")


if __name__ == "__main__":
    main()
