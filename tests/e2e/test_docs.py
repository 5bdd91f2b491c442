"""The docs are true to the product: their YAML loads, and what they name or link to exists.

Their commands are run in test_docs_commands.py.
"""

import re

import pytest
import yaml

from monitor.cli import COMMANDS
from monitor.config import load
from monitor.ruletests.runner import run_file
from tests.e2e.manual import CLI, PAGES, blocks, parsed
from tests.support.programs import ROOT

every_page = pytest.mark.parametrize("page", PAGES)

# What a block that shows only some keys is laid over.
FIELDS = {"approved": "bool", "judge": "number", "review_chance": "number"}
SOURCE = {"type": "http", "id": "id", "fields": FIELDS}
CONSTRAINT = {"name": "approvals", "source": "chat", "mean": "approved", "at_most": 0.5}
# Blocks that the page's scene runs, or another test.
SNIPPETS = {"docs/acting/enforcement.md": ["python"], "docs/acting/dashboard.md": ["nginx"]}
SNIPPETS |= {"README.md": ["python"], "docs/start/python.md": ["python"] * 4}
SNIPPETS |= {"examples/llm-assistant/README.md": ["python"] * 2, "docs/extending.md": ["python"] * 2}


@every_page
def test_no_block_is_of_a_sort_that_nothing_runs(page):
    sorts = [token.info for token in parsed(page) if token.type in ("fence", "code_block")]
    others = [sort for sort in sorts if sort not in ("sh", "console", "yaml", "json", "text")]
    assert others == SNIPPETS.get(page, [])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_all_yaml_is_valid(page, tmp_path):
    rules = tmp_path / "guardband.yaml"
    for text in blocks(page, "yaml"):
        keys = yaml.safe_load(text)
        if "typed_config" in keys:  # Envoy's own, which is only parsed
            continue
        if "include" in keys:  # The page's last block is a file that it includes.
            (tmp_path / "teams").mkdir()
            (tmp_path / "teams/one.yaml").write_text(blocks(page, "yaml")[-1])
        elif (tmp_path / "teams").exists() and text == blocks(page, "yaml")[-1]:
            continue
        if "tests" in keys:
            rules.write_text(blocks("docs/constraints/configuration.md", "yaml")[0])
            (tmp_path / "t.yaml").write_text(text)
            assert {tuple(result.failures) for result in run_file(tmp_path / "t.yaml")} == {()}
            continue
        if keys.keys() & {"truth", "truths"}:
            text = yaml.safe_dump({"sources": {"chat": SOURCE | keys}, "constraints": [CONSTRAINT]})
        elif "sources" not in keys:
            text += yaml.safe_dump({"sources": {"chat": SOURCE}, "constraints": [CONSTRAINT]})
        rules.write_text(text)
        assert load(rules, secrets=False).constraints


@every_page
def test_a_command_that_is_named_in_a_sentence_exists_with_its_options(page):
    spans = [
        one.content for token in parsed(page) for one in token.children or () if one.type == "code_inline"
    ]
    for words in (
        found[1].split() for span in spans if (found := re.search(r"(?:^|-- )guardband (.*)", span))
    ):
        command = CLI
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert {word for word in words if word.startswith("--")} <= options, command.name


@every_page
def test_links_lead_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], target


@every_page
def test_the_source_files_that_it_names_exist(page):
    tops = "client|rules|connectors|alerting|monitor|tests|deploy|benchmarks"
    named = re.findall(rf"`((?:{tops})/[\w./-]*)`", (ROOT / page).read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("index", "entries"),
    [
        ("README.md", [f"({page})" for page in PAGES if page.startswith("docs/")]),
        ("docs/reference/commands.md", [f"`{name}" for name in COMMANDS]),
        (
            "docs/start/recipes.md",
            [f"(../../examples/{path.name}" for path in (ROOT / "examples").glob("[!_]*/")],
        ),
    ],
    ids=["pages", "commands", "examples"],
)
def test_an_index_leaves_nothing_out(index, entries):
    assert [entry for entry in entries if entry not in (ROOT / index).read_text()] == []
