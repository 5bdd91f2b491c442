"""Text that lands in the wrong place is not repeated in messages."""

import pytest

from monitor.config import ConfigError, load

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
