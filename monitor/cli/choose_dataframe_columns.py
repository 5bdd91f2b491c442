"""Tells `guardband.replay` which columns of its DataFrames the rules read, so that it copies no others."""

import importlib
import json
import sys
from pathlib import Path

from connectors.decode.column_lookup import folded, top_level_keys
from monitor.config import load
from rules.spec.settings_base import nearest


def wait_for_frames(rules: Path) -> None:
    """Read a JSON list of column names from stdin, and print those that the rules read.

    Then wait until the caller closes stdin, which means that it has written its DataFrames to files. A name
    that resembles a missing column is chosen too, so that the error can suggest it.
    """
    offered = {name: folded(name) for name in json.loads(sys.stdin.readline())}
    sources = load(rules, secrets=False).sources.values()
    feeds = [*sources, *(source.labels(feed) for source in sources for feed in source.feeds)]
    keys = {key for feed in feeds for key in top_level_keys(feed)}
    similar = {nearest(key, set(offered.values())) for key in keys}
    print(json.dumps([name for name, key in offered.items() if key in keys or key in similar]), flush=True)
    importlib.import_module("monitor.engine.replays.all_sources")  # Import while the caller is writing.
    sys.stdin.read()
