"""Writes a draft as YAML. Names come from the sample, so they are quoted and `${` is escaped."""

import json
import keyword
import re
import unicodedata
from collections.abc import Container
from decimal import ROUND_CEILING, Context, Decimal

_RESERVED = {"true", "false", "null", "yes", "no", "on", "off", "abs", "log", "min", "max"}

_FILE = """\
# Drafted by `guardband init`. Its limits are placeholders: set each to what must stay true.
# `guardband check` validates this file, and `guardband run` watches.{advice}

sources:
  {name}:
{source}

constraints:
{constraints}

# To be told of a violation, declare a receiver, and add `notify: [team]` to a constraint.
# receivers:
#   team: {{type: slack, webhook_url: "${{SLACK_WEBHOOK}}"}}
"""


def document(name: str, source: list[str], constraints: list[list[str]], advice: str = "") -> str:
    """The text of the drafted file. Each constraint is a list of its name followed by its YAML lines."""
    blocks = (
        "\n    ".join([f"  - name: {title.replace('_', '-')[:90].lstrip('-')}", f"source: {name}", *rest])
        for title, *rest in constraints
    )
    lines = "\n".join(f"    {line}" for line in source)
    return _FILE.format(name=name, source=lines, constraints="\n\n".join(blocks), advice=advice)


def quoted(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_./-]*", text) and text.lower() not in _RESERVED:
        return text
    text = text.replace("${", "$${")
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    spelt = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in spelt)


def identifier(name: str, taken: Container[str] = ()) -> str:
    """A field name that is safe in expressions and in YAML."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    base = re.sub(r"[^a-z0-9]+", "_", letters.lower()).strip("_")[:60] or "field"
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,59}", name):
        base = name
    if base[0].isdigit() or base.lower() in _RESERVED or keyword.iskeyword(base):
        base = f"field_{base}"
    found, number = base, 1
    while found in taken:
        number += 1
        found = f"{base}_{number}"
    return found


def field(name: str, column: str, kind: str, extra: str = "") -> str:
    if name == column and not extra:
        return f"  {name}: {kind}"
    return f"  {name}: {{type: {kind}{extra}{'' if name == column else f', from: {quoted(column)}'}}}"


def rounded_up(value: float) -> str:
    """Round up to two significant digits, and format the result for YAML."""
    rounded = Context(2, ROUND_CEILING).create_decimal(Decimal(f"{value:.10g}"))
    return f"{rounded:f}" if abs(rounded.adjusted()) < 12 else f"{rounded:.1e}"
