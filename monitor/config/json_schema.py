"""Builds the file's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from alerting import RECEIVERS
from connectors import SOURCES
from monitor.config.model import Config
from rules.kinds import KINDS
from rules.spec.settings_base import Family, Settings


def json_schema() -> dict[str, Any]:
    families: dict[str, Family[Any]] = {"Source": SOURCES, "Constraint": KINDS, "Receiver": RECEIVERS}
    models: list[type[Settings]] = [Config, *(one for family in families.values() for one in family.values())]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for base, family in families.items():
        definitions[base] = {"anyOf": [references[member, "validation"] for member in family.values()]}
    root = definitions.pop("Config") | {"patternProperties": {"^x-": {}}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
