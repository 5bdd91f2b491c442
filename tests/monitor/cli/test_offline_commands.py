"""The commands that need no daemon, run as a user runs them."""

import gzip
import json
import subprocess
import sys

import jsonschema
import pandas as pd
import pytest
import yaml

from tests.support.cli import guardband, guardband_json
from tests.support.datasets import dataset
from tests.support.programs import GUARDBAND, ROOT
from tests.support.terminal import terminal

pytestmark = pytest.mark.slow

COMPAS = ROOT / "examples/compas/guardband.yaml"
RULES = """
sources:
  s: {type: http, id: id, time: ts, version: model, fields: {model: text, bad: bool}}
constraints:
  - {name: harm, source: s, mean: bad, at_most: 10%, hard: true}
"""


@pytest.fixture
def folder(tmp_path):
    """v1 is good, v2 is bad, and v3 has too few events to tell."""
    (tmp_path / "guardband.yaml").write_text(RULES)
    rows = [("v1", 0)] * 500 + [("v2", 1), ("v2", 0)] * 100 + [("v3", 0)] * 5
    events = pd.DataFrame(rows, columns=["model", "bad"])
    events["ts"] = pd.date_range("2026-03-01", periods=len(events), freq="s")
    events.to_csv(tmp_path / "e.csv", index_label="id")
    return tmp_path


def test_the_compas_example_gives_the_published_counts():
    result = guardband_json("replay", COMPAS, "--input", f"compas={dataset('compas_two_year.csv')}")
    rows = {row["slice"]["race"]: row for row in result["constraints"]}
    seen = {race: (round(row["estimate"] * row["n"]), row["n"], row["verdict"]) for race, row in rows.items()}
    assert (seen["African-American"], seen["Caucasian"]) == ((805, 1795, "violated"), (349, 1488, "holds"))
    (incident,) = result["incidents"]
    assert (incident["opened_at"], incident["actions"]) == (None, ["notify:oncall", "notify:team"])
    assert result["sources"]["compas"].items() >= {"accepted": 7214, "duplicates": 0, "rejected": 0}.items()


def test_replay_prints_a_table_and_stores_nothing(folder):
    lines = guardband("replay", "--input", "e.csv", cwd=folder).stdout.splitlines()
    assert lines[1].split()[:4] == ["harm", "model=v2", "violated", "50%"]
    assert {path.name for path in folder.iterdir()} == {"guardband.yaml", "e.csv"}


def test_replay_says_when_a_warning_arose(folder):
    (folder / "guardband.yaml").write_text(RULES.replace("hard: true", "max_slices: 1"))
    last = guardband("replay", "--input", "e.csv", cwd=folder).stdout.splitlines()[-1]
    assert last.startswith("By 2026-03-01T00:") and "max_slices" in last


def test_formats_order_and_repeats_do_not_change_a_replay(folder):
    events = pd.read_csv(folder / "e.csv")
    events[::-1].to_parquet(folder / "e.parquet")
    (folder / "e.jsonl.gz").write_bytes(gzip.compress(events.to_json(orient="records", lines=True).encode()))
    clean = guardband_json("replay", "--input", "s=e.csv", cwd=folder)
    mixed = guardband_json("replay", "--input", "s=e.parquet", "--input", "s=e.jsonl.gz", cwd=folder)
    assert (mixed["constraints"], mixed["incidents"]) == (clean["constraints"], clean["incidents"])
    assert (mixed["sources"]["s"]["accepted"], mixed["sources"]["s"]["duplicates"]) == (705, 705)


def test_a_slice_value_cannot_drive_the_terminal(folder):
    (folder / "odd.jsonl").write_text(json.dumps({"id": 1, "ts": 1.7e9, "model": "[red]\n\x1b[2J", "bad": 0}))
    with terminal("replay", "--input", "odd.jsonl", cwd=folder, columns=200) as read:
        shown = read("accepted")
    assert "model=[red]\\n\\x1b[2J" in shown
    assert "\x1b[2J" not in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["replay"], "--input s=events.csv"),
        (["replay", "nowhere.yaml"], "cannot read nowhere.yaml"),
        (["replay", "--input", "ss=e.csv"], "did you mean 's'"),
        (["replay", "--input", "s=gone.csv"], "no such file"),
        (["replay", "--input", "s=short.csv"], "no column for bad"),
        (["replay", "--input", "e.csv", "--labels", "e.csv"], "no `truth`"),
        (["gate"], "either --input"),
        (["gate", "--input", "e.csv", "--slice", "modle=v1"], "did you mean 'model'"),
    ],
)
def test_bad_input_exits_2_with_the_cause(folder, words, cause):
    (folder / "short.csv").write_text("id,ts,model\n1,2026-01-01,v1\n")
    assert cause in guardband(*words, cwd=folder, code=2).stderr


@pytest.mark.parametrize(("model", "code"), [("v1", 0), ("v2", 1), ("v3", 3), ("v4", 3), (None, 1)])
def test_the_gate_passes_only_what_is_proved_to_hold(folder, model, code):
    chosen = ["--slice", f"model={model}"] if model else []
    result = guardband_json("gate", "--input", "e.csv", *chosen, cwd=folder, code=code)
    assert (result["verdict"] == "holds") == (code == 0)


