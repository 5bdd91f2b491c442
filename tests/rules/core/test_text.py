import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.core.safe_text import cut, one_line, plain


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("a\nb\x1b[2J", r"a\nb\x1b[2J"),
        ("a\u2028b\u202e", r"a\u2028b\u202e"),
        ("caf\udce9.csv", r"caf\udce9.csv"),
        ("Zürich 語 🙂 \\n", "Zürich 語 🙂 \\n"),
    ],
)
def test_only_what_could_forge_a_line_or_not_be_printed_is_spelt_out(text, spelt):
    assert plain(text) == spelt


@pytest.mark.slow
@given(st.text(), st.integers(4, 50))
def test_cut_text_fits_and_is_whole_characters(text, most):
    assert len(cut(text, most).encode()) <= most
    assert text.startswith(cut(text, most).removesuffix("…"))
    assert len(one_line(text, most).splitlines()) <= 1
