"""Placeholders in a runbook are filled in, wherever it is shown."""

import pytest

from monitor.config import ConfigError
from monitor.presentation.notices import about_incidents
from tests.support.acting import NOW, UNUSED, configured, events, incident, rules
from tests.support.daemon import daemon

TRACES = "https://traces.example.com/{{ constraint }}?model={{ slice.model }}"
MODEL, ENCODED = "org/m 1&x=é#", "org%2Fm%201%26x%3D%C3%A9%23"


def notice(folder, runbook):
    one, config = incident(model=MODEL), configured(folder, rules(constraint={"runbook": runbook}))
    return about_incidents(config, one.key, 1, "opened", [one], NOW, 1)


def test_a_notice_has_the_link_with_each_value_encoded(tmp_path):
    told = notice(tmp_path, TRACES + "&to={{until}}")
    link = f"https://traces.example.com/harm?model={ENCODED}&to=2026-01-01T00%3A00%3A00Z"
    assert told.links["Runbook"] == told.as_json()["runbook"] == link


@pytest.mark.parametrize(
    ("runbook", "shown"),
    [("roll back {{ slice.model }}", f"roll back {MODEL}"), ("run -o {{.status}}", "run -o {{.status}}")],
)
def test_text_is_filled_in_without_encoding_and_may_have_braces_of_its_own(tmp_path, runbook, shown):
    assert f"Runbook: {shown}" in notice(tmp_path, runbook).text


@pytest.mark.parametrize(
    ("placeholder", "cause"),
    [("slice.modle", "did you mean 'model'"), ("slcie", "unknown placeholder"), ("who", "cannot use 'who'")],
)
def test_a_placeholder_that_would_stay_empty_is_refused(tmp_path, placeholder, cause):
    with pytest.raises(ConfigError, match=cause):
        notice(tmp_path, f"https://traces.example.com/{{{{ {placeholder} }}}}")


@pytest.mark.parametrize(
    "keys",
    [{"url": UNUSED + "/{{slice.model}}"}, {"url": UNUSED, "headers": {"X-Model": "{{ slice.model }}"}}],
)
def test_a_placeholder_is_refused_where_it_would_be_sent_as_it_stands(tmp_path, keys):
    with pytest.raises(ConfigError, match="a placeholder is not filled in here"):
        configured(tmp_path, rules({"team": {"type": "webhook"} | keys}))


@pytest.mark.slow
def test_the_pages_link_to_the_slice_that_they_show(tmp_path):
    file = rules({}, constraint={"runbook": TRACES}, evaluate_every="100ms")
    with daemon(tmp_path, file, in_process=True) as d:
        d.post("chat", events(100, True, model=MODEL))
        (found,) = d.judged()["incidents"]
        for path in (f"/incidents/{found['key']}", "/constraints/harm"):
            assert f'href="https://traces.example.com/harm?model={ENCODED}"' in d.http.get(path).text
