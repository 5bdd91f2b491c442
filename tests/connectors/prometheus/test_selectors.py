import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.prometheus.selectors import Matcher, Selector, parse_selector


@pytest.mark.parametrize(
    ("text", "selected", "passed_over"),
    [
        ('m{code="500"}', {"code": "500"}, {"code": "5000"}),
        ('m{code=~"5..",}', {"code": "503"}, {"code": "1503"}),
        ("m { code != '200' , path !~ `/a\\d` }", {"path": "/b"}, {"path": "/a1"}),
        ('m{code=""}', {}, {"code": "200"}),
        (r'm{say="a\"},b\n"}', {"say": 'a"},b\n'}, {"say": "a"}),
        ('{"my.metric", "my.label"="é"}', {"my.label": "é"}, {}),
        ('m{le="1"}', {"le": "1.0"}, {"le": "10"}),
        ('m{le="1000000.0"}', {"le": "1e+06"}, {"le": "1"}),
        ('m{le="1048576"}', {"le": "1.048576e+06"}, {"le": "1.04858e+06"}),
        ('m{quantile!="1.0"}', {"quantile": "0.5"}, {"quantile": "1"}),
    ],
)
def test_a_selector_picks_series_as_prometheus_does(text, selected, passed_over):
    assert parse_selector(text).matches(selected)
    assert not parse_selector(text).matches(passed_over)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rate(m[5m])", "no rate"),
        ("m{code=500}", "not a series selector"),
        ("m{a}", "not a series selector"),
        ('m{a="1"} + n{a="2"}', "not a series selector"),
        ('{job="x"}', "exactly one metric"),
        ('{__name__=~"a|b"}', "exactly one metric"),
        ('m{a=~"("}', "illegal regex"),
        (r'm{a=~"\d"}', "double the backslash"),
        ("m" * 20_000, "at most 10,000"),
        (None, "not a series selector"),
        ('m{a=~"[[:digit:]]+"}', "as a range"),
        ('m{a="1" or b="2"}', "not a series selector"),
        ("m offset 5m", "not a series selector"),
        ("-" * 9999 + "m", "not a series selector"),
    ],
    ids=range(14),
)
def test_what_is_no_selector_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_selector(text)


words = st.text(st.characters(min_codepoint=32, codec="utf-8") | st.sampled_from('\n\t"\\'), min_size=1)


@pytest.mark.slow
@given(words, st.lists(st.builds(Matcher, words, st.sampled_from(["=", "!="]), words), max_size=3))
def test_any_text_stays_text_in_the_query_that_is_sent(name, matchers):
    selector = Selector(name, tuple(m for m in matchers if m.label not in ("le", "quantile", "__name__")))
    assert parse_selector(str(selector)) == selector


@given(st.text("ab{}=~!\"'`\\,( ", max_size=20))
def test_any_text_is_a_selector_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert parse_selector(text).name
