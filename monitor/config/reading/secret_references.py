"""Fills in `${VAR}` and `${file:PATH}` in values, after parsing, so that a secret cannot alter the YAML."""

import os
import re
from typing import Any

from monitor.config.reading.yaml_document import Document
from rules.core.redaction import MIN_DISTINCTIVE, redact
from rules.spec.settings_base import KeyPath, Problem

_REFERENCE = re.compile(r"\$(\$)\{|\$\{(?:file:([^}]+)|([A-Za-z_][A-Za-z0-9_]*))\}|\$\{")
_MALFORMED = "write a secret as ${VAR}, with letters, digits and _, or as ${file:PATH}; $${ is a plain ${"
_MAX_BYTES = 1 << 20


class Secrets:
    """Fills in references. One that cannot be filled is an error if `required`, and otherwise stays."""

    def __init__(self, required: bool) -> None:
        self._required = required
        self.missing: dict[KeyPath, str] = {}
        self._filled: dict[KeyPath, dict[str, str]] = {}

    def fill(self, document: Document, keys: KeyPath, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            escaped, file, variable = reference.groups()
            if escaped:
                return "${"
            if not file and not variable:  # Taken literally, it would be a token that anyone can guess.
                self.missing[keys] = _MALFORMED
                document.report(Problem(keys, _MALFORMED))
                return reference[0]
            try:
                found = _read(document, file) if file else os.environ.get(variable, "").strip()
                cause = (
                    f"the file {file} is empty" if file else f"the environment variable {variable} is not set"
                )
            except (OSError, ValueError) as error:
                why = getattr(error, "strerror", f"it must be UTF-8 text of at most {_MAX_BYTES >> 20} MiB")
                found, cause = "", f"cannot read {file}: {why}"
            if found:
                self._filled.setdefault(keys, {})[found] = reference[0]
                return found
            self.missing[keys] = cause
            if self._required:
                document.report(Problem(keys, cause))
            return reference[0]

        return _REFERENCE.sub(value, text)

    def fill_all(self, document: Document, keys: KeyPath, value: Any) -> Any:
        """A copy of the value at `keys`, with every text in it filled in."""
        if isinstance(value, dict):
            return {key: self.fill_all(document, (*keys, key), inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.fill_all(document, (*keys, index), inner) for index, inner in enumerate(value)]
        return self.fill(document, keys, value) if isinstance(value, str) else value

    def explain(self, keys: KeyPath, message: str) -> str:
        """Make a message about the value at `keys` safe to show, by putting references in place of secrets.

        If that value's secret could not be filled in, the reason for that is returned instead.
        """
        references = {
            quoted: reference
            for place, filled in self._filled.items()
            for secret, reference in filled.items()
            if place == keys or len(secret) >= MIN_DISTINCTIVE  # a YAML alias can copy it to another place
            for quoted in (secret, secret[:60])  # messages shorten long values
        }
        return self.missing.get(keys, redact(message, references))


def _read(document: Document, name: str) -> str:
    with (document.folder / name).open(encoding="utf-8-sig") as file:
        if len(text := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError
    return text.strip()
