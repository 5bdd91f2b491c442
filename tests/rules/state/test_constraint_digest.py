"""Evidence is stored under these digests. They were computed by release 4860154, and must never change."""

import pydantic
import pytest
import yaml

from connectors import SOURCES
from rules.kinds import KINDS
from rules.spec.expressions import Expression
from rules.spec.settings_base import Settings
from rules.state.constraint_digest import identity

FIELDS = (
    "{model: text, g: text, user: text, bad: bool, n: number, x: {type: number, range: [0, 1], from: a.b}}"
)
SOURCE = f"type: http, id: id, version: model, fields: {FIELDS}"
TRUTHS = {
    "random": "{fields: {y: bool}, sampling: random}",
    "outcome": "{fields: {y: bool}, sampling: outcome, where: not bad, otherwise: {y: false}, within: 1h}",
    "weighted": "{fields: {y: bool, p: number}, sampling: weighted, probability: p, min_probability: 0.1}",
    "audit": "{fields: {y: bool}, sampling: audit, per_day: 10, guided_by: x}",
}
PINNED = [
    ("60030d6533cc2854", None, "mean: bad, at_most: 2%"),
    ("84370370b9bfc6db", None, "mean: x, at_most: 0.5, unit: user, by: [g], where: g != 'a'"),
    ("1d52af06f2c0bf8e", None, "mean: n, range: [0, 10], at_most: 5"),
    ("d449ec3e9a3441b5", None, "mean: {count: n, total: n + 1}, at_most: 2%"),
    ("8f0ad8ef0f86bdc2", None, "mean: {sum: x, total: n}, range: [0, 1], at_most: 0.5"),
    (
        "7955f9ecff0e75ea",
        None,
        'never: "not (bad or n in [1, 2.5]) and g is not null and -n ** 2 < abs(x) / 1e3"',
    ),
    ("8ad207bb52e4935d", None, "never: \"g == 'é' or g == '1.0'\""),
    ("d9205abb09d43508", None, "quantile: {of: n, q: 0.99}, at_most: 900"),
    ("31004c4e1285b361", None, "quantile: {of: n, q: 0.5}, equals: 3, tolerance: 1"),
    ("106f54f122ca9c22", None, "gap: {of: bad, across: g}, at_most: 5%"),
    (
        "131a718cd870d6c5",
        None,
        "gap: {of: bad, across: [g, user], groups: [[a, b], [c, d]], as: ratio}, at_least: 0.8",
    ),
    ("a9509bbc54c40622", None, "gap: {of: bad, across: model, baseline: v1}, at_most: 1%"),
    ("451fa3d1e1d3a3d5", None, "gap: {of: bad, across: g, groups: [1.0, true, '01']}, at_most: 1%"),
    ("57d020e9b0b5e0f6", None, "total: n, at_most: 10"),
    ("452147c7fa07be03", None, "value: n, at_most: 2, for: 5m"),
    ("ec20c47050887e03", None, "multiplier: {of: x, excess: n - 25}"),
    ("01f97e01fe65796a", None, "multiplier: {of: x, excess: n, readings: 50, cap: 10}"),
    (
        "8338687425d6d5a1",
        None,
        "kkt: {objective: n, inequalities: [{multiplier: x, excess: n - 1, name: cost}], gradient_norm: x}",
    ),
    ("c9656df8708ee5cf", "random", "divergence: {proxy: x, truth: y}, at_most: 3%"),
    (
        "7b1caa4c8cf52c06",
        "random",
        "divergence: {proxy: x, truth: y, calibrate: 100, proxy_range: [0, 1]}, at_most: 3%",
    ),
    ("17b110ffac2f0766", "random", "agreement: {proxy: x, truth: y}, at_least: 0.7, unit: user"),
    ("0077bd47ff0fcb4c", "random", "mean: y, at_most: 2%"),
    ("4d2bbabd0f7a68eb", "outcome", "mean: y, at_most: 2%"),
    ("7a47dde0c7ed8856", "weighted", "mean: y, at_most: 2%"),
    ("d08546a7677bceae", "audit", "mean: y, at_most: 2%"),
]


@pytest.mark.parametrize(("digest", "sampling", "keys"), PINNED)
def test_a_constraint_has_the_identity_that_the_release_gave_it(digest, sampling, keys):
    truth = f", truth: {TRUTHS[sampling]}" if sampling else ""
    source = SOURCES["http"].model_validate(yaml.safe_load(f"{{{SOURCE}{truth}}}"))
    block = yaml.safe_load(f"{{name: a, source: s, {keys}}}")
    (kind,) = block.keys() & KINDS.keys()
    assert KINDS[kind].model_validate(block).identity(source) == digest


def test_renaming_an_attribute_or_adding_an_optional_key_keeps_the_identity():
    class Before(Settings):
        mean: Expression

    class After(Settings):
        averaged: Expression = pydantic.Field(alias="mean")
        added: int = 3

    before, after = (identity(cls(mean="a+b"), ["mean", "added"], {}, (), None) for cls in (Before, After))
    assert before == after != identity(After(mean="a+b", added=4), ["mean", "added"], {}, (), None)
