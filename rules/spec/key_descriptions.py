"""The docstrings of a settings class's attributes, which describe the keys of the file.

pydantic's `use_attribute_docstrings` reads them while each class is defined, which costs every command a
tenth of its start. They are needed only for the JSON Schema and for one error message.
"""

import ast
import inspect
import itertools
import textwrap

from pydantic import BaseModel


def key_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Map each key to its description. An attribute that a subclass redeclares does not inherit one."""
    found: dict[str, str | None] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, BaseModel) and base is not BaseModel and inspect.get_annotations(base):
            found |= _own_docstrings(base)
    return {
        field.alias or name: text for name, field in model.model_fields.items() if (text := found.get(name))
    }


def _own_docstrings(model: type[BaseModel]) -> dict[str, str | None]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    found: dict[str, str | None] = dict.fromkeys(inspect.get_annotations(model))
    for statements in itertools.pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
