"""Legal input at its extremes, for every kind: no crash, no warning, and figures that JSON can hold."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from monitor.cli.replay_input_files import replay_files
from tests.support.kind_examples import EXAMPLES, SOURCE, has_bounds, story

USUAL = pd.DataFrame(story())[::60]


def times(*stamps):
    return USUAL.assign(ts=np.resize(stamps, len(USUAL)))


def values(*numbers):
    return USUAL.assign(**dict.fromkeys(("load", "lam", "score"), np.resize(numbers, len(USUAL))))


APART = times("1970-01-01T00:00:00Z", "1999-12-31T23:59:59Z", "2026-01-01T00:00:00Z")
CASES = {
    "no rows": (USUAL[:0], {}, "15s"),
    "one row": (USUAL[:1], {}, "15s"),
    "times far apart": (APART, {}, "15s"),
    "the least window and tick": (APART, {"window": "1s"}, "1ms"),
    "the largest window and the least tick": (USUAL, {"window": "100y"}, "1ms"),
    "a tick longer than the window": (USUAL, {"window": "1s"}, "100y"),
    "huge numbers": (values(1.7e308, -1.7e308, 1e308), {}, "15s"),
    "tiny numbers": (values(5e-324, 0, -1e-300), {}, "15s"),
    "no numbers": (values(np.inf, -np.inf, np.nan), {}, "15s"),
    "the least budget": (USUAL, {"false_alarm": "1e-15 per 100y"}, "15s"),
    "the largest budget": (USUAL, {"false_alarm": "99.999% per 1ms"}, "15s"),
    "the least limit and the largest weight": (USUAL, {"at_most": "1e-100", "weight": "1e100"}, "15s"),
}


# Once pygal is loaded, its outdated import hook makes Python warn at every import that finds no module.
@pytest.mark.filterwarnings("error", "ignore:PluginImportFixer:ImportWarning")
@pytest.mark.parametrize("case", CASES)
def test_every_kind_gives_a_verdict(tmp_path, case):
    rows, keys, every = CASES[case]
    kinds = [
        example.keys
        for name, example in EXAMPLES.items()
        if ("at_most" not in keys or "at_most" in example.keys)
        and ("false_alarm" not in keys or has_bounds(name))
    ]
    rules = [{"name": f"c{index}", "source": "s"} | kind | keys for index, kind in enumerate(kinds)]
    file = {"evaluate_every": every, "sources": {"s": SOURCE | {"type": "http"}}, "constraints": rules}
    (tmp_path / "g.yaml").write_text(yaml.safe_dump(file))
    rows.to_csv(tmp_path / "e.csv", index=False)
    outcome = replay_files(tmp_path / "g.yaml", [f"s={tmp_path}/e.csv"], None).as_json()
    assert json.dumps(outcome, allow_nan=False)
    assert {row["name"] for row in outcome["constraints"]} == {rule["name"] for rule in rules}
    assert outcome["sources"]["s"]["accepted"] == len(rows)
