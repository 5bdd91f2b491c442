"""A kind is one module or package, and only the registry names it."""

import ast
from pathlib import Path

from rules.kinds import KINDS

ROOT = Path(__file__).parents[3]
# A released format had a fixed set of kinds, which its migration must tell apart.
MAY_NAME_KINDS = ("rules/kinds/", "rules/migrations/format")


def outside_the_kinds(pattern):
    for package in ("rules", "connectors", "alerting", "monitor"):
        for path in (ROOT / package).rglob(pattern):
            if not path.relative_to(ROOT).as_posix().startswith(MAY_NAME_KINDS):
                yield path.relative_to(ROOT), path.read_text()


def names_a_kind(node):
    """Whether it imports a kind's module, or compares a constraint's `kind` with anything."""
    match node:
        case ast.ImportFrom(module="rules.kinds", names=names):
            return [alias.name for alias in names] != ["KINDS"]
        case ast.ImportFrom(module=str(name)) | ast.alias(name=name):
            return name.startswith("rules.kinds.")
        case ast.Compare(left=ast.Attribute(attr="kind", value=owner), comparators=others):
            constants = {
                one.value for other in others for one in ast.walk(other) if isinstance(one, ast.Constant)
            }
            return ast.unparse(owner).endswith(("rule", "constraint")) or bool(constants & KINDS.keys())
    return False


def test_no_other_module_names_a_kind():
    found = [
        f"{path}:{node.lineno}"
        for path, text in outside_the_kinds("*.py")
        if "kind" in text
        for node in ast.walk(ast.parse(text))
        if names_a_kind(node)
    ]
    assert not found, "give `Constraint` a method for this, and override it in the kind"


def test_no_template_names_a_kind():
    mentions = [form.format(kind) for kind in KINDS for form in ('kind == "{}"', "rule.{}.")]
    assert not [path for path, text in outside_the_kinds("*.html") if any(one in text for one in mentions)]