def test_the_gate_says_what_it_could_not_read(folder):
    first, second, *rest = (folder / "e.csv").read_text().splitlines()
    (folder / "e.csv").write_text("\n".join([first, second, f"{second},too,many", *rest]))
    assert "1 rejected" in guardband("gate", "--input", "e.csv", cwd=folder, code=1).stdout
    (counts,) = guardband_json("gate", "--input", "e.csv", cwd=folder, code=1)["sources"].values()
    assert counts["rejected"] == len(counts["reasons"]) == 1


def test_a_gate_with_no_hard_constraint_does_not_pass(folder):
    (folder / "guardband.yaml").write_text(RULES.replace(", hard: true", ""))
    assert "nothing gates" in guardband("gate", "--input", "e.csv", cwd=folder, code=3).stdout


def test_check_warns_of_a_constraint_that_notifies_nobody(folder):
    assert "guardband.yaml:5: harm notifies nobody" in guardband("check", cwd=folder).stdout


def test_check_probes_sources_and_the_store(folder):
    (folder / "guardband.yaml").write_text(RULES.replace("type: http", "type: file, path: e.csv"))
    probes = guardband_json("check", "--connect", cwd=folder)["probes"]
    assert [(probe["name"], probe["ok"]) for probe in probes] == [("source s", True), ("store", True)]
    (folder / "e.csv").unlink()
    assert "FAILED: source s" in guardband("check", "--connect", cwd=folder, code=1).stdout


def test_check_finds_that_an_otlp_source_lacks_its_extra(folder):
    (folder / "guardband.yaml").write_text(RULES.replace("type: http", "type: otlp"))
    assert "ok: source s" in guardband("check", "--connect", cwd=folder).stdout
    (folder / "opentelemetry.py").touch()  # hides the installed package
    without = guardband("check", "--connect", cwd=folder, env={"PYTHONPATH": str(folder)}, code=1)
    assert "FAILED: source s: OTLP needs an extra" in without.stdout


def test_the_schema_accepts_the_examples_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(json.loads(guardband("schema").stdout))
    for path in ROOT.glob("examples/*/guardband.yaml"):
        rules = yaml.safe_load(path.read_text())
        validator.validate(json.loads(json.dumps(rules, default=str)))  # An editor reads a date as text.
    assert not validator.is_valid(yaml.safe_load(RULES.replace("at_most", "at_mots")))


def test_a_failing_rule_test_says_where_and_what_it_got(folder):
    events = [{"count": 100, "values": {"model": "v1", "bad": {"share": "50%"}}}]
    expect = [{"constraint": "harm", "verdict": "holds", "estimate": 0.5, "n": 99, "actions": ["kill:x"]}]
    (folder / "t.yaml").write_text(
        yaml.safe_dump({"tests": [{"name": "wrong", "events": events, "expect": expect}]})
    )
    (result,) = guardband_json("test", "t.yaml", cwd=folder, code=1)["tests"]
    assert len(result["failures"]) == 3
    assert result["failures"][0].startswith("t.yaml:9: harm [model=v1]: expected holds, got violated")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("{name: a, expect: [{constraint: harm}]}", "expect something"),
        ("{name: a, expect: [{constraint: hram, n: 0}]}", "did you mean 'harm'"),
        ("{name: a, events: [{values: {bda: 1}}], expect: [{constraint: harm, n: 0}]}", "did you mean 'bad'"),
    ],
)
def test_a_rule_test_that_could_pass_by_mistake_is_refused(folder, case, cause):
    (folder / "t.yaml").write_text(f"tests: [{case}]")
    assert cause in guardband("test", "t.yaml", cwd=folder, code=2).stderr


def test_a_rule_test_spells_a_text_value_as_a_json_event_would(folder):
    events = "[{count: 3, values: {model: [true, 1.10, no], bad: false}}]"
    expect = ", ".join(f"{{constraint: harm, slice: {{model: {m}}}, n: 1}}" for m in ("true", "1.10", "no"))
    (folder / "t.yaml").write_text(f"tests: [{{name: a, events: {events}, expect: [{expect}]}}]")
    assert guardband_json("test", "t.yaml", cwd=folder)["passed"] == 1


def test_no_description_is_cut_off_in_the_list_of_commands():
    assert "..." not in guardband("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("words", "heavy"),
    [
        (["--help"], ["numpy", "pydantic", "yaml"]),
        (["replay", "--input", "e.csv"], ["scipy", "sqlalchemy", "fastapi", "httpx"]),
    ],
)
def test_a_command_imports_only_what_it_needs(folder, words, heavy):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", GUARDBAND, *words], cwd=folder, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, imported.intersection(heavy)) == (0, True, set())


def test_explain_says_what_it_read_and_which_column_it_lacked(folder):
    (rules := folder / "guardband.yaml").write_text(RULES.replace("bad: bool", "bad: bool, topic: text"))
    (empty := folder / "empty.csv").write_text("id,ts,model,bad,topic\n")
    assert "no column for topic" in guardband("explain", rules, "--input", folder / "e.csv").stdout
    assert "s: 0 accepted" in guardband("explain", rules, "--input", empty).stdout
