"""What each parser of ours promises for any text, with texts from which a fuzzer starts."""

import math
import tempfile
from pathlib import Path

import pyarrow as pa

from connectors.prometheus.selectors import parse_selector
from monitor.config import ConfigError, load
from monitor.config.reading.warnings import warnings
from rules.core import quantities
from rules.spec.expressions import Expression
from rules.spec.source_schema import Field
from tests.support.programs import ROOT

FIELDS = {"x": Field(type="number"), "b": Field(type="bool"), "t": Field(type="text")}
FRAME = pa.table(
    {"x": [0, -1.5, 1e308, math.nan, None], "b": [1, 0, 1, math.nan, None], "t": ["a", "é", "a", None, None]}
)


def expression(text):
    """It is refused, or it can be stored, read back and evaluated."""
    try:
        parsed = Expression(text)
    except ValueError:
        return
    if list(parsed.problems((), FIELDS, "number", "bool")):
        return
    assert parsed.evaluate(FRAME).shape == (len(FRAME),)
    assert parsed.evaluate(FRAME.slice(0, 0)).shape == (0,)
    assert parsed.normal.encode()


def quantity(text):
    """It is refused, or it is finite and can be shown."""
    shown = {
        quantities.parse_duration: quantities.show_duration,
        quantities.parse_number: quantities.show_number,
        quantities.parse_rate: lambda rate: quantities.show_duration(1 / rate),
        quantities.parse_budget: lambda budget: f"{budget} {math.log(budget.chance)}",
    }
    for parse, show in shown.items():
        try:
            value = parse(text)
        except ValueError:
            continue
        assert "inf" not in f"{value} {show(value)}"


def selector(text):
    """It is refused, or it can be matched, and sent as a query."""
    try:
        parsed = parse_selector(text)
    except ValueError:
        return
    assert parsed.matches({"code": "500", "le": "1"}) in (True, False)
    assert str(parsed).encode()


def rules(text):
    """As `guardband check` does it: every mistake has its file, or the rules can be used."""
    if "${file:" in text:  # it would name any file of the machine
        return
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "g.yaml")).write_text(text)
        try:
            config = load(path, secrets=False)
        except ConfigError as error:
            assert all(line.startswith(f"{path}:") for line in str(error).split("\n")), error
            return
    assert all(warning.message for warning in warnings(config))
    assert all(rule.identity(config.sources[rule.source]) for rule in config.constraints)


SEEDS = {
    expression: [
        "not b and (x + 1) ** 2 // 3 % 2 >= -abs(log(x)) or true",
        "t in ['a', \"é\"] and x not in (1, 2.5e3, x) and t is not null",
        "0 < min(x, b, 1) <= max(x / 2, 0x10) != false and 'a' < t",
    ],
    quantity: ["1y2w3d4h5m6.5s7ms", "2e-2", "2%", "20/m", "5e2 per 2d", "1e-1% per 30d"],
    selector: ['requests_total{code=~"5..|(a+)",le!="1"}', "{'a.b', \"c d\"!~`x`}", '{__name__="a\\n"}'],
    rules: [path.read_text() for path in sorted(ROOT.glob("examples/*/guardband.yaml"))],
}
