"""Rows of units and of totals, in files that have no time by which to reject them."""

import pytest

from connectors.decode.http_body import read_body
from connectors.http_push import Http

SOURCE = Http.model_validate({"type": "http", "fields": {"name": "text", "x": "number"}})
ROWS = "name,x\n" + "".join(f"n{n},{n}\n" for n in range(1, 13))


def read(content):
    return read_body(content.encode(), "text/csv", "", SOURCE, now=2e9)


def test_a_row_of_units_is_kept_and_its_words_are_reported_as_unusable():
    batch = read(ROWS.replace("\n", "\n,ms\n", 1))
    assert (len(batch.frame), batch.rejected, batch.unreadable) == (13, 0, {"x": 1})
    assert batch.reasons[0].startswith("line 2: `x`")


@pytest.mark.parametrize(
    "last", ["Total,78\n", "Total,78", '"Grand total",1.5\n', "TOTALS:,78\r\n,\r\n\r\n", ",Total\n"]
)
def test_a_last_row_labelled_total_is_kept_and_named(last):
    batch = read(ROWS + last)
    assert (len(batch.frame), batch.rejected) == (13, 0)
    assert any(reason.startswith("line 14: it is labelled `Total`") for reason in batch.reasons)


@pytest.mark.parametrize(
    "more", ["Total,2\nb,4\n", '"c\nTotal,",4\n', "Totality,78\n", "total,78\n", "n13,78\n", ",78\n"]
)
def test_no_other_row_is_taken_for_totals(more):
    batch = read(ROWS + more)
    assert (batch.rejected, batch.reasons) == (0, ())
