"""A real Prometheus on loopback."""

import contextlib
import subprocess
from dataclasses import dataclass

import httpx
import yaml

from tests.support.programs import eventually, free_port, program, running


@dataclass
class Prometheus:
    url: str

    def query(self, expression, **more):
        reply = httpx.post(f"{self.url}/api/v1/query", data={"query": expression, **more}, timeout=30)
        return reply.raise_for_status().json()["data"]["result"]

    def samples(self, selector, over="1h"):
        """The stored values of each matching series, oldest first."""
        return [[float(v) for _, v in series["values"]] for series in self.query(f"{selector}[{over}]")]


@contextlib.contextmanager
def prometheus(folder, *targets, every="200ms", history=None, config=None, flags=()):
    """Scrape each `host:port` as job `toy`. The first scrape comes about five seconds after the start.

    `history` is OpenMetrics text with timestamps, stored beforehand; `config` adds to prometheus.yml.
    """
    folder = folder / "prometheus"
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [{"job_name": "toy", "static_configs": [{"targets": list(targets)}]}] if targets else []
    settings = {"global": {"scrape_interval": every, "evaluation_interval": every}, "scrape_configs": jobs}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings | (config or {})))
    if history:
        (folder / "history.txt").write_text(history + "# EOF\n")
        backfill = ["tsdb", "create-blocks-from", "openmetrics", "history.txt", "data"]
        subprocess.run([program("promtool"), *backfill], cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    with running(
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        *flags,
        log=folder / "log",
    ):
        eventually(lambda: httpx.get(f"http://{address}/-/ready").is_success, ignoring=(httpx.HTTPError,))
        yield Prometheus(f"http://{address}")
