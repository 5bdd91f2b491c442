"""The layers that judge, decide and store hold no sentences. docs/architecture.md says where those live."""

import ast
import re

from tests.support.programs import ROOT

WITHOUT_SENTENCES = {
    "rules": ("analysis", "deterministic", "evaluation", "model", "sequential", "state", "stats"),
    "monitor": ("daemon", "engine", "model", "policy", "reports", "store"),
}
EXCEPTIONS = (
    # A doubt and a cause are part of an incident's JSON, which is made below `rules/wording`.
    "rules/model/proof_doubts.py",
    "rules/model/incident_causes.py",
    # These build the messages of exceptions before they raise them.
    "monitor/daemon/operations/",
    "monitor/store/migrations/",
)
# What a kind says of itself, and the checks of the configuration.
KINDS_OWN_METHODS = ("assumptions", "problems")
SENTENCE = re.compile(r"[A-Z{].*(\b[a-z]+ ){3}.*\.$")


def literals(node):
    """The strings in the code, apart from docstrings, exceptions and the help texts of metrics."""
    match node:
        case ast.Raise() | ast.Expr(value=ast.Constant()):
            return
        case ast.FunctionDef(name=name) if name in (*KINDS_OWN_METHODS, "families"):
            return
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)
        case ast.Constant(value=str(text)):
            yield text
        case _:
            for child in ast.iter_child_nodes(node):
                yield from literals(child)


def sentences_in(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return [
        (name, text)
        for path in paths
        if not (name := path.relative_to(ROOT).as_posix()).startswith(EXCEPTIONS)
        for text in literals(ast.parse(path.read_text()))
        if SENTENCE.match(text)
    ]


def test_sentences_are_only_in_the_layers_for_wording():
    assert sentences_in("rules/wording") and sentences_in("monitor/presentation")
    folders = [f"{package}/{layer}" for package, layers in WITHOUT_SENTENCES.items() for layer in layers]
    assert sentences_in(*folders) == []
