"""The fuzzer's promises, kept for its seeds, for splices of them, and for texts that once broke one."""

import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.config.json_schema import json_schema
from tests.hardening import parsers
from tests.support.programs import ROOT

FOUND = [
    (parsers.expression, "(x in []) == 1"),
    (parsers.quantity, "1e-320/y"),
    (parsers.quantity, "1e308/ms"),
    (parsers.rules, '"a\\nb": 1'),
]


@pytest.mark.parametrize(("promise", "text"), FOUND)
def test_a_text_that_once_broke_a_parser_does_not(promise, text):
    promise(text)


@pytest.mark.parametrize("promise", parsers.SEEDS)
@given(st.data())
def test_a_splice_of_two_good_texts_is_read_or_refused(promise, data):
    first, second = (data.draw(st.sampled_from(parsers.SEEDS[promise])) for _ in range(2))
    end, start = data.draw(st.integers(0, len(first))), data.draw(st.integers(0, len(second)))
    promise(first)
    promise(first[:end] + second[start:])


FORMS = [
    "-{}",
    "not {}",
    "log({})",
    "{} in []",
    "{} is null",
    "{} in [{}]",
    "{} not in [{}, {}]",
    "min({}, {})",
]
FORMS += [
    "{} < {} <= {}",
    *(f"{{}} {operator} {{}}" for operator in ["==", "<", "and", "or", "+", "//", "**"]),
]
GRAMMATICAL = st.recursive(
    st.sampled_from(["x", "b", "t", "'a'", "0", "1e999", "true"]),
    lambda inner: st.builds(
        lambda form, *parts: f"({form.format(*parts)})", st.sampled_from(FORMS), *[inner] * 3
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(GRAMMATICAL)
def test_an_expression_that_passes_the_type_check_can_be_evaluated(text):
    parsers.expression(text)


def test_the_json_schema_accepts_all_yaml_of_the_docs_and_the_examples():
    schema = json.loads(json.dumps(json_schema()))
    validator = jsonschema.Draft202012Validator(schema | {"required": []})
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    texts = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    texts += [
        path.read_text() for path in (*ROOT.glob("examples/*/*.yaml"), *ROOT.glob("deploy/**/guardband.yaml"))
    ]
    files = [file for text in texts for file in yaml.safe_load_all(text) if isinstance(file, dict)]
    ours = [file for file in files if file.keys() & schema["properties"].keys() and "image" not in file]
    assert len(ours) > 30
    for file in ours:
        validator.validate(json.loads(json.dumps(file, default=str)))  # An editor reads a date as text.
