"""Loading is strict, so no edit of the file may leave a part behind that nothing claims."""

import copy

import numpy as np
import pytest
import yaml

from connectors.decode.typed_frames import typed_records
from monitor.config import load
from monitor.engine.source_pipeline import new_pipeline
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.errors import InputError
from rules.core.quantities import DAY
from rules.model.statuses_and_incidents import HEALTH_ALERT, HealthAlert
from rules.state import StateError, pack, pack_json, unpack, unpack_json, unpack_rows
from tests.support import every_kind

pytestmark = pytest.mark.slow

END = 1_800_000_000.0
FILE = yaml.safe_load(every_kind.RULES) | {"receivers": {}, "switches": {}}
FILE["sources"] = {"chat": FILE["sources"]["chat"]}
FILE["sources"]["chat"]["fields"]["user"] = "text"
RULES = [
    {key: value for key, value in rule.items() if key not in ("notify", "kill", "proxy")}
    for rule in FILE["constraints"]
    if rule["source"] == "chat" and rule["name"] != "judged-harm"
]
RULES += [
    rule | {"name": f"{rule['name']}-by-user", "unit": "user"}
    for rule in RULES
    if not rule.keys() & {"never", "total"}
]
EDITS = [
    {"at_most": None, "at_least": 0.01},
    {"at_most": 0.9, "at_least": None},
    {"at_most": 0.9, "at_least": 0.01},
    {"window": "1h"},
    {"min_span": "1h"},
    {"bursts": "violate"},
    {"better": "lower"},
    {"max_slices": 1},
    {"by": ["model"], "source": {"version": None}},
    {"source": {"id": "user", "on_repeat": "replace"}},
]


def pipeline_of(folder, rule, edit):
    """None if the edit does not suit this kind."""
    file = copy.deepcopy(FILE)
    file["sources"]["chat"] |= edit.get("source", {})
    edited = {key: value for key, value in (rule | edit | {"source": "chat"}).items() if value is not None}
    (folder / "guardband.yaml").write_text(yaml.safe_dump(file | {"constraints": [edited]}))
    try:
        return new_pipeline(load(folder / "guardband.yaml", secrets=False), "chat")
    except InputError:
        return None


def run(pipeline, records, now):
    frame = stamped(typed_records(records, pipeline.source, now=now).frame, "events", now - 1)
    pipeline.take([Delivery("events", frame, now - 1)])
    pipeline.tick(now)
    pipeline.status(now)
    return pipeline.dump()


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["name"])
def test_state_loads_after_any_edit_and_after_its_undoing(tmp_path, rule):
    frame = every_kind.events(END - 60, ("eu", "us"), 1_000)["chat"]
    frame["ts"], frame["user"] = (
        np.linspace(END - DAY, END - 60, 1_000),
        [f"u{n % 300}" for n in range(1_000)],
    )
    records = frame.to_dict("records")
    first = {name: blob for name, blob in run(pipeline_of(tmp_path, rule, {}), records, END).items() if blob}
    tried = 0
    for edit in EDITS:
        parts = first
        for step, keys in enumerate((edit, {}), 1):
            if not (pipeline := pipeline_of(tmp_path, rule, keys)):
                break
            pipeline.load(parts, END + 60 * step)
            changed = run(pipeline, records[-200:], END + 60 * step)
            parts, tried = (
                {name: blob for name, blob in (parts | changed).items() if blob is not None},
                tried + 1,
            )
    assert tried >= 6


def test_a_lost_or_unknown_array_column_or_key_is_named():
    rows = np.array([(1.0, 2.0)], [("a", float), ("b", float)])
    assert unpack_rows(pack(rows=rows), np.dtype([("b", float), ("a", float)])).tolist() == [(2.0, 1.0)]
    for read in (
        lambda: unpack(pack(a=rows, b=rows), "a", "c"),
        lambda: unpack_rows(pack(rows=rows), np.dtype([("a", float), ("c", float)])),
        lambda: unpack_json(pack_json(a=1, b=2), "a", "c"),
    ):
        with pytest.raises(StateError, match=r"lacks the \w+ 'c' and has the unknown \w+ 'b'"):
            read()


def test_a_record_with_a_renamed_key_or_of_a_later_format_is_refused():
    health_alert = HealthAlert("opened", "key", "no_data", "chat", ("harm",), "message", 1.0)
    record = HEALTH_ALERT.encode(health_alert)
    assert HEALTH_ALERT.decode(record) == health_alert
    with pytest.raises(StateError, match="has format 99"):
        HEALTH_ALERT.decode(record | {"format": 99})
    record["why"] = record.pop("cause")
    with pytest.raises(StateError, match="at trouble lacks the key 'cause' and has the unknown key 'why'"):
        HEALTH_ALERT.decode(record)
