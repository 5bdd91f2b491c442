import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.core.quantities import (
    parse_budget,
    parse_duration,
    parse_number,
    parse_rate,
    show_duration,
    show_number,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("15s", 15), ("1h30m", 5400), ("1h 30m", 5400), ("1.5d", 129600), ("250ms", 0.25), ("2w", 1209600)],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


def test_units_may_be_spelt_out_but_a_month_is_no_minute():
    assert [*map(parse_duration, ("30min", "2 hours", "1 day 1 hr", "5 seconds"))] == [1800, 7200, 90000, 5]
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration("1 month")


@pytest.mark.parametrize("text", [15, "", "15", "-1s", "0s", "1m1h", "1e3s", "999y", "1M", None])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(st.integers(1, 10**8))
def test_a_shown_duration_reads_back_to_within_its_second_unit(seconds):
    assert seconds * 0.95 <= parse_duration(show_duration(seconds)) <= seconds


@pytest.mark.slow
@given(st.text(max_size=20) | st.from_regex(r"[0-9.e%/ +-]{1,8}( per )?[0-9]{0,2}[smhd]?", fullmatch=True))
def test_any_text_is_read_or_refused_with_a_value_error(text):
    for parse in (parse_duration, parse_number, parse_budget, parse_rate):
        try:
            assert parse(text) is not None
        except ValueError as error:
            assert str(error)


def test_a_percentage_is_exactly_its_fraction():
    assert [parse_number(text) for text in ("35%", "0.1%", "1e-3", 0.02, "7 %")] == [
        0.35,
        0.001,
        0.001,
        0.02,
        0.07,
    ]


@pytest.mark.parametrize("text", ["nan", "inf", True, "1,5", "1e999"])
def test_a_limit_is_a_finite_number(text):
    with pytest.raises(ValueError, match="finite"):
        parse_number(text)


def test_budgets_and_rates():
    assert parse_budget("1% per 30d") == (0.01, 30 * 86400)
    assert parse_rate("120/m") == parse_rate("600 per 5m") == 2
    with pytest.raises(ValueError, match="below 100%"):
        parse_budget("5 per 1d")


def test_figures_are_shown_briefly():
    assert [show_number(0.44847, True), show_number(12345.6), show_number(None)] == ["44.8%", "12,346", "-"]


def test_a_tiny_percentage_has_no_exponent():
    shown = [show_number(value, True) for value in (1.59e-8, -2e-7, 1e-30, -1e-30, 0, 1, 9.98)]
    assert shown == ["0.00000159%", "-0.00002%", "0%", "0%", "0%", "100%", "998%"]
