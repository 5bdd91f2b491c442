"""Text that lands in the wrong place is not repeated in messages."""

import pytest

from connectors.decode.typed_frames import typed_records
from connectors.http_push import Http
from monitor.config import ConfigError, load
from tests.support.daemon import daemon

SECRET = "R0UT1NGs3cr3t"
RULES = """\
sources:
  chat: {type: http, fields: {bad: bool}}
constraints:
  - {name: harm, source: chat, mean: bad, at_most: 2%}
receivers:
"""


@pytest.mark.parametrize(
    "receiver",
    [
        "{type: pagerduty, routing_key:SECRET}",
        "{type: pagerduty, routing_key=SECRET }",
        "{type: pagerduty, routing_key SECRET}",
        "{type: pagerduty, routing_key, SECRET}",
        "{type: pagerduty, routing_key:SECRET, routing_key:SECRET}",
        "{type: pagerduty routing_key:SECRET}",
        "{type: pagerduty, timeout: 5s routing_key:SECRET}",
        "{type: slack, webhook_url:https://hooks.invalid/SECRET}",
        "{type: webhook, url: 'http://127.0.0.1:9', headers: {Authorization:Bearer SECRET}}",
        "\n    type: pagerduty\n    routing_key:SECRET",
        "\n    routing_key:SECRET\n    type: pagerduty",
        "\n    type: pagerduty\n      routing_key:SECRET",
    ],
)
def test_a_secret_whose_key_is_mistyped_is_not_shown(tmp_path, receiver):
    (tmp_path / "g.yaml").write_text(f"{RULES}  oncall: {receiver.replace('SECRET', SECRET)}\n")
    with pytest.raises(ConfigError, match=r"g\.yaml:[678]: ") as caught:
        load(tmp_path / "g.yaml", secrets=True)
    assert SECRET.lower() not in str(caught.value).lower()


def test_the_message_names_the_key_and_the_fix(tmp_path):
    (tmp_path / "g.yaml").write_text(f"{RULES}  oncall: {{type: pagerduty, routing_key:{SECRET}}}\n")
    with pytest.raises(ConfigError, match=r"`routing_key` has no value.*a space after the colon"):
        load(tmp_path / "g.yaml", secrets=True)


@pytest.mark.parametrize("column", ["id", "ts", "step", "bad", "score"])
@pytest.mark.parametrize("private", ["I have diabetes", "alice", "078-05-1120", "01/02/2026 is my due date"])
def test_no_reason_repeats_a_cell_that_may_be_private(column, private):
    keys = {"id": "id", "time": "ts", "step": "step", "fields": {"bad": "bool", "score": "number"}}
    row = {"id": 1, "ts": 1e9, "step": 1, "bad": False, "score": 0}
    row[column] = private * 300 if column == "id" else private
    batch = typed_records([row], Http.model_validate({"type": "http"} | keys), now=2e9)
    assert f"row 1: `{column}`" in batch.reasons[0]
    assert private[:5] not in str(batch.reasons) + str(batch.details)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("#DIV/0!", "'#DIV/0!' is no number"),
        ("1,234", "'1,234' could have"),
        ("$12.50", "a value of the form '$99.99' is no number"),
        ("a secret", "text of 8 characters is no number"),
        ([1], "a list or an object is no number"),
    ],
)
def test_a_reason_still_says_what_kind_of_cell_it_was(cell, words):
    source = Http.model_validate({"type": "http", "fields": {"x": "number"}})
    assert words in typed_records([{"x": cell}], source).reasons[0]


@pytest.mark.slow
def test_private_text_in_a_bool_field_reaches_no_store_status_or_report(tmp_path):
    with daemon(tmp_path, f"{RULES}evaluate_every: 100ms\n", in_process=True) as d:
        reply = d.post("chat", [{"bad": "I have diabetes"}])
        status = d.judged()
        assert status["sources"]["chat"]["unreadable"] == {"bad": 1}
        assert "diabetes" not in f"{reply} {status} {d.get('/v1/report')}"
        assert not any(b"diabetes" in file.read_bytes() for file in tmp_path.glob("guardband.db*"))
