"""Which column `init` takes for the time."""

import pytest
import yaml

from monitor.scaffolding import draft

ISO = ("2026-03-01T12:00:00Z", "2026-03-02T12:00:00Z")
EPOCHS = ("1772366400", "1772366460")


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"postcode": ("01067", "20095"), "created": ISO}, "created"),
        ({"postcode": ("01067", "20095"), "created": EPOCHS}, "created"),
        ({"phone": ("01712345678", "01612345678"), "seen": ISO}, "seen"),
        ({"account": ("010203", "020304"), "seen": ISO}, "seen"),
        ({"wait_time": ("010", "20"), "seen": ISO}, "seen"),
        ({"postcode": ("01067", "20095")}, None),
    ],
)
def test_codes_made_of_digits_are_no_times(tmp_path, columns, time):
    rows = [columns, *list(zip(*columns.values(), strict=True)) * 10]
    (tmp_path / "e.csv").write_text(
        "".join(f"{','.join(row)},{'1' if n else 'bad'}\n" for n, row in enumerate(rows))
    )
    (source,) = yaml.safe_load(draft(str(tmp_path / "e.csv"), tmp_path))["sources"].values()
    assert source.get("time") == time
    assert source["fields"][next(iter(columns))] == "text"


def test_a_column_of_numbers_with_many_missing_is_a_number(tmp_path):
    (tmp_path / "e.csv").write_text("ms,bad\n" + "NaN,0\nNaN,1\n2.5,0\n" * 10)
    (source,) = yaml.safe_load(draft(str(tmp_path / "e.csv"), tmp_path))["sources"].values()
    assert source["fields"]["ms"] == "number"
