"""The command on the empty dashboard works as it is shown, and changes no verdict."""

import html
import re
import shlex

import pytest

from tests.support.daemon import daemon

pytestmark = pytest.mark.slow

SOURCES = {
    "number": {"fields": {"leaks": "number"}},
    "groups": {"id": "id", "version": "model", "fields": {"model": "text", "sex": "text", "hired": "bool"}},
    "stepped": {"step": "step", "fields": {"loss": {"type": "number", "range": [2, 9]}}},
    "timed": {"id": ["a", "b"], "time": "ts", "time_format": "epoch_ms", "fields": {"ok": "bool"}},
    "declared": {"time": "ts", "step": "n", "fields": {"ts": "text", "n": "number", "ok": "bool"}},
    "nested": {"fields": {"tokens": {"type": "number", "from": "usage.total_tokens"}}},
}
CONSTRAINTS = {
    "number": {"never": "leaks", "hard": True, "kill": "serving"},
    "groups": {"gap": {"of": "hired", "across": "sex"}, "at_most": 0.1},
    "stepped": {"value": "loss", "at_least": 3},
    "timed": {"never": "not ok"},
    "declared": {"mean": "ok", "at_least": 0.9},
    "nested": {"total": "tokens", "at_most": 0.5},
}


def test_each_sources_command_is_accepted_and_changes_nothing(tmp_path):
    file = {
        "sources": {name: {"type": "http"} | keys for name, keys in SOURCES.items()},
        "constraints": [{"name": name, "source": name} | keys for name, keys in CONSTRAINTS.items()],
        "switches": {"serving": {"mode": "automatic", "by": []}},
    }
    with daemon(tmp_path, file, in_process=True) as d:
        before = d.judged()["constraints"]
        commands = re.findall(r"<pre.*?>(.*?)</pre>", d.http.get("/").text, re.DOTALL)
        assert len(commands) == len(SOURCES)
        for command in commands:
            _, url, _, header, _, body = shlex.split(html.unescape(command).replace("\\\n", ""))
            reply = d.http.post(url, content=body, headers=[header.split(": ")]).json()
            assert reply == {"accepted": 1, "rejected": 0, "unreadable": {}, "reasons": [], "dry_run": True}
        after = d.judged()
        assert (after["constraints"], after["incidents"], after["switches"][0]["slices"]) == (before, [], [])

        mistyped = d.http.post("/v1/sources/number/events?dry_run=yes", json={"leaks": 1})
        assert mistyped.status_code == 400 and "dry_run" in mistyped.text
